"""A setting or an option that would have no effect is refused."""

import pytest

import warpenv
from tests.train.commands import SMALL, refusal
from tests.train.toys import Game
from warpenv.train import Checkpoint, TrainConfig, Trainer


@pytest.fixture(scope="module")
def sim():
    return warpenv.make(Game(), 2, "cpu")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (TrainConfig(action=1), "action would have no effect: the group 'pair' has `mode: train`"),
        (TrainConfig(groups={"rival": {"mode": "random", "action": 1}}), "groups.rival.action would"),
        ({"groups.rival": {"mode": "frozen", "gamma": 0.5}}, "groups.rival.gamma .* does not learn"),
        ({"groups.rival": {"mode": "constant", "hidden": [3]}}, "groups.rival.hidden .* no network"),
        ({"initial_std": 0.1}, "initial_std .* no continuous action"),
    ],
)
def test_a_setting_that_no_group_acts_on_is_refused(sim, config, message):
    with pytest.raises(ValueError, match=message):
        Trainer(sim, config)


def test_a_setting_that_one_group_acts_on_is_kept(sim):
    trainer = Trainer(sim, {"action": 2, "gamma": 0.5, "groups.rival.mode": "constant"})
    assert trainer.players["rival"](sim.reset()).unique().tolist() == [2]


def test_a_loaded_network_cannot_be_given_another_shape(sim, tmp_path):
    Trainer(sim, {"hidden": [3]}).checkpoint().save(tmp_path / "file")
    assert Trainer(sim, {"load": tmp_path / "file", "hidden": [3]}).policies["pair"].config.hidden == (3,)
    with pytest.raises(ValueError, match=r"hidden would have no effect: .* where it is \(3,\)"):
        Trainer(sim, {"load": tmp_path / "file", "hidden": [5]})


def test_a_run_that_stored_an_unused_action_goes_on(sim, tmp_path):
    checkpoint = Trainer(sim, {"hidden": [3]}).checkpoint()
    config = checkpoint.header.config.model_copy(update={"action": 1.0})
    Checkpoint(checkpoint.header.model_copy(update={"config": config}), checkpoint.tensors).save(
        tmp_path / "file"
    )
    assert Trainer(sim, resume=tmp_path / "file").config.action == 1


def test_the_commands_refuse_what_they_would_ignore(tmp_path):
    options = ["--out", tmp_path, "--device", "cpu"]
    assert "--greedy is for a run's" in refusal("eval", "cartpole", "--greedy", *options)
    assert "no field is recorded" in refusal("eval", "cartpole", "--replica", 1, *options)
    unused = ["--set", "train.initial_std=0.1"]
    assert "would have no effect" in refusal("train", "cartpole", *SMALL, *unused, *options)
