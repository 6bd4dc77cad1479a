"""The GPU back end beside torch: contexts, threads, streams and graphs."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import warpenv
from tests.core.herd import Herd
from tests.core.steps import assert_same, play
from warpenv.errors import KernelError, OutOfMemoryError

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SLOW = 200_000_000  # cycles: about a tenth of a second


def started(env=Herd, num_envs=65):
    sim = warpenv.make(env, num_envs, "cuda")
    return sim, sim.reset(seed=0)


def train_a_little():
    sim, step = started("covid")
    weights = torch.ones(13, device="cuda", requires_grad=True)
    for _ in range(3):
        weights.grad = None
        (step.obs["states"] @ weights).sum().backward()
        assert torch.allclose(weights.grad, step.obs["states"].sum((0, 1)), rtol=1e-3)
        step = sim.step(sim.sample_actions())
    return step


def test_steps_interleave_with_backward_on_any_thread():
    with ThreadPoolExecutor(2) as pool:
        others = [pool.submit(train_a_little) for _ in range(2)]
        for other in others:
            assert_same(train_a_little(), other.result())


@pytest.mark.parametrize("imports", ["torch, pycuda.driver, warpenv", "pycuda.driver, warpenv, torch"])
@pytest.mark.parametrize("ending", ["a.close(); b.step(b.sample_actions()); b.close()", "b.close()", "pass"])
def test_a_process_exits_cleanly(imports, ending):
    script = f"""
import {imports}
a, b = warpenv.make("covid", 8), warpenv.make("cartpole", 8)
a.reset(), b.reset()
with torch.cuda.stream(torch.cuda.Stream()):
    a.observe()
torch.cuda.synchronize()
(torch.ones(4, device="cuda", requires_grad=True) * b.step(b.sample_actions()).obs["agent"]).sum().backward()
print(a.device)
{ending}"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "cuda:0\n", "")


def test_a_side_stream_behind_slow_work():
    (sim, _), (plain, _) = started(), started()
    actions = plain.sample_actions()
    expected, late = plain.step(actions), torch.zeros_like(actions["walkers"])
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLOW)
        late.copy_(actions["walkers"])
        rewards = sim.step({**actions, "walkers": late}).reward["walkers"].clone()
    side.synchronize()
    assert torch.equal(rewards, expected.reward["walkers"])


def test_a_step_does_not_wait_for_the_device():
    sim, step = started()
    actions = sim.sample_actions()
    torch.cuda._sleep(SLOW)
    sim.step(sim.sample_actions(out=actions), out=step)
    assert not torch.cuda.current_stream().query()


def test_a_graph_replays_with_fresh_randomness_and_settings():
    (sim, step), (plain, _) = started(), started()
    actions, graph = sim.inputs.empty(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(3):
            sim.step(sim.sample_actions(out=actions), out=step)
    for cliff in (7, 5, 9):
        sim.data["cliff"] = plain.data["cliff"] = cliff
        graph.replay()
        assert_same(step, play(plain, 3)[-1], skip=["final"])
    sim.check_errors()


def test_a_fault_is_raised_by_a_later_step():
    sim, step = started("cartpole", 1)
    with pytest.raises(KernelError, match="action 5"):
        sim.step([[5]], out=step)
        torch.cuda.synchronize()
        sim.step([[0]], out=step)


def test_running_out_of_memory_is_a_clear_error():
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.01)
    try:
        with pytest.raises(OutOfMemoryError, match=r"400,000 replicas needs \d"):
            warpenv.make("covid", 400_000, "cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert train_a_little().obs["states"].isfinite().all()
