"""SMAX against JaxMARL, step for step. Each step starts from the reference's state, and is given its draws.

With JaxMARL 0.1.0 installed in place of 0.2.0, the same tests check `older_rules`.
"""

import functools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

import warpenv
from tests.grids.comparing import assert_same_distribution, put, state
from warpenv import Parameter
from warpenv.envs.smax import units as kinds
from warpenv.envs.smax.environment import Smax
from warpenv.envs.smax.maps import MAPS
from warpenv.envs.smax.units import ATTACK, EAST, STOP, WEST
from warpenv.train import Trainer
from warpenv.train.runs.plan import plan

pytestmark = pytest.mark.reference
BATTLES = 96
TOLERANCE = 1e-4
ROUNDING = 2e-5  # a coordinate near 32 has steps of 4e-6, and a few of them add up


@pytest.fixture(scope="module")
def reference():
    pytest.importorskip("jaxmarl")
    from tests.smax import jaxmarl_battles

    return jaxmarl_battles


class Rigged(Smax):
    """It draws what it is given."""

    def declare(self):
        spec = super().declare()
        given = {
            "jitter": Parameter(float, self.armies.num_units),
            "chase": Parameter(float, self.armies.num_enemies),
        }
        return replace(spec, fields={**spec.fields, **given})

    def _reload_jitter(self):
        return self.jitter

    def _chase_draws(self):
        return self.chase


def pick(weights, rng):
    """The choice with the greatest weight, with ties broken at random."""
    return (weights + rng.random(weights.shape) / 2).argmax(-1)


def mixed_play(sim, step, rng):
    """By replica: random play, charging and firing at the first foe in range, standing, and running away."""
    actions = {}
    for group, mask in step.action_mask.items():
        mask = mask.cpu().numpy()
        forwards, backwards = (EAST, WEST) if group == "allies" else (WEST, EAST)
        liking = np.zeros(mask.shape)
        liking[1::4, :, forwards], liking[1::4, :, ATTACK:] = 1, 50 - np.arange(mask.shape[-1] - ATTACK)
        liking[2::8, :, STOP] = liking[6::8, :, backwards] = 1
        liking[3::4, :, ATTACK:] = 1
        actions[group] = pick(np.where(mask, liking, -1), rng)
    return actions


def roughen(battles, starts, rng):
    """Turn every third start into a crowd of wounded units, late in the episode and often by a wall."""
    units, rough = battles.units(starts), slice(None, None, 3)
    count, size = units.unit_health[rough].shape
    centre = rng.uniform(1, 31, (count, 1, 2))
    units.unit_positions[rough] = centre + rng.uniform(-1, 1, (count, size, 2)) * size**0.5
    units.unit_health[rough] = rng.integers(1, 14, (count, size))
    duels = slice(3, None, 24)  # one unit is left on each side, and one shot kills it
    units.unit_health[duels] = units.unit_alive[duels] = np.isin(np.arange(size), [0, size - 1])
    units.unit_positions[duels] = units.unit_positions[duels].clip(0, 32)  # nobody dies beyond a wall
    units.unit_positions[duels, -1] = units.unit_positions[duels, 0] + (1.5, 0.25)
    battles.fields(starts)["t"][rough] = rng.integers(94, 101, count)
    if not battles.two_sided:
        starts.enemy_policy_state.default_target[rough] = rng.uniform(
            1, 31, (count, battles.env.num_enemies, 2)
        )
    return starts


def distances(x, y):
    return np.hypot(x[..., None] - x[..., None, :], y[..., None] - y[..., None, :])


def is_at_a_threshold(x, y, kind):
    """By battle, whether a distance is within rounding of a range or sight. `x` is (battles, …, units)."""
    kind = kind.reshape(len(x), *[1] * (x.ndim - 2), -1, 1)
    gap = np.minimum(*(abs(distances(x, y) - limit[kind]) for limit in (kinds.RANGE, kinds.SIGHT)))
    return (gap < ROUNDING).reshape(len(x), -1).any(1)


def script_has_a_tie(fields, allies):
    """By battle, whether rounding may decide an enemy's nearest ally, or its direction."""
    x, y = fields["x"], fields["y"]
    nearest = np.sort(np.where(fields["health"][:, None] > 0, distances(x, y), 99)[:, allies:, :allies])
    equally_near = (np.diff(nearest) < ROUNDING) & (nearest[..., 1:] < kinds.RANGE.max())
    dx = np.concatenate([x[:, None, :allies].repeat(x.shape[1] - allies, 1), fields["goal_x"][..., None]], -1)
    dy = np.concatenate([y[:, None, :allies].repeat(x.shape[1] - allies, 1), fields["goal_y"][..., None]], -1)
    on_a_diagonal = abs(abs(dx - x[:, allies:, None]) - abs(dy - y[:, allies:, None])) < ROUNDING
    return equally_near.any((1, 2)) | on_a_diagonal.any((1, 2))


