// Byte textures to float images. runtime/textures.py defines, ahead of this text, the constants
// HEIGHT, WIDTH, DEPTH (3 or 4 bytes a pixel), CHANNELS (3, or 1 for gray), CHANNELS_FIRST, FLIP and the block's sizes.
#include <stdint.h>

#ifndef __CUDACC__
#define __device__
#endif

struct Conversion {
  const uint8_t* textures;  // (count, HEIGHT, WIDTH, DEPTH)
  float* images;
  int64_t count;
};

constexpr uint32_t VALUES = HEIGHT * WIDTH * CHANNELS;  // of one image

static __device__ inline const uint8_t* source_row(const uint8_t* textures, int64_t image, uint32_t row) {
  return textures + image * (HEIGHT * WIDTH * DEPTH) + (FLIP ? HEIGHT - 1 - row : row) * (WIDTH * DEPTH);
}

static __device__ inline int byte_of(const uint8_t* pixel, int channel) {
#ifndef __CUDACC__
  if constexpr (DEPTH == 4) {  // a CPU vectorises shifts of little-endian words far better than loads with gaps
    uint32_t word;
    __builtin_memcpy(&word, pixel, 4);
    return word >> 8 * channel & 255;
  }
#endif
  return pixel[channel];
}

static __device__ inline float intensity(const uint8_t* pixel, int channel) {
  return CHANNELS == 1 ? (byte_of(pixel, 0) + byte_of(pixel, 1) + byte_of(pixel, 2)) / 765.f : byte_of(pixel, channel) / 255.f;
}

#ifdef __CUDACC__

// Neighbouring threads store neighbouring floats, and each has all its loads in flight before it stores.
extern "C" __global__ void __launch_bounds__(BLOCK_SIZE) warpenv_convert(const Conversion job) {
  int64_t first = int64_t(blockIdx.x) * (BLOCK_SIZE * VALUES_PER_THREAD), remaining = job.count * VALUES - first;
  uint32_t last = remaining < BLOCK_SIZE * VALUES_PER_THREAD ? remaining - 1 : BLOCK_SIZE * VALUES_PER_THREAD - 1;
  float values[VALUES_PER_THREAD];
#pragma unroll
  for (int k = 0; k < VALUES_PER_THREAD; ++k) {
    uint32_t at = uint32_t(first % VALUES) + min(k * BLOCK_SIZE + threadIdx.x, last), i = at % VALUES;
    uint32_t pixel = CHANNELS_FIRST ? i % (HEIGHT * WIDTH) : i / CHANNELS;
    uint32_t channel = CHANNELS_FIRST ? i / (HEIGHT * WIDTH) : i % CHANNELS;
    const uint8_t* row = source_row(job.textures, first / VALUES + at / VALUES, pixel / WIDTH);
    values[k] = intensity(row + pixel % WIDTH * DEPTH, channel);
  }
#pragma unroll
  for (int k = 0; k < VALUES_PER_THREAD; ++k)
    if (k * BLOCK_SIZE + threadIdx.x <= last) job.images[first + k * BLOCK_SIZE + threadIdx.x] = values[k];
}

#else

extern "C" __attribute__((externally_visible)) void warpenv_convert(const Conversion* job, int threads) {
  constexpr int PIXEL_STEP = CHANNELS_FIRST ? 1 : CHANNELS, CHANNEL_STEP = CHANNELS_FIRST ? HEIGHT * WIDTH : 1;
  constexpr int CHUNK = WIDTH < 32 ? WIDTH : 32;
#pragma omp parallel for collapse(2) num_threads(threads) if (threads > 1)
  for (int64_t image = 0; image < job->count; ++image)
    for (int row = 0; row < HEIGHT; ++row) {
      const uint8_t* source = source_row(job->textures, image, row);
      float* target = job->images + image * VALUES + row * WIDTH * PIXEL_STEP;
      for (int start = 0; start < WIDTH; start += CHUNK) {
        int first = start < WIDTH - CHUNK ? start : WIDTH - CHUNK;  // the last chunk overlaps, to spare a scalar tail
#pragma GCC ivdep
        for (int i = 0; i < CHUNK; ++i)
          for (int channel = 0; channel < CHANNELS; ++channel)
            target[(first + i) * PIXEL_STEP + channel * CHANNEL_STEP] = intensity(source + (first + i) * DEPTH, channel);
      }
    }
}

#endif
