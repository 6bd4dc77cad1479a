// A replica's field, indexed as a nested array.
#pragma once
#include "warpenv/engine/faults.cuh"

namespace warpenv {

// A place in memory whose consecutive values are `stride` apart.
template <class T> struct Cursor {
  T* first;
  int64_t stride;
  Site site;

  WARPENV_FN T& operator[](int i) const { return first[i * stride]; }
  WARPENV_FN Cursor from(int i) const { return {first + i * stride, stride, site}; }
  WARPENV_FN Cursor from(int i, const char* name) const { return {first + i * stride, stride, site.named(name)}; }
  WARPENV_FN Cursor every(int step) const { return {first, stride * step, site}; }
};

// Constants are read by value, which lets a GPU move their loads past stores.
template <class T> WARPENV_FN T& access(T& value) { return value; }
template <class T> WARPENV_FN T access(const T& value) { return __ldg(&value); }
WARPENV_FN bool access(const bool& value) { return __ldg((const uint8_t*)&value); }

template <class T, int Size, int... Inner> struct View {
  static constexpr int size = Size;
  const Cursor<T> _at;

  WARPENV_FN View(Cursor<T> at) : _at(at) {}

  WARPENV_FN decltype(auto) operator[](Index index) const {
    int i = _at.site.checked(index, Size);
    if constexpr (sizeof...(Inner) == 0) return access(_at[i]);
    else return View<T, Inner...>(_at.from(i * (Inner * ...)));
  }
};

}  // namespace warpenv
