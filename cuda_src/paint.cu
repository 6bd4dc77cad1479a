// ByteFight's "Paint" (docs/envs/paint.md). A step is one entry of a turn, so one member plays it and the
// whole team writes the tokens. Players are 0 and 1; their paint has the sign +1 and −1.

enum Entry { END_TURN = 0, PAINT = 1, MOVE = 5, ERASE = 9, TRAVEL = 13, PLACE_BEACON = 14, FORFEIT = 15 };
enum Branch { ENTRY, TARGET, BID, WITH_BEACON };
constexpr int NOBODY = -1, NO_CELL = -1, DEAD = -1;
constexpr int PAINT_COST = 15, EXTRA_MOVE_COST = 10, POWERUP_GAIN = 35, FIRST_WAVE_ROUND = 2;

__device__ int sign_of(int player) { return 1 - 2 * player; }
__device__ int layers(const Env& env, int player, int cell) { return sign_of(player) * env.paint[cell]; }
__device__ bool owns(const Env& env, int player, int cell) { return layers(env, player, cell) > 0; }
__device__ bool has_beacon(const Env& env, int player, int cell) { return (env.beacon_bits[player][cell / 32] >> (cell % 32)) & 1; }
__device__ int max_stamina(const Env& env, int player) { return base_stamina + stamina_per_hill * env.hills_held[player]; }
__device__ bool dominates(const Env& env, int player) { return env.num_hills > 0 && 4 * env.hills_held[player] >= 3 * env.num_hills; }

// visit(cell) for the cells without walls within `reach` rows and columns of `centre`, in row-major order.
template <class Visit> __device__ void around(const Env& env, int centre, int reach, Visit visit) {
  int row = centre / env.cols, col = centre % env.cols;
  for (int r = max(row - reach, 0); r <= min(row + reach, env.rows - 1); ++r)
    for (int c = max(col - reach, 0); c <= min(col + reach, env.cols - 1); ++c)
      if (!env.wall[r * env.cols + c]) visit(r * env.cols + c);
}

// Changes to a cell. Each brings both players' tokens for it up to date, so observing only has to copy them.

__device__ void retokenize(const Env& env, int cell) {
  int beacon = has_beacon(env, 0, cell) - has_beacon(env, 1, cell), spot = env.grid_spot[cell];
  int unmarked = env.empty_code[spot] + powerup_stride * env.powerup[cell];
  int marks = beacon_stride * beacon + paint_stride * env.paint[cell];
  for (int player = 0; player < 2; ++player) env.seen_cells[player][spot] = env.cell_index[unmarked + sign_of(player) * marks];
}

__device__ void set_powerup(const Env& env, int cell, bool present) {
  env.powerup[cell] = present;
  retokenize(env, cell);
}

__device__ void set_beacon(const Env& env, int player, int cell, bool present) {
  int& word = env.beacon_bits[player][cell / 32];
  env.num_beacons[player] += present - has_beacon(env, player, cell);
  const uint32_t bit = 1u << (cell % 32);
  word = present ? word | bit : word & ~bit;
  retokenize(env, cell);
}

__device__ void judge_hill(const Env& env, int hill) {
  for (int player = 0; player < 2; ++player)
    if (env.holder[hill] == sign_of(player) && env.hill_cells[hill][player] <= env.hill_cells[hill][1 - player]) {
      env.holder[hill] = 0;
      env.hills_held[player] -= 1;
      env.stamina[player] = min(env.stamina[player], max_stamina(env, player));
    }
  for (int player = 0; player < 2; ++player) {
    int owned = env.hill_cells[hill][player];
    if (env.holder[hill] == 0 && 2 * owned >= env.hill_size[hill] && owned > env.hill_cells[hill][1 - player]) {
      env.holder[hill] = sign_of(player);
      env.hills_held[player] += 1;
      if (dominates(env, player)) env.stamina[1 - player] = DEAD;
    }
  }
}

// Leaves `count` of the player's layers on the cell; a negative count is the opponent's.
__device__ void set_layers(const Env& env, int player, int cell, int count) {
  int before = layers(env, player, cell), hill = env.hill[cell];
  env.paint[cell] = sign_of(player) * min(count, max_layers);
  retokenize(env, cell);
  int mine = (count > 0) - (before > 0), theirs = (count < 0) - (before < 0);
  env.territory[player] += mine;
  env.territory[1 - player] += theirs;
  if (hill < 0 || (mine == 0 && theirs == 0)) return;
  env.hill_cells[hill][player] += mine;
  env.hill_cells[hill][1 - player] += theirs;
  env.hill_lead += sign_of(player) * (mine - theirs);
  judge_hill(env, hill);
}

