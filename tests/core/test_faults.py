"""Bad actions, bad rules and bad declarations are refused by name."""

import numpy as np
import pytest
import torch

import warpenv
from tests.core.herd import Herd
from tests.core.steps import assert_same, play
from warpenv import Environment, Group, Spec, State
from warpenv.errors import CompileError, KernelError
from warpenv.evaluation import evaluate
from warpenv.policies import random_policy
from warpenv.schema import And, Continuous, Discrete

RULES = """// line 1
__device__ void reset(Env& env, Team& team) { team.each(3, [&](int i) { env.stock[i] = 0; }); }
__device__ bool step(Env& env, Team& team) {
  team.once([&] { env.stock[env.index] = 1; });
  return false;
}
__device__ void observe(Env& env, Team& team) {
  team.each(env.agents, [&](auto agent) {
    if (agent.index == env.stuck) agent.mask[1].forbid_all();
    agent.mask[0].forbid(env.forbidden);
  });
}
"""


class Faulty(Environment):
    rules: str = RULES
    index: int = 0
    stuck: int = -1
    forbidden: int = 0

    def declare(self):
        group = Group(2, Continuous(1), Discrete(2, 2), masked=True)
        return Spec(code=self.rules, groups={"agents": group}, fields={"stock": State(int, 3)})


def raises_on_device(sim, message, call):
    with pytest.raises(KernelError, match=message):
        call()
        sim.check_errors()


@pytest.mark.parametrize("walkers", [3, 33])
@pytest.mark.parametrize("value", [-1, 40, 2**32 + 1, -(2**63)])
def test_an_action_out_of_range(back_end, walkers, value):
    sim = warpenv.make(Herd(num_walkers=walkers), 3, back_end)
    sim.reset(seed=0)
    actions = sim.sample_actions()
    actions["walkers"][2, 1, 1] = value
    raises_on_device(
        sim, f"'walkers', replica 2, agent 1: action {value} is out of range", lambda: sim.step(actions)
    )
    play(sim, 1)
    sim.check_errors()  # it is reported once


def test_a_refused_step_changes_nothing_on_the_cpu():
    sim = warpenv.make("covid", 200, "cpu")
    before = sim.reset(seed=0)
    actions = sim.sample_actions()
    actions["planner"][199] = 21
    raises_on_device(sim, "replica 199", lambda: sim.step(actions))
    assert_same(sim.observe(), before)


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_an_action_that_is_not_finite(back_end, value):
    sim = warpenv.make(Herd, 3, back_end)
    sim.reset(seed=0)
    actions = sim.sample_actions()
    actions["shepherd"]["continuous"][1, 0, 1] = value
    raises_on_device(
        sim, "'shepherd', replica 1, agent 0: the action is not finite", lambda: sim.step(actions)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"walkers": torch.zeros(2, 3, dtype=int)}, r"'walkers' must have shape \(2, 3, 2\), got \(2, 3\)"),
        ({"walkers": torch.zeros(2, 3, 2)}, "'walkers' must be integers"),
        ({"walkers": torch.zeros(2, 3, 2, dtype=complex)}, "'walkers' must be integers"),
        ({"walkers": "left"}, "'walkers' must be integers"),
        ({"shepherd": torch.zeros(2, 1)}, r"\['shepherd'\]\['discrete'\]"),
        ({"dogs": 0}, "dogs"),
    ],
)
def test_actions_of_the_wrong_form(device, change, message):
    sim = warpenv.make(Herd, 2, device)
    sim.reset()
    with pytest.raises(ValueError, match=message):
        sim.step(sim.sample_actions() | change)


@pytest.mark.parametrize("actions", [{"states", "planner"}, [0, 0], "ab", None])
def test_actions_that_are_no_dict(actions):
    sim = warpenv.make("covid", device="cpu")
    sim.reset()
    with pytest.raises(ValueError, match=f"a dict by group.*got a {type(actions).__name__}"):
        sim.step(actions)


def test_stepping_an_ended_replica(back_end):
    sim = warpenv.make(Herd, 1, back_end, "disabled", max_episode_steps=1)
    sim.reset()
    play(sim, 1)
    raises_on_device(sim, "replica 0 was stepped after its episode had ended", lambda: play(sim, 1))


