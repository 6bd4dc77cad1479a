// The record of a call's first fault, which Python raises (runtime/faults.py).
// The generated header defines `FaultKind` and `FaultRecord`, from runtime/protocol.py.
#pragma once
#include "warpenv/api/platform.cuh"

namespace warpenv {

struct Line {
  const char* file;
  int number;
  // As a default argument, this is the caller's line.
  static WARPENV_FN Line here(const char* file = __builtin_FILE(), int number = __builtin_LINE()) {
    return {file, number};
  }
};

struct Fault {
  int kind;          // a FaultKind, or 0 for none
  const char* name;  // of what was being touched
  int agent;         // −1 for none
  int64_t value;
  int limit;
  Line line;
};

template <int N> WARPENV_FN void copy_text(char (&target)[N], const char* text) {
  WARPENV_NO_UNROLL
  for (int i = 0; i < N - 1; ++i) {
    if (!text[i]) return;  // the record starts as zeros
    target[i] = text[i];
  }
}

WARPENV_FN void record_fault(FaultRecord* record, int64_t replica, const Fault& fault) {
  if (atomicCAS(&record->kind, 0, fault.kind) != 0) return;  // an earlier one has not been raised yet
  record->replica = replica;
  record->agent = fault.agent;
  record->value = fault.value;
  record->limit = fault.limit;
  record->line = fault.line.number;
  copy_text(record->name, fault.name);
  copy_text(record->file, fault.line.file);
  __threadfence_system();
  *(volatile int*)record->alarm = 1;
}

}  // namespace warpenv
