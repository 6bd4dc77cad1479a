// A tile is the run of replicas that one crew works on: one for a wide team, many for narrow ones.
// This file says where their arrays are.
#pragma once
#include "warpenv/api/random.cuh"
#include "warpenv/api/views.cuh"

namespace warpenv {

// The kernel's three arguments, which Python packs as 64-bit words.
struct Data {
  int64_t num_envs, pitch;  // pitch: values from one row of a narrow field to the next
  FaultRecord* fault;
  void* at[WARPENV_DATA_SLOTS];
};
struct Outputs { void* at[WARPENV_OUTPUT_SLOTS]; };
struct Call {
  uint64_t flags;  // of CallFlag, which the generated header defines
  void* at[WARPENV_INPUT_SLOTS];  // actions; for a reset, the first is the mask of replicas, or null
};

struct Tile {
  const Data& data;
  const Outputs& outputs;
  const Call& call;
  char* work;  // shared memory, or a CPU thread's own
  int64_t first;
  int count;

  WARPENV_FN bool has(uint64_t flag) const { return call.flags & flag; }
  // A fault of replica r that the framework has found.
  WARPENV_FN void fail(int r, FaultKind kind, const char* group = "", int agent = -1, int64_t value = 0, int limit = 0) const {
    faults::from_framework(data.fault, first, r, {kind, group, agent, value, limit, {"", 0}});
  }
};

// An array's values for the replicas r of a tile.
template <class T> struct Grid {
  T* first;
  int64_t replica_stride, stride;

  WARPENV_FN T* row(int r) const { return first + r * replica_stride; }
  WARPENV_FN T& operator()(int r, int i = 0) const { return row(r)[i * stride]; }
  WARPENV_FN Cursor<T> cursor(int r, Site site = {}) const { return {row(r), stride, site}; }
};

template <class T> WARPENV_FN Grid<T> replica_major(void* address, const Tile& tile, int64_t width) {
  return {(T*)address + tile.first * width, width, 1};
}

// The kinds of array; the generated header names one of these types for each. Width is values per replica.
template <class T, int Slot, int Width> struct Stored {
  static constexpr int width = Width;
  static WARPENV_FN Grid<T> in(const Tile& tile) {
    if constexpr (NARROW) return {(T*)tile.data.at[Slot] + tile.first, 1, tile.data.pitch};
    else return replica_major<T>(tile.data.at[Slot], tile, Width);
  }
};
template <class T, int Slot, int Width> struct StoredRows {
  static WARPENV_FN Grid<T> in(const Tile& tile) { return replica_major<T>(tile.data.at[Slot], tile, Width); }
};
template <class T, int Slot> struct Shared {
  static WARPENV_FN Grid<const T> in(const Tile& tile) { return {(const T*)tile.data.at[Slot], 0, 1}; }
};
template <class T, int Slot, int Width> struct Output {
  static constexpr int width = Width;
  static WARPENV_FN Grid<T> in(const Tile& tile) { return replica_major<T>(tile.outputs.at[Slot], tile, Width); }
};
template <class T, int Slot, int Width> struct Input {
  static constexpr int slot = Slot;
  static WARPENV_FN Grid<T> in(const Tile& tile) { return replica_major<T>(tile.call.at[Slot], tile, Width); }
};
template <class T, int Offset, int Width> struct Local {
  static constexpr int width = Width;
  static WARPENV_FN Grid<T> in(const Tile& tile) {
    return {(T*)(tile.work + Offset), NARROW, NARROW ? WARPENV_WORK_PITCH : 1};
  }
};

// A stretch of a staged observation that holds `Count` items of `ItemSize` values, transposed.
template <int Offset, int Count, int ItemSize> struct Block {};

}  // namespace warpenv