def differing(ours, theirs):
    """By battle, whether any value differs. Integers are far more than the tolerance apart, or equal."""
    if isinstance(theirs, dict):
        return np.any([differing(ours[key], theirs[key]) for key in theirs], axis=0)
    ours = ours.cpu().numpy() if isinstance(ours, torch.Tensor) else ours
    assert ours.shape == theirs.shape
    return ~(abs(ours.astype(float) - theirs) <= TOLERANCE).reshape(len(ours), -1).all(1)


class Comparison:
    """Plays both, and counts the rules that fire."""

    def __init__(self, reference, device, **settings):
        self.reference, self.battles = reference, reference.Battles(BATTLES, **settings)
        self.sim = warpenv.make(
            Rigged, BATTLES, device, autoreset="disabled", older_rules=reference.HAS_OLDER_RULES, **settings
        )

    def play(self, player, steps, rough=True):
        self.rng, self.events = np.random.default_rng(0), Counter()
        self.battles.seed(0)

        def starts():
            return roughen(self.battles, self.battles.starts(), self.rng) if rough else self.battles.starts()

        now = starts()
        for _ in range(steps):
            actions = player(self.sim, self._look(now), self.rng)
            now, ended = self._step(now, actions)
            self._look(now)
            self.reference.replace_where(ended, now, starts())
        assert self.events["excused"] <= self.events["steps"] / 500, self.events
        return self.events

    def _look(self, now):
        """Give the simulator this state, and compare what the two show."""
        fields = self.battles.fields(now)
        self.sim.reset(seed=0)
        put(self.sim, **fields)
        step, theirs = self.sim.observe(), self.battles.observe(now)
        wrong = differing({key: getattr(step, key) for key in theirs}, theirs)
        self._excuse(wrong, is_at_a_threshold(fields["x"], fields["y"], fields["kind"]))
        return step

    def _step(self, now, actions):
        before, allies = self.battles.fields(now), self.sim.env.armies.num_allies
        following, outcome = self.battles.step(now, actions)
        after, substeps = self.battles.fields(following), outcome["substeps"]
        cooldowns = np.concatenate([before["cooldown"][:, None], substeps.unit_weapon_cooldowns], 1)
        fired = np.diff(cooldowns, axis=1) > 0  # (battles, substeps, units)
        assert fired.sum(1).max() <= 1, "one jitter a step must be enough"
        put(self.sim, jitter=(outcome["jitter"] * fired).sum(1), chase=outcome["chase"])
        step = self.sim.step(
            {group: torch.as_tensor(each).to(self.sim.device) for group, each in actions.items()}
        )

        wrong = differing(state(self.sim), after) | differing(step.reward, outcome["reward"])
        wrong |= differing(step.terminated, outcome["terminated"]) | step.truncated.cpu().numpy()
        x, y = (
            np.concatenate([before[name][:, None], substeps.unit_positions[..., k]], 1)
            for k, name in enumerate("xy")
        )
        doubtful = is_at_a_threshold(x, y, before["kind"])
        if not self.battles.two_sided:
            doubtful |= script_has_a_tie(before, allies)
        self._excuse(wrong, doubtful)

        alive = after["health"] > 0
        allies_live, enemies_live = alive[:, :allies].any(1), alive[:, allies:].any(1)
        assert np.array_equal(step.episode["won"].cpu()[~wrong], (allies_live & ~enemies_live)[~wrong])
        assert np.array_equal(step.episode["lost"].cpu()[~wrong], (enemies_live & ~allies_live)[~wrong])
        self._count(before, after, fired, outcome, ~wrong)
        return following, outcome["terminated"]

    def _excuse(self, wrong, doubtful):
        assert not (wrong & ~doubtful).any(), np.flatnonzero(wrong & ~doubtful)
        self.events["excused"] += wrong.sum()

    def _count(self, before, after, fired, outcome, agreed):
        allies = self.sim.env.armies.num_allies
        was_alive, alive = before["health"] > 0, after["health"] > 0
        allies_live, enemies_live = alive[:, :allies].any(1), alive[:, allies:].any(1)
        at_wall = (np.minimum(after["x"], after["y"]) <= 0) | (np.maximum(after["x"], after["y"]) >= 32)
        stands = was_alive & (after["action"] >= STOP)
        apart = np.where(was_alive[:, None], distances(before["x"], before["y"]), 99)[:, allies:, :allies][
            ..., ::-1
        ]
        sees = (apart < kinds.SIGHT[before["kind"][:, allies:, None]]).sum(-1)
        order, last_order = after["action"][:, allies:], before["action"][:, allies:]
        walks = was_alive[:, allies:] & (order < STOP)
        events = {
            "steps": agreed,
            "shot": fired,
            "shot in a later substep": fired[:, 1:],
            "killed": was_alive & ~alive & ~at_wall,
            "at a wall": was_alive & at_wall,
            "pushed": stands & (before["x"] != after["x"]),
            "the dead earn": ~was_alive[:, :allies] & (outcome["reward"]["allies"] != 0),
            "won": allies_live & ~enemies_live,
            "lost": enemies_live & ~allies_live,
            "drawn": ~allies_live & ~enemies_live,
            "out of time": allies_live & enemies_live & outcome["terminated"],
        }
        if not self.battles.two_sided:
            events |= {
                "keeps a further target": (order >= ATTACK) & (order != ATTACK + apart.argmin(-1)),
                "changes its target": (last_order >= ATTACK) & (order >= ATTACK) & (order != last_order),
                "chases one of several": walks & (sees > 1),
                "marches": walks & (sees == 0),
            }
        self.events.update({name: int(happened[agreed].sum()) for name, happened in events.items()})


