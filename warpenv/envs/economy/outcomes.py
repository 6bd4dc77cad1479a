"""What came of a policy: the figures that a report's table and its figure both show."""

from dataclasses import dataclass

import numpy as np

from warpenv.evaluation import Evaluation

ACTIVITIES = "gathered", "bought", "sold", "built"


@dataclass(frozen=True, eq=False)
class Outcome:
    """One policy's episodes."""

    society: dict[str, np.ndarray]  # each (episodes,)
    workers: dict[str, np.ndarray]  # each (episodes, workers), from the least skilled up
    rates: np.ndarray  # (episodes, brackets): the mean over each episode's steps
    rate_limit: float  # the lowest that any episode had


def outcome_of(run: Evaluation) -> Outcome:
    """Raises ValueError for a run that did not record the environment's `report_fields` in every replica."""
    if missing := [name for name in run.env.report_fields if name not in run.recording]:
        raise ValueError(f"the report needs a recording of {', '.join(missing)}")
    last = {name: run.recording[name][-1] for name in run.env.report_fields}
    if len(last["coin"]) != len(run.lengths):
        raise ValueError("the report needs a recording of every replica")

    workers = {
        "payment": last["build_payment"],
        **{name: np.atleast_3d(last[name]).sum(axis=2) for name in ACTIVITIES},  # of both resources
        "coin": last["coin"] + last["escrow"],
        "tax_paid": last["tax_paid"],
        "return": run.returns["workers"],
    }
    by_skill = np.argsort(workers["payment"], axis=1, kind="stable")
    productivity, equality = run.metrics["productivity"], run.metrics["equality"]
    return Outcome(
        society={
            "productivity": productivity,
            "equality": equality,
            "equality_x_productivity": equality * productivity,
            "houses": run.metrics["houses"],
            "trades": run.metrics["trades"],
            "tax_paid": last["tax_paid"].sum(axis=1),
            "return_workers": run.returns["workers"].mean(axis=1),
            "return_planner": run.returns["planner"][:, 0],
        },
        workers={name: np.take_along_axis(values, by_skill, axis=1) for name, values in workers.items()},
        rates=run.recording["rates"][1:].mean(axis=0),
        rate_limit=float(last["rate_limit"].min()),
    )
