"""Past a few, branches and ranges come from tables, and behave as the few do."""

import numpy as np
import pytest

from tests.schema.kernels import simulator
from warpenv import Group, Parameter, Spec, State
from warpenv.errors import KernelError
from warpenv.schema import Continuous, Discrete, Ranges

SIZES = [3, 2, 70, 5, 32, 33, 2, 2, 9, 4, 64, 3]
STARTS = np.cumsum([0, *SIZES])
LOW = -np.arange(1.0, 12)
RULES = """
__device__ void reset(Env& env, Team& team) {}
__device__ bool step(Env& env, Team& team) {
  team.each(env.g, [&](auto agent) {
    env.played[agent.index][0] = agent.action.first;
    for (int b = 1; b < 12; ++b) env.played[agent.index][b] = agent.action.rest[b - 1];
    for (int j = 0; j < 11; ++j) env.pushed[agent.index][j] = agent.action.push[j];
  });
  return false;
}
__device__ void observe(Env& env, Team& team) {
  team.each(env.g, [&](auto agent) {
    int place = 0;
    for (int c = 0; c < 3; ++c) agent.mask.first.set(c, env.allowed[agent.index][place++]);
    for (int b = 0; b < 11; ++b)
      for (int c = 0; c < agent.mask.rest[b].size; ++c)
        agent.mask.rest[b].set(c, env.allowed[agent.index][place++]);
  });
}
"""


def by_branch(joined):
    return np.split(joined, STARTS[1:-1], axis=-1)


@pytest.mark.parametrize(("agents", "team_size"), [(2, 1), (19, 32)])
def test_masks_sampling_and_repair_match_numpy(back_end, agents, team_size):
    actions = {"first": Discrete(SIZES[0]), "push": Ranges(LOW, -LOW), "rest": Discrete(*SIZES[1:])}
    fields = {
        "allowed": Parameter(bool, "g", sum(SIZES), value=True),
        "played": State(int, "g", len(SIZES)),
        "pushed": State(float, "g", len(LOW)),
    }
    groups = {"g": Group(agents, Continuous(1), actions, masked=True)}
    sim = simulator(Spec(code=RULES, groups=groups, fields=fields, team_size=team_size), 5, back_end)
    rng = np.random.default_rng(0)
    allowed = rng.random((5, agents, sum(SIZES))) < 0.5
    allowed[..., STARTS[1:] - 1] = True
    sim.data["allowed"] = allowed
    assert sim.reset(seed=0).action_mask["g"].tolist() == allowed.tolist()

    drawn = {key: value.cpu().numpy() for key, value in sim.sample_actions()["g"].items()}
    assert np.take_along_axis(allowed, drawn["discrete"] + STARTS[:-1], -1).all()
    assert (abs(drawn["continuous"]) <= -LOW).all() and abs(drawn["continuous"]).max() > 5

    wanted, push = drawn["discrete"], rng.normal(0, 6, (5, agents, len(LOW))).astype(np.float32)
    wanted[::2] = rng.integers(SIZES, size=wanted[::2].shape)
    step = sim.step({"g": {"discrete": wanted, "continuous": push}})
    legal = np.take_along_axis(allowed, wanted + STARTS[:-1], -1)
    first_allowed = np.stack([branch.argmax(-1) for branch in by_branch(allowed)], -1)
    assert sim.data["played"].tolist() == np.where(legal, wanted, first_allowed).tolist()
    assert step.illegal["g"].tolist() == (~legal.all(-1)).tolist()
    assert sim.data["pushed"].tolist() == push.clip(LOW, -LOW).tolist()

    wanted[3, 1, 10] = 64
    with pytest.raises(
        KernelError, match="replica 3, agent 1: action 64 is out of range; the choices are 0 to 63"
    ):
        sim.step({"g": {"discrete": wanted, "continuous": push}})
        sim.check_errors()
    sim.data["allowed"][4, 0, STARTS[5] : STARTS[6]] = False
    with pytest.raises(KernelError, match="replica 4, agent 0: the action mask allows nothing in branch 5"):
        sim.observe()
        sim.check_errors()
