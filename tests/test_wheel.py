"""The built wheel is whole, and works without the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHIPPED = [
    "cuda_src/**/*.cu*",
    "configs/*.yaml",
    "warpenv/**/*.py",
    "warpenv/templates/**/*.template",
    "warpenv/envs/covid/default_calibration.json",
    "warpenv/py.typed",
]
USE = """
import sys
import warpenv
from warpenv.cli import main
from warpenv.files import CONFIGS, CUDA_SRC
from warpenv.registry import resolve

assert all(str(path).startswith(sys.argv[1]) for path in (warpenv.__file__, CONFIGS, CUDA_SRC))
assert resolve(CONFIGS / "covid.yaml").declare().groups["states"].size == 51
main(["new", "forage"], standalone_mode=False)
sim = warpenv.make("forage", num_envs=3, device="cpu")
sim.reset(seed=0)
assert sim.step(sim.sample_actions()).episode["length"].tolist() == [1, 1, 1]
"""


def test_the_wheel_holds_every_shipped_file_and_works_outside_the_checkout(tmp_path):
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(ROOT))
    installed = tmp_path / "site packages"
    (built,) = builder.build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(built) as wheel:
        wheel.extractall(installed)

    for pattern in SHIPPED:
        files = list(ROOT.glob(pattern))
        assert files, pattern
        for file in files:
            packed = installed / "warpenv" / file.relative_to(ROOT).as_posix().removeprefix("warpenv/")
            assert packed.read_bytes() == file.read_bytes()

    variables = os.environ | {"PYTHONPATH": str(installed)}
    subprocess.run([sys.executable, "-c", USE, installed], cwd=tmp_path, env=variables, check=True)
