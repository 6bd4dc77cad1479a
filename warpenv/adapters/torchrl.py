"""A TorchRL EnvBase, whose tensors stay on the simulator's device."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space
from gymnasium import spaces as gym_spaces
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Binary, Bounded, Categorical, Composite, MultiCategorical, TensorSpec, Unbounded
from torchrl.envs import EnvBase

from warpenv.adapters import spaces
from warpenv.adapters.attributes import SettingAttributes
from warpenv.adapters.options import with_fixed
from warpenv.declare.spec import Group
from warpenv.registry import EnvironmentLike, make
from warpenv.runtime import seeding
from warpenv.runtime.backends import devices
from warpenv.runtime.memory import torch_dtype
from warpenv.sim.inputs import ActionDict
from warpenv.sim.step import Step


def _spec(space: Space) -> TensorSpec:
    if isinstance(space, gym_spaces.Dict):
        return Composite({name: _spec(part) for name, part in space.items()})
    if isinstance(space, gym_spaces.Discrete):
        return Categorical(int(space.n))
    if isinstance(space, gym_spaces.MultiDiscrete):
        return MultiCategorical(space.nvec.tolist())
    assert isinstance(space, gym_spaces.Box)
    dtype = torch_dtype(np.dtype(space.dtype))
    if not (space.bounded_below | space.bounded_above).any():
        return Unbounded(space.shape, dtype=dtype)
    return Bounded(torch.tensor(space.low), torch.tensor(space.high), space.shape, dtype=dtype)


def _observation_specs(group: Group) -> dict[str, TensorSpec]:
    specs = {"observation": _spec(spaces.observation_space(group.observation, bounds=group.bounds))}
    if group.masked:
        specs["action_mask"] = Binary(group.actions.num_choices, dtype=torch.bool)
    if group.mortal:
        specs["mask"] = Categorical(2, dtype=torch.bool)
    if group.shaped:
        specs["shaped_reward"] = Unbounded(1)
    return specs


def _flag_specs(*flags: str) -> dict[str, TensorSpec]:
    return {flag: Categorical(2, (1,), dtype=torch.bool) for flag in flags}


def _for_each_agent(flag: torch.Tensor, group: Group) -> torch.Tensor:
    """From (envs, 1) or (envs, agents) to (envs, agents, 1)."""
    return flag.expand(-1, group.size).unsqueeze(2).contiguous()


def _only_agent(entry: Any) -> Any:
    """A lone agent's tensor, or dict of tensors, without the axis of agents."""
    if isinstance(entry, dict):
        return {name: part.squeeze(1) for name, part in entry.items()}
    return entry.squeeze(1)


