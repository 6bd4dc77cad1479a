import gymnasium
import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map

import warpenv
from tests.adapters.arena import Arena
from warpenv.adapters.group import GroupVectorEnv
from warpenv.errors import WarpenvError

WORLDS = 12


def runners(keepers="random", **options):
    return GroupVectorEnv(Arena, "runners", {"keepers": keepers}, WORLDS, **{"device": "cpu", **options})


def host(tree):
    return tree_map(lambda x: torch.as_tensor(x).cpu().numpy(), tree)


@pytest.mark.parametrize("tensors", [False, True])
@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
def test_rows_follow_the_rules(device, mode, tensors):
    envs = runners(autoreset_mode=mode, tensors=tensors, device=device)
    obs, info = envs.reset(seed=0)
    assert isinstance(obs["clock"], torch.Tensor) == tensors
    obs, agent = host(obs), np.tile(np.arange(3), WORLDS)
    t, waiting, seen = np.zeros(3 * WORLDS, int), np.zeros(3 * WORLDS, bool), set()
    for _ in range(20):
        assert obs in envs.observation_space
        alive = (agent > 0) | (t < 3)
        np.testing.assert_array_equal(host(info["alive"]), alive)
        np.testing.assert_array_equal(obs["clock"], np.stack([t + 1, agent], 1) * alive[:, None])
        last_step = envs.sim.data["last_step"].cpu().numpy().repeat(3)
        actions, target = envs.sample_actions(), obs["target"].argmax(1)
        obs, reward, terminated, truncated, info = (host(x) for x in envs.step(actions))
        t, actions = np.where(waiting, 0, t + 1), host(actions)
        earned = (actions[:, 0] == target) - 0.25 * actions[:, 1]
        np.testing.assert_array_equal(reward, earned * alive * ~waiting)
        np.testing.assert_array_equal(terminated, (t == last_step) | (t == 6) & (agent == 0))
        np.testing.assert_array_equal(truncated & ~terminated, (t == 6) & (last_step > 6) & (agent > 0))
        assert not info["illegal"].any()
        seen |= set(zip(terminated.tolist(), truncated.tolist(), strict=True))
        ended = terminated | truncated
        if mode == "next_step":
            waiting = ended
            continue
        if mode == "same_step":
            np.testing.assert_array_equal(info["_final_obs"], ended)
            np.testing.assert_array_equal(info["final_obs"]["clock"][ended, 0], t[ended] + 1)
        elif ended.any():
            obs, info = map(host, envs.reset(options={"reset_mask": ended}))
        t[ended] = 0
    assert len(seen) == 4


def test_worlds_are_seeded_as_in_the_vector_env():
    first, _ = runners().reset(seed=5)
    worlds, _ = warpenv.adapters.vector.VectorEnv(Arena, WORLDS, device="cpu").reset(seed=5)
    np.testing.assert_array_equal(first["target"], worlds["runners"]["observation"]["target"].reshape(-1, 3))


def test_other_groups_play_their_policies_on_the_latest_step(device):
    def by_the_clock(step):
        t = step.obs["keepers"][:, :, 0, 1, 0].float()
        return {"discrete": torch.full_like(t, 2).long(), "continuous": torch.stack([t * 0, t / 4], -1)}

    envs = runners(by_the_clock, device=device)
    envs.reset(seed=0)
    for t in range(3):
        envs.step(envs.sample_actions())
        assert (envs.last_step.reward["keepers"] == 2 + t / 4).all()


def test_mixed_actions_and_a_constant_policy(device):
    envs = GroupVectorEnv(Arena, "keepers", {"runners": "constant:1"}, 2, device=device)
    envs.reset(seed=0)
    assert envs.sample_actions() in envs.action_space
    actions = {"discrete": [0, 1, 2, 2], "continuous": [[0, 0.5], [0, 0], [9, 9], [-1, 0]]}
    obs, reward, _, _, info = envs.step(actions)
    assert obs in envs.observation_space
    assert reward.tolist() == [0.5, 0, 5, 1]
    assert info["illegal"].tolist() == [False, True, False, False]
    assert set(envs.last_step.reward["runners"].flatten().tolist()) <= {0.75, -0.25}


def test_gymnasium_counts_each_agents_return():
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(runners())
    envs.reset(seed=0)
    for _ in range(20):
        *_, info = envs.step(envs.unwrapped.sample_actions())
        if "episode" in info:
            ended, returns = info["_episode"], envs.unwrapped.last_step.episode["return"]["runners"]
            np.testing.assert_allclose(info["episode"]["r"][ended], returns.flatten()[ended])
    assert envs.episode_count >= 6 * WORLDS


def test_bad_calls_are_named():
    with pytest.raises(ValueError, match="group must be one of runners, keepers"):
        GroupVectorEnv(Arena)
    with pytest.raises(ValueError, match=r"policy for each of the groups \['keepers'\]"):
        GroupVectorEnv(Arena, "runners")
    with pytest.raises(ValueError, match="function of a Step"):
        runners("best")
    envs = runners(render_mode="rgb_array")
    envs.sim.reset()
    with pytest.raises(WarpenvError, match="reset"):
        envs.step(envs.action_space.sample())
    envs.reset()
    assert len(envs.render()) == envs.num_envs
    with pytest.raises(ValueError, match="36 rows"):
        envs.step(np.zeros((WORLDS, 2), int))
    with pytest.raises(ValueError, match="all the 3 rows"):
        envs.reset(options={"reset_mask": np.arange(36) == 0})
    envs.close()
    with pytest.raises(WarpenvError, match="closed"):
        envs.step(envs.action_space.sample())


def test_final_info_has_the_mask_of_the_last_state():
    envs = runners(autoreset_mode="same_step", max_episode_steps=2)
    envs.reset(seed=0)
    for ended in False, True:
        *_, info = envs.step(envs.sample_actions())
        assert (info["_final_info"] == ended).all()
    forbidden = np.roll(info["final_obs"]["target"], 1, axis=1)
    np.testing.assert_array_equal(info["final_info"]["action_mask"][:, :3], 1 - forbidden)


@pytest.mark.parametrize("tensors", [False, True])
def test_results_outlive_a_last_step_that_moves_to_shared_memory(tensors):
    envs = runners(tensors=tensors)
    kept = [envs.reset(seed=0)[0]["clock"]]
    for _ in range(4):
        envs.last_step.obs["runners"]["clock"].share_memory_()  # as a Queue does: torch frees the old memory
        kept.append(envs.step(envs.sample_actions())[0]["clock"])
    for t, clock in enumerate(kept[:4]):
        assert (clock[1::3, 0] == t + 1).all()


def test_converted_actions_outlive_their_tensors():
    envs = runners()
    envs.reset(seed=0)
    drawn = envs.sim.sample_actions()
    assert not np.shares_memory(envs.from_simulator(drawn), drawn["runners"].numpy())


def test_a_named_policy_replaces_another():
    envs = runners()
    envs.others["keepers"] = "constant:0"
    envs.reset(seed=0)
    envs.step(envs.sample_actions())
    assert not envs.last_step.reward["keepers"].any()
