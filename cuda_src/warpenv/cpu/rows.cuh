// The framework's loops over a tile on a CPU, ordered so that the innermost one vectorises.
#pragma once
#include "warpenv/api/api.cuh"
#include "warpenv/cpu/transpose.cuh"

namespace warpenv {

// Bit i of the words becomes byte i of the target.
#if defined(__AVX512BW__) && defined(__AVX512VL__)
template <class WordAt> WARPENV_FN void spread_bits(int count, uint8_t* target, WordAt word_at) {
  typedef char Bytes __attribute__((vector_size(32)));
  for (int word = 0; word < words_for(count); ++word) {
    Bytes bytes = (Bytes)__builtin_ia32_cvtmask2b256(word_at(word)) & 1;
    __builtin_ia32_storedquqi256_mask((char*)target + 32 * word, bytes, every_choice(count, word));
  }
}
#else
struct BitsAsBytes {
  uint8_t of[256][8];
  constexpr BitsAsBytes() : of{} {
    for (int i = 0; i < 256 * 8; ++i) of[i / 8][i % 8] = ((i / 8) >> (i % 8)) & 1;
  }
};
constexpr BitsAsBytes BITS_AS_BYTES;

template <class WordAt> WARPENV_FN void spread_bits(int count, uint8_t* target, WordAt word_at) {
  auto bytes = [&](int eight) { return BITS_AS_BYTES.of[(word_at(eight / 4) >> (eight % 4 * 8)) & 255]; };
  for (int eight = 0; eight < count / 8; ++eight) memcpy(target + 8 * eight, bytes(eight), 8);
  if (count % 8 > 0) memcpy(target + count / 8 * 8, bytes(count / 8), count % 8);
}
#endif

// All of a tile's replicas, or the `count` listed in `chosen`. gpu/rows.cuh says what each loop is for.
template <bool All> struct Rows {
  const Tile& tile;
  int count;
  const uint8_t* chosen;

  template <class F> WARPENV_FN void teams(F f) const {
    if constexpr (!NARROW) f(0);
    else if constexpr (All) vectorised(tile.count, f);
    else in_turn(f);
  }

  template <int Width, class F> WARPENV_FN void cells(F f) const {
    if constexpr (NARROW && All) {
#pragma GCC unroll 1
      for (int i = 0; i < Width; ++i) teams([&](int r) { f(r, i); });
    } else in_turn([&](int r) { vectorised(Width, [&](int i) { f(r, i); }); });
  }

  // f(r) on one replica after another.
  template <class F> WARPENV_FN void in_turn(F f) const {
    if constexpr (!NARROW) f(0);
    else for (int k = 0; k < (All ? tile.count : count); ++k) f(All ? k : chosen[k]);
  }

  template <int Width, class Holds, class Report> WARPENV_FN void verify(Holds holds, Report report) const {
    int broken = 0;
    cells<Width>([&](int r, int i) { broken |= holds(r, i) ? 0 : 1; });
    if (__builtin_expect(broken, 0))
      in_turn([&](int r) {
#pragma GCC unroll 1
        for (int i = 0; i < Width; ++i)
          if (!holds(r, i)) report(r, i);
      });
  }

  template <int Width, class T> WARPENV_FN void fill(Grid<T> grid, T value) const {
    const bool staged = NARROW && grid.stride != 1;
    const bool one_stretch = All && (!staged || grid.stride == WARPENV_WORK_PITCH);
    const int replicas = staged ? WARPENV_WORK_PITCH : NARROW ? tile.count : 1;
    if (one_stretch) vectorised(Width * replicas, [&](int i) { grid.first[i] = value; });
    else cells<Width>([&](int r, int i) { grid(r, i) = value; });
  }

  template <class Part, class Target> WARPENV_FN void publish(Target target) const {
    auto stage = Part::Stage::in(tile);
    if constexpr (!NARROW) Part::blocks([&](auto block) { publish_block(block, stage.first, target(0)); });
    else if constexpr (All && sizeof(*stage.first) == 4) transpose<Part::width>(stage.first, stage.stride, tile.count, target);
    else in_turn([&](int r) { vectorised(Part::width, [&](int i) { target(r)[i] = stage(r, i); }); });
  }

  template <class Group, class Branch> WARPENV_FN void expand(Branch branch, Grid<uint32_t> words, Grid<uint8_t> mask) const {
    in_turn([&](int r) {
#pragma GCC unroll 4
      for (int agent = 0; agent < Group::size; ++agent)
        spread_bits(branch.size, &mask(r, agent * Group::choices + branch.start),
                    [&](int word) { return words(r, (branch.word + word) * Group::size + agent); });
    });
  }

 private:
  template <int Offset, int Count, int ItemSize, class T>
  static WARPENV_FN void publish_block(Block<Offset, Count, ItemSize>, const T* stage, T* target) {
    if constexpr (Count == 1) memcpy(target + Offset, stage + Offset, ItemSize * sizeof(T));
    else transpose<ItemSize>(stage + Offset, Count, Count, [&](int i) { return target + Offset + i * ItemSize; });
  }
};

// In a batch too large for the caches, asks for the observations' lines, which then arrive while the rules run.
WARPENV_FN void prefetch_outputs(const Tile& tile) {
  plan::parts([&](auto part) {
    using Part = decltype(part);
    constexpr int BYTES = Part::Out::width * sizeof(typename Part::Value);
    constexpr int LONGEST_ROW = 4096, CACHED_BYTES = 6 << 20;
    if (NARROW || BYTES > LONGEST_ROW || tile.data.num_envs * BYTES < CACHED_BYTES) return;
    for (int offset = 0; offset < BYTES; offset += 64) __builtin_prefetch((char*)Part::Out::in(tile).first + offset, 1, 2);
  });
}

template <class Test, class F> WARPENV_FN void where(const Tile& tile, Test test, F f) {
  if constexpr (NARROW) {
    static_assert(WARPENV_TILE_SIZE <= 64);
    uint32_t low = 0, high = 0;  // in halves, which vectorise
    for (int r = 0; r < min(tile.count, 32); ++r) low |= uint32_t(test(r)) << r;
    for (int r = 32; r < tile.count; ++r) high |= uint32_t(test(r)) << (r - 32);
    uint64_t bits = (uint64_t(high) << 32) | low;
    uint8_t chosen[WARPENV_TILE_SIZE];
    int count = 0;
    for (; bits; bits &= bits - 1) chosen[count++] = __builtin_ctzll(bits);
    if (count) f(Rows<false>{tile, count, chosen});
  } else if (test(0)) f(Rows<true>{tile});
}

}  // namespace warpenv
