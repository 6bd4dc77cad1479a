"""Whatever is done to a tensor that a simulator handed out, its next call is right or raises."""

import copy
import multiprocessing
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import warpenv
from tests.core.herd import Herd
from tests.core.steps import assert_same, play
from warpenv.errors import WarpenvError
from warpenv.runtime import private
from warpenv.runtime.lending import CALLS_PER_SWEEP


@pytest.fixture(params=[3, 33], ids=["narrow", "wide"])
def twins(request):
    sims = [warpenv.make(Herd(num_walkers=request.param), 70, "cpu") for _ in range(2)]
    for sim in sims:
        sim.reset(seed=0)
    return sims


def test_moves_are_seen_without_torch_s_private_function(twins, monkeypatch):
    monkeypatch.setattr(private, "address_function", None)
    sim, twin = twins
    out = sim.observe()
    for _ in range(2):
        step_both(sim, twin, out)
        out.obs["walkers"].share_memory_()


def through_a_queue(tensor):
    queue = multiprocessing.Queue()
    queue.put(tensor)
    return queue.get(timeout=60)


def replace_data(tensor):
    tensor.data = tensor.clone()


def step_both(sim, twin, out):
    actions = twin.sample_actions()
    step, wanted = sim.step(actions, out=out), twin.step(actions)
    assert_same(step, wanted, skip=["final_"])


@pytest.mark.parametrize("move", [torch.Tensor.share_memory_, through_a_queue, replace_data])
def test_a_step_follows_its_tensors(twins, move):
    sim, twin = twins
    out = sim.observe()
    for tensor in (out.obs["walkers"], out.reward["walkers"], out.action_mask["walkers"]):
        move(tensor)
        step_both(sim, twin, out)
    step_both(sim, twin, None)


def test_rollout_storage_follows_its_tensors(twins):
    sim, twin = twins
    storage = sim.rollout_storage(3)
    step_both(sim, twin, storage.out[1])
    first = storage.obs["walkers"][1].clone()
    storage.obs["walkers"].share_memory_()
    for t in (2, 3):
        step_both(sim, twin, storage.out[t])
    assert_same(storage.obs["walkers"][[1, 3]], torch.stack([first, twin.observe().obs["walkers"]]))


@pytest.mark.parametrize("in_rollout", [False, True])
def test_a_move_while_the_kernel_runs_loses_nothing(twins, in_rollout):
    sim, twin = twins
    out = sim.rollout_storage(1).out[1] if in_rollout else sim.observe()
    kernel = sim._engine.kernel

    class MovesFirst:
        def run(self, *arguments):
            feeder.submit(out.obs["walkers"].share_memory_).result()  # as a queue's own thread does
            kernel.run(*arguments)

    with ThreadPoolExecutor(1) as feeder, sim.diagnosing(kernel=MovesFirst()):
        step_both(sim, twin, out)
    step_both(sim, twin, out)


@pytest.mark.parametrize(
    "spoil", [lambda x: x.set_(), lambda x: x.set_(torch.zeros(2)), lambda x: x.resize_(0)]
)
def test_a_spoilt_step_is_refused_before_anything_is_played(twins, spoil):
    sim, twin = twins
    out = sim.observe()
    spoil(out.reward["walkers"])
    with pytest.raises(ValueError, match=r"out\.reward\.walkers must be"):
        sim.step(sim.inputs.empty(), out=out)
    step_both(sim, twin, None)


def test_a_storage_that_was_emptied_is_refused(twins):
    sim, _ = twins
    out = sim.observe()
    replace_data(out.terminated)
    out.terminated.untyped_storage().resize_(3)
    with pytest.raises(ValueError, match=r"out\.terminated must be"):
        sim.observe(out=out)


@pytest.mark.parametrize("move", [torch.Tensor.share_memory_, through_a_queue])
def test_a_moved_view_of_data_is_reported_once_and_harms_nothing(twins, move):
    sim, twin = twins
    row = sim.data["place"][0]
    for _ in range(2 * CALLS_PER_SWEEP):  # a view that is held stays watched
        sim.observe()
    move(row)
    with pytest.raises(WarpenvError, match=r"moved sim.data\['place'\].*clone"):
        sim.observe()
    for each in twins:
        each.data["place"][5] += 1
    for _ in range(3):
        step_both(sim, twin, None)
    assert_same(sim.data["place"], twin.data["place"])


def test_views_that_nobody_holds_are_forgotten(twins):
    sim, _ = twins
    dict(sim.data)
    kept = sim.data["place"].numpy()
    for _ in range(CALLS_PER_SWEEP):
        sim.observe()
    assert list(sim.data.loans.lent) == ["place"] and kept.size


def test_a_field_can_be_given_a_view_of_itself(device):
    sim = warpenv.make(Herd(num_walkers=33), 33, device)
    sim.reset(seed=0)
    sim.data["place"] = square = torch.arange(33 * 33).view(33, 33)
    sim.data["place"] = sim.data["place"].T
    assert sim.data["place"].tolist() == square.T.tolist()


class Playing(torch.utils.data.IterableDataset):
    def __init__(self, copied):
        self.copied = copied

    def __iter__(self):
        sim = warpenv.make("cartpole", 70, "cpu")
        step = sim.reset(seed=0)
        for count in range(4):
            yield sim.step(sim.sample_actions(), out=step).obs["agent"]
            while self.copied.value <= count:
                time.sleep(0.001)


def test_a_data_loader_s_worker_gives_every_step():
    copied, seen = multiprocessing.Value("i", 0), []
    for obs in torch.utils.data.DataLoader(Playing(copied), batch_size=None, num_workers=1, timeout=60):
        seen.append(obs.clone())
        copied.value += 1
    sim = warpenv.make("cartpole", 70, "cpu")
    sim.reset(seed=0)
    assert_same(torch.stack(seen), torch.stack([step.obs["agent"] for step in play(sim, 4)]))


def test_sampled_actions_are_new_each_time(twins):
    sim, twin = twins
    held = [sim.sample_actions() for _ in range(6)]
    for actions in held:
        assert_same(actions, twin.sample_actions())


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda storage: pickle.loads(pickle.dumps(storage))])
def test_a_copy_of_rollout_storage_has_steps_of_its_own(twins, copied):
    sim, twin = twins
    original = sim.rollout_storage(2)
    storage = copied(original)
    step_both(sim, twin, storage.out[1])
    assert_same(storage.obs["walkers"][1], twin.observe().obs["walkers"])
    assert not original.obs["walkers"].any()
