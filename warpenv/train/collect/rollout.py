"""Playing the simulator into rollout storage, which never leaves the device."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step
from warpenv.train.execution import Execution
from warpenv.train.networks import Inputs
from warpenv.train.policy import Action, Parts, Policy, each_part

Player = Callable[[Step], Parts]  # gives one group's actions, for every replica

SKIPPING_PAYS_BELOW = 0.5  # the share of rows that must be left for picking them out to be worth it


def _as_rows(tensor: Tensor) -> Tensor:
    return tensor.view(tensor.shape[:3].numel(), *tensor.shape[3:])


def take(parts: Any, rows: Tensor) -> Any:
    return each_part(parts, lambda part: part.index_select(0, rows))


class Experience:
    """One trained group's share of a rollout, and the policy that fills it.

    Tensors are (steps + 1, envs, agents, ...). A row is a position along those three axes, flattened.
    """

    def __init__(self, sim: Simulator, storage: Any, policy: Policy, execution: Execution) -> None:
        name, group = policy.name, sim.groups[policy.name]
        self.storage, self.policy, self.actions = storage, policy, group.actions
        self.alive: Tensor = storage.alive[name]
        self.reward: Tensor = storage.reward[name]
        self.agent_terminated: Tensor = storage.agent_terminated[name]
        self.mask: Tensor | None = storage.action_mask.get(name) if group.masked or group.mortal else None
        self.may_be_forced = self.mask is not None and not group.actions.num_continuous
        self.log_prob = torch.zeros_like(self.reward)
        widths = {"discrete": len(group.actions.branches), "continuous": group.actions.num_continuous}
        self.action: Action = {
            kind: self.reward.new_zeros(*self.reward.shape, width, dtype=dtype)
            for (kind, width), dtype in zip(widths.items(), (torch.int32, torch.float32), strict=True)
            if width
        }
        self.learning = torch.ones_like(self.alive[0])  # (envs, agents): false where `stand_in` plays
        self.stand_in: Player | None = None

        self._obs, self._final_obs = (
            each_part(obs[name], _as_rows) for obs in (storage.obs, storage.final_obs)
        )
        self._mask = None if self.mask is None else _as_rows(self.mask)
        self._action = each_part(self.action, _as_rows)
        # The rows of each step are bound here, since slicing costs as much as a small layer.
        width = self.learning.numel()
        agent = torch.arange(width, device=sim.device) % group.size
        self._steps = [
            (
                Inputs(each_part(self._obs, lambda part: part[span]), agent),  # noqa: B023
                None if self._mask is None else self._mask[span],
                {kind: part[span] for kind, part in self._action.items()},
                self.log_prob.view(-1)[span],
            )
            for span in (slice(start, start + width) for start in range(0, self.alive[:-1].numel(), width))
        ]
        self._step_actions = [
            {kind: part[t] for kind, part in self.action.items()} for t in range(len(self._steps))
        ]
        # On a GPU, finding the rows would wait for the device at every step.
        self._skips = execution.speed.skip_forced and self.may_be_forced and sim.device.type == "cpu"
        self._sample_all = execution.compiled(self._sample_into)

    def decides(self) -> Tensor:
        """Where the policy had a choice to make."""
        acting = self.alive & self.learning
        return (
            acting & self._has_choice(self.mask) if self.mask is not None and self.may_be_forced else acting
        )

    def _has_choice(self, mask: Tensor) -> Tensor:
        branches = len(self.actions.branches)
        if mask.shape[-1] < 256 and not torch.compiler.is_compiling():  # spares a widened copy of the mask
            return mask.view(torch.uint8).sum(-1, dtype=torch.uint8) > branches
        return mask.sum(-1) > branches

    def inputs(self, rows: Tensor, final: bool = False) -> Inputs:
        """The critic's inputs at `rows`; with `final`, those that the episodes ending there left."""
        obs, state = take(self._final_obs if final else self._obs, rows), None
        if self.policy.config.central_critic:
            state = self._state(rows // self.policy.agents, final)
        return Inputs(obs, rows % self.policy.agents, state)

    def _state(self, replicas: Tensor, final: bool) -> Tensor:
        state = self.storage.final_global_state if final else self.storage.global_state
        if state is not None:
            return take(state.flatten(0, 1), replicas)
        seen = self.storage.final_obs if final else self.storage.obs
        return torch.cat([take(obs.flatten(2).flatten(0, 1), replicas) for obs in seen.values()], -1)

    def choices(self, rows: Tensor) -> tuple[Tensor | None, Action]:
        """The masks at `rows`, and the actions that were drawn under them."""
        return None if self._mask is None else take(self._mask, rows), take(self._action, rows)

    def act(self, t: int) -> Parts:
        """Draw and record the actions of step `t`."""
        if not (self._skips and self._act_where_free(*self._steps[t])):
            self._sample_all(*self._steps[t])
        actions = self.policy.for_simulator(self._step_actions[t])
        if self.stand_in is None:
            return actions
        return _merged(self.learning, actions, self.stand_in(self.storage.out[t]))

    def _sample(self, inputs: Inputs, mask: Tensor | None) -> tuple[Action, Tensor]:
        distribution = self.policy.distribution(inputs, mask)
        action = distribution.draw()
        return action, distribution.log_prob(action)

    def _sample_into(self, inputs: Inputs, mask: Tensor | None, action: Action, log_prob: Tensor) -> None:
        drawn, drawn_log_prob = self._sample(inputs, mask)
        log_prob.copy_(drawn_log_prob)
        for kind, part in drawn.items():
            action[kind].copy_(part)

    def _act_where_free(self, inputs: Inputs, mask: Any, action: Action, log_prob: Tensor) -> bool:
        """Run the policy only where there is a choice, unless that is most rows."""
        rows = self._has_choice(mask).nonzero().squeeze(1)
        if len(rows) > SKIPPING_PAYS_BELOW * len(mask):
            return False
        for branch, allowed in enumerate(mask.split(self.actions.branches, -1)):
            action["discrete"][:, branch] = allowed.max(-1).indices
        log_prob.zero_()
        if len(rows):
            drawn, log_prob[rows] = self._sample(
                Inputs(take(inputs.obs, rows), inputs.agent[rows]), mask[rows]
            )
            action["discrete"][rows] = drawn["discrete"].int()
        return True


def _merged(first_plays: Tensor, first: Any, second: Any) -> Any:
    if isinstance(first, Mapping):
        return {kind: _merged(first_plays, part, second[kind]) for kind, part in first.items()}
    return torch.where(first_plays if first.ndim == 2 else first_plays[..., None], first, second)


class Rollout:
    """Steps the simulator `length` times. Row t + 1 of `storage` holds the outcome of step t."""

    def __init__(
        self,
        sim: Simulator,
        length: int,
        trained: Mapping[str, Policy],
        players: Mapping[str, Player],
        execution: Execution,
    ) -> None:
        self.sim, self.length, self.players = sim, length, players
        self.storage = sim.rollout_storage(length)
        self.experience = {
            name: Experience(sim, self.storage, policy, execution) for name, policy in trained.items()
        }
        self._totals = execution.compiled(self._episode_totals)

    @torch.no_grad()
    def collect(self) -> Tensor:
        """Fill the storage from where the simulator stands. Returns totals over the episodes that ended.

        They are the number of episodes, then the sum of each of `episode_keys`.
        """
        out = self.storage.out
        self.sim.observe(out=out[0])
        for t in range(self.length):
            actions = {name: player(out[t]) for name, player in self.players.items()}
            for name, experience in self.experience.items():
                actions[name] = experience.act(t)
            self.sim.step(actions, out=out[t + 1])
        return self._totals()

    def _episode_figures(self) -> dict[str, Tensor]:
        episode = self.storage.episode
        figures = {f"return/{name}": returns for name, returns in episode["return"].items()}
        return figures | {f"episode/{name}": values for name, values in episode.items() if name != "return"}

    @property
    def episode_keys(self) -> list[str]:
        return list(self._episode_figures())

    def _episode_totals(self) -> Tensor:
        ended = (self.storage.terminated | self.storage.truncated)[1:]
        figures = self._episode_figures()
        for name, experience in self.experience.items():
            if experience.stand_in is not None:  # the return of the learning agents alone
                share = experience.learning / experience.learning.float().mean(-1, keepdim=True).clamp(
                    min=1e-9
                )
                figures[f"return/{name}"] = figures[f"return/{name}"] * share
        means = [values.mean(-1) if values.ndim == 3 else values for values in figures.values()]
        return torch.stack(
            [ended.sum().float(), *(values[1:].float().where(ended, 0).sum() for values in means)]
        )
