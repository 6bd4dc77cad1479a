// The checks that the rules run under. Each back end has its own way to report what they find.
#pragma once
#include "warpenv/engine/fault_record.cuh"
#if WARPENV_GPU
#include "warpenv/gpu/faults.cuh"
#else
#include "warpenv/cpu/faults.cuh"
#endif

namespace warpenv {

// An index that knows the line that it was written on.
struct Index {
  int value;
  Line line;
  // It takes 64 bits, so that one that no int can hold does not wrap round into range.
  WARPENV_FN Index(int64_t wide, const char* file = __builtin_FILE(), int number = __builtin_LINE())
      : value(wide == int(wide) ? int(wide) : INT_MAX), line{file, number} {}
};

// What the rules are touching, and for whom. It costs nothing where no check uses it.
struct Site {
  const char* name;
  int agent = -1;  // for none

  WARPENV_FN Site named(const char* other) const { return {other, agent}; }

  // This may return, so the caller goes on with a harmless value.
  WARPENV_FN void fail(FaultKind kind, int value, int limit, Line line) const {
    faults::from_rules({kind, name, agent, value, limit, line});
  }

  WARPENV_FN bool in_range(Index index, int size) const {
    const bool inside = uint32_t(index.value) < uint32_t(size);
    if (__builtin_expect(!inside, 0)) fail(INDEX_OUT_OF_RANGE, index.value, size, index.line);
    return inside;
  }

  // The index, or 0 and a fault if it is out of range. A Spec may give this check up.
  WARPENV_FN int checked(Index index, int size) const {
    return !WARPENV_CHECK_INDICES || in_range(index, size) ? index.value : 0;
  }
};

// env.require(condition, message): a fault of the environment's own.
struct Requirement {
  WARPENV_FN void operator()(bool holds, const char* message, Line line = Line::here()) const {
    if (__builtin_expect(!holds, 0)) Site{message}.fail(REQUIREMENT, 0, 0, line);
  }
};

}  // namespace warpenv
