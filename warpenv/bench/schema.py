"""What schemas cost: each feature is timed against a plain way of moving or computing the same data."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import warpenv
from warpenv import Group, Spec, State
from warpenv.errors import WarpenvError
from warpenv.runtime.backends import devices
from warpenv.runtime.textures import textures_to_tensor
from warpenv.schema import (
    And,
    Continuous,
    Discrete,
    DiscreteExclusive,
    Element,
    Grid,
    Image,
    Null,
    OrExclusive,
    Set,
)
from warpenv.train.encoders import build_encoder

Work = Callable[[], Any]


class Case(NamedTuple):
    """A feature, and the plain way of doing the same work."""

    name: str
    ours: Work
    baseline_name: str
    baseline: Work
    overhead: Work | None = None  # what `ours` does besides, whose time is taken off


_ROUNDS, _ROUND_SECONDS = 7, 0.03

_RULES = """
__device__ void reset(Env& env, Team& team) {
  team.each(env.agents.size, [&](int i, Random& rng) { env.key[i] = rng.integer(1 << 20); });
}
__device__ bool step(Env& env, Team& team) { return false; }
__device__ void observe(Env& env, Team& team) { OBSERVE }
"""
_EACH_AGENT = """team.each(env.agents, [&](auto agent) {
  auto obs = agent.obs;
  int key = env.key[agent.index] + env.t;
  float x = key;
  WRITES
});"""

_PLAIN = And({"place": Continuous(2, scale=10), "speed": Continuous(2), "kind": DiscreteExclusive(4)})
_PLAIN_WRITES = (
    "obs.place.set(x, -x), obs.speed.set(x + 1, x + 2), obs.kind = key & 3;",
    """obs[0] = x / 10, obs[1] = -x / 10, obs[2] = x + 1, obs[3] = x + 2;
    for (int k = 0; k < 4; ++k) obs[4 + k] = k == (key & 3);""",
)
_NESTED = And(
    {
        "held": OrExclusive({"nothing": Null(), "bow": Continuous(2)}),
        "near": Set(And({"offset": Continuous(2, scale=10), "side": DiscreteExclusive(2)}), 4),
    }
)
_NESTED_WRITES = (
    """if (key & 16) obs.held.bow().set(x, -x); else obs.held.nothing();
    for (int k = 0, n = 0; k < 4; ++k)
      if (key >> k & 1) {
        auto other = obs.near.push();
        other.offset.set(x + k, x - k), other.side = key >> (k + 5) & 1;
      }""",
    """if (key & 16) obs[0] = x, obs[1] = -x, obs[3] = 1; else obs[2] = 1;
    for (int k = 0, n = 0; k < 4; ++k)
      if (key >> k & 1) {
        obs[4 + 4 * n] = (x + k) / 10, obs[5 + 4 * n] = (x - k) / 10;
        obs[6 + 4 * n + (key >> (k + 5) & 1)] = 1, obs[20 + n++] = 1;
      }""",
)
_STACKED = (
    ("vector of 8, 2 agents", Continuous(8), 2, "obs[0] = x;"),
    ("vector of 24, 64 agents", Continuous(24), 64, "obs[0] = x;"),
    ("image 84×84×1", Image(84, 84, 1), 1, "obs[0][0][0] = key;"),
    ("image 32×32×3", Image(32, 32, 3), 1, "obs[0][0][0] = key;"),
)


def run(device: str | torch.device, megabytes: float | None = None) -> list[dict[str, Any]]:
    """A row for each case. `ratio` is our speed as a share of the baseline's.

    Each case writes about `megabytes` a call: by default more than a device's caches hold.
    """
    device = devices.resolve(device)
    size = int(2**20 * (megabytes or (512 if device.type == "cuda" else 128)))
    suites = (_writers, _stacking, _textures, _encoders, _grid_encoders)
    return [_measure(case, device) for suite in suites for case in suite(device, size)]


def _measure(case: Case, device: torch.device) -> dict[str, Any]:
    rivals = [work for work in (case.ours, case.baseline, case.overhead) if work]
    total, baseline, *overhead = _least_seconds(rivals, device)
    seconds = total - sum(overhead)
    return {
        "case": case.name,
        "device": str(device),
        "seconds": seconds,
        "overhead_seconds": sum(overhead),
        "baseline": case.baseline_name,
        "baseline_seconds": baseline,
        "ratio": baseline / seconds,
    }


def _least_seconds(rivals: list[Work], device: torch.device) -> list[float]:
    """The best round of each. They take turns, so that a slow spell of the machine meets them all."""

    def seconds(work: Work, calls: int) -> float:
        torch.get_device_module(device).synchronize(device)
        start = time.perf_counter()
        for _ in range(calls):
            work()
        torch.get_device_module(device).synchronize(device)
        return (time.perf_counter() - start) / calls

    calls = [math.ceil(_ROUND_SECONDS / min(seconds(work, 1), seconds(work, 1))) for work in rivals]
    rounds = [list(map(seconds, rivals, calls)) for _ in range(_ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def _stepper(
    element: Element, agents: int, writes: str, device: torch.device, num_envs: int, stack: int = 1
) -> tuple[Work, Tensor]:
    """One step of an environment that does nothing but observe, and the tensor that it writes."""

    class Observer(warpenv.Environment):
        def declare(self) -> Spec:
            return Spec(
                code=_RULES.replace("OBSERVE", _EACH_AGENT.replace("WRITES", writes)),
                groups={"agents": Group(agents, element, Discrete(2))},
                fields={"key": State(int, "agents")},
            )

    sim = warpenv.make(Observer, max(1, num_envs), device, "next_step", stack=stack)
    step, actions = sim.reset(seed=0), sim.sample_actions()
    return lambda: sim.step(actions, out=step), step.obs["agents"]


def _copier(nbytes: int, device: torch.device) -> Work:
    source = torch.ones(nbytes // 4, device=device)
    target = torch.empty_like(source)
    return lambda: target.copy_(source)


def _writers(device: torch.device, size: int) -> Iterator[Case]:
    for name, element, generated, by_hand in (
        ("plain", _PLAIN, *_PLAIN_WRITES),
        ("Or and Set.slot", _NESTED, _NESTED_WRITES[0].replace("push()", "slot(n++)"), _NESTED_WRITES[1]),
        ("Or and Set.push", _NESTED, *_NESTED_WRITES),
    ):
        for agents in (2, 64):
            num_envs = size // (4 * agents * element.size)
            ours, written = _stepper(element, agents, generated, device, num_envs)
            baseline, expected = _stepper(Continuous(element.size), agents, by_hand, device, num_envs)
            if not torch.equal(written, expected):
                raise WarpenvError(f"the {name} writer and its baseline wrote different observations")
            yield Case(f"writer: {name}, {agents} agents", ours, "stores at offsets", baseline)


def _stacking(device: torch.device, size: int) -> Iterator[Case]:
    for name, element, agents, writes in _STACKED:
        num_envs = size // (4 * agents * element.size * element.dtype.itemsize)
        ours, stacks = _stepper(element, agents, writes, device, num_envs, stack=4)
        unstacked, _ = _stepper(element, agents, writes, device, num_envs)
        copy = _copier(stacks.nbytes, device)
        yield Case(f"stack=4: {name}", ours, "copy of the stacks", copy, overhead=unstacked)


def _textures(device: torch.device, size: int) -> Iterator[Case]:
    for name, depth, options in (
        ("RGBA", 4, {}),
        ("RGB", 3, {}),
        ("RGBA, channels first", 4, {"channels_first": True}),
        ("RGB, channels first", 3, {"channels_first": True}),
        ("RGBA to gray", 4, {"grayscale": True}),
        ("RGB to gray", 3, {"grayscale": True}),
    ):
        count = max(1, size // (84 * 84 * (4 if "grayscale" in options else 12)))
        textures = torch.randint(256, (count, 84, 84, depth), dtype=torch.uint8, device=device)
        convert: Callable[..., Tensor] = partial(textures_to_tensor, textures)
        images = convert(**options)
        ours = partial(convert, out=images, **options)
        copy = _copier((textures.nbytes + images.nbytes) // 2, device)
        yield Case(f"textures 84×84: {name}", ours, "copy with the same traffic", copy)


def _encoders(device: torch.device, size: int) -> Iterator[Case]:
    element, width = And({f"part{i}": _PLAIN for i in range(8)}), 256
    encoder = build_encoder(element, hidden=[width, width]).to(device)
    mlp = nn.Sequential(nn.Linear(element.size, width), nn.ELU(), nn.Linear(width, width), nn.ELU())
    mlp.to(device)
    most_rows = 65536 if device.type == "cuda" else 4096
    rows = min(max(1, size // (4 * width)), most_rows)
    x = torch.randn(rows, element.size, device=device)

    @torch.no_grad()
    def forward(network: nn.Module) -> None:
        network(x)

    for name, work in (("forward", forward), ("forward and backward", partial(_backward, x=x))):
        yield Case(f"flat encoder: {name}", partial(work, encoder), "plain MLP", partial(work, mlp))


def _backward(network: nn.Module, x: Tensor) -> None:
    torch.autograd.grad(network(x).sum(), list(network.parameters()))


def _grid_encoders(device: torch.device, size: int) -> Iterator[Case]:
    shape, hidden = (5, 5, 8), [64, 64]
    rows = min(max(1, size // 1024), 65536 if device.type == "cuda" else 4096)
    cells = torch.randint(4, (rows, *shape), dtype=torch.uint8, device=device)
    vectors = cells.flatten(1).float()
    flat = build_encoder(Continuous(vectors.shape[1]), hidden).to(device)
    for name, element, x in (
        ("Grid of floats", Grid(*shape), cells.float()),
        ("Grid of bytes", Grid(*shape, np.uint8), cells),
        ("Grid with 16 filters", Grid(*shape, np.uint8, filters=16), cells),
        ("Image", Image(*shape), cells),
    ):
        ours = partial(_backward, build_encoder(element, hidden).to(device), x)
        yield Case(
            f"5×5×8, forward and backward: {name}", ours, "flat vector", partial(_backward, flat, vectors)
        )