// What the player on turn may do. The mask and the entries below share these tests.

__device__ int stamina_after_collecting(const Env& env, int me) {
  int stamina = env.stamina[me];
  return env.powerup[env.position[me]] ? min(stamina + POWERUP_GAIN, max_stamina(env, me)) : stamina;
}

__device__ bool may_paint(const Env& env, int me, int cell) {
  return cell != NO_CELL && env.stamina[me] >= PAINT_COST && !owns(env, 1 - me, cell) && !has_beacon(env, me, cell);
}

__device__ bool may_place_beacon(const Env& env, int me) {
  if (!env.beacons_allowed || owns(env, 1 - me, env.position[me])) return false;
  int cells = 0, owned = 0;
  around(env, env.position[me], 1, [&](int cell) { cells += 1, owned += owns(env, me, cell); });
  return 3 * owned >= 2 * cells;
}

// Entries. Each returns whether it was legal; what an illegal one has changed stays changed.

__device__ bool pay(const Env& env, int me, int cost) {
  if (env.stamina[me] < cost) return false;
  env.stamina[me] -= cost;
  return true;
}

__device__ void collect(const Env& env, int me) {
  if (!env.powerup[env.position[me]]) return;
  env.stamina[me] = stamina_after_collecting(env, me);
  set_powerup(env, env.position[me], false);
}

__device__ bool paint(const Env& env, int me, int cell) {
  if (!may_paint(env, me, cell)) return false;
  env.stamina[me] -= PAINT_COST;
  set_layers(env, me, cell, layers(env, me, cell) + 1);
  return true;
}

__device__ bool place_beacon(const Env& env, int me) {
  if (!may_place_beacon(env, me)) return false;
  int centre = env.position[me], taken = 0;
  around(env, centre, 1, [&](int cell) {
    if (owns(env, me, cell)) set_layers(env, me, cell, layers(env, me, cell) - 1), ++taken;
  });
  bool contested = has_beacon(env, 1 - me, centre);
  set_beacon(env, contested ? 1 - me : me, centre, !contested);
  if (!contested) set_layers(env, me, centre, layers(env, me, centre) + (taken + 1) / 2);
  return true;
}

__device__ bool move(const Env& env, int me, Entry kind, int target, bool with_beacon) {
  collect(env, me);
  if (!pay(env, me, EXTRA_MOVE_COST * env.moves)) return false;
  if (kind == ERASE && !pay(env, me, env.erase_cost)) return false;
  if (target == NO_CELL) return false;
  if (kind == TRAVEL) {
    if (!has_beacon(env, me, env.position[me]) || !has_beacon(env, me, target)) return false;
    env.moves = 0;
  }
  env.position[me] = target;
  if (target == env.position[1 - me]) {
    env.stamina[owns(env, 1 - me, target) ? me : 1 - me] = DEAD;
    return true;
  }
  int found = layers(env, me, target);
  if (found != 0 && kind == ERASE) set_layers(env, me, target, 0);
  else if (found < 0) set_layers(env, me, target, found + 1);
  else if (found > 0 && kind == TRAVEL) set_layers(env, me, target, found - 1);
  collect(env, me);  // this revives a mover who has just handed over domination, as in the official engine
  if (kind == TRAVEL && !owns(env, me, target)) set_beacon(env, me, target, false);
  env.moves += 1;
  env.may_follow_with_beacon = !with_beacon;
  return !with_beacon || place_beacon(env, me);
}

// The end of a turn.

__device__ void spawn_wave(const Env& env, int candidates, Random& rng) {
  for (int i = 0; i < candidates; ++i) env.shuffled[i] = i;
  for (int spawned = 0; spawned < env.wave_count && candidates > 0;) {
    int drawn = rng.integer(candidates);
    auto pair = env.wave_pairs[env.shuffled[drawn]];
    env.shuffled[drawn] = env.shuffled[--candidates];
    spawned += pair[0] == pair[1] ? 1 : 2;
    for (int k = 0; k < 2; ++k)
      if (!env.wall[pair[k]]) set_powerup(env, pair[k], true);
  }
}

