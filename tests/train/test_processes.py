"""Two processes under torchrun, joined by gloo."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

import warpenv
from tests.train.toys import Game
from warpenv.train.runs.metrics import read_metrics

LAUNCH = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
LOOPBACK = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def check_learning_and_resuming(folder):
    first, second = (safetensors.torch.load_file(folder / f"{rank}.safetensors") for rank in range(2))
    for key in first:
        assert first[key].equal(second[key]) == (key not in ("obs", "actions")), key
    assert (first["returns"] == 4).all() and first["resumed_weights"].equal(first["weights"])
    unsharded = warpenv.make(Game(), 32, "cpu").reset(seed=0).obs["pair"]
    assert torch.cat([first["obs"], second["obs"]]).equal(unsharded)
    assert read_metrics(folder / "run" / "metrics.jsonl")[-1]["steps"] == 20 * 32 * 8


def check_graphs(first, second):
    def own_sizes(found):  # what each process would pad its 4 replicas' cut episodes to, if it were alone
        return [next(size for size in (4, 8, 16) if size >= rows) for rows in found["own_rows"]]

    assert own_sizes(first) != own_sizes(second)
    calls = first["calls"]
    assert calls == second["calls"] and {"eager", "capture", "replay"} <= set(calls)
    assert calls[-1] == "destroy" and calls.count("free") == calls.count("capture")


@pytest.mark.slow
def test_two_processes_learn_together_and_make_the_same_calls(tmp_path):
    """One launch serves every check, since starting the processes takes most of the time."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    command = [sys.executable, *LAUNCH, *LOOPBACK, "-m", "tests.train.two_processes", str(tmp_path)]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], check=True, timeout=240)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))

    check_learning_and_resuming(tmp_path)
    check_graphs(first, second)
    assert first["memory"] == second["memory"] and first["memory"][1]
    assert first["value_learners"] == second["value_learners"] and first["buffer"] != second["buffer"]
    assert all(resumed_alike for _, resumed_alike in first["value_learners"])
    assert first["error"] == second["error"] and "replica 6, agent 2" in first["error"]
    assert first["stopped_after"] == second["stopped_after"] == 2
