"""Rewards that the rules write, and that no agent is paid."""

from collections.abc import Iterator

from torch import Tensor

from warpenv.check.findings import Result
from warpenv.check.play import RandomPlay
from warpenv.check.values import first_place
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step

_FOR_THE_DEAD = (
    "for an agent that was dead when the step began, and is dropped: "
    "if the dead should earn it, declare the group with dead_earn=True"
)
_OUTSIDE_A_STEP = "by reset or observe, and is dropped: only what step writes is paid"


def dropped_rewards(sim: Simulator, play: RandomPlay) -> Iterator[Result]:
    """For each group and kind of reward, the first value that is dropped."""
    reported: set[str] = set()

    def first_of(name: str, written: Tensor, dropped: Tensor, moment: str, why: str) -> Iterator[Result]:
        if name not in reported and (found := dropped & (written != 0)).any():
            reported.add(name)
            place, index = first_place(name, found)
            yield "advice", f"{moment}, {place} is written as {written[index]:.8g} {why}"

    with sim.diagnosing(written_rewards=True):
        for moment, resetting in play.moments(sim):
            # A call that plays no step shows what the other two functions write.
            before = sim.reset() if resetting else sim.observe()
            for name, _, written in _rewards(before):
                yield from first_of(name, written, written != 0, moment, _OUTSIDE_A_STEP)
            if resetting:
                continue
            for name, group, written in _rewards(sim.step(sim.sample_actions())):
                if not sim.groups[group].dead_earn:
                    yield from first_of(name, written, ~before.alive[group], moment, _FOR_THE_DEAD)


def _rewards(step: Step) -> Iterator[tuple[str, str, Tensor]]:
    """The name, the group and the (envs, agents) values of each reward."""
    for kind, by_group in ("reward", step.reward), ("shaped_reward", step.shaped_reward or {}):
        for group, values in by_group.items():
            yield f"{kind}.{group}", group, values