__device__ void spawn_powerups(const Env& env, Random& rng) {
  int round = env.turn / 2, since = round - FIRST_WAVE_ROUND;
  for (; env.spawns[env.next_spawn][0] <= round; ++env.next_spawn) set_powerup(env, env.spawns[env.next_spawn][1], true);
  if (env.wave_count == 0 || env.turn % 2 || since < 0 || since % env.wave_interval) return;
  // The first round has two waves. The last two candidates are the starts, listed again after the first.
  for (int wave = since == 0 ? 0 : 1; wave < 2; ++wave) spawn_wave(env, env.num_wave_pairs - (wave == 0 ? 2 : 0), rng);
}

__device__ void regenerate(const Env& env, int player) {
  int gain = 5 + min(env.territory[player] / 8, 50);
  around(env, env.position[player], 2, [&](int cell) { gain += 2 * owns(env, player, cell); });
  if (env.turn >= env.decay_start) gain -= env.decay_step * (1 + (env.turn - env.decay_start) / env.decay_interval);
  env.stamina[player] = min(env.stamina[player] + max(gain, 0), max_stamina(env, player));
}

__device__ void pass_turn(const Env& env) {
  env.turn += 1;
  env.moves = 0;
  env.mover = 1 - env.mover;
}

__device__ bool end_turn(const Env& env, Random& rng) {
  bool moved = env.moves > 0;
  pass_turn(env);
  spawn_powerups(env, rng);
  regenerate(env, env.mover);
  return moved;
}

__device__ void settle_bids(const Env& env, Random& rng) {
  int first = env.players[0].action[BID], second = env.players[1].action[BID];
  bool first_wins_ties = env.coin ? env.coin > 0 : rng.bernoulli(0.5f);
  env.mover = first > second || (first == second && first_wins_ties) ? 0 : 1;
  env.stamina[env.mover] -= max(first, second);
}

// `lead` is positive if player 0 wins, and 0 for a tie. `reason` is the metric of the way it ended.
__device__ void finish(const Env& env, int lead, float& reason) {
  int winner = (lead > 0) - (lead < 0);
  env.over = true;
  reason += 1;
  env.metrics.winner += winner;
  for (int player = 0; player < 2; ++player) env.players[player].reward += sign_of(player) * winner;
}

__device__ void judge_game(const Env& env, int me, bool legal) {
  if (env.stamina[0] < 0 || env.stamina[1] < 0) {
    int winner = env.stamina[0] < 0 ? 1 : 0;
    if (dominates(env, winner)) finish(env, sign_of(winner), env.metrics.domination);
    else finish(env, sign_of(winner), env.position[0] == env.position[1] ? env.metrics.collision : env.metrics.stamina_loss);
  } else if (env.turn >= env.max_turns) {
    int hills = env.hills_held[0] - env.hills_held[1];
    finish(env, hills ? hills : env.territory[0] - env.territory[1], env.metrics.tiebreak);
  } else if (!legal) finish(env, -sign_of(me), env.metrics.invalid_turn);
}

__device__ void play_entry(const Env& env, Random& rng) {
  int me = env.mover, lead_before = env.hill_lead;
  auto action = env.players[me].action;
  int entry = action[ENTRY], direction = (entry - PAINT) & 3;
  int far_cell = action[TARGET] < area ? action[TARGET] : NO_CELL;
  int target = entry == TRAVEL ? far_cell : env.neighbour[env.position[me]][direction];
  bool with_beacon = !masked && action[WITH_BEACON];  // only the unmasked actions have that branch
  bool after_move = env.may_follow_with_beacon, legal;
  env.may_follow_with_beacon = false;

  if (entry == END_TURN) legal = end_turn(env, rng);
  else if (entry < MOVE) legal = paint(env, me, target);
  else if (entry <= TRAVEL) legal = move(env, me, entry < ERASE ? MOVE : entry < TRAVEL ? ERASE : TRAVEL, target, with_beacon);
  else legal = entry == PLACE_BEACON && after_move && place_beacon(env, me);

  judge_game(env, me, legal);
  if (env.over && entry != END_TURN) pass_turn(env);  // a log gives the unfinished turn a frame as well
  env.metrics.turns = env.turn;
  // An advance on the result, which the last step takes back.
  float advance = env.hill_cell_reward * ((env.over ? 0 : env.hill_lead) - lead_before);
  for (int player = 0; player < 2; ++player) env.players[player].reward += sign_of(player) * advance;
}

