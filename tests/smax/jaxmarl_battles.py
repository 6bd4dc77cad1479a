"""A batch of battles in JaxMARL 0.1.0 or 0.2.0, as arrays under the names of our fields."""

from importlib.metadata import version

import jax
import jax.numpy as jnp
import numpy as np
from jaxmarl.environments.smax import SMAX, HeuristicEnemySMAX, map_name_to_scenario

HAS_OLDER_RULES = version("jaxmarl").startswith("0.1.")
CLOCK = "time" if HAS_OLDER_RULES else "step"
HEADINGS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0), (0, 0)])  # of the choices 0 to 4


class Battles:
    def __init__(self, count, map, two_sided=False, **settings):
        self.count, self.two_sided = count, two_sided
        self.env = (SMAX if two_sided else HeuristicEnemySMAX)(scenario=map_name_to_scenario(map), **settings)
        agents, allies = self.env.agents, self.env.num_allies
        self.names = {"allies": agents[:allies]} | ({"enemies": agents[allies:]} if two_sided else {})
        self.seed(0)
        self._starts = jax.jit(jax.vmap(lambda key: self.env.reset(key)[1]))
        self._step = jax.jit(jax.vmap(self._step_one))
        self._observe = jax.jit(jax.vmap(self._observe_one))

    def seed(self, seed):
        self._key = jax.random.key(seed)

    def starts(self):
        return _writable(self._starts(self._keys()))

    def step(self, state, actions):
        """The next states, and a dict of the step's outcome, its substeps and the numbers that it drew."""
        return _writable(self._step(self._keys(), state, actions))

    def observe(self, state):
        return _writable(self._observe(state))

    def units(self, state):
        return state if self.two_sided else state.state

    def fields(self, state):
        units, allies = self.units(state), self.env.num_allies
        move = np.abs(units.prev_movement_actions[..., None, :] - HEADINGS).sum(-1).argmin(-1)
        fields = {
            "t": getattr(units, CLOCK),
            "x": units.unit_positions[..., 0],
            "y": units.unit_positions[..., 1],
            "kind": units.unit_types,
            "health": units.unit_health,
            "cooldown": units.unit_weapon_cooldowns,
            "action": np.where(units.prev_attack_actions > 0, units.prev_attack_actions, move),
            "allies.alive": units.unit_alive[:, :allies],
        }
        if self.two_sided:
            return fields | {"enemies.alive": units.unit_alive[:, allies:]}
        # The reference fixes a goal in the first step, from where the unit then is.
        is_fresh = fields["t"][:, None, None] == 0
        goal = np.where(
            is_fresh, 32 - units.unit_positions[:, allies:], state.enemy_policy_state.default_target
        )
        return fields | {"goal_x": goal[..., 0], "goal_y": goal[..., 1]}

    def _keys(self):
        self._key, key = jax.random.split(self._key)
        return jax.random.split(key, self.count)

    def _by_group(self, by_agent):
        return {group: jnp.stack([by_agent[name] for name in names]) for group, names in self.names.items()}

    def _observe_one(self, state):
        return {
            "obs": self._by_group(self.env.get_obs(state)),
            "action_mask": self._by_group(self.env.get_avail_actions(state)),
            "global_state": self.env.get_world_state(state),
        }

    def _step_one(self, key, state, actions):
        by_agent = {
            name: actions[group][i] for group, names in self.names.items() for i, name in enumerate(names)
        }
        _, following, reward, done, _ = self.env.step_env(key, state, by_agent)
        substeps = self.env.step_env(key, state, by_agent, True)
        outcome = {"reward": self._by_group(reward), "terminated": done["__all__"], "substeps": substeps}
        return following, outcome | self._draws(key)

    def _draws(self, key):
        """Split the key as a step does: `jitter` is (substeps, units), and `chase` is (enemies,)."""
        units = self.env.num_allies + self.env.num_enemies

        def substep(key, _):
            key, own = jax.random.split(key)
            draw = jax.vmap(lambda each: jax.random.uniform(each, minval=-1 / 16, maxval=2 / 16))
            return key, draw(jax.random.split(own, units))

        key, script_key = jax.random.split(key)
        chase = jax.vmap(lambda each: 1 - jax.random.uniform(jax.random.split(each)[0]))
        return {
            "jitter": jax.lax.scan(substep, key, length=8)[1],
            "chase": chase(jax.random.split(script_key, self.env.num_enemies)),
        }


def _writable(tree):
    return jax.tree.map(np.array, tree)


def replace_where(chosen, state, other):
    """Overwrite the `chosen` battles of `state` with those of `other`."""
    for own, given in zip(jax.tree.leaves(state), jax.tree.leaves(other), strict=True):
        own[chosen] = given[chosen]
