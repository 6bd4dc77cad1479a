// The race detector of `warpenv check` (check/races.py). It follows the rules in a CPU build of its own.
//
// -fsanitize=thread makes the compiler call a hook before every load and store. The hooks here stand in for the
// sanitizer's library, and treat each item of a phase as a thread.
#pragma once
#include <type_traits>

#define WARPENV_HOOK __attribute__((no_sanitize("thread"), noinline))

namespace warpenv::watch {

enum Kind { WARPENV_RACE_KINDS };  // WRITE_WRITE and the others, from Kind of races.py

// The places in the code of two accesses that conflict, or twice the place of a lone write.
struct Race { uint64_t kind, earlier, later; };
constexpr int MOST_RACES = 4096;
struct Races {
  uint64_t count;
  Race found[MOST_RACES];
};

struct Touch { uint64_t item, place; };  // items are numbered from 1, and never again from the start
// Who touched an address in the current phase. Addresses share cells, which can hide a race but not invent one.
struct Cell {
  char* address;
  uint64_t phase;
  Touch last_write, last_read, other_read;  // the last read of all, and the last by an item before that one
};
constexpr int CELL_BITS = 17;

// A store is judged once it has happened: one that changes nothing cannot change a result.
struct Store {
  char* address;
  int size;
  uint64_t place;
  char before[16];
};

static Races races;
static Cell cells[1 << CELL_BITS];
static Store pending;
static const Env* env;    // null outside the rules
static const Team* team;
static char *function_frame, *item_frame;  // the stack below a frame belongs to it; null outside an item
static uint64_t num_calls, current_item;
static const Random* item_rng;

WARPENV_HOOK static void report(Kind kind, uint64_t earlier, uint64_t later) {
  for (uint64_t i = 0; i < races.count; ++i)
    if (races.found[i].earlier == earlier && races.found[i].later == later) return;
  if (races.count < MOST_RACES) races.found[races.count++] = {uint64_t(kind), earlier, later};
}

// Fibonacci hashing: the top bits of the product.
WARPENV_HOOK static Cell& cell_for(char* address) { return cells[(uint64_t(address) * 0x9E3779B97F4A7C15) >> (64 - CELL_BITS)]; }

// Notes an access by the current item, and reports any that conflicts with it.
WARPENV_HOOK static void touch(char* address, uint64_t place, bool writes) {
  Cell& cell = cell_for(address);
  const uint64_t phase = (num_calls << 32) | team->phase;
  if (cell.address != address || cell.phase != phase) cell = {address, phase};

  const bool another_wrote = cell.last_write.item && cell.last_write.item != current_item;
  if (another_wrote) report(writes ? WRITE_WRITE : READ_WRITE, cell.last_write.place, place);
  const bool another_read = cell.last_read.item && cell.last_read.item != current_item;
  if (another_read) cell.other_read = cell.last_read;
  if (writes && cell.other_read.item) report(READ_WRITE, place, cell.other_read.place);

  if (writes) cell.last_write = {current_item, place};
  else cell.last_read = {current_item, place};
}

#define WARPENV_WITHIN(address, object) (uint64_t((address) - (char*)(object)) < sizeof *(object))

WARPENV_HOOK static void settle_store() {
  char* address = pending.address;
  pending.address = nullptr;
  if (!address || !memcmp(address, pending.before, pending.size)) return;
  bool on_stack = address > (char*)__builtin_frame_address(0) && address < function_frame;
  if (!item_frame) report(BETWEEN_PHASES, pending.place, pending.place);
  else if (on_stack) report(CAPTURED, pending.place, pending.place);
  else touch(address, pending.place, true);
}

WARPENV_HOOK static void before_access(char* address, int size, bool writes, void* place) {
  if (!env) return;
  if (pending.address) settle_store();
  if (!item_frame && (!writes || team->inside)) return;  // a phase's own bookkeeping
  char* own_frame = item_frame ? item_frame : function_frame;
  const bool is_local = address > (char*)__builtin_frame_address(0) && address < own_frame;
  if (is_local) return;
  if (WARPENV_WITHIN(address, env) || WARPENV_WITHIN(address, team) || WARPENV_WITHIN(address, item_rng)) return;
  if (!writes) return touch(address, uint64_t(place), false);
  pending = {address, size, uint64_t(place)};
  memcpy(pending.before, address, size);
}

// Lives for one call of reset, step or observe.
struct InFunction {
  WARPENV_HOOK InFunction(const Env& its_env, const Team& its_team, void* frame) {
    env = &its_env;
    team = &its_team;
    function_frame = (char*)frame;
    ++num_calls;
  }
  WARPENV_HOOK ~InFunction() {
    settle_store();
    env = nullptr;
  }
};

// Lives for one item of a phase.
struct InItem {
  WARPENV_HOOK InItem(const Random& rng, void* frame) {
    settle_store();
    item_frame = (char*)frame;
    item_rng = &rng;
    ++current_item;
  }
  WARPENV_HOOK ~InItem() {
    settle_store();
    item_frame = nullptr;
    item_rng = nullptr;
  }
};

// `volatile` keeps the rules from being inlined, so that their locals lie below this frame.
template <class Result> __attribute__((noinline)) Result run(Result (*volatile rules)(Env&, Team&), Env& env, Team& team) {
  InFunction watched(env, team, __builtin_frame_address(0));
  return rules(env, team);
}

}  // namespace warpenv::watch

