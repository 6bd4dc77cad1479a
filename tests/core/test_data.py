"""The data manager, snapshots and copies."""

from pathlib import Path

import pytest
import torch

import warpenv
from tests.core.herd import Herd
from tests.core.steps import assert_same, play
from warpenv import Snapshot


@pytest.mark.parametrize("walkers", [3, 33])
def test_views_are_writable(device, walkers):
    sim = warpenv.make(Herd(num_walkers=walkers), 4, device)
    sim.reset(seed=0)
    sim.data["place"][2, 1] = 6
    sim.data["bonus"][3] = 2
    assert sim.observe().obs["walkers"][2, 1].tolist() == [3, 1, 0]
    sim.data["cliff"] = 0
    assert play(sim, 1)[0].terminated.all()
    assert sim.data["bonus"].tolist() == [0.25, 0.25, 0.25, 2]  # a parameter outlives the reset


def test_bad_names_and_values_are_named(device):
    data = warpenv.make(Herd, 2, device).data
    with pytest.raises(KeyError, match=r"'plaice'.*place"):
        data["plaice"]
    with pytest.raises(ValueError, match=r"place has shape \(2, 3\)"):
        data["place"] = [1, 2]
    for fraction in 1.5, torch.tensor(1.5, device=device):
        with pytest.raises(ValueError, match=r"place is int32, which cannot hold 1\.5"):
            data["place"] = fraction
    with pytest.raises(ValueError, match="cliff is int32"):
        warpenv.make(Herd, device=device, cliff=2**40)


@pytest.mark.parametrize("mode", ["same_step", "next_step"])
def test_a_saved_snapshot_continues_exactly(device, mode, tmp_path):
    sim = warpenv.make(Herd, 7, device, mode, cliff=8)
    sim.reset(seed=0)
    play(sim, 5)
    sim.snapshot().save(tmp_path / "state")
    expected = play(sim, 12)
    for other in (sim, warpenv.make(Herd, 7, "cpu", mode)):
        other.restore(Snapshot.load(tmp_path / "state"))
        for step, wanted in zip(play(other, 12), expected, strict=True):
            assert_same(step, wanted)


def test_a_version_1_snapshot_opens():
    sim, replayed = (warpenv.make(Herd, 2, "cpu") for _ in range(2))
    sim.restore(Snapshot.load(Path(__file__).with_name("herd_v1.snapshot")))
    replayed.reset(seed=0)
    play(replayed, 2)
    for step, wanted in zip(play(sim, 8), play(replayed, 8), strict=True):
        assert_same(step, wanted)


def test_a_snapshot_that_does_not_fit_changes_nothing(device, tmp_path):
    sim, other = warpenv.make(Herd, 2, device), warpenv.make(Herd, 3, device)
    before = sim.reset(seed=0)
    other.reset(seed=1)
    with pytest.raises(
        ValueError, match=r"t is torch.int32 \(3,\) in the snapshot and torch.int32 \(2,\) here"
    ):
        sim.restore(other.snapshot())
    snapshot = sim.snapshot()
    with pytest.raises(ValueError, match="format version 99"):
        sim.restore(Snapshot(snapshot.tensors, {**snapshot.layout, "version": 99}))
    assert_same(sim.observe(), before)
    snapshot.save(path := tmp_path / "cut")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="not a whole warpenv snapshot"):
        Snapshot.load(path)


@pytest.mark.parametrize("random_state", [False, True])
def test_copying_a_replica(device, random_state):
    sim = warpenv.make("cartpole", 4, device, max_episode_steps=3)
    sim.reset(seed=0)
    before = play(sim, 1)[0]
    sim.copy_replica(2, [0, 1], random_state=random_state)
    assert_same(sim.observe().obs, before.obs, slice(None), [2, 2, 2, 3])
    sim.step([[1]] * 4)
    last = sim.step([[1]] * 4)
    assert_same(last.final_obs, last.final_obs, [0, 1], [2, 2])
    assert torch.equal(last.obs["agent"][0], last.obs["agent"][2]) == random_state
    with pytest.raises(ValueError, match="0 to 3"):
        sim.copy_replica(0, [4])