def test_masks_are_always_checked(device):
    sim = warpenv.make(Faulty(stuck=1), 1, device)
    raises_on_device(
        sim, "'agents', replica 0, agent 1: the action mask allows nothing in branch 1", sim.reset
    )
    sim.data["stuck"], sim.data["forbidden"] = -1, 2
    raises_on_device(sim, r"<code>:10: index 2 is out of range for agents\.mask", sim.reset)


@pytest.mark.parametrize("index", [3, -1, 10**9])
def test_an_index_out_of_range_names_its_field(device, index):
    sim = warpenv.make(Faulty(index=index), 1, device)
    sim.reset()
    raises_on_device(
        sim, f"<code>:4: index {index} is out of range for stock, whose axis has 3", lambda: play(sim, 1)
    )


def test_a_compile_error_shows_the_author_s_line(device):
    with pytest.raises(CompileError, match=r"rejected the kernel: <code>.4\b.*stokc"):
        warpenv.make(Faulty(rules=RULES.replace("stock[env.index]", "stokc[0]")), device=device)


def declared(**changes):
    class Declared(Environment):
        def declare(self):
            return Spec(**{"code": "", "groups": {"agents": Group(2, Continuous(1), Discrete(2))}, **changes})

    return Declared


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fields": {"x": State(float, "agnets")}}, "'x' has the dimension 'agnets'"),
        ({"fields": {"agents": State(float)}}, "both be called agents"),
        ({"fields": {"t": State(float)}}, "cannot be called 't'"),
        ({"fields": {"x": State(float, 2**13, 2**13)}}, "the limit is"),
        ({"fields": {"x": State(float, 2, pool=[1, 2])}}, "pool of 'x'"),
        ({"fields": {"x": float}}, "'x' must be of type Field"),
        ({"team_size": 48}, "team_size"),
        ({"sizes": {"agents": 3}}, "'agents' would be both 2 agents and the size 3"),
        ({"sizes": {"a b": 1, "a_b": 2}}, "both be called a_b"),
        ({"fields": {"max_episode_steps": State(float)}}, "a setting of every environment"),
        *(({"sizes": {name: 3}}, f"a size cannot be called {name!r}") for name in ("gamma", "min", "step")),
        (
            {"groups": {"a": Group(1, And({"b c": Continuous(1), "b_c": Continuous(1)}), Discrete(2))}},
            "both be called b_c",
        ),
    ],
)
def test_a_bad_declaration(changes, message):
    with pytest.raises(ValueError, match=message):
        warpenv.make(declared(**changes), device="cpu")


def test_names_stay_text(device):
    name = 'a"; } #error \\\n*/ ü'
    rules = RULES.split("__device__ void reset")[0] + (
        "__device__ void reset(Env& env, Team& team) { team.once([&] { env.long_ = 5; }); }\n"
        "__device__ bool step(Env&, Team&) { return false; }\n__device__ void observe(Env&, Team&) {}"
    )
    group = Group(1, And({name: Continuous(1)}), Discrete(2))
    sim = warpenv.make(declared(code=rules, groups={name: group}, fields={"long": State(int)}), device=device)
    assert list(sim.reset().obs) == [name] and sim.data["long"].tolist() == [5]
    with pytest.raises(ValueError) as error:
        sim.step({name: [[2]]})
        sim.check_errors()
    assert repr(name) in str(error.value)


def test_fields_and_metrics_may_have_names_that_are_taken_elsewhere(device):
    names = ["gamma", "index", "min", "View", "Agents", "int8_t", "version", "environment"]
    writes = "".join(f"env.{name}[1] = {number};" for number, name in enumerate(names))
    rules = f"""
__device__ void reset(Env& env, Team& team) {{ team.once([&] {{ {writes} env.sinf_ = 9; }}); }}
__device__ bool step(Env& env, Team& team) {{
  team.once([&] {{ env.metrics.policy = env.metrics.episodes = env.metrics.return_agents = 77; }});
  return true;
}}
__device__ void observe(Env&, Team&) {{}}"""
    fields = {**{name: State(np.int8, 2) for name in names}, "sinf": State(int)}
    metrics = ["policy", "episodes", "return_agents"]
    sim = warpenv.make(declared(code=rules, fields=fields, metrics=metrics), 2, device)
    (row,) = sim.env.report({"random": evaluate(sim, random_policy(sim))}).rows
    assert [row[name] for name in metrics] == ["random", 2, 0]
    assert [row[f"metric_{name}"] for name in metrics] == [77] * 3
    assert [sim.data[name][0, 1] for name in names] == list(range(len(names))) and sim.data["sinf"][0] == 9
