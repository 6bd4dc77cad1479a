"""A value that is not finite is harmless in a dead agent's row, and named in a living agent's."""

import pytest
import torch

import warpenv
from tests.train.toys import weights_of
from warpenv import Environment, Group, Parameter, Spec
from warpenv.schema import And, Array, Continuous, Discrete, OrExclusive, Ranges
from warpenv.train import DivergedError, Trainer
from warpenv.train.collect.finite import bad_field

RULES = """
__device__ void reset(Env& env, Team& team) {}
__device__ bool step(Env& env, Team& team) {
  team.each(env.crew, [&](auto one) {
    one.reward = one.action + (one.index == 2 && env.t == 2 ? env.pay : 0.f);
    if (one.index == 1 && env.t == 2) one.alive = false;
  });
  return false;
}
__device__ void observe(Env& env, Team& team) {
  team.each(env.crew, [&](auto one) {
    one.obs.clock = one.alive ? (float)env.t : env.junk;
    one.obs.heat.set(1.f, one.index == 2 && env.t == env.hot_at ? env.heat : 0.f);
  });
}
"""


class Boiler(Environment):
    """The second agent dies, and then sees `junk`. The third sees `heat` once, and earns `pay` once."""

    hot_at: int = 3
    max_episode_steps: int | None = 5

    def actions(self):
        return Discrete(2)

    def declare(self):
        crew = Group(3, And({"clock": Continuous(1), "heat": Continuous(2)}), self.actions(), mortal=True)
        fields = {name: Parameter(float) for name in ("junk", "heat", "pay")}
        return Spec(code=RULES, groups={"crew": crew}, fields=fields)


class SmoothBoiler(Boiler):
    def actions(self):
        return Ranges(0, 1)


def trainer_of(env, device, field, value, **config):
    sim = warpenv.make(env, 8, device)
    sim.data[field][5] = value
    return Trainer(sim, {"total_steps": 192, "rollout_length": 8, "hidden": [4], "epochs": 1} | config)


@pytest.mark.parametrize("config", [{}, {"central_critic": True}, {"speed": {"skip_forced": False}}], ids=str)
@pytest.mark.parametrize("env", [Boiler, SmoothBoiler])
def test_what_the_dead_see_never_reaches_the_weights(device, env, config):
    clean, *spoiled = (
        trainer_of(env, device, "junk", junk, **config) for junk in (0, 7e7, torch.inf, torch.nan)
    )
    for trainer in clean, *spoiled:
        list(trainer)
    for trainer in spoiled:
        assert weights_of(trainer).equal(weights_of(clean))
    step = trainer.sim.reset()
    for _ in range(4):
        step = trainer.sim.step({"crew": trainer.policies["crew"].play(step)})
    assert step.obs["crew"].isnan().any() and step.reward["crew"].isfinite().all()


@pytest.mark.parametrize(
    ("env", "field", "value", "words"),
    [
        (Boiler(), "heat", torch.nan, "observation.heat[1] is nan"),
        (Boiler(), "heat", -torch.inf, "observation.heat[1] is -inf"),
        (SmoothBoiler(), "heat", torch.nan, "observation.heat[1] is nan"),
        (Boiler(hot_at=5), "heat", torch.nan, "final observation.heat[1] is nan"),
        (Boiler(), "pay", torch.inf, "reward is inf"),
    ],
)
def test_a_living_agents_bad_value_is_named_before_it_spoils_the_weights(device, env, field, value, words):
    trainer = trainer_of(env, device, field, value)
    trainer.sim.data["junk"] = torch.nan  # earlier, and in every replica, but not at fault
    before = weights_of(trainer).clone()
    with pytest.raises(DivergedError) as raised:
        trainer.iterate()
    assert f"iteration 1: {words} for group 'crew', replica 5, agent 2" in str(raised.value)
    assert env.hot_at == 5 or weights_of(trainer).equal(before)


def test_the_field_is_found_inside_arrays_ors_and_dicts():
    either = OrExclusive({"near": Continuous(1), "far": Continuous(1)})
    sees = {"own": Continuous(1), "world": And({"pairs": Array(Continuous(2), 3), "target": either})}

    def named(pairs, target):
        vector = torch.tensor(sees["world"].encode({"pairs": pairs, "target": target}))
        return bad_field(sees, {"own": torch.ones(1), "world": vector.where(vector != 9, torch.inf)}, "obs")

    assert named([[0, 0], [0, 0], [0, 9]], {"near": 1}) == ("obs.world.pairs[2, 1]", torch.inf)
    assert named([[0, 0]] * 3, {"far": 9}) == ("obs.world.target.far", torch.inf)
