"""What a CUDA graph will capture runs on torch's `meta` device, where any read-back fails."""

import functools
import itertools
import typing

import pytest
import torch

import warpenv
from tests.train.batches import QUICK_CASES, SLOW_CASES, batch_of, config_of, iterated
from tests.train.test_memory import EVENTFUL, OwnGRU
from tests.train.toys import Dial
from warpenv.runtime import memory
from warpenv.runtime.random_stream import RandomStream
from warpenv.train import Trainer, execution
from warpenv.train.algorithms import ALGORITHMS
from warpenv.train.collect.actor import Actor
from warpenv.train.runs import trainer as trainer_module

CPU, META = torch.device("cpu"), torch.device("meta")
ENVIRONMENTS = {
    "deaths": lambda: warpenv.make(EVENTFUL, 4, "cpu"),
    "mixed": lambda: warpenv.make(Dial(), 4, "cpu"),
    "ranges": lambda: warpenv.make("mpe_spread", 4, "cpu", continuous_actions=True),
}
NETWORKS = [
    {},
    {"central_critic": True, "agent_embedding": 2},
    {"memory": "gru"},
    {"memory": "mingru", "shared_trunk": True},
    {"memory": "lstm", "central_critic": True},
    {"share_weights": False, "memory": "gru"},
    {"share_weights": False, "memory": "lstm", "central_critic": True},
]
BRIEF = {"epochs": 1, "minibatches": 2}  # for the algorithms that have these settings


def on_meta(node):
    if isinstance(node, dict):
        return {key: on_meta(child) for key, child in node.items()}
    return node.to(META) if isinstance(node, torch.Tensor) else node


class MetaSimulator:
    """A simulator whose storage is on the meta device, and whose steps write nothing."""

    device = META

    def __init__(self, sim):
        self.sim = sim

    def __getattr__(self, name):
        return getattr(self.sim, name)

    def rollout_storage(self, length):
        rebuild, (tensors,) = self.sim.rollout_storage(length).__reduce__()
        return rebuild(on_meta(tensors))

    def observe(self, out):
        return out

    def step(self, actions, out):
        return out


@pytest.fixture
def run_graphs_on_meta(monkeypatch):
    """Trains on a CPU to learn what each graph is called with, and then calls a twin's graphs on `meta`."""
    functions, calls = [], {}

    def graphed(self, function):
        number = len(functions)
        functions.append(function)

        def noted(*arguments):
            calls[number] = arguments
            return function(*arguments)

        return noted

    def fused_adam(weights, *others, step=torch._fused_adam_, **options):
        if not weights[0].is_meta:
            step(weights, *others, **options)

    monkeypatch.setattr(execution.Execution, "graphed", graphed)
    monkeypatch.setitem(execution.COMPILE_PAYS_FROM, "meta", execution.COMPILE_PAYS_FROM["cuda"])
    monkeypatch.setattr(memory, "free_bytes", lambda device: 1 << 30)
    # `meta` lacks a generator and these two operators, neither of which reads anything back.
    monkeypatch.setattr(trainer_module, "RandomStream", lambda seed, _: RandomStream(seed, CPU))
    monkeypatch.setattr(torch.Tensor, "is_set_to", lambda *_: True)
    monkeypatch.setattr(torch, "_fused_adam_", fused_adam)

    def run(trainer, models=None):
        return replay(
            trainer.iterate, lambda: Trainer(MetaSimulator(trainer.sim), trainer.config, models=models)
        )

    def replay(iterate, make_twin):
        for _ in range(1000):  # some learn only after a warm-up
            if len(calls) < len(functions):
                iterate()
        count = len(functions)
        assert len(calls) == count >= 2, "the rollout and the update are a graph each"
        twin = make_twin()
        for number, arguments in calls.items():
            assert functions[count + number](*map(on_meta, arguments)).is_meta
        functions.clear(), calls.clear()
        return twin

    run.forget, run.replay = functions.clear, replay
    return run


def variants(algorithm):
    """The algorithm's settings, with every value of each one that is a choice among words."""
    fields = ALGORITHMS[algorithm].Settings.model_fields
    words = {
        name: typing.get_args(field.annotation)
        for name, field in fields.items()
        if typing.get_origin(field.annotation) is typing.Literal
    }
    common = {"algorithm": algorithm, "hidden": [4], "rollout_length": 3}
    common |= {name: value for name, value in (BRIEF | {"buffer_size": 100}).items() if name in fields}
    return [common | dict(zip(words, values, strict=True)) for values in itertools.product(*words.values())]


@pytest.mark.parametrize("networks", [NETWORKS[:1], pytest.param(NETWORKS[1:], marks=pytest.mark.slow)])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_no_algorithm_reads_back_inside_a_graph(run_graphs_on_meta, algorithm, networks):
    ran = []
    for make, settings, network in itertools.product(ENVIRONMENTS.values(), variants(algorithm), networks):
        try:
            trainer = Trainer(make(), settings | network)
        except ValueError:  # the algorithm refuses this action space or network
            run_graphs_on_meta.forget()
            continue
        run_graphs_on_meta(trainer)
        ran.append(network)
    unused = ALGORITHMS[algorithm].unused_network_settings
    assert all(network in ran for network in networks if network.keys().isdisjoint(unused))


@pytest.mark.parametrize("cases", [QUICK_CASES, pytest.param(SLOW_CASES, marks=pytest.mark.slow)])
def test_no_batch_of_seeds_reads_back_inside_a_graph(run_graphs_on_meta, cases):
    for env, settings in cases.values():
        make = functools.partial(batch_of, env, [config_of(settings)] * 2, [0, 1])
        iterate = functools.partial(iterated, make(), 1)
        run_graphs_on_meta.replay(iterate, functools.partial(make, wrap=MetaSimulator))


def test_a_users_recurrent_model_and_a_past_opponent_read_nothing_back(run_graphs_on_meta):
    models = {"pair": OwnGRU}
    trainer = Trainer(ENVIRONMENTS["deaths"](), BRIEF | {"rollout_length": 3}, models=models)
    twin = run_graphs_on_meta(trainer, models)
    opponent, actions = Actor(twin.policies["pair"], 4), torch.zeros(4, 2, dtype=torch.int32, device=META)
    assert opponent.play_rows(twin.rollout.storage.out[0], torch.arange(3, device=META), actions).is_meta


def test_a_read_back_would_be_noticed(run_graphs_on_meta, monkeypatch):
    class Reads(ALGORITHMS["ppo"]):
        def td_errors(self, values, *others):
            return super().td_errors(values if values.any() else values + 1, *others)

    monkeypatch.setitem(ALGORITHMS, "ppo", Reads)
    with pytest.raises(RuntimeError, match="meta"):
        run_graphs_on_meta(Trainer(ENVIRONMENTS["deaths"](), {"rollout_length": 3}))
