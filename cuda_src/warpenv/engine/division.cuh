// Integer division that reports a zero divisor, where a CPU would raise a signal and a GPU make up a result.
//
// runtime/codegen/guards.py turns the rules' `a / b` into `a / WARPENV_DIVISOR b`, and `a /= b` into
// `a /= WARPENV_DIVISOR_IS b`; the same for `%`. Each macro ends in an operator whose right side is exactly the divisor.
#pragma once
#include <utility>

#include "warpenv/engine/faults.cuh"

#ifdef WARPENV_UNGUARDED
#define WARPENV_DIVISOR
#define WARPENV_DIVISOR_IS
#else
#define WARPENV_DIVISOR ::warpenv::DivisorOn()->*
#define WARPENV_DIVISOR_IS ::warpenv::DivisorOn() =
#endif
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

// A dividend of a class gets the plain divisor, so that its own operator is found as it would have been. One whose
// operator is a template for any divisor takes the Divisor itself.
struct Stranger {};
#define WARPENV_FOR_CLASSES(op, name)                                                                                  \
  template <class A, class = void> constexpr bool name = false;                                                        \
  template <class A> constexpr bool name<A, decltype(void(std::declval<A>() op Stranger()))> = true;                   \
  template <class A, class T, std::enable_if_t<std::is_class_v<std::remove_reference_t<A>> && !name<A>, int> = 0>      \
  WARPENV_CONSTEXPR auto operator op(A&& a, Divisor<T> b)->decltype(static_cast<A&&>(a) op b.value) {                  \
    using Result = decltype(static_cast<A&&>(a) op b.value);                                                           \
    constexpr bool STANDS_FOR_AN_INTEGER = std::is_integral_v<Result> && std::is_convertible_v<A, Result>;             \
    if constexpr (STANDS_FOR_AN_INTEGER) return static_cast<A&&>(a) op b.for_dividing(Result(a));                      \
    else return static_cast<A&&>(a) op b.value;                                                                        \
  }
WARPENV_FOR_CLASSES(/, TAKES_ANY_DIVISOR)
WARPENV_FOR_CLASSES(%, TAKES_ANY_MODULUS)
WARPENV_FOR_CLASSES(/=, TAKES_ANY_DIVISOR_IN_PLACE)
WARPENV_FOR_CLASSES(%=, TAKES_ANY_MODULUS_IN_PLACE)

}  // namespace warpenv
