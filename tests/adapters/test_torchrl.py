import pytest
import torch

pytest.importorskip("torchrl")
from torchrl.collectors import Collector
from torchrl.envs import GymEnv, RewardSum, StepCounter, check_env_specs

from tests.adapters.arena import Arena
from warpenv.adapters.torchrl import TorchRLEnv


def arena(device="cpu", seed=0):
    env = TorchRLEnv(Arena, 12, device=device)
    env.set_seed(seed)
    return env


@pytest.mark.parametrize("name", [Arena, "cartpole", "covid", "mpe_spread"])
def test_torchrl_accepts_it(device, name):
    check_env_specs(TorchRLEnv(name, 3, device=device))


def test_a_rollout_follows_the_rules(device):
    env = arena(device)
    before = env.rollout(20, break_when_any_done=False)
    after = before["next"]
    assert {x.device for x in before.values(True, True)} == {env.sim.device}
    t, last_step = after["state"].unbind(-1)
    done = after["done"][..., 0]
    assert (t == before["state"][..., 0] + 1).all() and (t == after["metrics", "steps"][..., 0]).all()
    assert (after["terminated"][..., 0] == (t == last_step)).all()
    assert (done == (t == last_step.clamp(max=6))).all() and (done & (t < last_step)).any()
    assert (before["state"][:, 1:, 0] == (t * ~done)[:, :-1]).all()

    runners = before["runners"]
    hit = runners["action"][..., 0] == runners["observation", "target"].argmax(-1)
    earned = (hit.float() - runners["action"][..., 1] / 4) * runners["mask"]
    assert (after["runners", "reward"][..., 0] == earned).all()
    assert (after["runners", "terminated"][:, :, 0, 0] == (t >= 3)).all()
    assert (after["runners", "done"][:, :, 1, 0] == done).all()
    keepers = before["keepers", "action"]
    earned = keepers["discrete"] + keepers["continuous"].sum(-1)
    torch.testing.assert_close(after["keepers", "reward"][..., 0], earned)


def test_transforms():
    env = arena().append_transform(StepCounter()).append_transform(RewardSum())
    after = env.rollout(20, break_when_any_done=False)["next"]
    assert (after["step_count"] == after["state"][..., :1]).all()


@pytest.mark.parametrize("transformed", [False, True])
def test_a_rollout_to_the_last_end(transformed):
    env = arena().append_transform(StepCounter()) if transformed else arena()
    after = env.rollout(20, break_when_any_done=False, break_when_all_done=True)["next"]
    assert after.shape == (12, 6) and after["done"][:, -1].all()
    assert (after["state"][:, -1, 0] == after["state"][:, 0, 1].clamp(max=6)).all()


def test_seeds():
    first, again, other = (arena(seed=seed).rollout(3) for seed in (1, 1, 2))
    assert (first == again).all() and not (first == other).all()


def test_a_keyword_of_reset_takes_effect_or_is_refused():
    assert (arena(seed=1).reset(seed=2) == arena(seed=2).reset(set_state=False)).all()
    with pytest.raises(ValueError, match="options"):
        arena().reset(options={"low": 0})


def test_a_running_replica_cannot_be_skipped():
    env = arena()
    start = env.rand_action(env.reset()).set("_step", torch.arange(12) > 0)
    with pytest.raises(ValueError, match="step together"):
        env.step(start)


@pytest.mark.parametrize("name", ["mpe_spread", Arena])
def test_a_step_counter_ends_the_agents_episodes(name):
    env = TorchRLEnv(name, 2, device="cpu").append_transform(StepCounter(max_steps=2))
    check_env_specs(env)
    after = env.rollout(6, break_when_any_done=False)["next"]
    for group, agents in env.group_map.items():
        cut = torch.tensor([False, True] * 3).expand(2, len(agents), 6).transpose(1, 2)
        assert torch.equal(after[group, "done"][..., 0], cut)
        assert torch.equal(after[group, "truncated"][..., 0], cut)
        assert not after[group, "terminated"].any()


@pytest.mark.parametrize("max_frames_per_traj", [None, 4])
def test_a_death_does_not_split_a_collectors_trajectory(max_frames_per_traj):
    (batch,) = Collector(
        arena(), frames_per_batch=144, total_frames=144, max_frames_per_traj=max_frames_per_traj
    )
    assert batch["next", "runners", "done"][:, 2, 0].all() and not batch["next", "done"][:, 2].any()
    changed = batch["collector", "traj_ids"].diff() != 0
    assert torch.equal(changed, batch["next", "done"][:, :-1, 0])


def test_gym_env_opens_our_ids():
    env = GymEnv("warpenv/Pendulum-v1", frame_skip=2, max_episode_steps=10)
    assert len(env.rollout(99)) == 5
    with pytest.raises(ValueError, match="unknown setting 'gravty'"):
        GymEnv("warpenv/Pendulum-v1", gravty=1)