__device__ void reset(Env& env, Team& team) {
  team.each(area, [&](int cell) { env.paint[cell] = 0, env.powerup[cell] = false; });
  team.each(grid_area, [&](int spot) { env.seen_cells[0][spot] = env.seen_cells[1][spot] = env.empty_index[spot]; });
  team.each(hill_slots, [&](int hill) { env.holder[hill] = env.hill_cells[hill][0] = env.hill_cells[hill][1] = 0; });
  team.each(beacon_words, [&](int word) { env.beacon_bits[0][word] = env.beacon_bits[1][word] = 0; });
  team.once([&](Random& rng) {
    for (int player = 0; player < 2; ++player) {
      env.position[player] = env.start[player];
      env.stamina[player] = base_stamina;
      env.territory[player] = env.hills_held[player] = env.num_beacons[player] = 0;
    }
    env.turn = env.moves = env.hill_lead = env.next_spawn = 0;
    env.mover = NOBODY;
    env.over = env.may_follow_with_beacon = false;
    spawn_powerups(env, rng);
  });
}

__device__ bool step(Env& env, Team& team) {
  team.once([&](Random& rng) {
    if (env.mover == NOBODY) settle_bids(env, rng);
    else play_entry(env, rng);
  });
  return env.over;
}

template <class Mask> __device__ void write_mask(const Env& env, int me, Mask mask) {
  mask[ENTRY].allow_only(END_TURN);
  mask[TARGET].allow_only(0);
  if (env.mover != NOBODY) mask[BID].allow_only(0);
  if (env.mover != me || env.over) return;

  int here = env.position[me], spare = stamina_after_collecting(env, me) - EXTRA_MOVE_COST * env.moves;
  mask[ENTRY].set(END_TURN, env.moves > 0);
  for (int direction = 0; direction < 4; ++direction) {
    int cell = env.neighbour[here][direction];
    mask[ENTRY].set(PAINT + direction, may_paint(env, me, cell));
    mask[ENTRY].set(MOVE + direction, cell != NO_CELL && spare >= 0);
    mask[ENTRY].set(ERASE + direction, cell != NO_CELL && spare >= env.erase_cost);
  }
  mask[ENTRY].set(TRAVEL, has_beacon(env, me, here) && spare >= 0);
  mask[ENTRY].set(PLACE_BEACON, env.may_follow_with_beacon && may_place_beacon(env, me));
  if (env.num_beacons[me] == 0) return;
  mask[TARGET].forbid(0);
  for (int word = 0; word < beacon_words; ++word)
    for (uint32_t bits = env.beacon_bits[me][word]; bits; bits &= bits - 1) mask[TARGET].allow(32 * word + __ffs(bits) - 1);
}

template <class Player> __device__ void observe_as(const Env& env, Team& team, Player player) {
  int me = player.index, opponent = 1 - me;
  auto obs = player.obs;
  team.once([&] {
    constexpr int least = compact ? 0 : DEAD;  // the compact layout counts stamina left, and the dead have none
    obs.start = 0;
    obs.my_stamina = max(env.stamina[me], least);
    obs.my_max_stamina = max_stamina(env, me);
    obs.opponent_stamina = max(env.stamina[opponent], least);
    obs.opponent_max_stamina = max_stamina(env, opponent);
    obs.my_position[0] = env.position[me] / env.cols;
    obs.my_position[1] = env.position[me] % env.cols;
    obs.opponent_position[0] = env.position[opponent] / env.cols;
    obs.opponent_position[1] = env.position[opponent] % env.cols;
    obs.turn = env.turn;
  });
  if constexpr (!compact) {
    team.once([&] {
      obs.to_move = env.mover == NOBODY ? 0 : env.mover == me ? 1 : -1;
      obs.moves = env.moves;
    });
    obs.hill_holders.fill(team, [&](int hill) { return 1 + sign_of(me) * env.holder[hill]; });
  }
  if constexpr (masked) team.once([&] { write_mask(env, me, player.mask); });
  auto cells = env.seen_cells[me];
  obs.cells.fill(team, [&](int spot) { return cells[spot]; });
}

__device__ void observe(Env& env, Team& team) {
  for (int player = 0; player < 2; ++player) observe_as(env, team, env.players[player]);
}