comparison = functools.cache(Comparison)  # compiling takes longer than playing

CASES = [
    {"map": "2s3z"},
    {"map": "5m_vs_6m", "see_enemy_actions": False, "walls_cause_death": False, "won_battle_bonus": 3.0},
    {"map": "smacv2_5_units"},
    {"map": "3s_vs_5z", "two_sided": True},
    {"map": "6h_vs_8z", "two_sided": True, "use_self_play_reward": True, "see_enemy_actions": False},
]


@pytest.mark.parametrize("settings", CASES, ids=lambda settings: settings["map"])
def test_random_and_scripted_play(reference, device, settings):
    events = comparison(reference, device, **settings).play(mixed_play, 110)
    assert min(count for name, count in events.items() if name != "excused") > 0, events


def test_trained_play(reference, device):
    settings = plan("smax", {"total_steps": 350_000}).config
    trainer = Trainer(warpenv.make("smax", 64, device, older_rules=reference.HAS_OLDER_RULES), settings)
    for _ in trainer:
        pass

    def trained_play(sim, step, rng):
        return {"allies": trainer.policies["allies"].play(step).cpu().numpy()}

    torch.manual_seed(0)
    events = comparison(reference, device, map="2s3z").play(trained_play, 130, rough=False)
    assert events["won"] >= 10 and events["the dead earn"] > 0, events


def test_the_maps_and_the_kinds_of_unit(reference):
    from jaxmarl.environments.smax import SMAX, smax_env

    assert set(MAPS) == set(smax_env.MAP_NAME_TO_SCENARIO)
    for name, theirs in smax_env.MAP_NAME_TO_SCENARIO.items():
        assert theirs.smacv2_position_generation == theirs.smacv2_unit_type_generation
        fixed = None if theirs.smacv2_unit_type_generation else tuple(theirs.unit_types.tolist())
        assert MAPS[name] == (theirs.num_allies, theirs.num_enemies, fixed)
    env = SMAX()
    assert list(kinds.LETTERS) == env.unit_type_shorthands
    for ours, theirs in [
        (kinds.FULL_HEALTH, env.unit_type_health),
        (kinds.DAMAGE, env.unit_type_attacks),
        (kinds.RELOAD_SECONDS, env.unit_type_weapon_cooldowns),
        (kinds.RANGE, env.unit_type_attack_ranges),
        (kinds.SIGHT, env.unit_type_sight_ranges),
        (kinds.SPEED, env.unit_type_velocities),
        (kinds.RADIUS, env.unit_type_radiuses),
    ]:
        assert np.array_equal(np.float32(ours), theirs)


@pytest.mark.parametrize("map", ["2s3z", "smacv2_5_units"])
def test_starts_have_the_same_distribution(reference, device, map):
    battles = reference.Battles(4000, map)
    sim = warpenv.make(Rigged, 4000, device, map=map, older_rules=reference.HAS_OLDER_RULES)
    sim.reset(seed=0)
    ours, theirs = state(sim), battles.fields(battles.starts())

    def measures(fields):
        x, y = fields["x"], fields["y"]
        apart, from_centre = distances(x, y), np.hypot(x - 16, y - 16)
        nearest = np.sort(apart)[:, [0, -1], 1]
        pairs = apart[:, 0, 1], apart[:, 0, 5], apart[:, 0, 6], apart[:, 8, 9]
        return (
            x[:, 0],
            y[:, 0],
            x[:, -1],
            y[:, -1],
            *pairs,
            *nearest.T,
            from_centre.max(1),
            fields["goal_x"][:, 0],
        )

    for own, other in zip(measures(ours), measures(theirs), strict=True):
        assert ks_2samp(own, other).pvalue > 1e-4
    assert_same_distribution(
        *(list(zip(*each["kind"][:, [0, 1, 5]].T, strict=True)) for each in (ours, theirs))
    )
    assert np.array_equal(ours["health"], kinds.FULL_HEALTH[ours["kind"]])
    for name in ("t", "cooldown", "action", "allies.alive"):
        assert np.array_equal(ours[name], theirs[name])
