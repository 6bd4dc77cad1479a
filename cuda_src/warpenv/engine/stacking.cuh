// Joining the latest frames of an observation, oldest first.
//
// A replica's history is a ring of `stack` frames, and frame t lies in slot t % stack. The output takes a
// `run` of values from each frame in turn: an agent's vector, or a pixel's channels.
#pragma once

namespace warpenv {

template <class Part> struct Frames {
  using Value = typename Part::Value;
  const Value* ring;
  uint32_t oldest;  // its slot

  WARPENV_FN Frames(const Tile& tile, int r)
      : ring(Part::History::in(tile).row(r)), oldest((uint32_t(Part::Time::in(tile)(r)) + 1) % Part::stack) {}

  WARPENV_FN const Value* operator[](uint32_t age) const {
    return ring + (oldest + age < Part::stack ? oldest + age : oldest + age - Part::stack) * Part::width;
  }
};

#if WARPENV_GPU

template <class T, int N> struct alignas(N * sizeof(T)) Packed { T values[N]; };

// A thread moves N values of each frame, which lie within one run, with four loads in flight.
template <class Part, int N, class Rows, class T> WARPENV_FN void join_packs(Rows rows, Grid<T> target) {
  rows.template cells<Part::width / N>([&](int r, uint32_t pack) {
    Frames<Part> frames(rows.tile, r);
    T* first = target.row(r) + pack * N / Part::run * Part::stack * Part::run + pack * N % Part::run;
    for (int age = 0; age < Part::stack; age += 4) {
      Packed<T, N> held[4];
      WARPENV_UNROLL
      for (int k = 0; k < 4; ++k)
        if (age + k < Part::stack) held[k] = ((const Packed<T, N>*)frames[age + k])[pack];
      WARPENV_UNROLL
      for (int k = 0; k < 4; ++k)
        if (age + k < Part::stack) *(Packed<T, N>*)(first + (age + k) * Part::run) = held[k];
    }
  });
}

// A thread loads four pixels of each frame as words, and interleaves their bytes in its registers.
template <class Part, class Rows> WARPENV_FN void join_pixels(Rows rows, Grid<uint8_t> target) {
  constexpr int RUN = Part::run, STACK = Part::stack, PER_STORE = RUN * STACK % 4 == 0 ? 4 : 1;  // words
  rows.template cells<Part::width / (4 * RUN)>([&](int r, uint32_t quad) {
    Frames<Part> frames(rows.tile, r);
    uint32_t words[STACK * RUN];
    WARPENV_UNROLL
    for (int i = 0; i < STACK * RUN; ++i) words[i] = ((const uint32_t*)frames[i / RUN])[quad * RUN + i % RUN];
    auto* first = (Packed<uint32_t, PER_STORE>*)(target.row(r) + quad * (4 * STACK * RUN));
    WARPENV_UNROLL
    for (int store = 0; store < STACK * RUN / PER_STORE; ++store) {
      Packed<uint32_t, PER_STORE> joined = {};
      WARPENV_UNROLL
      for (int b = 0; b < 4 * PER_STORE; ++b) {
        const int to = 4 * PER_STORE * store + b;  // bytes count through the four pixels
        const int pixel = to / (RUN * STACK), age = to / RUN % STACK, channel = to % RUN;
        const int from = pixel * RUN + channel;
        const uint32_t byte = (words[age * RUN + from / 4] >> (8 * (from % 4))) & 255;
        joined.values[b / 4] |= byte << (8 * (b % 4));
      }
      first[store] = joined;
    }
  });
}

template <class Part, class Rows, class T> WARPENV_FN void join_frames(Rows rows, Grid<T> target) {
  constexpr int RUN_BYTES = Part::run * sizeof(T), LOWEST_BIT = RUN_BYTES & -RUN_BYTES;
  constexpr int PACK_BYTES = LOWEST_BIT < 16 ? LOWEST_BIT : 16;
  constexpr bool PIXELS = RUN_BYTES < 4 && Part::width % (4 * Part::run) == 0 && Part::stack <= 8;
  constexpr int PIXEL_STORE_BYTES = Part::run * Part::stack % 4 == 0 ? 16 : 4;
  constexpr int ALIGNMENT = PIXELS ? PIXEL_STORE_BYTES : PACK_BYTES;
  // A replica's size is a multiple of the alignment, so the whole crew decides alike.
  if (uintptr_t(target.first) % ALIGNMENT) join_packs<Part, 1>(rows, target);
  else if constexpr (PIXELS) join_pixels<Part>(rows, target);
  else join_packs<Part, PACK_BYTES / sizeof(T)>(rows, target);
}

#else

template <class Part, class Rows, class T> WARPENV_FN void join_frames(Rows rows, Grid<T> target) {
  constexpr int RUN = Part::run, STACK = Part::stack, RUNS = Part::width / RUN;
  // Three bytes move as one word, whose spare byte the next move overwrites; so the last run is apart.
  constexpr bool OVERSHOOTS = RUN * sizeof(T) == 3;
  rows.in_turn([&](int r) {
    Frames<Part> frames(rows.tile, r);
    T* joined = target.row(r);
    const T* of_age[STACK];
    for (int age = 0; age < STACK; ++age) of_age[age] = frames[age];
    auto move = [&](int run, int values) {
#pragma GCC unroll 8
      for (int age = 0; age < STACK; ++age) {
        if constexpr (RUN == 1) joined[run * STACK + age] = of_age[age][run];
        else memcpy(joined + (run * STACK + age) * RUN, of_age[age] + run * RUN, values * sizeof(T));
      }
    };
    if constexpr (RUN == 1) vectorised(RUNS, [&](int run) { move(run, 1); });
    else if constexpr (OVERSHOOTS) {
      for (int run = 0; run < RUNS - 1; ++run) move(run, 4);
      move(RUNS - 1, RUN);
    } else
      for (int run = 0; run < RUNS; ++run) move(run, RUN);
  });
}

#endif

// The newest frame is in the ring already. An episode's first frame wipes all the others.
template <class Part, class Rows, class T> WARPENV_FN void publish_stack(Rows rows, Grid<T> target) {
  const Tile& tile = rows.tile;
  if constexpr (Part::width > 0) {
    constexpr int OLDER = (Part::stack - 1) * Part::width;
    auto history = Part::History::in(tile);
#if WARPENV_GPU
    where(tile, [&](int r) { return rows.includes(r) && Part::Time::in(tile)(r) == 0; }, [&](auto starting) {
      if constexpr (NARROW) starting.template cells<OLDER>([&](int r, int i) { history(r, Part::width + i) = 0; });
      else starting.template fill<OLDER>(Grid<T>{history.row(0) + Part::width, 0, 1}, T(0));
    });
#else
    rows.in_turn([&](int r) {
      if (Part::Time::in(tile)(r) == 0) memset(history.row(r) + Part::width, 0, OLDER * sizeof(T));
    });
#endif
    join_frames<Part>(rows, target);
  }
}

}  // namespace warpenv
