"""OpenMP's threads spin only while this process has the cores to itself."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from warpenv.runtime import cores

# Counts how often the threads go to sleep between parallel operations, without and with a spare team.
COUNT_SLEEPS = """
import resource, time, torch
from warpenv.runtime.cores import SpareTeam

def sleeps():
    values, before = torch.ones(1 << 17), resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    for _ in range(200):
        values.add_(1)
        sum(range(5000))
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before

torch.set_num_threads(2)
spinning = sleeps()
team = SpareTeam(time.monotonic() + 600)
print(spinning, sleeps())
"""


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs GNU OpenMP")
def test_a_spare_team_makes_the_working_threads_sleep():
    plain = {key: value for key, value in os.environ.items() if "OMP_" not in key and "MKL_" not in key}
    done = subprocess.run(
        [sys.executable, "-c", COUNT_SLEEPS], env=plain, capture_output=True, text=True, check=True
    )
    spinning, sleeping = map(int, done.stdout.split())
    assert sleeping > spinning + 50


@pytest.fixture
def machine(monkeypatch):
    """A clock and a run queue that the test moves, and spare teams that only note when they would leave."""
    machine = SimpleNamespace(now=0.0, queued=0.0)

    class Team:
        def __init__(self, leaves_at):
            self.leaves_at = leaves_at
            self.leader = SimpleNamespace(is_alive=lambda: machine.now < self.leaves_at)

    monkeypatch.setattr(cores, "time", SimpleNamespace(monotonic=lambda: machine.now))
    monkeypatch.setattr(cores, "queued_seconds", lambda: machine.queued)
    monkeypatch.setattr(cores, "SpareTeam", Team)
    monkeypatch.setattr(cores.torch, "get_num_threads", lambda: 2)
    for name in "OMP_WAIT_POLICY", "GOMP_SPINCOUNT":
        monkeypatch.delenv(name, raising=False)
    return machine


def spins_after(sharing, machine, seconds, queued_share):
    for _ in range(round(seconds / 0.1)):
        machine.now += 0.1
        if machine.queued is not None:
            machine.queued += 0.1 * queued_share
        sharing.look()
    return sharing.team is None or not sharing.team.leader.is_alive()


def test_spinning_stops_with_a_crowd_and_starts_again_after_it(machine):
    sharing = cores.CoreSharing()
    assert spins_after(sharing, machine, 3, queued_share=0.02)
    assert not spins_after(sharing, machine, 0.1, queued_share=0.9)
    assert not spins_after(sharing, machine, 5, queued_share=0.3)
    assert spins_after(sharing, machine, 1.5, queued_share=0.02)


def test_a_system_that_does_not_say_counts_as_crowded(machine):
    machine.queued = None
    assert not spins_after(cores.CoreSharing(), machine, 0.1, queued_share=0)


def test_the_users_own_wait_policy_is_left_alone(machine, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "ACTIVE")
    assert spins_after(cores.CoreSharing(), machine, 1, queued_share=1)
