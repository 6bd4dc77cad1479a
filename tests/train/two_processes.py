"""What each process of the torchrun tests runs. It leaves what it found in a folder."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import safetensors.torch
import torch
import torch.distributed as dist

import warpenv
from tests.train.test_finite import Boiler
from tests.train.toys import ALONE, QUICK, Game, greedy_returns, trainer_for, weights_of
from tests.train.value_toys import Churn, make_trainer
from warpenv.train import DivergedError, Trainer, distributed, execution, train
from warpenv.train.runs import run


def learn_and_resume(folder):
    env = Game(match=1)
    config = QUICK | {"groups": ALONE, "gamma": 0.5, "total_steps": 20 * 32 * 8}
    whole = train(env, config, out=folder / "run", num_envs=32, device="cpu", progress=False)
    found = {"weights": weights_of(whole), "returns": greedy_returns(whole)["pair"]}
    found |= {key: value.clone() for key, value in whole.policies["pair"].state_dict().items()}

    broken = Trainer(trainer_for(env, num_envs=16).sim, whole.config)
    broken.iterate()
    experience = broken.rollout.experience["pair"]
    found |= {
        "obs": experience.storage.obs["pair"][0].clone(),
        "actions": experience.action["discrete"].clone(),
    }
    resumed = Trainer(broken.sim, whole.config, resume=broken.checkpoint())
    list(resumed)
    found["resumed_weights"] = weights_of(resumed)
    safetensors.torch.save_file(found, folder / f"{distributed.rank()}.safetensors")


def resume_with_memory():
    """A checksum of the weights, and whether a resumed run has them too. Each process has its own memory."""
    options = {"memory": "lstm", "central_critic": True, "share_weights": False, "rollout_length": 3}
    whole = trainer_for(Game(match=1), num_envs=2, iterations=4, **options)
    whole.iterate()
    resumed = trainer_for(Game(match=1), num_envs=2, iterations=4, resume=whole.checkpoint(), **options)
    list(whole), list(resumed)
    state = whole.policies["pair"].state_dict().values()
    return [sum(part.sum().item() for part in state), weights_of(resumed).equal(weights_of(whole))]


def resume_value_learners():
    """For QMIX and SAC: a checksum of all that is learned, whether a resume agrees, and one of the buffer."""
    found = []
    sac = {"algorithm": "sac", "updates_per_step": 1, "batch_size": 8, "warmup_size": 14}
    for env, options in (Churn(), {"algorithm": "pqn", "mixer": "qmix"}), (Churn(continuous=True), sac):
        options = options | {"num_envs": 2, "iterations": 4, "rollout_length": 3, "hidden": [4]}
        whole = make_trainer(env, **options)
        whole.iterate()
        resumed = make_trainer(env, resume=whole.checkpoint(), **options)
        list(whole), list(resumed)
        learner = whole.learners["trio"]
        learned = sum(part.sum().item() for part in [weights_of(whole), *learner.state().values()])
        found.append([learned, weights_of(resumed).equal(weights_of(whole))])
    return found, learner.replay_state()["entries.reward"].sum().item()


def name_a_nan():
    sim = warpenv.make(Boiler, 4, "cpu")
    if distributed.rank() == 1:
        sim.data["heat"][2] = torch.nan
    try:
        Trainer(sim).iterate()
    except DivergedError as error:
        return str(error)


def stop_from_one_process(folder):
    def stop(trainer, metrics):
        if not trainer.leads and trainer.iteration == 2:
            trainer.stop()

    config = QUICK | {"groups": ALONE, "report_episodes": 0}
    return train(Game(), config, out=folder / "stopped", num_envs=4, device="cpu", callbacks=[stop]).iteration


def log_calls(calls):
    """Turn graphs on, with a stand-in for CUDA, and log each choice of theirs and each collective."""

    class Graph:
        def __init__(self, function, arguments):
            self.function, self.arguments, self.result = function, arguments, torch.empty(0)

        def replay(self):
            calls.append("replay")
            self.result.set_(self.function(*self.arguments))

        def reset(self):
            calls.append("free")

    def warm_up(graphed, arguments):
        calls.append("eager")
        return graphed.function(*arguments)

    def capture(graphed, arguments):
        calls.append("capture")
        graph = Graph(graphed.function, arguments)
        return execution._Capture(graph, arguments, graph.result)

    def with_graphs(self, *arguments, initialise=execution.Execution.__init__):
        initialise(self, *arguments)
        self.graphs = True

    def all_reduce(tensor, *arguments, reduce=dist.all_reduce):
        calls.append(f"all_reduce {tuple(tensor.shape)}")
        reduce(tensor, *arguments)

    def destroy(destroy=dist.destroy_process_group):
        calls.append("destroy")
        destroy()

    patches = ExitStack()
    patches.enter_context(mock.patch.multiple(execution.GraphedFunction, _warm_up=warm_up, _capture=capture))
    patches.enter_context(mock.patch.object(execution.Execution, "__init__", with_graphs))
    patches.enter_context(mock.patch.multiple(dist, all_reduce=all_reduce, destroy_process_group=destroy))
    return patches


def train_with_graphs(folder, own_rows):
    """Time limits cut a different number of episodes in each process, so their own shapes differ."""

    def note(trainer, metrics):
        own_rows.append(int(trainer.rollout.storage.truncated.sum()))

    config = {
        "total_steps": 20 * 8 * 32,
        "epochs": 1,
        "minibatches": 1,
        "learning_rate": 0,
        "report_episodes": 0,
    }
    options = {"settings": {"max_episode_steps": 20}, "num_envs": 8, "device": "cpu", "progress": False}
    train("cartpole", config, out=folder / "graphs", callbacks=[note], **options)


if __name__ == "__main__":
    folder, found = Path(sys.argv[1]), {"calls": [], "own_rows": []}
    run.plot_curves = lambda *arguments: None
    with ExitStack() as patches, distributed.joined("cpu"):
        rank = distributed.rank()
        learn_and_resume(folder)
        found |= {"error": name_a_nan(), "stopped_after": stop_from_one_process(folder)}
        found["memory"] = resume_with_memory()
        found["value_learners"], found["buffer"] = resume_value_learners()
        patches.enter_context(log_calls(found["calls"]))
        train_with_graphs(folder, found["own_rows"])
    (folder / f"{rank}.json").write_text(json.dumps(found))
