// Writers of observation elements (runtime/writers.py composes them). They start from zeroed memory.
#pragma once
#include "warpenv/views.cuh"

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

  WARPENV_FN Number<Scale> operator[](Index i) const { return _at.from(_at.site.debug_checked(i, Size)); }

  template <class... Values> WARPENV_FN void set(Values... values) const {
    static_assert(sizeof...(Values) == Size, "set() takes one value for each entry of the Continuous element");
    int i = 0;
    (((*this)[i++] = values), ...);
  }
  WARPENV_FN void operator=(float value) const { set(value); }
};

struct Flag : Writer {
  using Writer::Writer;
  WARPENV_FN void operator=(bool on) const { _at[0] = on ? 1.f : 0.f; }
};

template <int Size> struct OneHot : Writer {
  using Writer::Writer;
  WARPENV_FN void operator=(Index choice) const {
    if (_at.site.in_range(choice, Size)) _at[choice.value] = 1;
  }
};

template <int Size> struct MultiHot : Writer {
  using Writer::Writer;
  WARPENV_FN Flag operator[](Index choice) const { return _at.from(_at.site.in_range(choice, Size) ? choice.value : 0); }
};

// Transposed: value j of all items lies together, so that a CPU loop over the items stores whole vectors.
template <class T> WARPENV_FN Cursor<T> item_of(Cursor<T> at, int i, int count, int item_size, bool transposed) {
  return transposed ? at.from(i).every(count) : at.from(i * item_size);
}

template <class Item, int Count, int ItemSize, bool Transposed> struct Array : Writer {
  static constexpr int size = Count;
  using Writer::Writer;
  WARPENV_FN Item operator[](Index i) const {
    return item_of(_at, _at.site.debug_checked(i, Count), Count, ItemSize, Transposed);
  }
};

template <class Item, int Capacity, int ItemSize> struct Set : Writer {
  static constexpr int capacity = Capacity;
  mutable int _count = 0;  // a lower bound: the flags have the last word, since a writer may be made twice
  using Writer::Writer;

  WARPENV_FN Item push(Line line = Line::here()) const {
    Cursor<float> flags = _at.from(Capacity * ItemSize);
    while (_count < Capacity && flags[_count] != 0) ++_count;
    if (_count == Capacity) _at.site.fail(SET_FULL, 0, Capacity, line), --_count;
    flags[_count] = 1;
    return _at.from(_count++ * ItemSize);
  }
};

}  // namespace warpenv
