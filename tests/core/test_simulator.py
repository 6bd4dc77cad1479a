import copy
import dataclasses

import numpy as np
import pytest
import torch
from scipy import stats

import warpenv
from tests.core.herd import Herd
from tests.core.steps import assert_same, flat, play
from warpenv import Environment, Group, Spec, State
from warpenv.errors import DeviceError, OutOfMemoryError
from warpenv.runtime.backends import devices
from warpenv.schema import Continuous, Discrete


def trajectory(env, num_envs, device, steps=12, **reset):
    sim = warpenv.make(env, num_envs, device)
    return [sim.reset(**{"seed": 3, **reset}), *play(sim, steps)]


@pytest.mark.parametrize("env", [Herd, "cartpole", "covid"])
def test_a_trajectory_ignores_batch_size_and_threads(device, env):
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        large = trajectory(env, 4097, device, steps=6)
        torch.set_num_threads(1)
        for first, count in [(0, 1), (0, 33), (4064, 33)]:
            for small, whole in zip(
                trajectory(env, count, device, 6, first_replica=first), large, strict=True
            ):
                assert_same(small, whole, slice(None), slice(first, first + count))
    finally:
        torch.set_num_threads(threads)


def test_seeds(device):
    sim = warpenv.make("cartpole", 64, device)
    zero, one = (sim.reset(seed=seed).obs["agent"][:, 0, 0] for seed in (0, 1))
    assert len(set(zero.tolist() + one.tolist() + sim.reset().obs["agent"][:, 0, 0].tolist())) == 192
    assert (sim.reset(seed=[1] * 64).obs["agent"][:, 0, 0] == one[0]).all()
    unseeded = [warpenv.make("cartpole", device=device).reset().obs["agent"] for _ in range(2)]
    assert not torch.equal(*unseeded)
    for bad in (-1, 1.5, "7", [1, 2], 2**64):
        with pytest.raises(ValueError, match="seed"):
            sim.reset(seed=bad)


@pytest.mark.parametrize("walkers", [3, 33])
def test_out_overwrites_everything(back_end, walkers):
    fresh, bound = (warpenv.make(Herd(num_walkers=walkers), 3, back_end) for _ in range(2))
    fresh.reset(seed=0)
    out = bound.reset(seed=0)
    for _ in range(7):
        for tensor in flat(out).values():
            tensor.copy_(~tensor if tensor.dtype == torch.bool else torch.full_like(tensor, -77))
        actions = fresh.sample_actions()
        step = fresh.step(actions)
        assert bound.step(actions, out=out) is out
        ended = (step.terminated | step.truncated).cpu()
        assert_same(step, out, skip=["final"])
        assert_same(step, out, ended)
        assert not step.final_obs["walkers"][~ended].any()


@pytest.mark.parametrize("mode", ["same_step", "next_step"])
def test_episode_statistics(device, mode):
    sim = warpenv.make(Herd, 9, device, mode)
    step = sim.reset(seed=0)
    returns, lengths, strides, waiting = (
        torch.zeros(9, 3),
        torch.zeros(9),
        torch.zeros(9),
        torch.zeros(9, dtype=bool),
    )
    for _ in range(30):
        actions = sim.sample_actions()
        step = sim.step(actions)
        returns += step.reward["walkers"].cpu()
        lengths += ~waiting
        strides += actions["walkers"][..., 0].sum(1).cpu() * ~waiting
        assert torch.equal(step.episode["return"]["walkers"].cpu(), returns)
        assert (
            step.episode["length"].tolist() == lengths.tolist()
            and step.episode["strides"].tolist() == strides.tolist()
        )
        assert torch.equal(step.global_state[:, 0], sim.data["place"].amax(1).float())
        assert torch.equal(step.alive["walkers"], sim.data["place"] < 7)
        ended = (step.terminated | step.truncated).cpu()
        returns[ended], lengths[ended], strides[ended] = 0, 0, 0
        waiting = ended & (mode == "next_step")


def test_a_partial_reset_leaves_the_others_alone(device):
    sim = warpenv.make("cartpole", 5, device)
    first = sim.reset(seed=0)
    before = play(sim, 3)[-1]
    mask = torch.tensor([True, False, False, True, False])
    after = sim.reset(seed=0, mask=mask)
    assert_same(after.obs, first.obs, mask)
    assert_same(after.obs, before.obs, ~mask)
    assert sim.data["t"].tolist() == [0, 3, 3, 0, 3]
    with pytest.raises(ValueError, match="mask"):
        sim.reset(mask=[0, 3])


def test_the_sampler_is_uniform_over_allowed_choices(device):
    sim = warpenv.make(Herd, 3000, device)
    sim.reset(seed=0)
    sim.data["place"] = [0, 1, 2]
    masks = sim.observe().action_mask["walkers"][0].cpu().split([3, 40], -1)
    actions = sim.sample_actions()
    assert not torch.equal(actions["walkers"], sim.sample_actions()["walkers"])
    for agent, branch in np.ndindex(3, 2):
        allowed = masks[branch][agent]
        counts = torch.bincount(actions["walkers"][:, agent, branch].cpu(), minlength=len(allowed))
        assert not counts[~allowed].any() and stats.chisquare(counts[allowed]).pvalue > 1e-4
    assert (
        stats.kstest(actions["shepherd"]["continuous"][:, 0, 1].cpu(), stats.uniform(0, 2).cdf).pvalue > 1e-4
    )


