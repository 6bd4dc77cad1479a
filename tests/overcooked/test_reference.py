"""Both versions of Overcooked, step for step against JaxMARL 0.2.0."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import warpenv
from tests.grids.comparing import assert_same_distribution, state
from tests.overcooked.playing import BASELINE, CROWDED, random_or_scripted, replica_of, rules_fired
from warpenv.envs.overcooked import things
from warpenv.envs.overcooked.v1 import ONION, SOUP, Overcooked
from warpenv.envs.overcooked.v2 import OvercookedV2
from warpenv.registry import resolve

pytestmark = [pytest.mark.reference, pytest.mark.filterwarnings("ignore:OvercookedV2 is now released")]

SHARED_RULES = [
    *("walk", "turn at a station", "contested cell", "follow", "swap", "bump", "two use one cell"),
    *(f"counter: {held} to nothing" for held in ("ingredient", "plate", "dish")),
    *(f"counter: nothing to {found}" for found in ("ingredient", "plate", "dish")),
    *(
        f"{station}: keep {held}"
        for station in ("counter", "pot", "pile")
        for held in ("ingredient", "plate")
    ),
    "pile: nothing to ingredient",
    "plates: nothing to plate",
    "plates: nothing to plate, with a bonus",
    "pot: ingredient to nothing, with a bonus",
    "pot: ingredient to nothing, and light, with a bonus",
    "pot: plate to dish, with a bonus",
    "pot: keep dish",
    "soup is ready",
    "serving: dish to nothing",
    "serving: keep plate",
    "reward 20",
    "time limit",
]
V2_RULES = [
    "follow one who is stopped",
    "pot: ingredient to nothing",
    "pot: plate to dish",
    "pot: keep nothing, and light",
    "pot: keep nothing, and light, with a bonus",
    "button: keep nothing",
    "button: keep ingredient",
    "new recipe",
    "reward -5",
    "reward -20",
]


class Original:
    """A batch of JaxMARL's first version, and its state in our terms."""

    ITEMS = {1: things.NOTHING, 3: ONION, 5: things.PLATE, 9: SOUP}  # noqa: RUF012  # by their numbers there
    WALL, POT, PADDING = 2, 8, 4

    def __init__(self, env):
        module = pytest.importorskip("jaxmarl.environments.overcooked")
        self.stations, self.env = env.plan.stations, self.made(module, env)

    @staticmethod
    def made(module, env):
        layout = module.overcooked_layouts.get(env.layout) or module.layout_grid_to_dict(env.layout)
        return module.Overcooked(layout, env.random_reset, env.episode_length)

    def fields(self, theirs):
        board = np.asarray(theirs.maze_map)[:, self.PADDING : -self.PADDING, self.PADDING : -self.PADDING]
        kind, status = board[..., 0], board[..., 2].astype(int)
        ours = np.array([self.ITEMS.get(number, things.NOTHING) for number in range(11)])
        in_pot = ONION * np.minimum(23 - status, 3) + things.COOKED * (status == 0)
        return {
            "row": theirs.agent_pos[..., 1],
            "column": theirs.agent_pos[..., 0],
            "direction": theirs.agent_dir_idx,
            "held": ours[theirs.agent_inv],
            "item": np.where(kind == self.POT, in_pot, ours[kind]),
            "timer": np.where((kind == self.POT) & (status <= 20), status, 0),
        }

    def started_as(self, theirs, data):
        """`theirs` with the chefs and the pots of `data`, whose counters must be bare."""
        board = np.array(theirs.maze_map)
        inside = board[:, self.PADDING : -self.PADDING, self.PADDING : -self.PADDING]
        onions = things.count_in(data["item"], 0)
        inside[..., 2] = np.where(
            self.stations == things.POT, np.where(onions < 3, 23 - onions, data["timer"]), 0
        )
        numbers = {item: number for number, item in self.ITEMS.items()}
        steps = np.transpose([things.COLUMN_STEP, things.ROW_STEP]).astype(np.int8)
        return theirs.replace(
            agent_pos=np.stack([data["column"], data["row"]], axis=-1).astype(np.uint32),
            agent_dir=steps[data["direction"]],
            agent_dir_idx=data["direction"],
            agent_inv=np.vectorize(numbers.get)(data["held"]).astype(np.int32),
            maze_map=board,
        )


