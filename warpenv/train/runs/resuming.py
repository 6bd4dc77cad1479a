"""Whether a checkpoint belongs to the run that is to go on from it, and putting its simulator back."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from warpenv.catalogue import BUILT_IN
from warpenv.declare.environment import Environment
from warpenv.declare.spec import Parameter
from warpenv.errors import option
from warpenv.sim.simulator import Simulator
from warpenv.sim.snapshot import Snapshot
from warpenv.train import distributed
from warpenv.train.runs import locations
from warpenv.train.runs.checkpoint import Checkpoint, Header, require_same
from warpenv.train.runs.config import TrainConfig
from warpenv.train.runs.fingerprint import Fingerprint, path_settings

MAY_CHANGE = {
    "total_steps",
    "target_return",
    "max_seconds",
    "speed",
    "checkpoint_seconds",
    "report_episodes",
    "baselines",
}
NAME_FILES = ("model", "script", "load")  # settings of a group

# For each simulator, the environments with which runs have begun on it.
_BEGINNINGS: WeakKeyDictionary[Simulator, list[Environment]] = WeakKeyDictionary()


def first_environment(sim: Simulator, resumed: Header | None) -> Environment:
    """The environment that identifies the run on `sim`: as it is now, or as the resumed run found it.

    A curriculum changes `sim.env`, and that does not make a run which began on `sim` another one.
    """
    beginnings = _BEGINNINGS.setdefault(sim, [])
    for env in beginnings:
        if resumed is not None and locations.settings_of(env) == resumed.settings:
            return env
    beginnings.append(sim.env)
    return sim.env


def require_same_run(stored: Header, present: Header, env: Environment, allow_changes: bool) -> None:
    """Raise ValueError, with the differences, unless the run of `present` and `env` may resume `stored`."""
    before, after = _identity(stored), _identity(present)
    not_default = env.model_dump(exclude_defaults=True)
    for name in present.settings:
        if name not in stored.settings and name not in not_default:
            del after["settings"][name]  # a setting that is newer than the checkpoint
    for name, path in path_settings(env).items():
        was = stored.settings.get(name)
        if isinstance(was, str) and (
            stored.fingerprint or Path(was).expanduser().resolve() == path.resolve()
        ):
            before["settings"][name] = after["settings"][name]  # what counts is the content, not the place
    if stored.fingerprint is None:  # the first release may have stored a `stack` that it had ignored
        del before["train"]["stack"], after["train"]["stack"]
    require_same(before, after, "another run")

    changes = changes_since(stored, present.fingerprint)
    if changes and not allow_changes:
        raise ValueError(
            f"the project has changed since the checkpoint: {'; '.join(changes)}. {_how_to_go_on()}"
        )


def _how_to_go_on() -> str:
    return f"To go on all the same, pass {option('allow_changes=True', '--allow-changes')}"


def changes_since(stored: Header, present: Fingerprint | None) -> list[str]:
    """What was edited since a checkpoint. Those of the first release cannot tell, and give nothing."""
    if stored.fingerprint is None or present is None:
        return []
    return present.changes_since(stored.fingerprint) + present.code_edits_since(stored.fingerprint)


def _identity(header: Header) -> dict[str, Any]:
    """What must stay the same."""
    identity = header.model_dump(mode="json", include={"environment", "settings", "num_envs", "seed"})
    return identity | {"train": _fixed_settings(header.config), "processes": len(header.layouts)}


def _fixed_settings(config: TrainConfig) -> dict[str, Any]:
    settings = config.model_dump(mode="json", exclude=MAY_CHANGE)
    for group in settings, *settings["groups"].values():
        for key in NAME_FILES:
            if group.get(key):
                group[key] = Path(group[key]).name  # its folder may have moved
    return settings


def restore_simulator(
    sim: Simulator, checkpoint: Checkpoint, present: Fingerprint, allow_changes: bool
) -> bool:
    """Put `sim` back as the checkpoint has it, and return True; or start new episodes, and return False.

    New episodes start where the environment was edited, since the stored state and constants are those of
    the old one, and where an upgrade has changed the fields of a built-in one.
    """
    header, rank = checkpoint.header, distributed.rank()
    stored = checkpoint.under(f"simulator/{rank}")
    if header.fingerprint is None or not present.changes_since(header.fingerprint):
        try:
            sim.restore(Snapshot(tensors=stored, layout=header.layouts[rank]))
            return True
        except ValueError as error:
            # A fingerprint that has not changed shows that the difference is ours.
            if header.source not in BUILT_IN and header.fingerprint is None and not allow_changes:
                raise ValueError(f"{error}. {_how_to_go_on()}") from error
            warnings.warn(f"the run goes on with new episodes, since {error}", stacklevel=2)
    redeclared = present.redeclared_since(header.fingerprint) if header.fingerprint else []
    _restore_curriculum(sim, {name: part for name, part in stored.items() if name not in redeclared})
    seed = np.random.SeedSequence([header.seed, header.iteration]).generate_state(1).item()
    sim.reset(seed=seed, first_replica=rank * sim.num_envs)
    return False


def _restore_curriculum(sim: Simulator, stored: Mapping[str, Any]) -> None:
    """The settings and parameters, which may have been changed through `sim.data` during the run."""
    for name, part in stored.items():
        if name not in sim.data or sim.data[name].shape != part.shape or sim.data[name].dtype != part.dtype:
            continue
        if isinstance(sim.spec.fields.get(name), Parameter):
            sim.data[name] = part
        elif name in type(sim.env).model_fields and not part.ndim and part.item() != sim.data[name].item():
            sim.data[name] = part.item()
