// MountainCar: push left, coast or push right, and pay for time.
#include "mountain_car.cuh"

__device__ bool step(Env& env, Team& team) {
  team.each(env.agent, [&](auto agent) {
    drive(env, agent.action - 1);
    agent.reward = -1;
  });
  return at_goal(env);
}
