// Counter-based random numbers: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, SC 2011).
#pragma once
#include "warpenv/api/platform.cuh"

namespace warpenv {

template <class Values> struct SizeOf { static constexpr int value = Values::size; };
template <class T, int N> struct SizeOf<T[N]> { static constexpr int value = N; };
template <class Values> constexpr int SIZE_OF = SizeOf<std::remove_cv_t<std::remove_reference_t<Values>>>::value;

struct Words { uint32_t a, b, c, d; };

WARPENV_FN Words philox(Words x, uint32_t key_low, uint32_t key_high) {
  constexpr uint32_t M0 = 0xD2511F53, M1 = 0xCD9E8D57;
  WARPENV_UNROLL
  for (int round = 0; round < 10; ++round) {
    x = {__umulhi(M1, x.c) ^ x.b ^ key_low, M1 * x.c, __umulhi(M0, x.a) ^ x.d ^ key_high, M0 * x.a};
    key_low += 0x9E3779B9, key_high += 0xBB67AE85;
  }
  return x;
}

enum Stage { RESETTING, STEPPING, OBSERVING, SAMPLING };

// Where a replica stands: all that its random numbers depend on, apart from the phase, item and draw.
struct Moment {
  uint32_t key_low, key_high, episode, t;
  Stage stage;
};

class Random {
 public:
  WARPENV_FN Random(Moment now, uint32_t phase, uint32_t item)
      : counter{item, now.t, now.episode, 0}, key_low(now.key_low), key_high(now.key_high + 4 * phase + now.stage) {}
  Random(const Random&) = delete;  // a copy would repeat the draws

  // Draws 4 × number to 4 × number + 3 of this stream, whatever has been drawn so far.
  WARPENV_FN Words block(uint32_t number) const { return philox({counter.a, counter.b, counter.c, number}, key_low, key_high); }

  WARPENV_FN uint32_t bits() {
    if (left == 0) {
      ready = block(counter.d++);
      left = 4;
    }
    const uint32_t next = ready.a;
    ready = {ready.b, ready.c, ready.d, 0};
    --left;
    return next;
  }

  // Every range leaves out its upper end.
  WARPENV_FN float uniform() { return int(bits() >> 8) * 0x1p-24f; }
  WARPENV_FN float uniform(float low, float high) {
    float value = fmaf(uniform(), high - low, low);
    return value == high ? low : value;
  }
  WARPENV_FN int integer(int count) { return __umulhi(bits(), count); }
  WARPENV_FN int integer(int low, int high) { return low + integer(high - low); }
  WARPENV_FN bool bernoulli(float probability) { return uniform() < probability; }

  // These take a field, a row of one, or a plain array. Every order is as likely (Fisher and Yates).
  template <class Values> WARPENV_FN void shuffle(Values&& values) {
    for (int i = 1; i < SIZE_OF<Values>; ++i) {
      const int other = integer(i + 1);
      const auto held = values[i];
      values[i] = values[other];
      values[other] = held;
    }
  }
  template <class Values> WARPENV_FN void permutation(Values&& order) {
    for (int i = 0; i < SIZE_OF<Values>; ++i) order[i] = i;
    shuffle(order);
  }

  WARPENV_FN float normal(float mean = 0, float deviation = 1) {  // Box–Muller
    float radius = sqrtf(-2 * logf(1 - uniform()));
    return mean + deviation * radius * cosf(6.2831853f * uniform());
  }

 private:
  Words counter, ready{};
  uint32_t key_low, key_high;
  int left = 0;
};

}  // namespace warpenv
