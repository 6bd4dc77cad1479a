"""Times other libraries on the same task, each in a process of its own."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import torch

from warpenv.catalogue import BUILT_IN
from warpenv.registry import EnvironmentLike, built_in_name, resolve

WORKER = Path(__file__).with_name("peer_worker.py")

_CLASSIC = ("cartpole", "acrobot", "mountain_car", "mountain_car_continuous", "pendulum")
_CLASSIC_TASKS = {name: BUILT_IN[name].gymnasium_id.removeprefix("warpenv/") for name in _CLASSIC}
# Each peer's names for our environments.
TASKS = {
    "gymnasium": _CLASSIC_TASKS,
    "gymnax": _CLASSIC_TASKS,
    "jaxmarl": {
        "mpe_spread": "MPE_simple_spread_v3",
        "mpe_tag": "MPE_simple_tag_v3",
        "mpe_speaker_listener": "MPE_simple_speaker_listener_v4",
        "mpe_reference": "MPE_simple_reference_v3",
        "smax": "HeuristicEnemySMAX",
        "overcooked": "overcooked",
        "overcooked_v2": "overcooked_v2",
        "hanabi": "hanabi",
    },
    "jumanji": {"foraging": "LevelBasedForaging", "warehouse": "RobotWarehouse"},
    "ai_economist": {"economy": "layout_from_file/simple_wood_and_stone"},
    "warp_drive": {"tag_continuous": "TagContinuous", "tag_gridworld": "TagGridWorld"},
}
_RUN_ON_A_GPU = ("gymnax", "jaxmarl", "jumanji")
_TAKE_ALL_SETTINGS = ("warp_drive",)
# By environment, the settings that its other peers follow.
_SHARED_SETTINGS = {
    "smax": ["map"],
    "overcooked": ["layout"],
    "overcooked_v2": [
        "layout",
        "agent_view_size",
        "negative_rewards",
        "sample_recipe_on_delivery",
        "random_agent_positions",
    ],
    "hanabi": ["num_players"],
    "foraging": ["task", "masked"],  # Jumanji always works out masks
    "warehouse": ["task", "masked"],
}


def run(
    env_name: EnvironmentLike,
    num_envs: int,
    device: str | torch.device,
    seconds: float,
    python: str | None = None,
) -> list[dict[str, Any]]:
    """A row for each interface of each peer that has the task: peer, interface, num_envs, env_steps_per_s.

    The peers run under `python`, on as many cores as torch has threads. One that cannot run gives a warning.
    """
    env, device = resolve(env_name), torch.device(device)
    name = built_in_name(env) or ""
    peers = [peer for peer, tasks in TASKS.items() if name in tasks]
    if not peers:
        warnings.warn(f"no peer has the task {type(env).__name__}", stacklevel=2)
    shared = _SHARED_SETTINGS.get(name, [])
    unlike = env.model_dump(exclude_defaults=True, exclude=set(shared))
    job = {
        "num_envs": num_envs,
        "seconds": seconds,
        "gpu": (device.index or 0) if device.type == "cuda" else None,
        "cores": torch.get_num_threads(),
        "settings": env.model_dump(mode="json"),
        "shared_settings": env.model_dump(mode="json", include=set(shared)),
    }
    rows = []
    for peer in peers:
        try:
            if device.type == "cuda" and peer not in _RUN_ON_A_GPU:
                raise _NotTimed("it is timed only on a CPU")
            if peer not in _TAKE_ALL_SETTINGS and unlike:
                raise _NotTimed(f"it is timed only with the default settings of {', '.join(unlike)}")
            if peer == "jumanji":
                job["sizes"] = env.game._asdict()  # type: ignore[attr-defined]
            rows += _time_peer(python or sys.executable, {**job, "peer": peer, "task": TASKS[peer][name]})
        except _NotTimed as reason:
            warnings.warn(f"{peer} was left out: {reason}", stacklevel=2)
    return rows


class _NotTimed(Exception):
    pass


def _time_peer(python: str, job: dict[str, Any]) -> list[dict[str, Any]]:
    jax = {
        "JAX_PLATFORMS": "cpu" if job["gpu"] is None else "cuda",  # fail rather than fall back to the CPU
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # torch holds some of the GPU's memory
        "JAX_TRACEBACK_FILTERING": "off",  # a traceback then ends with the error
    }
    try:
        done = subprocess.run(
            [python, "-P", WORKER],  # -P: this folder's modules must not hide the peer's
            input=json.dumps(job),
            env={**os.environ, **jax},
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise _NotTimed(f"cannot run {python}: {error.strerror}") from error
    if done.returncode or not done.stdout.strip():
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise _NotTimed(f"{last_line or f'exit status {done.returncode}'} (under {python})")
    return json.loads(done.stdout.splitlines()[-1])  # some peers print as they load
