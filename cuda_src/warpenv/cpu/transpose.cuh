// The CPU's turn from value-major staging, which vector stores fill, to the item-major outputs.
#pragma once
#include "warpenv/api/platform.cuh"

namespace warpenv {

#if defined(__AVX512F__)
constexpr int VECTOR_LANES = 16;
#elif defined(__AVX2__)
constexpr int VECTOR_LANES = 8;
#else
constexpr int VECTOR_LANES = 4;
#endif
typedef int Vector __attribute__((vector_size(4 * VECTOR_LANES)));

// Values [0, Size) of `count` items, at most a vector's worth. It may read a vector past the last item.
template <int Size, class T, class Target>
WARPENV_FN void transpose_square(const T* source, int64_t pitch, int count, Target target) {
  constexpr int PADDED = Size > 8 ? 16 : Size > 4 ? 8 : Size > 2 ? 4 : Size;
  Vector rows[PADDED] = {}, lower_halves;
  WARPENV_UNROLL
  for (int lane = 0; lane < VECTOR_LANES; ++lane) lower_halves[lane] = lane / 2 + lane % 2 * VECTOR_LANES;
  WARPENV_UNROLL
  for (int j = 0; j < Size; ++j) memcpy(&rows[j], source + j * pitch, sizeof(Vector));
  WARPENV_UNROLL
  for (int shuffled = 1; shuffled < PADDED; shuffled *= 2) {  // a perfect shuffle, log₂ times, transposes
    Vector next[PADDED];
    WARPENV_UNROLL
    for (int j = 0; j < PADDED / 2; ++j) {
      next[2 * j] = __builtin_shuffle(rows[j], rows[j + PADDED / 2], lower_halves);
      next[2 * j + 1] = __builtin_shuffle(rows[j], rows[j + PADDED / 2], lower_halves + VECTOR_LANES / 2);
    }
    WARPENV_UNROLL
    for (int j = 0; j < PADDED; ++j) rows[j] = next[j];
  }
#ifdef __AVX512F__
  if constexpr (PADDED == 16) {
    WARPENV_UNROLL
    for (int i = 0; i < VECTOR_LANES; ++i)
      if (i < count) __builtin_ia32_storedqusi512_mask((int*)target(i), rows[i], (1 << Size) - 1);
    return;
  }
#endif
  if (count == VECTOR_LANES) {
    WARPENV_UNROLL
    for (int i = 0; i < VECTOR_LANES; ++i) memcpy(target(i), (char*)rows + 4 * i * PADDED, 4 * Size);
  } else {
#pragma GCC unroll 1
    for (int i = 0; i < count; ++i) memcpy(target(i), (char*)rows + 4 * i * PADDED, 4 * Size);
  }
}

// target(i)[j] = source[j * pitch + i], for four-byte values.
template <int ItemSize, class T, class Target>
WARPENV_FN void transpose(const T* source, int64_t pitch, int count, Target target) {
  constexpr int WHOLE = ItemSize / VECTOR_LANES * VECTOR_LANES;
  auto strip = [&](int first, int items) {
#pragma GCC unroll 1
    for (int j = 0; j < WHOLE; j += VECTOR_LANES)
      transpose_square<VECTOR_LANES>(source + j * pitch + first, pitch, items, [&](int i) { return target(first + i) + j; });
    if constexpr (WHOLE < ItemSize)
      transpose_square<ItemSize - WHOLE>(source + WHOLE * pitch + first, pitch, items, [&](int i) { return target(first + i) + WHOLE; });
  };
  int rest = count % VECTOR_LANES;
#pragma GCC unroll 1
  for (int first = 0; first < count - rest; first += VECTOR_LANES) strip(first, VECTOR_LANES);
  if (rest) strip(count - rest, rest);  // apart, so that a known count drops the shuffles that it does not need
}

}  // namespace warpenv