class Second:
    """The same for its second version."""

    def __init__(self, env):
        module = pytest.importorskip("jaxmarl.environments.overcooked_v2")
        settings = env.model_dump(exclude={"episode_length", "max_episode_steps", "possible_recipes"})
        if "\n" in env.layout:
            recipes = env.possible_recipes and [list(recipe) for recipe in env.possible_recipes]
            settings["layout"] = module.Layout.from_string(env.layout, recipes)
        self.env = module.OvercookedV2(max_steps=env.episode_length, **settings)

    def fields(self, theirs):
        chefs, shown = theirs.agents, theirs.ingredient_permutations
        return {
            **{"row": chefs.pos.y, "column": chefs.pos.x, "direction": chefs.dir, "held": chefs.inventory},
            **{"item": theirs.grid[..., 1], "timer": theirs.grid[..., 2]},
            **{"recipe": theirs.recipe, "delivered": theirs.new_correct_delivery},
            **({} if shown is None else {"shown_kind": shown}),
        }

    def started_as(self, theirs, data):
        place = theirs.agents.pos.replace(x=data["column"], y=data["row"])
        return theirs.replace(
            agents=theirs.agents.replace(pos=place, dir=data["direction"], inventory=data["held"]),
            grid=np.stack([theirs.grid[..., 0], data["item"], data["timer"]], axis=-1),
            recipe=data["recipe"],
            ingredient_permutations=data["shown_kind"] if self.env.op_ingredient_permutations else None,
        )


def reference_of(env):
    return Original(env) if isinstance(env, Overcooked) else Second(env)


def batched(function):
    """Over replicas, and giving numpy arrays. Optimising would take far longer than these tests run."""
    jax = pytest.importorskip("jax")
    options = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    compiled = jax.jit(jax.vmap(function), compiler_options=options)
    return lambda *arguments: jax.device_get(compiled(*arguments))


def keys_for(replicas):
    jax = pytest.importorskip("jax")
    return jax.random.split(jax.random.key(0), replicas)


def by_chef(values):
    return np.stack([values[f"agent_{i}"] for i in range(len(values))], axis=1)


def play(name, settings, replicas, fired, choose=random_or_scripted):
    """A whole episode from the same starts. Only a newly drawn recipe is handed to the reference."""
    sim = warpenv.make(name, replicas, "cpu", "next_step", **settings)
    env, step, rng = sim.env, sim.reset(seed=0), np.random.default_rng(0)
    reference, keys, data = reference_of(env), keys_for(replicas), state(sim)
    advance, observe = batched(reference.env.step_env), batched(reference.env.get_obs)
    reference.env.random_reset = reference.env.random_agent_positions = False  # the start is ours anyway
    theirs = reference.started_as(batched(reference.env.reset)(keys)[1], data)
    np.testing.assert_array_equal(step.obs["chefs"], by_chef(observe(theirs)))
    while not step.terminated.any():
        actions, before = choose(env, data, rng), data
        step, data = sim.step(torch.from_numpy(actions)), state(sim)
        chosen = dict(zip(reference.env.agents, actions.T, strict=True))
        obs, theirs, rewards, dones, infos = advance(keys, theirs, chosen)
        if settings.get("sample_recipe_on_delivery"):
            assert np.isin(data["recipe"], env.menu).all()
            theirs = theirs.replace(
                recipe=np.where(theirs.new_correct_delivery, data["recipe"], theirs.recipe)
            )
            obs = observe(theirs)
        for field, value in reference.fields(theirs).items():
            np.testing.assert_array_equal(data[field], value, err_msg=field)
        np.testing.assert_array_equal(step.obs["chefs"], by_chef(obs))
        np.testing.assert_array_equal(step.reward["chefs"], by_chef(rewards))
        np.testing.assert_array_equal(step.shaped_reward["chefs"], by_chef(infos["shaped_reward"]))
        np.testing.assert_array_equal(step.terminated, dones["__all__"])
        assert not step.truncated.any()
        for replica, shaped in enumerate(by_chef(infos["shaped_reward"])):
            fields = replica_of(before, replica), actions[replica], replica_of(data, replica)
            fired.update(rules_fired(env, *fields, shaped))
        fired.update(f"reward {reward:.0f}" for reward in rewards["agent_0"])
    fired["time limit"] += replicas
    return step.episode["return"]["chefs"]


def test_every_rule_of_the_first_version_fires_and_agrees():
    fired = Counter()
    play("overcooked", {}, 12, fired)
    play("overcooked", {"layout": "asymm_advantages", "random_reset": True, "episode_length": 90}, 64, fired)
    play("overcooked", {"layout": "WBWPW\nOA  X\nW W B\nW A P\nWWOWW", "episode_length": 200}, 12, fired)
    assert [rule for rule in SHARED_RULES if fired[rule] < 3] == [], fired