def test_actions_are_checked_against_the_simulator_s_own_mask(device):
    sim = warpenv.make("covid", device=device)
    step = sim.reset()
    actions = {"states": torch.full((1, 51), 4), "planner": [[2]]}
    sim.step(actions, out=step).action_mask["states"].fill_(True)
    sim.step({**actions, "states": torch.full((1, 51), 9, dtype=torch.int32)}, out=step)
    assert step.illegal["states"].all() and (sim.data["level"] == 4).all()


def test_rollout_storage(device):
    stored, plain = (warpenv.make(Herd, 3, device) for _ in range(2))
    storage = stored.rollout_storage(6)
    stored.reset(seed=1, out=storage.out[0])
    for t, step in enumerate([plain.reset(seed=1), *play(plain, 6)]):
        if t:
            stored.step(stored.sample_actions(), out=storage.out[t])
        assert_same({**vars(storage), "out": None}, step, t, slice(None))


def test_a_stale_observation_gives_no_silent_gradient(device):
    sim = warpenv.make("cartpole", 2, device)
    step = sim.reset()
    loss = (torch.ones(4, device=device, requires_grad=True) * step.obs["agent"]).sum()
    sim.step(sim.sample_actions(), out=step)
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()


def test_out_may_be_a_copy_or_hold_the_caller_s_tensors(device):
    sim = warpenv.make("cartpole", 2, device)
    first = sim.reset(seed=0)
    start = first.obs["agent"].clone()
    mine = torch.zeros(2, 1, 4, device=device)
    for out in (copy.deepcopy(first), dataclasses.replace(copy.deepcopy(first), obs={"agent": mine})):
        assert torch.equal(sim.step(sim.sample_actions(), out=out).obs["agent"], sim.observe().obs["agent"])
    assert mine.all() and torch.equal(first.obs["agent"], start)
    with pytest.raises(TypeError, match="cannot be changed"):
        first.obs["agent"] = mine
    with pytest.raises(ValueError, match=r"out\.terminated must be"):
        sim.observe(out=warpenv.make("cartpole", 3, device).reset())


def test_calls_out_of_order(device):
    sim = warpenv.make("cartpole", device=device)
    with pytest.raises(RuntimeError, match=r"call reset\(\) first"):
        sim.step([[0]])
    step = sim.reset()
    sim.close(), sim.close()
    assert step.obs["agent"].isfinite().all()
    for call in (
        sim.reset,
        sim.observe,
        sim.sample_actions,
        sim.snapshot,
        lambda: sim.step([[0]], out=step),
        lambda: sim.data,
    ):
        with pytest.raises(RuntimeError, match="closed"):
            call()


def test_a_batch_that_cannot_fit_is_refused_with_its_size(device):
    with pytest.raises(OutOfMemoryError, match=r"1,000,000,000 replicas needs 1\d,\d{3}\.\d\d GB"):
        warpenv.make("covid", 10**9, device)


def test_a_gpu_that_cannot_be_used_is_never_passed_over_in_silence(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "missing_for_gpu", lambda: ["pycuda is missing."])
    with pytest.raises(DeviceError, match="pycuda is missing"):
        devices.resolve("cuda")
    with pytest.warns(UserWarning, match="pycuda is missing"):
        assert devices.resolve("auto").type == "cpu"


class Pooled(Environment):
    def declare(self):
        return Spec(
            code="""
            __device__ void reset(Env& env, Team& team) { team.once([&] { env.total = env.a + env.b[1]; }); }
            __device__ bool step(Env& env, Team& team) { return true; }
            __device__ void observe(Env& env, Team& team) {
              team.once([&] { env.agent[0].obs = env.total; });
            }""",
            groups={"agent": Group(1, Continuous(1), Discrete(1))},
            fields={
                "a": State(int, pool=[1, 2, 3]),
                "b": State(float, 2, pool=[[0, 10], [0, 20], [0, 30]]),
                "total": State(float),
            },
        )


def test_resets_draw_whole_rows_from_a_pool(device):
    sim = warpenv.make(Pooled, 300, device)
    first, second = sim.reset(seed=0).obs["agent"], play(sim, 1)[0].obs["agent"]
    starts, counts = torch.cat([first, second]).unique(return_counts=True)
    assert starts.tolist() == [11, 22, 33] and counts.min() > 150 and not torch.equal(first, second)


class Huge(Environment):
    def declare(self):
        return Spec(
            code="""
            __device__ void reset(Env& env, Team& team) {
              team.once([&] { env.bytes[env.bytes.size - 1] = 1; });
            }
            __device__ bool step(Env& env, Team& team) { return false; }
            __device__ void observe(Env& env, Team& team) {}""",
            groups={"agent": Group(1, Continuous(1), Discrete(1))},
            fields={"bytes": State(np.uint8, 2**25)},
        )


def test_indices_past_two_to_the_31(device):
    sim = warpenv.make(Huge, 66, device)  # the host commits only the pages that are touched
    sim.reset()
    assert sim.data["bytes"].numel() > 2**31 and sim.data["bytes"][:, -2:].tolist() == [[0, 1]] * 66
