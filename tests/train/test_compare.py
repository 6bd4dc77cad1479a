"""`warpenv compare`, on runs whose metrics are written here, so that the answers are known."""

import csv
import itertools
import json

import numpy as np
import pytest
import torch

from tests.train.commands import refusal, succeeds
from tests.train.toys import Game, trainer_for
from warpenv.train import Checkpoint
from warpenv.train.runs.metrics import as_lines, as_record
from warpenv.train.studies.comparing import compare
from warpenv.train.studies.statistics import estimate


@pytest.fixture(scope="module")
def header():
    return trainer_for(Game()).checkpoint().header


@pytest.fixture
def write(header, tmp_path, monkeypatch):
    """Writes a run whose return rises in a straight line to `score`, at steps 100, 200 and so on."""
    monkeypatch.chdir(tmp_path)

    def write(folder, seed, score, points=10, train=None, settings=None, **changes):
        config = header.config.model_copy(update=train or {})
        changes |= {"seed": seed, "config": config, "settings": header.settings | (settings or {})}
        checkpoint = Checkpoint(header.model_copy(update=changes), {"weight": torch.ones(1)})
        checkpoint.save(f"{folder}/checkpoint.safetensors")
        records = [
            as_record({"iteration": n, "steps": 100 * n, "return/pair": score * n / 10, "return/rival": 0})
            for n in range(1, points + 1)
        ]
        (tmp_path / folder / "metrics.jsonl").write_text(as_lines(records))

    return write


def seeds(write, folder, scores, **options):
    for seed, score in enumerate(scores):
        write(f"{folder}/seed-{seed}", seed, score, **options)


def test_intervals_are_those_of_the_exact_bootstrap():
    scores = np.array([1.0, 2, 4, 8, 16, 64])
    every_resample = np.sort(np.array(list(itertools.product(scores, repeat=6))), axis=1)
    for name, kept in ("mean", slice(None)), ("iqm", slice(1, 5)):
        value, low, high = estimate(scores, name, 0.8, 10_000)
        assert value == pytest.approx(scores[kept].mean())
        exact = every_resample[:, kept].mean(1)
        (lowest, low_limit, high_limit, highest) = np.quantile(exact, [0.09, 0.11, 0.89, 0.91])  # 3σ
        assert lowest <= low <= low_limit and high_limit <= high <= highest


def test_the_command_writes_a_table_curves_and_figures(write, tmp_path):
    seeds(write, "a", [10, 20, 30, 100])
    write("b", 0, 5, points=4, train={"gamma": 0.5})
    assert "40 [" in succeeds("compare", "a", "other=b", "--out", "out").stdout

    def table(name):
        return list(csv.DictReader((tmp_path / "out" / name).read_text().splitlines()))

    a, b = table("compare.csv")
    assert [a[key] for key in ("metric", "entry", "seeds", "mean", "iqm")] == [
        "return/pair",
        "a",
        "4",
        "40.0",
        "25.0",
    ]
    assert 10 <= float(a["mean_low"]) < 40 < float(a["mean_high"]) <= 100
    assert [b[key] for key in ("entry", "steps", "mean", "mean_low")] == ["other", "400", "2.0", ""]
    curve = [row for row in table("compare-curves.csv") if row["entry"] == "a"]
    assert [float(row["mean"]) for row in curve] == pytest.approx(list(range(4, 41, 4)))
    assert float(curve[0]["mean_high"]) == pytest.approx(float(curve[-1]["mean_high"]) / 10)
    assert (tmp_path / "out/compare.png").read_bytes().startswith(b"\x89PNG")
    assert b"/Type3" not in (tmp_path / "out/compare.pdf").read_bytes()
    stored = json.loads((tmp_path / "out/compare.json").read_text())
    assert stored["version"] == 1 and stored["runs"][3]["scores"] == {"return/pair": 100}

    succeeds("compare", "a", "--out", "out")
    (tmp_path / "out/compare.csv").write_text("mine")
    assert "would replace compare.csv" in refusal("compare", "a", "--out", "out")
    assert (tmp_path / "out/compare.csv").read_text() == "mine"


def test_scores_can_be_cut_and_averaged(write):
    seeds(write, "a", [10, 30])
    assert compare("a", steps=250).rows[0]["mean"] == 5
    assert compare("a", last=0.5).rows[0]["mean"] == 15
    assert compare("a", last=1).rows[0]["mean"] == 11  # from the first point on


def test_single_runs_that_differ_only_in_their_seed_are_one_entry(write):
    for seed in range(3):
        write(f"ppo-{seed}", seed, 1)
        write(f"short-{seed}", seed, 2, train={"gamma": 0.5})
    seeds(write, "folder", [3, 3])
    rows = compare([f"{name}-{seed}" for seed in range(3) for name in ("ppo", "short")] + ["folder"]).rows
    assert [(row["entry"], row["seeds"]) for row in rows] == [("ppo", 3), ("short", 3), ("folder", 2)]
    assert [row["entry"] for row in compare(["folder/seed-0", "folder/seed-1"]).rows] == ["folder"]
    assert compare({"both": ["ppo-2", "folder"]}).rows[0]["seeds"] == 3


def test_runs_that_do_not_belong_together_are_refused_with_the_difference(write, header):
    seeds(write, "a", [1, 2])
    seeds(write, "paid", [1, 2], settings={"wage": 2.0})
    write("other", 0, 1, environment="CartPole")
    write("edited", 0, 1, fingerprint=header.fingerprint.model_copy(update={"rules": {"game.cu": "0"}}))
    assert "wage is 0.0 in the first and 2.0 in the second" in refusal("compare", "a", "paid")
    assert len(compare(["a", "paid"], vary=["wage"]).rows) == 2
    assert "environment is Game in the first and CartPole" in refusal("compare", "a", "other")
    assert "the rules in game.cu" in refusal("compare", "a", "edited")
    assert "both have the seed 0" in refusal("compare", "x=a", "x=a/seed-0")
    assert "neither a run nor" in refusal("compare", "a", "absent")
    assert "the metrics are return/pair" in refusal("compare", "a", "--metric", "return/x")

    write("a/seed-2", 2, 1, train={"hidden": (8,)})
    assert "train.hidden is [16] in the first and [8] in the second" in refusal("compare", "a")


def test_a_refusal_names_the_callers_own_way_out(write):
    write("a", 0, 1)
    write("paid", 0, 1, settings={"wage": 2.0})
    assert "pass --vary wage" in refusal("compare", "a", "paid")
    with pytest.raises(ValueError, match=r"pass vary=\['wage'\]"):
        compare(["a", "paid"])

    assert "with --steps 1000, or keep its last value with --hold" in refusal("compare", "a", "--steps", 2000)
    with pytest.raises(ValueError, match="with steps=1000, or keep its last value with hold=True"):
        compare("a", steps=2000)


def test_a_single_run_never_hides_the_seeds_in_its_folder(write):
    seeds(write, "a", [10, 30])
    write("a", 0, 1)
    assert "a holds both a single run and seeds: name the seeds as a/seed-*" in refusal("compare", "a")
    assert compare(["a/seed-0", "a/seed-1"]).rows[0]["mean"] == 20


def test_a_seed_that_ends_early_is_never_dropped_in_silence(write):
    seeds(write, "a", [10, 10])
    write("a/seed-2", 2, 10, points=4)
    assert "a/seed-2 ends at step 400, before 1,000" in refusal("compare", "a")
    assert compare("a", hold=True).rows[0]["mean"] == 8
    assert compare("a", steps=400).rows[0]["mean"] == 4