def test_every_rule_of_the_second_version_fires_and_agrees():
    fired = Counter()
    play("overcooked_v2", {"layout": "grounded_coord_simple", **BASELINE}, 12, fired)
    play("overcooked_v2", CROWDED, 40, fired)
    play(
        "overcooked_v2", {"layout": "cramped_room_v2", "random_reset": True, "episode_length": 80}, 40, fired
    )
    assert [rule for rule in SHARED_RULES + V2_RULES if fired[rule] < 3] == [], fired


@pytest.mark.parametrize("name", ["overcooked", "overcooked_v2"])
def test_trained_play_agrees(name):
    """The file has what the shipped run file's policy played from seed 0: a digit a step, for each chef."""
    record = json.loads(Path(__file__).with_name("trained_play.json").read_text())[name]
    actions = np.array([[list(map(int, chef)) for chef in replica] for replica in record["actions"]])
    steps = iter(np.moveaxis(actions, -1, 0).copy())
    returns = play(name, record["settings"], len(actions), Counter(), lambda *_: next(steps))
    assert returns[:, 0].tolist() == record["returns"] and returns.min() >= 200


@pytest.mark.parametrize("layout", Overcooked.layouts)
def test_each_layout_of_the_first_version_is_the_references(layout):
    env = Overcooked(layout=layout)
    theirs, stations = Original(env).env.layout, env.plan.stations
    assert stations.shape == (theirs["height"], theirs["width"])
    assert [np.ravel_multi_index(start, stations.shape) for start in env.plan.starts] == [
        *theirs["agent_idx"]
    ]
    assert np.flatnonzero(stations != things.FLOOR).tolist() == sorted(theirs["wall_idx"].tolist())
    kinds = {"goal": things.SERVING, "pot": things.POT, "plate_pile": things.PLATE_PILE}
    for name, station in {**kinds, "onion_pile": things.FIRST_PILE}.items():
        assert np.flatnonzero(stations == station).tolist() == theirs[f"{name}_idx"].tolist()


def test_the_layouts_of_the_second_version_are_the_references():
    layouts = pytest.importorskip("jaxmarl.environments.overcooked_v2").overcooked_v2_layouts
    assert layouts.keys() == OvercookedV2.layouts.keys()
    their_numbers = np.array([0, 1, 4, 5, 6, 7, *range(9, 20)])  # of our stations
    for name, theirs in layouts.items():
        env = OvercookedV2(layout=name)
        np.testing.assert_array_equal(their_numbers[env.plan.stations], theirs.static_objects, err_msg=name)
        assert [start[::-1] for start in env.plan.starts] == theirs.agent_positions, name
        assert env.num_ingredients == theirs.num_ingredients
        assert sorted(env.menu) == sorted(sum(4 << 2 * k for k in each) for each in theirs.possible_recipes)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("overcooked", {}),
        ("overcooked", {"layout": "forced_coord", "random_reset": True}),
        (
            "overcooked_v2",
            {"layout": "grounded_coord_simple", **BASELINE, "op_ingredient_permutations": (0, 2)},
        ),
        ("overcooked_v2", {"layout": "cramped_room_v2", "random_reset": True}),
        (
            "overcooked_v2",
            {"layout": "cramped_room_v2", "random_reset": True, "start_cooking_interaction": True},
        ),
    ],
    ids=["plain", "random", "baseline", "random-v2", "lit-by-hand"],
)
def test_starts_have_the_same_distribution(name, settings):
    count = 6000
    reference, sim = reference_of(resolve(name, **settings)), warpenv.make(name, count, "cpu", **settings)
    sim.reset(seed=0)
    _, starts = batched(reference.env.reset)(keys_for(count))
    ours, theirs = state(sim), reference.fields(starts)

    def outcomes(fields):
        """Each value alone; then the chefs' cells together, and a pot's soup with whether it cooks."""
        yield from (column for field in theirs for column in fields[field].reshape(count, -1).T)
        yield map(tuple, np.hstack([fields["row"], fields["column"]]))
        pot = sim.env.pots[0]
        yield zip(fields["item"][:, *pot], fields["timer"][:, *pot] > 0, strict=True)

    for our, their in zip(outcomes(ours), outcomes(theirs), strict=True):
        assert_same_distribution(our, their)
