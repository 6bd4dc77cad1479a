// How the framework calls an environment's three functions.
#pragma once

namespace warpenv {

// What this call does with a replica.
enum Status { PLAYS = 1, TERMINATES = 2, TRUNCATES = 4, RESTARTS = 8, ENDED = 16 };
// What happened to an agent at the start of the step.
enum Note { REPLACED = 1, ABSENT = 2 };

// Flags as 0 or 1 in integer arithmetic, which vectorises where bools do not.
WARPENV_FN int bit(uint32_t flags, uint32_t flag) { return flags / flag % 2; }
template <class Group> WARPENV_FN int alive(const Tile& tile, int r, int agent) {
  return *(const uint8_t*)&Group::Alive::in(tile)(r, agent);
}

// rules(env, team, r) for each of the rows.
template <class Rows, class Rules> WARPENV_FN void play(Rows rows, Stage stage, bool final, Rules rules) {
  const Tile& tile = rows.tile;
  if constexpr (WARPENV_DEBUG)  // scratch does not last from one function to the next: make that show
    plan::scratch([&](auto array) {
      rows.template cells<decltype(array)::width>([&](int r, int i) {
        auto& value = decltype(array)::in(tile)(r, i);
        // NaN or −1. An integer gets 0 when items are reversed, so that reading it shows as a difference.
        memset(&value, sizeof value == 1 ? 1 : 255, sizeof value);
        if (tile.has(REVERSED) && value == value) value = 0;
      });
    });
  plan::Settings settings = plan::settings(tile);  // g++ keeps a const one in memory
  rows.teams([&](int r) {
    Env env = plan::env(Replica{tile, r, final}, settings);
    auto key = plan::Key::in(tile);
    Moment now{uint32_t(key(r, 0)), uint32_t(key(r, 1)), uint32_t(plan::Episode::in(tile)(r)), uint32_t(env.t), stage};
    Team team(now, WARPENV_DEBUG && tile.has(REVERSED));
    faults::run_rules(r, [&] { rules(env, team, r); });
  });
}

}  // namespace warpenv