class TorchRLEnv(SettingAttributes, EnvBase):
    """Each group is a tensordict of batch size (envs, agents). A lone agent's entries are at the root.

    Other keywords go to `make`.
    """

    _FIXED = ("group_map",)

    def __init__(self, env: EnvironmentLike, num_envs: int | None = None, **options: Any) -> None:
        # TorchRL does the resets. Under next_step, it may also step on past replicas that have ended.
        options = with_fixed(options, "TorchRL resets a TorchRLEnv itself", autoreset="next_step")
        sim = make(env, num_envs, **options)
        super().__init__(device=sim.device, batch_size=torch.Size([sim.num_envs]))
        self.sim, self.is_closed = sim, False
        self.group_map = {
            name: [f"{name}_{i}" for i in range(group.size)] for name, group in sim.groups.items()
        }
        self._lone = sim.spec.num_agents == 1
        self._seed: int | None = None  # for the next reset
        self._declare_specs()
        self._guard_attributes()

    def rand_action(self, tensordict: TensorDictBase | None = None) -> TensorDictBase:
        """Uniformly random legal actions."""
        drawn = self.from_simulator(self.sim.sample_actions())
        return drawn if tensordict is None else tensordict.update(drawn)

    def from_simulator(self, actions: ActionDict) -> TensorDictBase:
        """A Simulator's actions, in the form that `step` takes."""
        return self._tensordict({name: {"action": own} for name, own in actions.items()}, {})

    def maybe_reset(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Restart the replicas whose world is `done`, and write every replica's state into `tensordict`."""
        # A partial reset shows every replica, which saves TorchRL's merge of old rows and new ones.
        done = tensordict.get("done", None)
        return tensordict.update(self._restart(done)) if done is not None and done.any() else tensordict

    def render(self, replica: int = 0) -> np.ndarray:
        """One replica as (height, width, 3) bytes."""
        return self.sim.render(replica)

    def close(self, *, raise_if_closed: bool = True) -> None:
        """Free the simulator's memory. Tensors that were handed out stay valid."""
        super().close(raise_if_closed=raise_if_closed)
        self.sim.close()

    def to(self, device: Any) -> Self:
        """Raises ValueError for any device but the simulator's own."""
        if devices.resolve(device) != self.device:
            raise ValueError(
                f"the simulator is on {self.device} and cannot move: make it with device={device!r}"
            )
        return self

    def _declare_specs(self) -> None:
        sim = self.sim
        world: dict[str, TensorSpec] = {}
        if sim.spec.metrics:
            world["metrics"] = Composite({name: Unbounded(1) for name in sim.spec.metrics})
        if sim.global_state is not None:
            world["state"] = _spec(spaces.observation_space(sim.global_state))
        # A group with a flag in the done spec gets the time limits that transforms add, in `done` too.
        # But a collector ends a trajectory at any flag there, so those that a death raises are observations.
        agent_ends = {} if self._lone else _flag_specs("done", "terminated")
        time_limit = {} if self._lone else _flag_specs("truncated")
        self.full_observation_spec = self._composite(
            lambda group: _observation_specs(group) | agent_ends, world
        )
        self.full_action_spec = self._composite(
            lambda group: {"action": _spec(spaces.action_space(group.actions))}, {}
        )
        self.full_reward_spec = self._composite(lambda group: {"reward": Unbounded(1)}, {})
        self.full_done_spec = self._composite(
            lambda group: time_limit, _flag_specs("done", "terminated", "truncated")
        )

    def _set_seed(self, seed: int | None) -> None:
        self._seed = None if seed is None else seeding.checked(seed)

    def _reset(
        self, tensordict: TensorDictBase | None = None, seed: int | None = None, **options: Any
    ) -> TensorDictBase:
        if options:
            raise ValueError(f"reset takes only a seed, got {list(options)}; set the state through sim.data")
        if seed is not None:
            self._set_seed(seed)
        mask = None if tensordict is None else tensordict.get("_reset", None)
        return self._restart(None if mask is None or mask.all() else mask)  # the first reset takes no mask

    def _restart(self, mask: torch.Tensor | None) -> TensorDictBase:
        step = self.sim.reset(self._seed, None if mask is None else mask.reshape(-1))
        self._seed = None
        return self._show(step, stepped=False)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        wanted = tensordict.pop("_step", None)
        if wanted is not None and not (wanted.reshape(-1, 1) | tensordict["done"]).all():
            raise ValueError("replicas step together: '_step' can leave out only those that are done")
        actions = {name: self._actions_of(name, tensordict) for name in self.group_map}
        shown = self._show(self.sim.step(actions), stepped=True)
        return shown if wanted is None else shown.where(wanted.reshape(-1), self._skip_tensordict(tensordict))

    @classmethod
    def _complete_done(cls, done_spec: Composite, data: TensorDictBase) -> TensorDictBase:
        return data  # no flag is ever missing, and looking for one takes a sixth of a small step

    def _post_step_mdp_hooks(
        self, stepped: TensorDictBase, following: TensorDictBase
    ) -> tuple[TensorDictBase, TensorDictBase]:
        # `rollout(break_when_all_done=True)` writes this key beside every flag of the done spec,
        # removes only the root's, and then fails on those of the groups.
        if not self._lone:
            for name in self.group_map:
                group = stepped.get(name)
                if "_neg_step" in group:
                    del group["_neg_step"]
        return stepped, following

    def _actions_of(self, name: str, tensordict: TensorDictBase) -> Any:
        action = tensordict["action"].unsqueeze(1) if self._lone else tensordict[name, "action"]
        return action if isinstance(action, torch.Tensor) else dict(action.items())

    def _show(self, step: Step, stepped: bool) -> TensorDictBase:
        terminated, truncated = step.terminated.unsqueeze(1), step.truncated.unsqueeze(1)
        world: dict[str, Any] = {
            "done": terminated | truncated,
            "terminated": terminated,
            "truncated": truncated,
        }
        groups = {}
        for name, group in self.sim.groups.items():
            own = groups[name] = {"observation": step.obs[name]}
            if group.masked:
                own["action_mask"] = step.action_mask[name]
            if group.mortal:
                own["mask"] = step.alive[name]
            if step.shaped_reward and group.shaped:
                own["shaped_reward"] = step.shaped_reward[name].unsqueeze(2)
            if stepped:
                own["reward"] = step.reward[name].unsqueeze(2)
            if not self._lone:
                over = terminated
                if stepped and group.mortal and not group.dead_earn:
                    over = over | ~step.alive[name]
                own["terminated"] = _for_each_agent(over, group)
                own["truncated"] = _for_each_agent(truncated, group)
                own["done"] = own["terminated"] | own["truncated"]
        if self.sim.spec.metrics:
            world["metrics"] = {name: step.episode[name].unsqueeze(1) for name in self.sim.spec.metrics}
        if step.global_state is not None:
            world["state"] = step.global_state
        return self._tensordict(groups, world)

    def _tensordict(self, groups: dict[str, Any], world: dict[str, Any]) -> TensorDictBase:
        if self._lone:
            (own,) = groups.values()
            entries = {key: _only_agent(entry) for key, entry in own.items()}
            return TensorDict(entries | world, self.batch_size, self.device)
        envs, sizes = self.sim.num_envs, self.sim.groups
        nested = {
            name: TensorDict(own, (envs, sizes[name].size), self.device) for name, own in groups.items()
        }
        return TensorDict(nested | world, self.batch_size, self.device)

    def _composite(
        self, specs_of: Callable[[Group], dict[str, TensorSpec]], world: dict[str, TensorSpec]
    ) -> Composite:
        """The spec of a batch, from those of one agent of each group and of one world."""
        specs = dict(world)
        for name, group in self.sim.groups.items():
            specs |= specs_of(group) if self._lone else {name: Composite(specs_of(group)).expand(group.size)}
        return Composite(specs).to(self.device).expand(self.sim.num_envs)
