"""Every algorithm and kind of network learns inside CUDA graphs what it learns without them."""

import pytest
import torch

import warpenv
from tests.train.test_capture import NETWORKS
from tests.train.test_memory import EVENTFUL
from tests.train.toys import weights_of
from warpenv.registry import resolve
from warpenv.train import Trainer
from warpenv.train.algorithms import ALGORITHMS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

ITERATIONS, REPLICAS, ROLLOUT = 7, 32, 4  # the third call is captured, and the later ones are replays
WITH_RANGES = resolve("mpe_spread", continuous_actions=True, max_episode_steps=5)
SETTINGS = {
    "ppo": {"algorithm": "ppo", "epochs": 2, "minibatches": 2},
    "a2c": {"algorithm": "a2c"},
    "pqn": {"algorithm": "pqn", "epochs": 2, "minibatches": 2},
    "qmix": {"algorithm": "pqn", "mixer": "qmix", "epochs": 1, "minibatches": 2},
    "sac": {"algorithm": "sac", "buffer_size": 500, "warmup_size": 0, "batch_size": 32},
}
CASES = [
    pytest.param(settings | network, id="-".join([name, *map(str, network.items())]))
    for name, settings in SETTINGS.items()
    for network in NETWORKS
    if network.keys().isdisjoint(ALGORITHMS[settings["algorithm"]].unused_network_settings)
]


def weights_before_and_after(settings, graphs):
    settings = settings | {
        "hidden": [8],
        "rollout_length": ROLLOUT,
        "total_steps": ITERATIONS * REPLICAS * ROLLOUT,
        "speed": {"precision": "float32", "cuda_graphs": graphs, "skip_forced": False},
    }
    env = WITH_RANGES if settings["algorithm"] == "sac" else EVENTFUL
    with Trainer(warpenv.make(env, REPLICAS), settings, seed=0) as trainer:
        before = weights_of(trainer).clone()
        list(trainer)
        captured = [function for function in trainer.execution._graphed if function.graphs]
        assert len(captured) >= 2 if graphs else not captured
        return before, weights_of(trainer)


@pytest.mark.parametrize("settings", CASES)
def test_graphs_change_no_weight(settings):
    (start, replayed), (_, eager) = (weights_before_and_after(settings, graphs) for graphs in (True, False))
    # Sums by atomics round differently from run to run, and Adam magnifies that where a gradient is tiny.
    assert (replayed - eager).norm() < 0.02 * (eager - start).norm()
