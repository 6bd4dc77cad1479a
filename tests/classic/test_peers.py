"""The peer benchmark, with gymnasium as the peer that is always installed."""

import sys

import pytest

from warpenv.bench import peer_worker, peers
from warpenv.registry import resolve


@pytest.fixture
def only_gymnasium(monkeypatch):
    monkeypatch.delitem(peers.TASKS, "gymnax")


def test_a_peer_is_timed_in_its_own_process(only_gymnasium):
    (row,) = peers.run("cartpole", 8, "cpu", 0.01, python=sys.executable)
    assert row.pop("env_steps_per_s") > 0
    assert row == {"peer": "gymnasium", "interface": "vector", "num_envs": 8}


def test_the_rate_leaves_out_warming_up(monkeypatch):
    now, costs = [0.0], iter([100, 100, 1, 2, 3])

    def play():
        now[0] += next(costs)
        return 10

    monkeypatch.setattr(peer_worker.time, "perf_counter", lambda: now[0])
    assert peer_worker.steps_per_second(play, seconds=4) == 30 / 6


def test_a_peer_that_fails_is_left_out_with_its_error(only_gymnasium, monkeypatch, tmp_path):
    (tmp_path / "gymnasium.py").write_text("raise ImportError('half installed')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.warns(UserWarning, match="gymnasium was left out: ImportError: half installed"):
        assert peers.run("pendulum", 8, "cpu", 0.01) == []


@pytest.mark.parametrize(
    ("env", "device", "python", "reason"),
    [
        (resolve("cartpole", gravity=1), "cpu", None, "only with the default settings"),
        ("cartpole", "cuda", None, "only on a CPU"),
        ("cartpole", "cpu", "no/such/python", "cannot run no/such/python"),
        ("covid", "cpu", None, "no peer has the task"),
    ],
)
def test_an_unlike_or_impossible_comparison_is_not_made(only_gymnasium, env, device, python, reason):
    with pytest.warns(UserWarning, match=reason):
        assert peers.run(env, 8, device, 0.01, python) == []


def test_gymnasiums_calls_that_only_reset_are_not_steps():
    ((_, _, play),) = peer_worker.gymnasium_drivers(peer_worker.Job(task="Pendulum-v1", num_envs=2))
    assert [play() for _ in range(202)] == [1] * 200 + [0, 1]
