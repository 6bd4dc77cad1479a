// `step` and `observe` as a CPU runs them, without the rest of the engine, for check/vectorising.py.
//
// g++ keeps a note on every statement of every loop that it tries to vectorise, and those on the engine's own loops
// can fill a machine's memory. This follows the entry points, and is compiled but never run.

namespace warpenv::probe {

// The engine reads and writes the workspace around the rules, so none of their loads and stores is dead.
WARPENV_FN void expose_workspace(const Tile& tile) { asm volatile("" : : "r"(tile.work) : "memory"); }

WARPENV_FN void probe_observe(const Tile& tile) {
  play(Rows<true>{tile}, OBSERVING, false, [](Env& env, Team& team, int) { ::observe(env, team); });
}

__attribute__((used)) static void run(const Data& data, const Outputs& outputs, const Call& call, int64_t tiles) {
  for_tiles(data, outputs, call, 0, tiles, [](const Tile& tile) {
    expose_workspace(tile);
    play_step(tile);
    expose_workspace(tile);
    probe_observe(tile);
    expose_workspace(tile);
  });
  faults::end_call(data.fault);  // or the checks of indices would be dead too
}

}  // namespace warpenv::probe
