import json
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import warpenv
from warpenv import Environment, Group, Spec, State
from warpenv.cli import main
from warpenv.schema import Discrete, DiscreteExclusive
from warpenv.train import TrainConfig, Trainer
from warpenv.train.selfplay import win_rates

RULES = (Path(__file__).parents[1] / "released/project/nim.cu").read_text()


class Nim(Environment):
    """Take one to three, and the last one to win. The right move leaves a multiple of four."""

    def declare(self):
        players = Group(2, DiscreteExclusive(12), Discrete(3), masked=True)
        return Spec(code=RULES, groups={"players": players}, fields={"heap": State(int), "mover": State(int)})


def trainer_of(device, resume=None, **self_play):
    config = TrainConfig(
        total_steps=128 * 16 * 30,
        rollout_length=16,
        hidden=(32,),
        epochs=2,
        learning_rate=0.01,
        entropy_weight=0.02,
        self_play={"pool_size": 4, "save_every": 2, "measure_every": 10} | self_play,
    )
    return Trainer(warpenv.make(Nim, 128, device), config, resume=resume)


def test_self_play_finds_the_winning_strategy(device):
    trainer = trainer_of(device)
    untrained = win_rates(trainer.sim.env, trainer.policies["players"], ["random"], games=1000)
    assert 0.45 < untrained["win_rate/random"] < 0.55 and untrained["tie_rate/random"] == 0
    *_, last = trainer
    assert last["win_rate/random"] > 0.85
    step = trainer.sim.reset(seed=1)
    taken = 1 + trainer.policies["players"].play(step, greedy=True).gather(
        1, trainer.sim.data["mover"][:, None].long()
    )
    assert ((trainer.sim.data["heap"] - taken[:, 0]) % 4 == 0).all()


def test_opponents_are_past_checkpoints_and_do_not_learn(device):
    trainer = trainer_of(device, past_share=0.25, pool_size=3, save_every=1)
    learning = trainer.rollout.experience["players"].learning
    assert (~learning).sum(0).tolist() == [16, 16] and learning.any(1).all()
    past, ages = [], []
    for _ in range(10):
        past.append(trainer.policies["players"].model.actor_head.bias.detach().clone())
        trainer.iterate()
        played = trainer.self_play.opponent.model.actor_head.bias
        (age,) = (age for age, bias in enumerate(reversed(past)) if torch.equal(bias, played))
        ages.append(age)
    assert len(set(ages)) > 2


def test_a_resumed_run_keeps_its_pool():
    whole = trainer_of("cpu")
    for _ in range(5):
        whole.iterate()
    resumed = trainer_of("cpu", resume=whole.checkpoint())
    for _ in range(5):
        expected, found = whole.iterate(), resumed.iterate()
    assert found["win_rate/random"] == expected["win_rate/random"]
    torch.testing.assert_close(resumed.checkpoint().tensors, whole.checkpoint().tensors, rtol=0, atol=0)


def test_a_resumed_run_repeats_the_latest_win_rates():
    whole = trainer_of("cpu", measure_every=2, games=16)
    whole.iterate()
    measured = whole.iterate()["win_rate/random"]
    resumed = trainer_of("cpu", resume=whole.checkpoint(), measure_every=2, games=16)
    assert resumed.iterate()["win_rate/random"] == measured


def test_an_opponent_that_cannot_play_is_refused_before_training():
    with pytest.raises(ValueError, match="'constant:3' cannot play"):
        trainer_of("cpu", against=["constant:3"])
    with pytest.raises(ValueError, match="no policy is named 'grandmaster'"):
        trainer_of("cpu", against=["grandmaster"])


def test_the_shipped_run_reports_both_win_rates(device, tmp_path):
    changes = [
        "max_turns=10",
        "train.self_play.games=16",
        "train.self_play.pool_size=2",
        "train.minibatches=2",
    ]
    arguments = [
        "paint",
        "--steps",
        "1024",
        "--num-envs",
        "16",
        "--device",
        device,
        "--json",
        "--out",
        str(tmp_path),
    ]
    result = CliRunner().invoke(main, ["train", *arguments, *(f"--set={change}" for change in changes)])
    assert result.exit_code == 0, result.output
    printed = json.loads(result.stdout)
    logged = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert printed["win_rate/greedy"] == logged["win_rate/greedy"] < printed["win_rate/random"]
