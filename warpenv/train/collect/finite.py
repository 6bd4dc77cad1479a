"""Keeping NaN and infinity out of the update: blanking the dead, and naming where a bad value is."""

from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpenv.schema import Observation, views
from warpenv.schema.layout import Flagged
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import RolloutStorage
from warpenv.train.collect.rows import as_rows, each_part, tensors_of
from warpenv.train.policy import PolicyNetwork
from warpenv.train.seeds import Seeds


class _Suspect(NamedTuple):
    what: str
    group: str | None
    schema: Observation | None
    values: Any  # (steps + 1, envs, ...), or a dict of such
    counts: Tensor  # where a value matters: (steps + 1, envs), or (steps + 1, envs, agents) in a group


class FiniteGuard:
    """Looks after the parts of a rollout that `networks` read, and the rewards of the `trained` groups."""

    def __init__(
        self,
        sim: Simulator,
        storage: RolloutStorage,
        networks: Mapping[str, PolicyNetwork],
        trained: list[str],
        seeds: Seeds,
    ) -> None:
        self.storage, self.trained, self.groups, self.seeds = storage, trained, sim.groups, seeds
        central = any(networks[name].config.central_critic for name in trained)
        self.state = sim.global_state if central else None
        joins_observations = central and sim.global_state is None
        self.observed = list(sim.groups if joins_observations else networks)

    def blank_the_dead(self) -> None:
        """Zero the observations of dead agents. They have no weight in the loss, but 0 × NaN is NaN."""
        storage = self.storage
        for name in self.observed:
            if self.groups[name].mortal:
                _zero_where(storage.obs[name], ~storage.alive[name])
                _zero_where(storage.final_obs[name], storage.truncated[..., None] & ~survived(storage, name))

    def checksum(self) -> Tensor:
        """For each seed, a number that is not finite if an observation, state or reward is not.

        Blank the dead first. Final observations are left out: few count, and a bad one shows in the loss.
        """
        parts = [part for name in self.observed for part in tensors_of(self.storage.obs[name])]
        parts += [reward for _, _, reward in self._rewards()]
        if self.state is not None:
            parts += tensors_of(self.storage.global_state)
        return torch.stack([self.seeds.totals(part) for part in parts if part.is_floating_point()]).sum(0)

    def _rewards(self) -> Iterator[tuple[str, str, Tensor]]:
        """Each reward that is learned from: what it is called, its group and its values."""
        shaped = self.storage.shaped_reward or {}
        for name in self.trained:
            yield "reward", name, self.storage.reward[name]
            if name in shaped:
                yield "shaped reward", name, shaped[name]

    def first_fault(self, first_replica: int = 0, among: slice = slice(None)) -> str | None:
        """Words for the earliest value that counts and is not finite, or None if there is none.

        It looks at the replicas `among`, and numbers them from `first_replica` on.
        """
        faults = list(self._faults(first_replica, among))
        return min(faults, key=lambda fault: fault[0])[1] if faults else None

    def _faults(self, first_replica: int, among: slice) -> Iterator[tuple[int, str]]:
        """The time and the words of the first fault in each suspect."""
        for what, group, schema, values, counts in self._suspects():
            values = each_part(values, lambda part: part[:, among])
            places = (counts[:, among] & _has_bad_value(values, counts.ndim)).nonzero()
            if not len(places):
                continue
            place = tuple(places[0].tolist())  # time, replica and, in a group, agent
            field, value = bad_field(schema, each_part(values, itemgetter(place)), what)
            who = f"replica {first_replica + place[1]}"
            if group is not None:
                who = f"group {group!r}, {who}, agent {place[2]}"
            yield place[0], f"{field} is {value} for {who}, after {place[0]} steps of the rollout"

    def _suspects(self) -> Iterator[_Suspect]:
        storage, cut = self.storage, self.storage.truncated
        for name in self.observed:
            sees = self.groups[name].observation
            yield _Suspect("observation", name, sees, storage.obs[name], storage.alive[name])
            bootstrapped = cut[..., None] & survived(storage, name)
            yield _Suspect("final observation", name, sees, storage.final_obs[name], bootstrapped)
        for what, name, reward in self._rewards():
            yield _Suspect(what, name, None, reward, torch.ones_like(storage.alive[name]))
        if self.state is not None:
            yield _Suspect("global state", None, self.state, storage.global_state, torch.ones_like(cut))
            yield _Suspect("final global state", None, self.state, storage.final_global_state, cut)


def survived(storage: RolloutStorage, name: str) -> Tensor:
    """Whether a group's agents lived through the step that led to each time: (steps + 1, envs, agents)."""
    alive_before = storage.alive[name].roll(1, 0)
    return alive_before & ~storage.agent_terminated[name]


def _zero_where(obs: Any, where: Tensor) -> None:
    rows = where.reshape(-1)
    for part in tensors_of(as_rows(obs, where.ndim)):
        if not part.is_cpu:  # a CUDA graph cannot list the rows
            part.masked_fill_(rows.view(-1, *[1] * (part.ndim - 1)), 0)
        else:
            part.index_fill_(0, rows.nonzero().squeeze(1), 0)


def _has_bad_value(values: Any, axes: int) -> Tensor:
    """For each place along the first `axes` axes, whether anything there is not finite."""
    bad = [~part.isfinite()[..., None].flatten(axes).all(-1) for part in tensors_of(values)]
    return torch.stack(bad).any(0)


def bad_field(schema: Observation | None, row: Any, name: str) -> tuple[str, float]:
    """The path, starting with `name`, and the value of the first number in one row that is not finite."""
    view = row if schema is None else views(schema, row)
    return next(_bad_fields(view, name), (name, torch.nan))


def _bad_fields(view: Any, path: str) -> Iterator[tuple[str, float]]:
    if isinstance(view, Flagged) and isinstance(view.data, Mapping) and view.flags.shape == (len(view.data),):
        # The branches of an Or may share their values, so those that are present are asked first.
        present = dict(zip(view.data, view.flags.tolist(), strict=True))
        for name in sorted(view.data, key=lambda name: not present[name]):
            yield from _bad_fields(view.data[name], f"{path}.{name}")
    elif isinstance(view, Flagged):
        yield from _bad_fields(view.data, path)
    elif isinstance(view, Mapping):
        for name, part in view.items():
            yield from _bad_fields(part, f"{path}.{name}")
    else:
        for index in (~view.isfinite()).nonzero()[:1].tolist():
            yield (f"{path}{index}" if view.numel() > 1 else path), view[tuple(index)].item()
