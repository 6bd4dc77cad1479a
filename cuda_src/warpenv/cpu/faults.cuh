// How faults get from the rules to the record on a CPU.
//
// A call or a jump in a loop would keep it from vectorising. So a fault is only noted, in a slot for each round of the
// loop, which a vector does with masked stores; the rules go on, and the slots are read when the call ends.
// Rules with an open-ended loop might then never end. Those are stopped by an exception instead (WARPENV_STOP_AT_FAULT).
#pragma once
#include "warpenv/engine/fault_record.cuh"

namespace warpenv::faults {

constexpr int SLOTS = NARROW ? WARPENV_TILE_SIZE : 1024;
constexpr int PHASE_BITS = 28;

// A time orders faults: the first replica of the tile, and below it a count of the phases that a wide team has begun.
static thread_local uint64_t now;
static thread_local int slot;
static thread_local struct {
  alignas(64) int kind[SLOTS], agent[SLOTS], value[SLOTS], limit[SLOTS], line[SLOTS];
  const char *name[SLOTS], *file[SLOTS];
  uint64_t time[SLOTS];
} noted;

WARPENV_FN void begin_tile(int64_t first_replica) { now = uint64_t(first_replica) << PHASE_BITS; }
WARPENV_FN void begin_phase() {
  if (!NARROW && !WARPENV_STOP_AT_FAULT) ++now;
}
// A wide team that stops at its first fault needs only one slot.
WARPENV_FN void use_slot(int number) {
  if (NARROW || !WARPENV_STOP_AT_FAULT) slot = number;
}

WARPENV_FN void note(const Fault& fault) {
  if (noted.kind[slot]) return;  // a later fault may only follow from the earlier one
  noted.kind[slot] = fault.kind;
  noted.name[slot] = fault.name;
  noted.agent[slot] = fault.agent;
  noted.value[slot] = fault.value;
  noted.limit[slot] = fault.limit;
  noted.file[slot] = fault.line.file;
  noted.line[slot] = fault.line.number;
  noted.time[slot] = now;
}

struct Stopped {};

[[noreturn]] WARPENV_COLD static void stop(int kind, const char* name, int agent, int value, int limit, const char* file, int line) {
  note({kind, name, agent, value, limit, {file, line}});
  throw Stopped();
}

WARPENV_FN void from_rules(const Fault& fault) {
  if (WARPENV_STOP_AT_FAULT) stop(fault.kind, fault.name, fault.agent, fault.value, fault.limit, fault.line.file, fault.line.number);
  else note(fault);
}

// Runs one of the three functions for the tile's replica r.
template <class Rules> WARPENV_FN void run_rules(int r, Rules rules) {
  use_slot(r);
  if constexpr (WARPENV_STOP_AT_FAULT) {
    try {
      rules();
    } catch (Stopped) {
    }
  } else rules();
  use_slot(0);
}

WARPENV_COLD static void record_earliest(FaultRecord* record) {
  int first = -1;
  for (int i = 0; i < SLOTS; ++i)
    if (noted.kind[i] && (first < 0 || noted.time[i] < noted.time[first])) first = i;
  if (first < 0) return;
  const int64_t replica = (noted.time[first] >> PHASE_BITS) + (NARROW ? first : 0);
  const Line line{noted.file[first], noted.line[first]};
  record_fault(record, replica, {noted.kind[first], noted.name[first], noted.agent[first], noted.value[first], noted.limit[first], line});
  memset(noted.kind, 0, sizeof noted.kind);
}

// The framework reports its own faults outside its vectorised loops.
WARPENV_COLD static void from_framework(FaultRecord* record, int64_t first_replica, int r, const Fault& fault) {
  record_earliest(record);
  record_fault(record, first_replica + r, fault);
}

WARPENV_FN void end_call(FaultRecord* record) {
  int any = 0;
  for (int kind : noted.kind) any |= kind;
  if (any) record_earliest(record);
}

}  // namespace warpenv::faults
