// Herders on a ring. The setting `fault` picks a mistake; the tests find its lines by their comments.
enum Fault {
  NONE, INDEX, EMPTY_MASK, FULL_SET, NESTED, NAN_REWARD, INFINITE_OBS, STALE_SCRATCH, OUT_OF_BOUNDS, UNWRITTEN_PART,
  UNWRITTEN_ENTRY, UNWRITTEN_AGENT, UNWRITTEN_IN_SET, UNWRITTEN_GLOBAL, EMPTY_SET, SURVIVOR, OBSERVE_WRITES,
  OBSERVE_READS_ACTION, READS_NEIGHBOUR, LAST_WRITER, PLAIN_COUNTER, READS_ATOMIC, OUTSIDE_PHASE, CAPTURED, SHARED_STREAM
};

__device__ void reset(Env& env, Team& team) {
  team.each(num_herders, [&](int i, Random& rng) { env.place[i] = rng.integer(10); });
  team.once([&] {
    env.moves = 0, env.seen = 0, env.someone_moved = 0;
    env.tally[0] = 0;
    if (env.fault != SURVIVOR) env.tally[1] = 0;
  });
}

__device__ bool step(Env& env, Team& team) {
  const int fault = env.fault;
  int total = 0;
  Random weather = team.random();
  team.each(env.herders, [&](auto herder) {  // scalar
    const int i = herder.index;
    int from = env.place[fault == READS_NEIGHBOUR ? (i + 1) % num_herders : i];  // neighbour
    env.place[i + (fault == INDEX)] = (from + herder.action) % 10;  // moves
    if (fault != STALE_SCRATCH) env.effort[i] = herder.action;
    if (herder.action) env.someone_moved = 1;  // all write the same, which is harmless
    if (fault == LAST_WRITER) env.seen = i;  // last
    if (fault == PLAIN_COUNTER) env.moves += 1;  // counter
    else atomic_add(env.moves, 1);  // atomic
    if (fault == READS_ATOMIC) herder.reward = env.moves;  // peeks
    if (fault == CAPTURED) total += herder.action;  // captured
    if (fault == SHARED_STREAM) herder.reward = weather.uniform();  // stream
    if (fault == NESTED) team.once([] {});  // nested
  });
  float effort = team.sum(num_herders, [&](int i) { return env.effort[i]; });  // vector
  if (fault == OUTSIDE_PHASE) env.tally[0] += 1;  // outside
  team.each(env.dog, [&](auto dog) {
    dog.reward = fault == NAN_REWARD && env.t == 5 ? sqrtf(-effort) : effort + total;
    env.tally[1] += 1;
  });
  team.each(env.herders, [&](auto herder) { herder.reward += env.place[herder.index]; });
  return env.t == 9;
}

// `silence` stays zero.
__device__ void observe(Env& env, Team& team) {
  const int fault = env.fault;
  team.each(num_herders - (fault == UNWRITTEN_AGENT), [&](int i) {
    auto herder = env.herders[i];
    const int place = env.place[i];
    if (fault != UNWRITTEN_PART) herder.obs.time = fault == OBSERVE_READS_ACTION ? herder.reward : env.t;
    herder.obs.position[0] = fault == INFINITE_OBS ? 1.f / place : -float(place);
    if (fault != UNWRITTEN_ENTRY) herder.obs.position[1] = 0;
    herder.obs.side = place < 5;
    for (int k = 0; k < (fault == EMPTY_SET ? 0 : place % 3 + (fault == FULL_SET)); ++k) {
      auto sheep = herder.obs.sheep.push();  // push
      sheep.distance = k;
      if (fault != UNWRITTEN_IN_SET) sheep.size = 1;
    }
    if (fault == EMPTY_MASK && env.t == 3 && i == 7) herder.mask.forbid_all();
  });
  team.each(2, [&](int choice) { env.herders[0].mask.forbid(choice); });  // choices of one mask do not race
  team.once([&] {
    env.dog[0].obs = fault == OUT_OF_BOUNDS ? env.t : 0;
    if (fault != UNWRITTEN_GLOBAL) env.global_state = env.moves;
    if (fault == OBSERVE_WRITES) env.seen += 1;
  });
}
