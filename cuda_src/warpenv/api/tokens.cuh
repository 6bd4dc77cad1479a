// Writers of a Tokens observation (codegen/token_writer.py composes them). Values are checked even where indices are not.
#pragma once
#include "warpenv/api/team.cuh"
#include "warpenv/api/views.cuh"

namespace warpenv {

template <int Low, int Count> struct TokenFeature {
  static constexpr int count = Count;
  // A value without a token is a fault. The lowest stands in, so that an embedding is never read out of bounds.
  static WARPENV_FN int place_of(Index value, Site site) {
    uint32_t place = uint32_t(value.value) - uint32_t(Low);
    if (place < uint32_t(Count)) return place;
    site.fail(NO_SUCH_TOKEN, value.value, Count, value.line);
    return 0;
  }
};

template <class Feature> struct ValueOf { using Type = Index; };

// One token of the alphabet that starts at `First`. `Names` holds the constants of its named values.
template <class Names, int First, class... Features> struct Token : Names {
  static constexpr int _first = First, _count = (Features::count * ...);
  const Cursor<int> _at;
  WARPENV_FN Token(Cursor<int> at) : _at(at) {}

  WARPENV_FN void set(typename ValueOf<Features>::Type... values) const {
    int place = 0;
    ((place = place * Features::count + Features::place_of(values, _at.site)), ...);
    _at[0] = First + place;
  }
  template <int Given = 1> WARPENV_FN void operator=(Index value) const {
    static_assert(sizeof...(Features) == Given, "this token has several features: give them all to set()");
    set(value);
  }
};

template <class Names, class Item, int Size, int... Inner> struct TokenArray : Names {
  static constexpr int size = Size;
  const Cursor<int> _at;
  WARPENV_FN TokenArray(Cursor<int> at) : _at(at) {}

  WARPENV_FN auto operator[](Index index) const {
    int i = _at.site.checked(index, Size);
    if constexpr (sizeof...(Inner) == 0) return Item(_at.from(i));
    else return TokenArray<Names, Item, Inner...>(_at.from(i * (Inner * ...)));
  }

  // A phase that writes all tokens, in row-major order, from their places in the alphabet. It vectorises.
  template <class PlaceOf> WARPENV_FN void fill(Team& team, PlaceOf place_of, Line line = Line::here()) const {
    uint32_t highest = 0;  // of this member's items
    team.each((Size * ... * Inner), [&](int i) {
      uint32_t place = int(place_of(i));
      highest = place > highest ? place : highest;
      _at[i] = Item::_first + (place < uint32_t(Item::_count) ? place : Item::_count - 1);
    }, line);
    if (highest >= uint32_t(Item::_count)) _at.site.fail(NO_SUCH_TOKEN, int(highest), Item::_count, line);
  }
};

}  // namespace warpenv
