// MountainCarContinuous: choose the throttle, and pay for fuel.
#include "mountain_car.cuh"

__device__ bool step(Env& env, Team& team) {
  team.each(env.agent, [&](auto agent) {
    drive(env, agent.action);
    agent.reward = (at_goal(env) ? 100.f : 0.f) - 0.1f * agent.action * agent.action;
  });
  return at_goal(env);
}
