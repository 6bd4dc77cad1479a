// How a kernel reports a fault: the first one is recorded, and Python raises it (runtime/faults.py).
#pragma once
#include "warpenv/api/platform.cuh"

namespace warpenv {

enum FaultKind {
  ACTION_OUT_OF_RANGE = 1,
  ACTION_NOT_FINITE,
  EMPTY_MASK,
  EPISODE_OVER,
  INDEX_OUT_OF_RANGE,
  SET_FULL,
  REQUIREMENT,
  NESTED_PHASE,
  NO_SUCH_TOKEN,
};

struct Fault {
  int kind, agent, line, unused;
  int64_t replica, value, limit;
  volatile int* alarm;  // in the host's memory, where Python can look without waiting for the device
  char name[256], file[512];
};

struct Line {
  const char* file;
  int number;
  // As a default argument, this is the caller's line.
  static WARPENV_FN Line here(const char* file = __builtin_FILE(), int number = __builtin_LINE()) {
    return {file, number};
  }
};

// An index that knows the line that it was written on.
struct Index {
  int value;
  Line line;
  WARPENV_FN Index(int value, const char* file = __builtin_FILE(), int number = __builtin_LINE())
      : value(value), line{file, number} {}
};

template <int N> WARPENV_FN void copy_text(char (&target)[N], const char* text) {
#if WARPENV_GPU && defined(__CUDACC__)
#pragma unroll 1
#endif
  for (int i = 0; i < N - 1 && (target[i] = text[i]); ++i) {}  // the record starts as zeros
}

__device__ WARPENV_COLD static void record_fault(Fault* fault, FaultKind kind, const char* name, int64_t replica,
                                                 int agent, int64_t value, int limit, const char* file, int line) {
  if (atomicCAS(&fault->kind, 0, kind) != 0) return;
  fault->replica = replica, fault->agent = agent, fault->value = value, fault->limit = limit, fault->line = line;
  copy_text(fault->name, name);
  copy_text(fault->file, file);
  __threadfence_system();
  *fault->alarm = 1;
}

// What is being touched, and for whom. It costs nothing where no check uses it.
struct Site {
  Fault* fault;
  int64_t replica;
  const char* name;
  int agent;  // −1 for none

  WARPENV_FN Site named(const char* other) const { return {fault, replica, other, agent}; }

  WARPENV_FN void fail(FaultKind kind, int64_t value = 0, int limit = 0, Line line = {"", 0}) const {
    record_fault(fault, kind, name, replica, agent, value, limit, line.file, line.number);
  }

  WARPENV_FN bool in_range(Index index, int size) const {
    if (uint32_t(index.value) < uint32_t(size)) return true;
    fail(INDEX_OUT_OF_RANGE, index.value, size, index.line);
    return false;
  }

  // The index; in a debug build, 0 and a fault if it is out of range.
  WARPENV_FN int debug_checked(Index index, int size) const {
    return !WARPENV_DEBUG || in_range(index, size) ? index.value : 0;
  }
};

// env.require(condition, message): a fault of the environment's own.
struct Requirement {
  Site _site;
  WARPENV_FN void operator()(bool holds, const char* message, Line line = Line::here()) const {
    if (!holds) _site.named(message).fail(REQUIREMENT, 0, 0, line);
  }
};

}  // namespace warpenv
