"""The script for GPU hosts: it must not pass what it did not run or measure."""

import json

import gpu_checks
import gpu_jobs
import gpu_report
import pytest
import torch
from click.testing import CliRunner
from gpu_checks import run_part
from gpu_jobs import python
from gpu_targets import judge


def ours(rate, episodes=1, **more):
    return {"env_steps_per_s": rate, "episodes_per_env": episodes, **more}


def verdicts(name, *rows, **others):
    return [(each.measured, each.met) for each in judge({name: {"rows": rows}, **others})]


def test_each_side_counts_at_its_best_batch():
    peers = [{"peer": "gymnax", "env_steps_per_s": rate} for rate in (3, 5, 4)]
    assert verdicts("cartpole", ours(8), ours(10), *peers) == [("2", True)]
    assert verdicts("cartpole", ours(8), ours(99, episodes=0.4), *peers) == [("1.6", False)]


def test_a_missing_figure_meets_nothing():
    assert verdicts("mpe_tag", ours(1e9)) == [("no figure", None)]
    assert verdicts("covid", ours(1e9, copy_bandwidth_share=0.6)) == [("0.6", True), ("no figure", None)]
    host = gpu_jobs.Host(torch.device("cpu"), "python")
    for part in "benchmarks", "learning", "rules", "headline", "classic", "mpe", "train":
        failed = dict.fromkeys(gpu_jobs.PARTS[part](host))
        assert {each.met for each in judge(failed)} == {None}


@pytest.mark.parametrize(("rate", "share", "met"), [(29, 0.6, False), (30, 0.6, True), (29, 0.7, True)])
def test_a_benchmark_has_two_ways_to_pass(rate, share, met):
    peer = {"peer": "jumanji", "env_steps_per_s": 3}
    assert verdicts("foraging", ours(rate, copy_bandwidth_share=share), peer)[0][1] is met


@pytest.mark.parametrize(("reached", "expected"), [(True, ("6", True)), (False, ("no figure", None))])
def test_learning_counts_compiling_and_must_reach_its_goal(reached, expected):
    results = {
        "smax learning": {"reached": reached, "seconds": 10},
        "jax smax learning": {"setup_s": 35, "train_s": 25},
    }
    assert [verdict[1:] for verdict in judge(results)] == [expected]


def test_python_and_checked_indices_each_have_a_least_share():
    assert verdicts("python cartpole", {"speed_ratio": 0.92}) == [("0.92", True)]
    assert verdicts("checked covid", {"speed_ratio": 0.92}) == [("0.92", False)]


def test_the_report_names_failures_and_keeps_machines_apart(tmp_path):
    rehearsal = gpu_report.about(torch.device("cpu"))
    card = {"hardware": "A card", "software": ["torch 9"], "rehearsal": False}
    run_part({"broken": python("-c", "print('why'); exit(1)")}, tmp_path / "tests.json", rehearsal)
    run_part({"seeds": ["echo", '{"seeds": 64, "wait": {"ratio": 3.5}}']}, tmp_path / "learning.json", card)
    _, first, second = gpu_report.summary([tmp_path / "tests.json", tmp_path / "learning.json"]).split("## ")
    assert "says nothing of a GPU" in first and "tests 0 of 1" in first and "FAILED broken: why" in first
    assert second.startswith("On A card (torch 9)") and "learning 1 of 1" in second
    assert "3.5" in second and "MISSED" in second


def test_host_time_is_a_ceiling():
    assert verdicts("covid host time", {"host_us_per_call": 10.8}) == [("10.8", False)]
    assert verdicts("covid host time", {"host_us_per_call": 9.5}) == [("9.5", True)]


def test_training_is_judged_on_its_defaults():
    rows = [
        {"case": "training throughput: defaults", "agent_steps_per_s": 150e6},
        {"case": "training throughput: defaults", "error": "out of memory"},
        {"case": "training throughput: shared trunk", "agent_steps_per_s": 400e6},
    ]
    peer = {"jax ppo 65536": {"env_steps_per_s": 100e6}, "jax ppo 262144": None}
    assert verdicts("train", *rows, **peer) == [("150", True), ("1.5", False)]


def test_a_schema_feature_is_judged_on_its_slowest_case():
    ratios = {"writer: plain": 1.0, "writer: Or": 0.8, "stack=4: image": 0.6, "textures 84×84: RGB": 0.4}
    rows = [{"case": case, "ratio": ratio} for case, ratio in ratios.items()]
    assert verdicts("schema", *rows) == [("0.8", False), ("0.6", True), ("0.4", False), ("no figure", None)]


def test_a_part_goes_on_past_failures_and_stops_at_its_deadline(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_checks, "PART_SECONDS", 2)
    jobs = {
        "absent": ["no-such-program"],
        "broken": python("-c", "raise SystemExit('why')"),
        "sound": ["echo", "[1]"],
        "hung": ["sleep", 60],
    }
    assert not run_part(jobs, tmp_path / "part.json", {})
    records = json.loads((tmp_path / "part.json").read_text())["commands"]
    assert [record["passed"] for record in records.values()] == [False, False, True, False]
    assert (records["broken"]["stderr"], records["sound"]["result"]) == ("why\n", [1])
    assert run_part({"sound": jobs["sound"]}, tmp_path / "part.json", {})


@pytest.mark.slow
def test_the_benchmarks_output_can_be_judged(tmp_path):
    jobs = gpu_jobs.headline(gpu_jobs.Host(torch.device("cpu"), "python"))
    run_part({name: jobs[name] for name in ("cartpole host time", "covid")}, tmp_path / "part.json", {})
    report = json.loads((tmp_path / "part.json").read_text())
    assert all(record["passed"] for record in report["commands"].values())
    assert [each["target"].split(":")[0] for each in report["targets"]] == ["covid", "covid", "cartpole"]
    assert float(report["targets"][-1]["measured"]) > 0


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_it_refuses_a_machine_with_no_gpu(tmp_path):
    result = CliRunner().invoke(gpu_checks.main, ["tests", "--out", str(tmp_path)])
    assert result.exit_code == 1 and "cannot be used" in result.stderr
    assert not list(tmp_path.iterdir())
