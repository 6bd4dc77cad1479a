"""Naming environments, and the commands `bench` and `doctor`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import warpenv
from warpenv.cli import main
from warpenv.registry import load_config, resolve

ROOT = Path(__file__).resolve().parents[2]


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_bench_times_whole_episodes_through_every_interface(device, tmp_path):
    options = ["--set", "episode_length=20", "--num-envs", "1,33", "--seconds", 0.005, "--device", device]
    report = json.loads(invoke("bench", "covid", *options, "--json", "--out", tmp_path / "bench.json").stdout)
    assert report == json.loads((tmp_path / "bench.json").read_text()) and report["settings"] == {
        "episode_length": 20
    }
    assert {(row["interface"], row["num_envs"]) for row in report["rows"]} >= {
        ("out", 1),
        ("new", 33),
        ("vector", 33),
    }
    for row in report["rows"]:
        assert row["agent_steps_per_s"] == pytest.approx(52 * row["env_steps_per_s"])
        assert row["episodes_per_env"] >= 3
        assert 4 * (51 * 13 + 463) < row["bytes_per_env_step"] < 20_000  # at least the observations


def test_bench_prints_a_table():
    printed = invoke("bench", "cartpole", "--num-envs", 4, "--interface", "out", "--seconds", 0.001).stdout
    assert "replica-steps/s" in printed and re.search(r"out +4 +[\d,]+", printed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["covidd"], "no environment, module or file is named 'covidd'"),
        (["covid", "--set", "days=3"], "unknown setting 'days'"),
        (["covid", "--set", "days"], "KEY=VALUE"),
        (["covid", "--device", "tpu"], "auto, cpu or cuda"),
        (["covid", "--interface", "fast"], "no interface is named 'fast'"),
        (["missing.yaml"], "missing.yaml"),
    ],
)
def test_mistakes_are_one_message(arguments, message):
    result = invoke("bench", *arguments)
    assert result.exit_code != 0 and message in result.output


def test_a_missing_module_is_one_message(tmp_path):
    (tmp_path / "needy.py").write_text("import an_absent_library")
    result = invoke("bench", tmp_path / "needy.py")
    assert result.exit_code == 1 and "not installed: an_absent_library" in result.output


def test_doctor(device):
    report = json.loads(invoke("doctor", "--json").stdout)
    assert report[device]["usable"] and (report["cuda"]["usable"] or "torch" in report["cuda"]["detail"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_run_file_names_a_module_beside_it(tmp_path, encoding):
    (tmp_path / "heavy.py").write_text(
        "from warpenv.envs.classic.cartpole import CartPole\nclass Heavy(CartPole):\n    gravity: float = 20"
    )
    text = "env: heavy\nnum_envs: 5\n\nsettings:\n  gravity: 3e1\n  max_episode_steps: 9\n"
    (tmp_path / "run.YML").write_text(text, encoding, newline="\r\n")
    sim = warpenv.make(tmp_path / "run.YML", device="cpu", max_episode_steps=4)
    assert (type(sim.env).__name__, sim.num_envs, sim.env.gravity, sim.env.max_episode_steps) == (
        "Heavy",
        5,
        30,
        4,
    )
    assert resolve(f"{tmp_path}/heavy.py:Heavy").gravity == 20


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected keys with their values"),
        ("env: covid\nsetings: {}", "setings"),
        ("env: !!python/name:os.system", "not valid YAML"),
    ],
)
def test_a_bad_run_file(tmp_path, text, message):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        resolve(tmp_path / "run.yaml")


def test_numbers_in_a_run_file_are_read_as_typed(tmp_path):
    (path := tmp_path / "run.yaml").write_text("env: covid\nnum_envs: 1e2\nsettings: {episode_length: 030}")
    assert (load_config(path)["num_envs"], resolve(path).episode_length) == (100, 30)


def test_a_repeated_key_in_a_run_file_is_refused(tmp_path):
    (path := tmp_path / "run.yaml").write_text("env: covid\nsettings: {episode_length: 9}\nsettings: {}")
    with pytest.raises(ValueError, match="line 3 repeats the key 'settings'"):
        resolve(path)


def test_import_and_help_do_not_load_torch():
    script = """import sys, warpenv.cli
warpenv.cli.main(['--help'], standalone_mode=False)
print('torch' in sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "doctor" in printed and printed.endswith("False\n")


@pytest.mark.slow
def test_the_ppo_example_learns(device):
    options = f"--episodes 12 --num-envs 16 --device {device}".split()
    printed = subprocess.check_output([sys.executable, ROOT / "examples/ppo.py", *options], text=True)
    returns = [float(line.split()[-1]) for line in printed.splitlines()]
    assert len(returns) == 12 and returns[-1] > returns[0] + 15
