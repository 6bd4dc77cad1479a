import json
import re
import runpy
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from warpenv.envs.paint.dataset import tokenize_logs

HERE = Path(__file__).parent
EXAMPLE = runpy.run_path(str(HERE.parents[1] / "examples" / "value_network.py"))


def test_no_match_is_in_two_parts():
    match = np.repeat(np.arange(10), 5)
    parts = EXAMPLE["split_by_match"](match, match != 3, np.random.default_rng(0))
    assert sorted(number for part in parts for number in set(match[part])) == [0, 1, 2, 4, 5, 6, 7, 8, 9]


def test_it_learns_a_planted_rule(tmp_path):
    log = json.loads((HERE / "fixtures" / "bridges.json").read_text())
    for number in range(10):
        winner = 1 + number % 2
        planted = {f"p{winner}_max_stamina": [300] * len(log["p1_loc"]), "result": f"PLAYER_{winner}"}
        (tmp_path / f"{number}.json").write_text(json.dumps(log | planted))
    tokenize_logs(tmp_path, tmp_path / "matches.npz")
    result = CliRunner().invoke(EXAMPLE["main"], [str(tmp_path / "matches.npz"), "--steps", "50"])
    network, *constants = map(float, re.findall(r": (\d\.\d+)", result.output))
    assert network < 0.5 * min(constants)
