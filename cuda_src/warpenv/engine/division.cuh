// Integer division that reports a zero divisor, where a CPU would raise a signal and a GPU make up a result.
//
// runtime/codegen/guards.py turns the rules' `a / b` into `a / WARPENV_DIVISOR->* b`, and `a /= b` into
// `a /= WARPENV_DIVISOR = b`; the same for `%`. Each operator there takes exactly the divisor as its right side.
#pragma once
#include "warpenv/engine/faults.cuh"

#define WARPENV_DIVISOR ::warpenv::DivisorOn()
#define WARPENV_CONSTEXPR __host__ __device__ __forceinline__ constexpr  // sizes are divided at compile time too

namespace warpenv {

template <class T> constexpr bool IS_WHOLE = std::is_integral_v<T> || (std::is_enum_v<T> && std::is_convertible_v<T, int>);
template <class T> using IfNumber = std::enable_if_t<IS_WHOLE<T> || std::is_floating_point_v<T>, int>;

template <class T> struct Divisor {
  T value;
  Line line;

  // For an operator of the rules' own, such as a vector's.
  WARPENV_CONSTEXPR operator T() const { return value; }

  // The value, or 1 and a fault if `dividend` cannot be divided by it.
  template <class A> WARPENV_CONSTEXPR T for_dividing(A dividend) const {
    using Quotient = decltype(dividend / value);
    if constexpr (std::is_integral_v<Quotient>) {
      constexpr Quotient LEAST = Quotient(std::make_unsigned_t<Quotient>(1) << (8 * sizeof(Quotient) - 1));
      const bool by_zero = value == 0;
      const bool overflows = std::is_signed_v<Quotient> && (Quotient(value) == Quotient(-1)) & (Quotient(dividend) == LEAST);
      if (__builtin_expect(by_zero | overflows, 0)) {
#if defined(__CUDA_ARCH__) || !defined(__CUDACC__)
        Site{""}.fail(by_zero ? DIVISION_BY_ZERO : DIVISION_OVERFLOWS, 0, 0, line);
#endif
        return T(1);
      }
    }
    return value;
  }
};

struct DivisorOn {
  Line line;

  // The line comes from default arguments, since a division in a template's signature may hold no string.
  WARPENV_CONSTEXPR DivisorOn(const char* file = __builtin_FILE(), int number = __builtin_LINE()) : line{file, number} {}

  template <class T> WARPENV_CONSTEXPR auto operator->*(T value) const {
    if constexpr (IS_WHOLE<T>) return Divisor<T>{value, line};
    else return value;
  }
  template <class T> WARPENV_CONSTEXPR auto operator=(T value) const { return *this->*value; }
};

template <class A, class T, IfNumber<A> = 0> WARPENV_CONSTEXPR auto operator/(A a, Divisor<T> b) { return a / b.for_dividing(a); }
template <class A, class T, IfNumber<A> = 0> WARPENV_CONSTEXPR auto operator%(A a, Divisor<T> b) { return a % b.for_dividing(a); }
template <class A, class T, IfNumber<A> = 0> WARPENV_CONSTEXPR A& operator/=(A& a, Divisor<T> b) { return a /= b.for_dividing(a); }
template <class A, class T, IfNumber<A> = 0> WARPENV_CONSTEXPR A& operator%=(A& a, Divisor<T> b) { return a %= b.for_dividing(a); }

}  // namespace warpenv
