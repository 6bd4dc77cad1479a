import csv
import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from warpenv.evaluation import Evaluation
from warpenv.registry import resolve
from warpenv.report import Report, readable, report_files_in


def test_text_that_a_spreadsheet_would_run_is_marked_as_text(tmp_path):
    formulas = ["=1+1", "+1", "-A1", "@SUM(A1)", "\t=1", " =1"]
    rows = [{"policy": name, "=return": -1.5} for name in [*formulas, "level-1"]]
    Report(resolve("cartpole"), rows, rows, note="=note").save(tmp_path)
    with (tmp_path / "report.csv").open(newline="") as file:
        header, *lines = csv.reader(file)
    assert header == ["policy", "'=return", "note"]
    assert [line[0] for line in lines] == [*(f"'{name}" for name in formulas), "level-1"]
    assert [line[1:] for line in lines] == [["-1.5", "'=note"], *[["-1.5", ""]] * 6]
    assert json.loads((tmp_path / "report.json").read_text())["rows"] == rows


def test_a_name_that_resembles_a_number_is_printed_as_it_is():
    rows = [{"policy": "1e-4", "return": 123.5}]
    assert str(Report(resolve("cartpole"), rows, rows)).split()[-2:] == ["1e-4", "123.5"]


def test_no_name_of_a_metric_or_a_group_hides_another_column():
    env = resolve("cartpole")
    run = Evaluation(
        env=env,
        recording=None,
        lengths=np.array([4, 6]),
        returns={"g": np.array([[1.0], [3.0]]), "g_sd": np.full((2, 1), 9.0)},
        metrics={"policy": np.full(2, 7.0), "return_g": np.full(2, 8.0)},
    )
    (row,) = env.report({"random": run}).rows
    assert (row["policy"], row["return_g"], row["return_g_sd"], row["length"]) == ("random", 2, 1, 5)
    assert (row["metric_policy"], row["metric_return_g"], row["group_return_g_sd"]) == (7, 8, 9)


def test_a_report_replaces_only_a_reports_figure(tmp_path):
    rows = [{"policy": "=a", "return": 0.1, "length": None}]
    plain = Report(resolve("cartpole"), rows, rows, note="note")
    drawn = Report(plain.env, rows, rows, draw=lambda: Figure(figsize=(1, 1)))
    for report in drawn, drawn, plain:
        assert set(report.save(tmp_path)) == set(tmp_path.iterdir())
    Figure(figsize=(2, 1)).savefig(tmp_path / "report.png")
    with pytest.raises(ValueError, match=r"would replace report\.png"):
        drawn.save(tmp_path)
    plain.save(tmp_path)
    assert (tmp_path / "report.png").exists()


@pytest.mark.parametrize("run", ["cartpole", "covid"])
def test_a_report_of_the_first_release_is_known(run):
    assert report_files_in(Path(__file__).parent / "released" / run) == ["report.json", "report.csv"]


@pytest.mark.parametrize(
    ("value", "printed"),
    [
        (236_291.3, "236,291"),
        (71.87833, "71.88"),
        (9_999.7, "10,000"),
        (500.0, "500"),
        (-0.0123456, "-0.01235"),
        (3.6e12, "3,600,000,000,000"),
        (1.23456e-7, "1.235e-07"),
        (float("inf"), "inf"),
    ],
)
def test_a_printed_figure_is_rounded_and_the_files_keep_it(value, printed):
    rows = [{"policy": "1e3", "figure": value, "steps": 12_000}, {"policy": "007"}]
    report = Report(resolve("cartpole"), rows, rows)
    assert readable(value) == printed
    assert [line.split() for line in str(report).splitlines()[2:]] == [["1e3", printed, "12,000"], ["007"]]
    assert printed in report._repr_html_()
    assert json.loads(report.to_json())["summary"][0]["figure"] == value
