"""A made-up record of three states, in the layout of the published files, whose true figures are known."""

import json
import zipfile
from types import SimpleNamespace

import numpy as np

from tests.covid.reference import Reference
from warpenv.envs.covid.calibration import DEFAULT_START_DATE, load_calibration
from warpenv.envs.covid.environment import Covid

START_ROW, DAYS = 81, 150
NAMES, POPULATION = ["North", "Middle", "South"], np.array([4_000_000, 900_000, 12_000_000])
SLOPE, INTERCEPT = np.array([-0.012, -0.007, -0.009]), np.array([0.16, 0.135, 0.145])
BIAS = np.array([3.0, 4.5, 2.5])
WEIGHTS = np.array([[-3, 1, 1, 0.5, 0.5], [-2, 0.5, 0.5, 0.5, 0.5], [-4, 1.5, 1, 1, 0.5]])
PAYMENT_ROW, PAYMENT = 100, 9e9


def levels():
    policy = np.ones((START_ROW + DAYS + 1, 3), int)
    # The changes of rows 120 and 125 are too close together for the default cooldown.
    for row, level in {70: [3, 2, 2], 85: [8, 7, 6], 120: [5, 6, 7], 125: [3, 2, 4], 170: [6, 5, 3]}.items():
        policy[row:] = level
    return policy


def series():
    policy, env = levels(), Covid()
    start = {"susceptible": 0.994, "infected": 0.005, "recovered": 0.001, "vaccinated": 0, "unemployed": 0.04}
    truth = dict(load_calibration()) | {name: share * POPULATION for name, share in start.items()}
    truth |= {"population": POPULATION, "beta_slope": SLOPE, "beta_intercept": INTERCEPT}
    truth |= {"unemployment_bias": BIAS, "filter_weights": WEIGHTS, "start_date": DEFAULT_START_DATE}
    truth |= {"health_range": (0, 1), "economy_range": (0, 1), "health_weight": 0.5}
    truth["past_levels"] = lambda: np.vstack([np.ones((600 - START_ROW, 3)), policy[: START_ROW + 1]])
    model = Reference(SimpleNamespace(**env.model_dump(), fit=SimpleNamespace(**truth)))

    arrays = {name: np.full(policy.shape, np.nan) for name in (*start, "deaths")}
    for row in range(START_ROW, len(policy)):
        today = (model.s, model.i, model.r, model.v, model.u, model.deaths())
        for name, values in zip(arrays, today, strict=True):
            arrays[name][row] = values
        model.step(policy[row], 0)
    subsidy = np.zeros((len(policy), 1))
    subsidy[PAYMENT_ROW] = PAYMENT
    return {**arrays, "policy": policy, "subsidy": subsidy}


def write_folder(folder, **changed):
    folder.mkdir(exist_ok=True)
    constants = {
        "US_STATE_IDX_TO_STATE_NAME": dict(enumerate(NAMES)),
        "US_STATE_POPULATION": POPULATION.tolist(),
        "US_POPULATION": int(POPULATION.sum()),
        "GDP_PER_CAPITA": 60_000,
        "NUM_STRINGENCY_LEVELS": 10,
        "SIR_GAMMA": 1 / 14,
        "SIR_MORTALITY": 0.02,
    }
    (folder / "model_constants.json").write_text(json.dumps(constants, indent=1))
    arrays = {name: values for name, values in (series() | changed).items() if values is not None}
    np.savez(folder / "real_world_data.npz", **arrays)
    return folder


def write_wheel(path, folder):
    with zipfile.ZipFile(path, "w") as wheel:
        for file in folder.iterdir():
            wheel.write(file, f"ai_economist/datasets/covid19_datasets/data_and_fitted_params/{file.name}")
    return path
