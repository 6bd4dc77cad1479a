"""The single-precision functions against numpy's float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpenv
from warpenv import Environment, Group, Parameter, Spec, State
from warpenv.schema import Discrete, Null

FUNCTIONS = ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh"]
COUNT = 1031  # leaves a scalar tail


class Functions(Environment):
    def declare(self):
        calls = " ".join(f"env.y[{j}][i] = {name}f(env.x[i]);" for j, name in enumerate(FUNCTIONS))
        calls += f" env.y[{len(FUNCTIONS)}][i] = powf(env.x[i], env.x[{COUNT - 1} - i]);"
        return Spec(
            code=f"""
            __device__ void reset(Env& env, Team& team) {{ team.each({COUNT}, [&](int i) {{ {calls} }}); }}
            __device__ bool step(Env& env, Team& team) {{ return false; }}
            __device__ void observe(Env& env, Team& team) {{}}""",
            groups={"agent": Group(1, Null(), Discrete(1))},
            fields={"x": Parameter(float, COUNT), "y": State(float, len(FUNCTIONS) + 1, COUNT)},
        )


def evaluate(device, x):
    sim = warpenv.make(Functions, len(x), device)
    sim.data["x"] = x
    sim.reset()
    return sim.data["y"].cpu().numpy()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(device, name):
    rng = np.random.default_rng(0)
    x = np.float32(rng.choice([-1, 1], (40, COUNT)) * 10 ** rng.uniform(-12, 6, (40, COUNT)))
    x[0, :9] = [0, 1, -1, np.inf, -np.inf, np.nan, 88.7, -87, 3e38]
    usable = ~(np.isfinite(x) & (abs(x) > 1e6)) | (name not in ("sin", "cos"))
    with np.errstate(all="ignore"):
        expected = np.float32(getattr(np, name)(x.astype(float)))
    found = evaluate(device, x)[:, FUNCTIONS.index(name)]
    # Four units in the last place; denormals are flushed, and a sine near its zeros is only absolutely close.
    assert_allclose(
        found[usable], expected[usable], rtol=5e-7, atol=1e-9 if name in ("sin", "cos") else 2e-38
    )


def test_powers(device):
    rng = np.random.default_rng(0)
    x = np.float32(rng.choice([-1, 1, 1], (40, COUNT)) * 10 ** rng.uniform(-3, 2, (40, COUNT)))
    x[:10] = np.round(x[:10])
    x[10] = rng.choice([0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, np.inf, -np.inf, np.nan], COUNT)
    with np.errstate(all="ignore"):
        expected = np.float32(np.power(x.astype(float), x[:, ::-1].astype(float)))
    assert_allclose(evaluate(device, x)[:, -1], expected, rtol=5e-7, atol=2e-38)


def test_a_loop_s_body_and_tail_agree(device):
    x = np.repeat(np.random.default_rng(1).uniform(0, 9, (200, 1)), COUNT, 1)
    found = evaluate(device, x)
    assert_array_equal(found[..., 0], found[..., -1])


def test_the_process_keeps_its_denormals():
    evaluate("cpu", np.ones((300, COUNT)))
    assert np.float32(1e-38) / np.float32(100) > 0