namespace warpenv {

// More specialised than team.cuh's, so every phase calls its body through this one.
template <class Body, class Item> __attribute__((noinline)) auto call_body(int, Body& body, Random& rng, Item item) {
  watch::InItem watched(rng, __builtin_frame_address(0));
  if constexpr (std::is_invocable_v<Body&, Item, Random&>) return body(item, rng);
  else return body(item);
}

}  // namespace warpenv

// How episode.cuh and observations.cuh call the rules.
#define reset(env, team) warpenv::watch::run(::reset, env, team)
#define step(env, team) warpenv::watch::run(::step, env, team)
#define observe(env, team) warpenv::watch::run(::observe, env, team)

#define WARPENV_ACCESS_HOOK(name, size, writes)                                                          \
  WARPENV_HOOK void __tsan_##name##size(void* address) {                                                 \
    warpenv::watch::before_access((char*)address, size, writes, __builtin_return_address(0));            \
  }
#define WARPENV_ACCESS_HOOKS(size) WARPENV_ACCESS_HOOK(read, size, false) WARPENV_ACCESS_HOOK(write, size, true)

extern "C" {
WARPENV_ACCESS_HOOKS(1) WARPENV_ACCESS_HOOKS(2) WARPENV_ACCESS_HOOKS(4) WARPENV_ACCESS_HOOKS(8) WARPENV_ACCESS_HOOKS(16)
// Copies of whole structs, which no field holds.
WARPENV_HOOK void __tsan_read_range(void*, long) {}
WARPENV_HOOK void __tsan_write_range(void*, long) {}
WARPENV_HOOK void __tsan_init() {}
WARPENV_HOOK void __tsan_vptr_update(void*, void*) {}  // an object with virtual functions is being made
// The guard of a static local variable.
WARPENV_HOOK char __tsan_atomic8_load(const volatile void* address, int) { return *(const volatile char*)address; }
// What record_fault uses. One thread runs this build.
WARPENV_HOOK bool __tsan_atomic32_compare_exchange_strong(volatile void* address, void* expected, unsigned value, int, int) {
  return __atomic_compare_exchange_n((unsigned*)address, (unsigned*)expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}
WARPENV_HOOK void __tsan_atomic_thread_fence(int) {}

WARPENV_HOOK const void* warpenv_races() { return &warpenv::watch::races; }
}
