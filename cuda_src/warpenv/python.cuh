// What translated Python rules (warpenv/rules) call: Python's arithmetic, its checks, and a few shapes of phase.
#pragma once
#include "warpenv/api/api.cuh"

#ifdef __CUDACC__
#define WARPENV_INDEPENDENT
#else
#define WARPENV_INDEPENDENT _Pragma("GCC ivdep")
#endif

#define WARPENV_HERE py::Line{__FILE__, __LINE__}

namespace py {

using warpenv::Line;

// Checks. Each gives a harmless value in place of a bad one.

WARPENV_FN void require(bool holds, const char* message, Line line) { warpenv::Requirement()(holds, message, line); }

template <class T> WARPENV_FN T checked(T value, bool holds, const char* message, Line line) {
  require(holds, message, line);
  return holds ? value : T(0);
}

template <bool MayBeNegative, class T> WARPENV_FN int index(T given, int size, const char* name, Line line) {
  const T from_start = MayBeNegative && given < 0 ? given + size : given;
  if (!WARPENV_CHECK_INDICES || __builtin_expect(std::make_unsigned_t<T>(from_start) < uint32_t(size), 1)) return from_start;
  warpenv::Site{name}.fail(warpenv::INDEX_OUT_OF_RANGE, given == int(given) ? int(given) : INT_MAX, size, line);
  return 0;
}

template <class T> WARPENV_FN T divisor(T value, Line line) {
  if (__builtin_expect(value != 0, 1)) return value;
  if (std::is_integral_v<T>) warpenv::Site{""}.fail(warpenv::DIVISION_BY_ZERO, 0, 0, line);
  else require(false, "floor division or modulo by zero", line);
  return 1;
}

// Integers wrap round, which C++ promises only of unsigned ones.

template <class T> using Unsigned = std::make_unsigned_t<T>;
template <class T> WARPENV_FN T add(T a, T b) { return Unsigned<T>(a) + Unsigned<T>(b); }
template <class T> WARPENV_FN T subtract(T a, T b) { return Unsigned<T>(a) - Unsigned<T>(b); }
template <class T> WARPENV_FN T multiply(T a, T b) { return Unsigned<T>(a) * Unsigned<T>(b); }

template <class T> WARPENV_FN T shift_left(T a, T bits) { return Unsigned<T>(bits) < 8 * sizeof(T) ? Unsigned<T>(a) << bits : 0; }
template <class T> WARPENV_FN T shift_right(T a, T bits) { return a >> (Unsigned<T>(bits) < 8 * sizeof(T) ? bits : 8 * sizeof(T) - 1); }

// The remainder has the divisor's sign, and the quotient is rounded down. The divisor is never zero.
template <class T> WARPENV_FN T modulo(T a, T b) {
  if constexpr (std::is_same_v<T, float>) {
    return a - floor(double(a) / b) * b;  // exact while the quotient is below 2^29, and it vectorises
  } else {
    T rest;
    if constexpr (std::is_integral_v<T>) rest = a % (b == -1 ? 1 : b);  // the least integer % −1 would trap
    else rest = fmod(a, b);
    return (rest != 0) & ((rest < 0) != (b < 0)) ? rest + b : rest;
  }
}

template <class T> WARPENV_FN T floor_divide(T a, T b) {
  if constexpr (std::is_same_v<T, float>) return floor(double(a) / b);
  else if constexpr (std::is_same_v<T, double>) return rint((a - modulo(a, b)) / b);
  else {
    if (b == -1) return subtract<T>(0, a);
    const T quotient = a / b;
    return quotient - ((quotient * b != a) & ((a < 0) != (b < 0)));
  }
}

template <class T> WARPENV_FN T times(T a, T b) {
  if constexpr (std::is_integral_v<T>) return multiply(a, b);
  else return a * b;
}

// By repeated squaring, for a whole exponent that is not negative.
template <class T, class Whole> WARPENV_FN T power(T base, Whole exponent) {
  T result = 1;
  for (Whole left = exponent; left > 0; left >>= 1, base = times(base, base))
    if (left & 1) result = times(result, base);
  return result;
}
template <int Exponent, class T> WARPENV_FN T small_power(T base) {
  if constexpr (Exponent == 0) return 1;
  else if constexpr (Exponent % 2) return times(small_power<Exponent - 1>(base), base);
  else return small_power<Exponent / 2>(times(base, base));
}

template <class T> WARPENV_FN T absolute(T a) { return a < 0 ? subtract<T>(0, a) : a; }
template <class T> WARPENV_FN T sign(T a) { return a > 0 ? T(1) : a < 0 ? T(-1) : a; }
template <class T> WARPENV_FN bool is_nan(T a) { return a != a; }
template <class T> WARPENV_FN bool is_finite(T a) { return a - a == 0; }

// Python's min and max keep their first argument unless the second beats it. numpy's let a NaN win.
template <class T> WARPENV_FN T least(T a, T b) { return b < a ? b : a; }
template <class T> WARPENV_FN T greatest(T a, T b) { return b > a ? b : a; }
template <class T> WARPENV_FN T minimum(T a, T b) { return (b < a) | (b != b) ? b : a; }
template <class T> WARPENV_FN T maximum(T a, T b) { return (b > a) | (b != b) ? b : a; }

// 1.f or 0.f, by a bit mask, since g++ cannot vectorise a cast from bool to float.
WARPENV_FN float one_if(bool condition) { return __int_as_float(-int(condition) & 0x3f800000); }

// Both sides are worked out, so there is no branch.
template <class T> WARPENV_FN T where(bool condition, T a, T b) { return condition ? a : b; }

// Entry i of a table that is packed into one word, `width` bits to an entry, each counted from `least`.
WARPENV_FN int unpack(uint32_t table, int width, int least, int i) { return int(table >> (i * width) & ((1u << width) - 1)) + least; }

// An array of flags as the test that `find_nearest` takes.
template <class Flags> struct IsSet {
  Flags flags;
  WARPENV_FN bool operator()(int i) const { return flags[i] != 0; }
};
template <class Flags> WARPENV_FN IsSet<Flags> flags(Flags each) { return {each}; }

WARPENV_FN void flush() {
#ifndef __CUDACC__
  fflush(stdout);
#endif
}

// Word `lane` of a stream's block number `block`. warpenv/rules/interpreter/stream.py draws the same.
WARPENV_FN int random_word(const Team& team, int stream, int item, int block, int lane) {
  const warpenv::Words words = team.random_block(stream, item, block);
  return lane == 0 ? words.a : lane == 1 ? words.b : lane == 2 ? words.c : words.d;
}
WARPENV_FN float unit(int word) { return int(uint32_t(word) >> 8) * 0x1p-24f; }
WARPENV_FN int below(int word, int count) { return __umulhi(word, count); }

// A phase over rows × columns. A GPU shares out every cell; a CPU makes each row a vector loop.
template <class Body> WARPENV_FN void each_cell(Team& team, int rows, int columns, Body body, Line line = Line::here()) {
  if constexpr (WARPENV_GPU) team.each(rows * columns, [&](uint32_t cell) { body(cell / columns, cell % columns); }, line);
  else
    for (int row = 0; row < rows; ++row) team.each(columns, [&](int column) { body(row, column); }, line);
}

// Inside `team.once`, this sets the one member's copy of a variable. Afterwards `share` hands that to the rest.
template <class T, class Value> WARPENV_FN void assign(T& variable, Value value) { variable = value; }
template <class T> WARPENV_FN void share(Team& team, T& variable) {
  if constexpr (warpenv::CONCURRENT_TEAM) {
    using Bits = std::conditional_t<sizeof(T) == 8, int64_t, int>;
    Bits bits = 0;
    memcpy(&bits, &variable, sizeof(T));
    bits = team.sum(1, [&](int) { return bits; });  // the lone item runs on that same member
    memcpy(&variable, &bits, sizeof(T));
  }
}

}  // namespace py
