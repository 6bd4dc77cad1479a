// The framework's loops over a tile on a GPU, where neighbouring threads touch neighbouring values.
#pragma once
#include "warpenv/api/api.cuh"

namespace warpenv {

// This kernel does not read an output again, so the caches should drop it before they drop state.
template <class T> WARPENV_FN void store_output(T& target, T value) {
#ifdef __CUDACC__
  __stcs(&target, value);
#else
  target = value;
#endif
}

// All of a tile's replicas, or those whose bit is set in `chosen`.
template <bool All> struct Rows {
  const Tile& tile;
  uint32_t chosen;

  WARPENV_FN bool includes(int r) const { return All || ((chosen >> r) & 1); }

  // f(r) on the members of r's team.
  template <class F> WARPENV_FN void teams(F f) const {
    if constexpr (!NARROW) f(0);
    else if (Crew::rank() < tile.count && includes(Crew::rank())) f(Crew::rank());
    Crew::barrier();
  }

  // f(r, i) for each of a replica's `Width` values.
  template <int Width, class F> WARPENV_FN void cells(F f) const {
    if constexpr (Width > 0) cells(Width, f);
  }
  template <class F> WARPENV_FN void cells(int width, F f) const {
    if constexpr (!NARROW) Crew::share(width, [&](int i) { f(0, i); });
    else Crew::share(32 * width, [&](uint32_t k) {
      if (k < tile.count * width && includes(k / width)) f(k / width, k % width);
    });
    Crew::barrier();
  }

  // report(r, i) where holds(r, i) does not. The first pass has no branch, so its loads overlap.
  template <int Width, class Holds, class Report> WARPENV_FN void verify(Holds holds, Report report) const {
    bool broken = false;
    cells<Width>([&](int r, int i) { broken |= !holds(r, i); });
    if (!broken) return;
#pragma unroll 1
    for (int k = Crew::rank(); k < tile.count * Width; k += Crew::SIZE)
      if (includes(k / Width) && !holds(k / Width, k % Width)) report(k / Width, k % Width);
  }

  // For an array whose rows are adjacent, or a staged one: the whole tile's values are then one stretch.
  template <int Width, class T> WARPENV_FN void fill(Grid<T> grid, T value) const {
    bool staged = NARROW && grid.stride != 1;
    constexpr bool LONG = Width * WARPENV_TILE_SIZE > 4 * Crew::SIZE && sizeof(T) <= 4;
    if (All && LONG && (!staged || grid.stride == WARPENV_WORK_PITCH))
      fill_stretch(grid.first, Width * (staged ? WARPENV_WORK_PITCH : tile.count), value);
    else cells<Width>([&](int r, int i) { grid(r, i) = value; });
  }

  template <class Part, class Target> WARPENV_FN void publish(Target target) const {
    auto stage = Part::Stage::in(tile);
    cells<Part::width>([&](int r, int i) { store_output(target(r)[i], stage(r, i)); });
  }

  // A branch's bits, in the `words` of each agent, become its bytes in `mask`.
  template <class Group, class Branch> WARPENV_FN void expand(Branch branch, Grid<uint32_t> words, Grid<uint8_t> mask) const {
    cells(Group::size * branch.size, [&](int r, uint32_t i) {
      const int agent = i / branch.size, choice = i % branch.size;
      const uint32_t bits = words(r, (branch.word + (Branch::ONE_WORD ? 0 : choice / 32)) * Group::size + agent);
      store_output(mask(r, agent * Group::choices + branch.start + choice), uint8_t((bits >> (choice & 31)) & 1));
    });
  }

 private:
  // Sixteen bytes a store, apart from the ragged ends.
  template <class T> static WARPENV_FN void fill_stretch(T* first, int count, T value) {
    constexpr int PER_STORE = 16 / sizeof(T);
    T repeated[PER_STORE];
    for (T& slot : repeated) slot = value;
    uint4 pack;
    memcpy(&pack, repeated, 16);
    int head = min(count, int((0 - uintptr_t(first)) % 16 / sizeof(T))), packs = (count - head) / PER_STORE;
    int tail = head + packs * PER_STORE + Crew::rank();
    if (Crew::rank() < head) first[Crew::rank()] = value;
#pragma unroll 1
    for (int i = Crew::rank(); i < packs; i += Crew::SIZE) ((uint4*)(first + head))[i] = pack;
    if (tail < count) first[tail] = value;
    Crew::barrier();
  }
};

// Asks for the state ahead of time. A step reads it phase after phase, and would wait for memory in each.
WARPENV_FN void prefetch_state(const Tile& tile) {
#ifdef __CUDACC__
  plan::prefetched([&](auto array) {
    using Array = decltype(array);
    auto fetch = [&](int r, int i) { asm volatile("prefetch.global.L2 [%0];" ::"l"(&Array::in(tile)(r, i))); };
    constexpr int STEP = 64 / sizeof(*Array::in(tile).first);  // values that one request brings
    if constexpr (NARROW) Solo::share(Array::width, [&](int i) { fetch(min(Crew::rank(), tile.count - 1), i); });
    else Crew::share((Array::width + 2 * STEP - 2) / STEP, [&](int k) { fetch(0, min(k * STEP, Array::width - 1)); });
  });
#endif
}

// f(rows) on the replicas that `test` picks, if there are any.
template <class Test, class F> WARPENV_FN void where(const Tile& tile, Test test, F f) {
  if constexpr (NARROW) {
    if (uint32_t chosen = __ballot_sync(~0u, Crew::rank() < tile.count && test(Crew::rank()))) f(Rows<false>{tile, chosen});
  } else if (test(0)) f(Rows<true>{tile});
}

}  // namespace warpenv
