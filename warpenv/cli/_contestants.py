"""What `warpenv eval` plays: the environment, and the runs and fixed policies that its arguments name."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from warpenv.policies import FixedPolicy, find_policy
from warpenv.registry import resolve
from warpenv.train.runs.checkpoint import Checkpoint
from warpenv.train.runs.playback import edits_since, environment_of, trained_policy
from warpenv.train.studies.finding import (
    FoundRun,
    environment_differences,
    has_runs,
    refuse_differences,
    runs_at,
    short_names,
)


class Contestants:
    """The `env` of the targets, the `policies` to compare by label, and the `fixed` ones by seat.

    Raises ValueError for runs of different environments, and for an option that would have no effect.
    """

    def __init__(
        self,
        targets: Sequence[str],
        policy_names: Sequence[str],
        played: Iterable[str],
        settings: dict[str, Any],
        data: Path | None,
        greedy: bool,
        allow_code: bool,
    ) -> None:
        self._data, self._greedy, self._allow_code = data, greedy, allow_code
        self._edits: dict[str, None] = {}
        self._has_a_run = False
        self.policies: dict[str, FixedPolicy] = {}
        if len(targets) == 1 and not has_runs(targets[0]):
            self.env, policy_names = resolve(targets[0], **settings), policy_names or ("random",)
        else:
            runs = [run for target in targets for run in runs_at(target)]
            _require_one_environment(runs, settings)
            self.env = environment_of(Checkpoint.load(runs[0].path), allow_code, **settings)
            labels = ["trained"] if len(runs) == 1 else short_names([run.path for run in runs])
            for label, run in zip(labels, runs, strict=True):
                self._add(label, self._trained(run.path))
        for name in dict.fromkeys(policy_names):
            self._add(name, self._named(name))
        self.fixed_names = _names_by_seat(played)
        self.fixed = {seat: self._named(name) for seat, name in self.fixed_names.items()}
        if greedy and not self._has_a_run:
            raise ValueError(
                f"--greedy is for a run's trained policies, and {targets[0]} is not a run or a checkpoint"
            )

    @property
    def warning(self) -> str:
        """What was edited since the runs were trained, as a sentence, or nothing."""
        return f"The project has changed since the training: {'; '.join(self._edits)}." if self._edits else ""

    def _add(self, label: str, policy: FixedPolicy) -> None:
        if label in self.policies:
            raise ValueError(f"two policies are called {label!r}")
        self.policies[label] = policy

    def _named(self, name: str) -> FixedPolicy:
        """A fixed policy comes before a run whose folder has its name."""
        if name == "random" or not has_runs(name) or name in self.env.fixed_policies(self._data):
            return find_policy(self.env, name, self._data)
        first, *more = runs_at(name)
        if more:
            raise ValueError(f"{name} holds {1 + len(more)} runs: name one of them, such as {first.path}")
        return self._trained(first.path)

    def _trained(self, path: Path) -> FixedPolicy:
        checkpoint, self._has_a_run = Checkpoint.load(path), True
        header = checkpoint.header
        may_import = self._allow_code or not header.config.named_code()  # else playing it is refused
        if may_import and header.environment == type(self.env).__name__:
            self._edits |= dict.fromkeys(edits_since(checkpoint, self.env))
        return trained_policy(checkpoint, self._greedy, allow_code=self._allow_code)


def _require_one_environment(runs: Sequence[FoundRun], settings: dict[str, Any]) -> None:
    first, *others = runs
    for run in others:
        found = environment_differences(first.header, run.header)
        advice = "To play both under one value, pass --set {name}=VALUE"
        if "environment" in found:
            advice = "They were trained in different environments"
        refuse_differences(found, first, run, [*settings, "rules"], advice)  # edits are told as a warning


def _names_by_seat(played: Iterable[str]) -> dict[str, str]:
    """The name of the policy for each seat that `--play` names."""
    names = {}
    for text in played:
        seat, _, name = text.partition("=")
        if not name or seat in names:
            raise ValueError(f"--play takes GROUP=POLICY, at most once for a group or a seat; got {text!r}")
        names[seat] = name
    return names
