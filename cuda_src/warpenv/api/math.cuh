// Single-precision maths without branches or calls. A CPU loop that uses it vectorises, and its vector body
// and scalar tail give the same bits, which the C library's two versions do not. A GPU takes only the sine and
// cosine from here, since CUDA's own keep a slow path that needs a stack.
#pragma once

namespace warpenv::math {

WARPENV_FN float mad(float a, float b, float c) {
#if defined(__CUDACC__) || defined(__FP_FAST_FMAF)
  return fmaf(a, b, c);
#else
  return double(a) * b + c;  // the product is exact
#endif
}

// c0 + c1 x + c2 x² + …, by pairs of terms, which halves the chain of dependent operations.
WARPENV_FN float polynomial(float, float c0) { return c0; }
WARPENV_FN float polynomial(float x, float c0, float c1) { return mad(c1, x, c0); }
template <class... C> WARPENV_FN float polynomial(float x, float c0, float c1, float c2, C... higher) {
  return mad(polynomial(x, c2, higher...), x * x, mad(c1, x, c0));
}

// Adding this rounds a float below 2^22 to an integer and leaves that integer in the low bits.
constexpr float ROUNDER = 0x1.8p23f;
constexpr double LN2 = 0.6931471805599453, HALF_PI = 1.5707963267948966;
constexpr float LN2_HIGH = LN2, LN2_LOW = LN2 - LN2_HIGH;
constexpr float HALF_PI_HIGH = HALF_PI, HALF_PI_LOW = HALF_PI - HALF_PI_HIGH;
constexpr float HALF_PI_LOWEST = HALF_PI - HALF_PI_HIGH - HALF_PI_LOW;

// e^r − 1 for |r| ≤ ln 2 / 2, by its Taylor series.
WARPENV_FN float small_expm1(float r) {
  return mad(r * r, polynomial(r, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f, 1 / 5040.f), r);
}

// e^x = (1 + fraction) · low · high. The power of two comes as two factors, since it may be out of range.
struct Exponential {
  float fraction, low, high;
  WARPENV_FN Exponential(float x) {
    x = x < -104.f ? -104.f : x;
    x = x > 89.f ? 89.f : x;
    float rounded = mad(x, 1 / LN2, ROUNDER), n = rounded - ROUNDER;
    uint32_t power = __float_as_int(rounded) - __float_as_int(ROUNDER), half = int(power) >> 1;
    fraction = small_expm1(mad(n, -LN2_LOW, mad(n, -LN2_HIGH, x)));
    low = __int_as_float((half + 127) << 23), high = __int_as_float((power - half + 127) << 23);
  }
};

WARPENV_FN float exp(float x) {
  Exponential e(x);
  return mad(e.fraction, e.low, e.low) * e.high;
}

WARPENV_FN float expm1(float x) {
  Exponential e(x);
  float per_high = __int_as_float((254 << 23) - __float_as_int(e.high));
  return mad(e.fraction, e.low, e.low - per_high) * e.high;
}

WARPENV_FN float log(float x) {
  // x = 2^n m with m in [√½, √2), and ln m = 2 atanh(s).
  int n = int(uint32_t(__float_as_int(x)) - __float_as_int(0.70710678f)) >> 23;
  float m = __int_as_float(__float_as_int(x) - (uint32_t(n) << 23)), s = (m - 1) / (m + 1);
  float series = mad(s * s * s, polynomial(s * s, 2 / 3.f, 2 / 5.f, 2 / 7.f, 2 / 9.f), 2 * s);
  float result = mad(n, LN2_HIGH, mad(n, LN2_LOW, series));
  result = x < INFINITY ? result : x;
  result = x == 0 ? -INFINITY : result;
  return x < 0 ? NAN : result;
}

WARPENV_FN float log1p(float x) {
  float sum = 1 + x, lost = (x - (sum - 1)) / sum;
  return log(sum) + (lost == lost ? lost : 0.f);
}

// sin(x + quarter_turns π/2), for |x| below 10^6.
WARPENV_FN float shifted_sin(float x, int quarter_turns) {
  float rounded = mad(x, 1 / HALF_PI, ROUNDER), n = rounded - ROUNDER;
  float r = mad(n, -HALF_PI_LOWEST, mad(n, -HALF_PI_LOW, mad(n, -HALF_PI_HIGH, x)));
  float sine = mad(r * r * r, polynomial(r * r, -1 / 6.f, 1 / 120.f, -1 / 5040.f, 1 / 362880.f), r);
  float cosine = polynomial(r * r, 1.f, -1 / 2.f, 1 / 24.f, -1 / 720.f, 1 / 40320.f, -1 / 3628800.f);
  uint32_t quadrant = uint32_t(__float_as_int(rounded)) + quarter_turns;
  return __int_as_float(__float_as_int(quadrant & 1 ? cosine : sine) ^ (quadrant & 2) << 30);
}

WARPENV_FN float sin(float x) { return shifted_sin(x, 0); }
WARPENV_FN float cos(float x) { return shifted_sin(x, 1); }
WARPENV_FN void sincos(float x, float* sine, float* cosine) { *sine = sin(x), *cosine = cos(x); }

WARPENV_FN float tanh(float x) {
  float below_one = expm1(-2 * fabsf(x));
  return copysignf(below_one / (below_one + 2), x);
}

// |x|^y = 2^(y log2 |x|). The exponent needs more bits than the result has, so it is a double.
WARPENV_FN float magnitude_of_power(float x, float y) {
  x = fabsf(x);
  int n = int(uint32_t(__float_as_int(x)) - __float_as_int(0.70710678f)) >> 23;
  double m = __int_as_float(__float_as_int(x) - (uint32_t(n) << 23)), s = (m - 1) / (m + 1), z = s * s;
  double ln_m = 2 * s * (1 + z * (1 / 3. + z * (1 / 5. + z * (1 / 7. + z * (1 / 9. + z * (1 / 11. + z * (1 / 13.)))))));
  double exponent = y * (n * LN2 + ln_m);
  float high = exponent, low = exponent - high;
  float result = exp(high);
  result = (result > 0) & (result < INFINITY) ? mad(result, low, result) : result;
  float at_extreme = (x == 0) == (y < 0) ? INFINITY : 0.f;
  result = (x == 0) | (x == INFINITY) ? at_extreme : result;
  return x == 1 ? 1.f : (x != x) | (y != y) ? NAN : result;
}

WARPENV_FN float pow(float x, float y) {
  const bool whole = floorf(y) == y, odd = whole & (floorf(y * 0.5f) != y * 0.5f);
  float result = magnitude_of_power(x, y);
  result = odd ? copysignf(result, x) : result;
  result = !whole & (x < 0) & (x > -INFINITY) ? NAN : result;
  return (y == 0) | (x == 1) ? 1.f : result;
}

// As in C, a NaN loses to a number.
WARPENV_FN float fmin(float a, float b) { return (b < a) | (a != a) ? b : a; }
WARPENV_FN float fmax(float a, float b) { return (b > a) | (a != a) ? b : a; }

}  // namespace warpenv::math

#define sinf warpenv::math::sin
#define cosf warpenv::math::cos
#define sincosf warpenv::math::sincos
#ifndef __CUDACC__
#define expf warpenv::math::exp
#define expm1f warpenv::math::expm1
#define logf warpenv::math::log
#define log1pf warpenv::math::log1p
#define powf warpenv::math::pow
#define tanhf warpenv::math::tanh
#define fminf warpenv::math::fmin
#define fmaxf warpenv::math::fmax
#define fmaf warpenv::math::mad
// CUDA's quick, rough versions.
#define __expf expf
#define __logf logf
#define __sinf sinf
#define __cosf cosf
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
#endif
