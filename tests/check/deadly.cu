// Rules that kill or hang their process, or that one seed does not repeat. The setting `fault` picks how.
#include <assert.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum Fault {
  NONE, DIVISION, NULL_POINTER, RECURSION, LOCAL_ARRAY, ASSERTION, EXIT, ENDLESS_STEP, ENDLESS_RESET, BLOCKED,
  CRASH_ON_OLD_STATE, KILLED, STATIC_COUNTER, C_RAND, SHARED_GLOBAL
};

__device__ int goal;

__device__ int depth(int n) {
  return n < 0 ? 0 : 1 + depth(n + 1);  // recursion
}

__device__ bool is_free(int cell) { return cell > 0; }

__device__ void reset(Env& env, Team& team) {
  team.once([&](Random& rng) {
    if (env.fault == CRASH_ON_OLD_STATE && env.zero) abort();  // old state
    env.zero = 0;
    env.x = goal = rng.integer(1000);
    if (env.fault == ENDLESS_RESET) {
      puts("looping"), fflush(stdout);
      do env.x = rng.integer(1); while (!is_free(env.x));  // endless reset
    }
  });
}

__device__ bool step(Env& env, Team& team) {
  team.once([&] {
    static int calls;
    int local[2] = {};
    env.visits += 1;
    env.x += env.visits;
    switch (env.t == 3 ? env.fault : NONE) {
      case DIVISION: env.x = 7 / env.zero; break;  // division
      case NULL_POINTER: *(int*)intptr_t(env.zero) = 1; break;  // pointer
      case RECURSION: env.x = depth(0); break;
      case LOCAL_ARRAY: local[2 + env.zero] = 1; break;  // array
      case ASSERTION: assert(env.zero); break;  // assertion
      case EXIT: exit(0);  // exit
      case ENDLESS_STEP: while (env.zero == 0) env.x ^= 1; break;  // endless step
      case BLOCKED: pause(); break;  // blocked
      case KILLED: raise(SIGKILL); break;
      case STATIC_COUNTER: env.x += ++calls; break;
      case C_RAND: env.x += rand() % 1000; break;
      case SHARED_GLOBAL: env.x += goal; break;
    }
    env.solo[0].reward = 1 + local[0];
  });
  return env.t == 5;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.solo, [&](auto agent) { agent.obs = env.x; });
}
