import math
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:PPOTrainer is an experimental")
@pytest.mark.parametrize(
    ("name", "argument", "needs"),
    [
        ("group_policy_gradient", "--updates=2", []),
        ("sb3_single_env", "--steps=256", ["stable_baselines3"]),
        ("sb3_maskable_ppo", "--steps=1", ["sb3_contrib"]),
        ("pettingzoo_supersuit", "--steps=1", ["supersuit", "stable_baselines3"]),
        ("torchrl_ppo", "--batches=2", ["torchrl"]),
    ],
)
def test_an_example_trains(name, argument, needs):
    for library in needs:
        pytest.importorskip(library)
    main = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]
    printed = CliRunner().invoke(main, [argument], catch_exceptions=False).stdout
    assert math.isfinite(float(printed.rpartition("mean return:")[2]))
