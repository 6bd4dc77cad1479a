import pytest

import warpenv
from warpenv.train import Trainer


def test_the_update_leaves_out_the_waiting_players(device):
    trainer = Trainer(warpenv.make("hanabi", 448, device), {"hidden": [8], "epochs": 1})
    assert trainer.iterate()["decision_share/players"] == pytest.approx(0.5)
    assert len(trainer.learners["players"].rows_to_learn()) <= 16_384  # of 28,672
