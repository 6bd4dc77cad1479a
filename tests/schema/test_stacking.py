"""`make(..., stack=k)` against a list of frames kept in Python."""

import numpy as np
import pytest
import torch

from tests.schema.kernels import poisoned, simulator
from warpenv import Group, Parameter, Spec
from warpenv.schema import And, Continuous, Discrete, Image, Null, Set, stacked

# Pixels and vectors of these sizes are moved in different ways.
IMAGES = {"odd": Image(3, 7, 3), "gray": Image(4, 5, 1), "rgb": Image(2, 6, 3), "rgba": Image(1, 3, 4)}
STATE = And({"x": Continuous(1), "odd": Set(Continuous(1), 1)})
PARTS = IMAGES | {"state": STATE, "long": Continuous(8), "nothing": Null()}
RULES = """
__device__ void reset(Env& env, Team& team) { team.once([&] { env.clock += 10; }); }
__device__ bool step(Env& env, Team& team) {
  team.once([&] { env.clock += 1; });
  return env.t >= env.length;
}
template <class View> __device__ void draw(View view, int x) {
  for (int row = 0; row < view.size; ++row)
    for (int column = 0; column < view[0].size; ++column)
      for (int channel = 0; channel < view[0][0].size; ++channel) view[row][column][channel] = x++;
}
__device__ void observe(Env& env, Team& team) {
  team.each(env.agents, [&](auto agent) {
    int x = env.clock + agent.index;
    agent.obs.state.x = x;
    if (x % 2) agent.obs.state.odd.push() = -x;
    for (int i = 0; i < 8; ++i) agent.obs.long_[i] = x + i;
    draw(agent.obs.odd, x), draw(agent.obs.gray, x), draw(agent.obs.rgb, x), draw(agent.obs.rgba, x);
  });
}
"""
TIME_LIMIT = 7


class Model:
    """One replica: its history starts as zeros, and shifts left for each new frame."""

    def __init__(self, agents, frames, length):
        self.agents, self.frames, self.length, self.clock = agents, frames, length, 0
        self.reset()

    def frame(self):
        x = self.clock + np.arange(self.agents)
        counted = {name: x[:, None] + np.arange(part.size) for name, part in PARTS.items()}
        counted["state"] = np.stack([x, -x * (x % 2), x % 2], -1)
        return {
            name: counted[name].astype(part.dtype).reshape(len(x), *part.shape)
            for name, part in PARTS.items()
        }

    def reset(self):
        self.clock, self.t, self.ended = self.clock + 10, 0, False
        blank = {name: np.zeros_like(part) for name, part in self.frame().items()}
        self.history = [blank] * (self.frames - 1) + [self.frame()]

    def step(self):
        self.clock, self.t = self.clock + 1, self.t + 1
        self.history = [*self.history[1:], self.frame()]
        self.ended = self.t >= min(self.length, TIME_LIMIT)

    def assert_shown(self, obs, replica):
        for name in PARTS:
            assert np.array_equal(
                obs[name][replica], np.concatenate([frame[name] for frame in self.history], -1)
            )


def on_host(obs):
    return {name: part.cpu().numpy() for name, part in obs["agents"].items()}


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
@pytest.mark.parametrize("agents, team_size, frames", [(2, 1, 4), (33, None, 3)])
def test_stacks_match_a_model(device, agents, team_size, frames, autoreset):
    spec = Spec(
        code=RULES,
        groups={"agents": Group(agents, PARTS, Discrete(2))},
        fields={"clock": Parameter(int), "length": Parameter(int)},
        team_size=team_size,
    )
    sim = simulator(spec, 70, device, autoreset=autoreset, stack=frames, max_episode_steps=TIME_LIMIT)
    assert sim.groups["agents"].observation == stacked(PARTS, frames)
    models = [Model(agents, frames, 1 + replica % 9) for replica in range(70)]
    sim.data["length"].copy_(torch.tensor([model.length for model in models]))

    def check(step):
        obs = on_host(step.obs)
        for replica, model in enumerate(models):
            model.assert_shown(obs, replica)

    step = sim.reset(seed=0)
    for turn in range(20):
        check(step)
        # Neither looking again, nor a round trip through a snapshot, moves the history.
        if turn == 5:
            saved = sim.snapshot()
            sim.reset(seed=1)
            sim.restore(saved)
            check(sim.observe(out=poisoned(step)))
        chosen = [
            (turn == 10 and i % 3 == 0) or (autoreset == "disabled" and m.ended) for i, m in enumerate(models)
        ]
        if any(chosen):
            for replica in np.flatnonzero(chosen):
                models[replica].reset()
            check(sim.reset(mask=chosen))

        step = sim.step(sim.sample_actions(), out=poisoned(step) if turn % 2 else None)
        final = on_host(step.final_obs) if autoreset == "same_step" else None
        for replica, model in enumerate(models):
            model.reset() if model.ended else model.step()
            if model.ended and final:
                model.assert_shown(final, replica)
                model.reset()
    sim.check_errors()
