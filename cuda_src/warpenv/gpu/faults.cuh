// How faults get from the rules to the record on a GPU.
//
// A tile notes its first fault in shared memory and goes on, since its threads must all reach every barrier.
// The long work of recording it is then compiled once, at the kernel's end, and not at every check.
#pragma once
#include "warpenv/engine/fault_record.cuh"
#include "warpenv/gpu/crew.cuh"

namespace warpenv::faults {

// Past this many faults in one tile, an open-ended loop is taken to be running away, and the launch fails.
constexpr int MOST_FAULTS = 1 << 26;

// threadIdx.x, read afresh. What follows from it is then worked out where a fault happens, and holds no register till then.
WARPENV_FN uint32_t thread() {
  uint32_t number = threadIdx.x;
#ifdef __CUDACC__
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(number));
#endif
  return number;
}

struct Noted {
  int count;
  int r;  // the replica, within the tile
  Fault first;
};

WARPENV_FN Noted& noted() {
  __shared__ Noted of_tile[WARPENV_TILES_PER_BLOCK];
  return of_tile[thread() / Crew::SIZE];
}

WARPENV_FN void begin_call() {
  if (thread() % Crew::SIZE == 0) noted().count = 0;
  Crew::barrier();
}
WARPENV_FN void begin_phase() {}

WARPENV_FN void note(int r, const Fault& fault) {
  const int earlier = atomicAdd(&noted().count, 1);
  if (earlier == 0) noted().r = r, noted().first = fault;
  if (WARPENV_STOP_AT_FAULT && earlier > MOST_FAULTS) __trap();
}

// Out of line, so that rules with many checks stay small. Plain arguments travel in registers, where a struct would
// not, and two of them share one, since each is a register that the rules cannot use.
constexpr uint32_t KINDS = 256;
__device__ WARPENV_COLD static void note_for_this_thread(const char* name, const char* file, int line_and_kind, int agent,
                                                         int value, int limit) {
  const int line = line_and_kind / KINDS, kind = line_and_kind % KINDS;
  note(NARROW ? thread() % Crew::SIZE : 0, {kind, name, agent, value, limit, {file, line}});
}

WARPENV_FN void from_rules(const Fault& fault) {
  note_for_this_thread(fault.name, fault.line.file, fault.line.number * KINDS + fault.kind, fault.agent, fault.value, fault.limit);
}
WARPENV_FN void from_framework(FaultRecord*, int64_t, int r, const Fault& fault) { note(r, fault); }

template <class Rules> WARPENV_FN void run_rules(int, Rules rules) { rules(); }

WARPENV_FN void end_call(FaultRecord* record, int64_t first_replica) {
  Crew::barrier();
  if (thread() % Crew::SIZE == 0 && noted().count) record_fault(record, first_replica + noted().r, noted().first);
}

}  // namespace warpenv::faults
