"""Refusing settings that are valid in themselves, but that no group of this run would act on."""

from collections.abc import Mapping
from typing import Any

from warpenv.declare.spec import Group
from warpenv.sim.simulator import Simulator
from warpenv.train.algorithms import algorithm_named
from warpenv.train.collect.actor import Policy
from warpenv.train.networks import NetworkConfig
from warpenv.train.runs.config import GroupConfig, TrainConfig, defaults_of
from warpenv.train.runs.plan import changed


def refuse_unused(
    config: TrainConfig, changes: Mapping[str, Any], sim: Simulator, policies: Mapping[str, Policy]
) -> None:
    """Raise ValueError for an `action`, or for one of the caller's own `changes`, that would have no effect.

    A run file's other settings are let be, so that a change of `mode` or `load` alone can override them.
    """
    given = changed({}, changes)
    settings = {name: config.for_group(name) for name in sim.groups}

    def why_unused(key: str, name: str) -> str | None:
        reason = _why_unused(key, settings[name], policies.get(name), sim.groups[name])
        return reason and f"the group {name!r} {reason}"

    for name, own in config.groups.items():
        for key in own:
            is_checked = key == "action" or key in given.get("groups", {}).get(name, {})
            if is_checked and (reason := why_unused(key, name)):
                raise ValueError(f"the setting groups.{name}.{key} would have no effect: {reason}")
    for key in "action", *given:
        heirs = [name for name in sim.groups if key not in config.groups.get(name, {})]
        reasons = [reason for name in heirs if (reason := why_unused(key, name))]
        if heirs and len(reasons) == len(heirs):
            raise ValueError(f"the setting {key} would have no effect: {'; '.join(reasons)}")


def _why_unused(key: str, config: GroupConfig, policy: Policy | None, group: Group) -> str | None:
    """What keeps one group from acting on its setting `key`, if anything does. A default asks for nothing."""
    of_algorithm = algorithm_named(config.algorithm).Settings.model_fields
    field = (GroupConfig.model_fields | of_algorithm).get(key)
    if field is None or getattr(config, key) == defaults_of(config.algorithm).get(key, field.default):
        return None
    in_another_mode = f"has `mode: {config.mode}`"
    if key == "action" and config.mode != "constant":
        return f"{in_another_mode}, and only `mode: constant` plays an action"
    if (key in ("algorithm", "shaping") or key in of_algorithm) and config.mode != "train":
        return f"{in_another_mode}, and does not learn"
    if key == "shaping" and not group.shaped:
        return "is not declared with shaped=True"
    if key == "mixer_width" and config.model_dump().get("mixer") != "qmix":
        return "does not have `mixer: qmix`"
    if key not in NetworkConfig.model_fields:
        return None
    if not config.has_network:
        return f"{in_another_mode}, and no network"
    if policy is not None and key != "model" and getattr(policy.config, key) != getattr(config, key):
        return f"takes its network from {config.load}, where it is {getattr(policy.config, key)}"
    if key == "memory_width" and config.memory == "none":
        return "has `memory: none`"
    if key == "agent_embedding" and not config.share_weights:
        return "has `share_weights: false`, so each network serves one agent"
    if key == "initial_std" and not group.actions.num_continuous:
        return "has no continuous action"
    return None
