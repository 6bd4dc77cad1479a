// Single-precision maths for the CPU, without branches or calls. A loop that uses it vectorises, and its
// vector body and scalar tail give the same bits, which the C library's two versions do not.
#pragma once

namespace warpenv::host_math {

__forceinline__ float mad(float a, float b, float c) {
#ifdef __FP_FAST_FMAF
  return __builtin_fmaf(a, b, c);
#else
  return double(a) * b + c;  // the product is exact
#endif
}

// c0 + c1 x + c2 x² + …
__forceinline__ float polynomial(float, float c0) { return c0; }
template <class... C> __forceinline__ float polynomial(float x, float c0, C... higher) {
  return mad(polynomial(x, higher...), x, c0);
}

// Adding this rounds a float below 2^22 to an integer and leaves that integer in the low bits.
constexpr float ROUNDER = 0x1.8p23f;
constexpr double LN2 = 0.6931471805599453, HALF_PI = 1.5707963267948966;
constexpr float LN2_HIGH = LN2, LN2_LOW = LN2 - LN2_HIGH;
constexpr float HALF_PI_HIGH = HALF_PI, HALF_PI_LOW = HALF_PI - HALF_PI_HIGH;
constexpr float HALF_PI_LOWEST = HALF_PI - HALF_PI_HIGH - HALF_PI_LOW;

// e^r − 1 for |r| ≤ ln 2 / 2, by its Taylor series.
__forceinline__ float small_expm1(float r) {
  return mad(r * r, polynomial(r, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f, 1 / 5040.f), r);
}

__forceinline__ float exp(float x) {
  x = x < -104.f ? -104.f : x;
  x = x > 89.f ? 89.f : x;
  float rounded = mad(x, 1 / LN2, ROUNDER), n = rounded - ROUNDER;
  float r = mad(n, -LN2_LOW, mad(n, -LN2_HIGH, x));
  uint32_t power = __float_as_int(rounded) - __float_as_int(ROUNDER), half = int(power) >> 1;
  // Two factors, since 2^n alone may be out of range.
  return (1 + small_expm1(r)) * __int_as_float((half + 127) << 23) * __int_as_float((power - half + 127) << 23);
}

__forceinline__ float expm1(float x) {
  float small = small_expm1(x), large = exp(x) - 1;
  return __builtin_fabsf(x) < 0.34f ? small : large;
}

__forceinline__ float log(float x) {
  // x = 2^n m with m in [√½, √2), and ln m = 2 atanh(s).
  int n = int(uint32_t(__float_as_int(x)) - __float_as_int(0.70710678f)) >> 23;
  float m = __int_as_float(__float_as_int(x) - (uint32_t(n) << 23)), s = (m - 1) / (m + 1);
  float series = mad(s * s * s, polynomial(s * s, 2 / 3.f, 2 / 5.f, 2 / 7.f, 2 / 9.f), 2 * s);
  float result = mad(n, LN2_HIGH, mad(n, LN2_LOW, series));
  result = x < INFINITY ? result : x;
  result = x == 0 ? -INFINITY : result;
  return x < 0 ? NAN : result;
}

__forceinline__ float log1p(float x) {
  float sum = 1 + x, lost = (x - (sum - 1)) / sum;
  return log(sum) + (lost == lost ? lost : 0.f);
}

// sin(x + quarter_turns π/2), for |x| below 10^6.
__forceinline__ float shifted_sin(float x, int quarter_turns) {
  float rounded = mad(x, 1 / HALF_PI, ROUNDER), n = rounded - ROUNDER;
  float r = mad(n, -HALF_PI_LOWEST, mad(n, -HALF_PI_LOW, mad(n, -HALF_PI_HIGH, x)));
  float sine = mad(r * r * r, polynomial(r * r, -1 / 6.f, 1 / 120.f, -1 / 5040.f, 1 / 362880.f), r);
  float cosine = polynomial(r * r, 1.f, -1 / 2.f, 1 / 24.f, -1 / 720.f, 1 / 40320.f, -1 / 3628800.f);
  uint32_t quadrant = uint32_t(__float_as_int(rounded)) + quarter_turns;
  return __int_as_float(__float_as_int(quadrant & 1 ? cosine : sine) ^ (quadrant & 2) << 30);
}

__forceinline__ float sin(float x) { return shifted_sin(x, 0); }
__forceinline__ float cos(float x) { return shifted_sin(x, 1); }
__forceinline__ void sincos(float x, float* sine, float* cosine) { *sine = sin(x), *cosine = cos(x); }

__forceinline__ float tanh(float x) {
  float below_one = expm1(-2 * __builtin_fabsf(x));
  return __builtin_copysignf(below_one / (below_one + 2), x);
}

// As in C, a NaN loses to a number.
__forceinline__ float fmin(float a, float b) { return (b < a) | (a != a) ? b : a; }
__forceinline__ float fmax(float a, float b) { return (b > a) | (a != a) ? b : a; }

}  // namespace warpenv::host_math

#define expf warpenv::host_math::exp
#define expm1f warpenv::host_math::expm1
#define logf warpenv::host_math::log
#define log1pf warpenv::host_math::log1p
#define sinf warpenv::host_math::sin
#define cosf warpenv::host_math::cos
#define sincosf warpenv::host_math::sincos
#define tanhf warpenv::host_math::tanh
#define fminf warpenv::host_math::fmin
#define fmaxf warpenv::host_math::fmax
#define fmaf warpenv::host_math::mad
// CUDA's quick, rough versions.
#define __expf expf
#define __logf logf
#define __sinf sinf
#define __cosf cosf
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
