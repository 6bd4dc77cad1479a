"""Long runs, many simulators, threads, other processes and a full disk."""

import gc
import multiprocessing
import resource
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch

import warpenv
from tests.core.steps import assert_same, play
from warpenv import Snapshot


def held(device):
    gc.collect()
    process = psutil.Process()
    return process.memory_info().rss + (
        torch.cuda.memory_allocated() if device == "cuda" else 0
    ), process.num_fds()


def assert_flat(device, warm_up, work):
    warm_up()
    memory, files = held(device)
    work()
    assert held(device)[0] - memory < 4 << 20 and held(device)[1] == files


@pytest.mark.slow
def test_a_million_steps_hold_no_more_memory(device):
    sim = warpenv.make("cartpole", 2, device)
    out, actions = sim.reset(), sim.sample_actions()

    def run(steps):
        for t in range(steps):
            sim.step(actions, out=out if t % 20 else None)

    assert_flat(device, lambda: run(1000), lambda: run(10**6))


@pytest.mark.slow
def test_a_thousand_simulators_hold_no_more_memory(device):
    def run(count):
        for _ in range(count):
            with warpenv.make("cartpole", 256, device) as sim:
                sim.reset()

    assert_flat(device, lambda: run(20), lambda: run(1000))


def final_rewards(device="cpu"):
    sim = warpenv.make("covid", 128, device)
    sim.reset(seed=0)
    return play(sim, 30)[-1].reward["states"].cpu().numpy()


def test_two_simulators_on_two_threads(device):
    with ThreadPoolExecutor(2) as pool:
        for rewards in pool.map(final_rewards, [device] * 2):
            assert_same(rewards, final_rewards(device))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_process(method):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)  # so that a fork leaves threads behind
    try:
        expected = final_rewards()
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert_same(pool.apply_async(final_rewards).get(timeout=120), expected)
    finally:
        torch.set_num_threads(threads)


def test_a_full_disk_keeps_the_old_file(tmp_path):
    sim = warpenv.make("covid", 64, "cpu")
    sim.reset()
    sim.snapshot().save(tmp_path / "state")
    play(sim, 1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            sim.snapshot().save(tmp_path / "state")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in tmp_path.iterdir()] == ["state"]
    assert not Snapshot.load(tmp_path / "state").tensors["t"].any()
