// Writers of observation elements (codegen/writers.py composes them). They start from zeroed memory.
#pragma once
#include "warpenv/api/views.cuh"

namespace warpenv {

struct Writer {
  const Cursor<float> _at;
  WARPENV_FN Writer(Cursor<float> at) : _at(at) {}
};

struct Unscaled { static constexpr float value = 1; };

template <class Scale> struct Number : Writer {
  using Writer::Writer;
  WARPENV_FN void operator=(float value) const { _at[0] = value / Scale::value; }
};

template <int Size, class Scale> struct Continuous : Writer {
  static constexpr int size = Size;
  using Writer::Writer;

  WARPENV_FN Number<Scale> operator[](Index i) const { return _at.from(_at.site.checked(i, Size)); }

  template <class... Values> WARPENV_FN void set(Values... values) const {
    static_assert(sizeof...(Values) == Size, "set() takes one value for each entry of the Continuous element");
    int i = 0;
    (((*this)[i++] = values), ...);
  }
  WARPENV_FN void operator=(float value) const { set(value); }
};

struct Flag : Writer {
  const bool _exists;
  WARPENV_FN Flag(Cursor<float> at, bool exists = true) : Writer(at), _exists(exists) {}
  WARPENV_FN void operator=(bool on) const {
    if (_exists) _at[0] = on ? 1.f : 0.f;
  }
};

// A later choice replaces an earlier one. A short one-hot is stored whole, which needs no scattered store.
template <int Size> struct OneHot : Writer {
  static constexpr int _one = 0x3f800000;  // 1.f, picked by a bit mask, since a CPU would branch on `? :`
  using Writer::Writer;

  WARPENV_FN void operator=(Index choice) const {
    const bool exists = _at.site.in_range(choice, Size);
    if constexpr (Size <= 32) {
      WARPENV_UNROLL
      for (int i = 0; i < Size; ++i) _at[i] = __int_as_float(-(i == choice.value) & _one);
    } else if (exists) {
      for (int i = 0; i < Size; ++i) _at[i] = 0;
      _at[choice.value] = 1;
    }
  }
};

template <int Size> struct MultiHot : Writer {
  using Writer::Writer;
  WARPENV_FN Flag operator[](Index choice) const {
    bool exists = _at.site.in_range(choice, Size);
    return {_at.from(exists ? choice.value : 0), exists};
  }
};

// `Count` flags follow `DataSize` values. Exclusive branches share those, so a new one wipes the old.
template <int DataSize, int Count, bool Exclusive> struct Or : Writer {
  using Writer::Writer;

  WARPENV_FN Cursor<float> _pick(int branch, int start, const char* name) const {
    if constexpr (Exclusive) {
      bool taken = false;
      WARPENV_UNROLL
      for (int other = 0; other < Count; ++other)
        if (other != branch) taken |= _at[DataSize + other] != 0;
      if (taken)
        for (int i = 0; i < DataSize + Count; ++i) _at[i] = 0;
    }
    _at[DataSize + branch] = 1;
    return _at.from(start, name);
  }
};

// Transposed: value j of all items lies together, so that a CPU loop over the items stores whole vectors.
template <class T> WARPENV_FN Cursor<T> item_of(Cursor<T> at, int i, int count, int item_size, bool transposed) {
  return transposed ? at.from(i).every(count) : at.from(i * item_size);
}

// A group's observations as plain values, for rules that were translated from Python.
template <class T, int Count, int Size, bool Transposed> struct AgentRows {
  Cursor<T> _at;
  WARPENV_FN T& operator()(int agent, int i) const { return item_of(_at, agent, Count, Size, Transposed)[i]; }
};

template <class Item, int Count, int ItemSize, bool Transposed> struct Array : Writer {
  static constexpr int size = Count;
  using Writer::Writer;
  WARPENV_FN Item operator[](Index i) const {
    return item_of(_at, _at.site.checked(i, Count), Count, ItemSize, Transposed);
  }
};

// The flags hold the count, since a Set's writer may be made more than once.
template <class Item, int Capacity, int ItemSize> struct Set : Writer {
  static constexpr int capacity = Capacity;
  mutable int _count = 0;  // a lower bound, from which a long Set searches on
  using Writer::Writer;

  WARPENV_FN int count() const {
    Cursor<float> flags = _at.from(Capacity * ItemSize);
    if constexpr (Capacity <= 8) {  // adding them up takes no branch
      float sum = flags[0];
      WARPENV_UNROLL
      for (int i = 1; i < Capacity; ++i) sum += flags[i];
      return int(sum);
    } else {
      while (_count < Capacity && flags[_count] != 0) ++_count;
      return _count;
    }
  }
  WARPENV_FN bool full() const { return count() == Capacity; }

  // Flags slot i as present. The caller fills the slots from 0 up, and may do so in parallel.
  WARPENV_FN Item slot(Index i) const {
    int slot = _at.site.checked(i, Capacity);
    _at[Capacity * ItemSize + slot] = 1;
    return _at.from(slot * ItemSize);
  }

  WARPENV_FN Item push(Line line = Line::here()) const {
    int next = count();
    if (uint32_t(next) >= Capacity) {
      _at.site.fail(SET_FULL, 0, Capacity, line);
      next = Capacity - 1;
    }
    _count = next + 1;
    return slot(next);
  }
};

}  // namespace warpenv
