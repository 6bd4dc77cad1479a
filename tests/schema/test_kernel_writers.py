"""Generated writers against `encode`: a kernel replays each agent's value from a tape of numbers."""

import random

import numpy as np
import pytest
import torch

from tests.schema.kernels import observing, poisoned, simulator
from tests.schema.strategies import random_batch, random_schema
from warpenv import Group, Parameter, Spec
from warpenv.errors import KernelError
from warpenv.schema import (
    And,
    Array,
    Continuous,
    Discrete,
    DiscreteExclusive,
    DiscreteInclusive,
    Encoding,
    Image,
    MaskWriter,
    NamedDiscreteExclusive,
    NamedDiscreteInclusive,
    Null,
    OrExclusive,
    OrInclusive,
    Ranges,
    Set,
)

# Every kind of element at least once, and arrays long enough for a CPU to stage them transposed.
EVERY_KIND = And(
    {
        "lead": NamedDiscreteInclusive(["b", "a"]),
        "rows": Array(And({"x": Continuous(2, scale=3), "k": NamedDiscreteExclusive(["q", "p"])}), 9),
        "none": And({"a": Continuous(0), "b": Array(Null(), 2), "c": And({})}),
        "sets": Encoding(Array(Set(OrExclusive({"n": Null(), "d": DiscreteInclusive(2)}), 2), 17)),
        "many": Set(Set(DiscreteExclusive(2), 3), 9),
        "last": OrInclusive({"long": DiscreteExclusive(40), "short": DiscreteExclusive(3)}),
    }
)
PHASE = """team.each({}, [&](auto item) {{
  int at = 0;
  auto next = [&] {{ return env.tape[{}][at++]; }};
  {}
}});"""


def replay(element, writer, depth=0):
    """C++ that writes an element from `next()`."""
    i = f"i{depth}"

    def child(part, expression):
        return f"{{ auto w{depth} = {expression}; {replay(part, f'w{depth}', depth + 1)} }}"

    def word(name):
        return f"{name}_" if name in ("long", "short") else name

    match element:
        case Null():
            return ""
        case Continuous():
            return f"for (int {i} = 0; {i} < {writer}.size; ++{i}) {writer}[{i}] = next();"
        case DiscreteExclusive():
            return f"{writer} = int(next());"
        case DiscreteInclusive():
            return f"for (int {i} = 0; {i} < {element.n}; ++{i}) {writer}[{i}] = next() != 0;"
        case NamedDiscreteExclusive():
            return "".join(f"if (next()) {writer} = {writer}.{name};" for name in sorted(element.names))
        case NamedDiscreteInclusive():
            return "".join(f"{writer}.{name} = next() != 0;" for name in sorted(element.names))
        case And():
            return "".join(child(part, f"{writer}.{name}") for name, part in sorted(element.children.items()))
        case OrExclusive() | OrInclusive():
            children = sorted(element.children.items())
            return "".join(
                "if (next()) " + child(part, f"{writer}.{word(name)}()") for name, part in children
            )
        case Array():
            return f"for (int {i} = 0; {i} < {writer}.size; ++{i}) " + child(
                element.element, f"{writer}[{i}]"
            )
        case Set() if element.max_num == 3:
            return f"for (int {i} = 0; next(); ++{i}) " + child(element.element, f"{writer}.slot({i})")
        case Set():
            return "while (next()) " + child(element.element, f"{writer}.push()")
        case Encoding():
            return replay(element.element, writer, depth)


def tape(element, value):
    """The numbers that `replay` reads to write this value."""
    match element:
        case Continuous():
            yield from value
        case DiscreteExclusive():
            yield value
        case DiscreteInclusive():
            yield from (i in value for i in range(element.n))
        case NamedDiscreteExclusive():
            yield from (name == value for name in sorted(element.names))
        case NamedDiscreteInclusive():
            yield from (name in value for name in sorted(element.names))
        case And() | OrExclusive() | OrInclusive():
            for name, part in sorted(element.children.items()):
                yield from [] if isinstance(element, And) else [name in value]
                yield from tape(part, value[name]) if name in value else []
        case Array() | Set():
            for item in value:
                yield from [1] * isinstance(element, Set)
                yield from tape(element.element, item)
            yield from [0] * isinstance(element, Set)
        case Encoding():
            yield from tape(element.element, value)


def replaying(parts, agents, team_size):
    """A group with a dict of observations, whose first agent also writes the first as the global state."""
    length = sum(4 * part.size + 100 for part in parts.values())
    first = next(iter(parts.values()))
    writes = "\n".join(replay(part, f"item.obs.{name}") for name, part in parts.items())
    code = PHASE.format("env.agents", "item.index", writes) + PHASE.format(
        1, 0, replay(first, "env.global_state")
    )
    return Spec(
        code=observing(code),
        groups={"agents": Group(agents, parts, Discrete(2))},
        fields={"tape": Parameter(float, "agents", length)},
        global_state=first,
        team_size=team_size,
    )


def check_random_schemas(device, seed, agents, team_size, num_envs, schemas=6, **options):
    rng = random.Random(seed)
    parts = {"every": EVERY_KIND} | {f"part{i}": random_schema(rng) for i in range(schemas)}
    sim = simulator(replaying(parts, agents, team_size), num_envs, device, **options)
    tapes = np.zeros((num_envs * agents, sim.data["tape"].shape[-1]), np.float32)
    step = sim.reset(seed=0)
    for _ in range(2):  # the second round finds what the first left behind
        batches = {name: random_batch(rng, part, len(tapes)) for name, part in parts.items()}
        for row, own in enumerate(tapes):
            numbers = [x for name, (values, _) in batches.items() for x in tape(parts[name], values[row])]
            own[: len(numbers)] = numbers
        sim.data["tape"].copy_(torch.from_numpy(tapes).view(num_envs, agents, -1))
        sim.observe(out=poisoned(step))
        sim.check_errors()
        for name, (_, vectors) in batches.items():
            np.testing.assert_array_equal(
                step.obs["agents"][name].flatten(0, 1).cpu(), vectors, repr(parts[name])
            )
        np.testing.assert_array_equal(step.global_state.cpu(), batches["every"][1][::agents])


@pytest.mark.parametrize("agents, team_size, num_envs", [(3, 1, 67), (1, 32, 5), (37, None, 3)])
def test_writers_match_encode_on_random_schemas(device, agents, team_size, num_envs):
    check_random_schemas(device, agents, agents, team_size, num_envs)


ACTIONS = {"walk": Discrete(3, 40, 2), "turn": Ranges(-1, 1), "arm": Discrete(5)}
# Some names are those of the writers' own types, or not C++ identifiers at all.
MIXED = {
    "view": Image(3, 5, 2),
    "state": And(
        {
            "Writer": OrExclusive({"Or": Continuous(3), "Set": Set(Continuous(1), 2)}),
            "Continuous": Continuous(1, scale=7),
            "OneHot": DiscreteExclusive(3),
            "Cursor": DiscreteExclusive(33),
            'odd "name"': NamedDiscreteInclusive(["Flag", "at", "class"]),
        }
    ),
}
MIXED_RULES = """team.each(env.agents, [&](auto agent) {
  int i = agent.index, key = env.key + i;
  for (int row = 0; row < 3; ++row)
    for (int column = 0; column < 5; ++column) agent.obs.view[row][column][i % 2] = key + 5 * row + column;

  auto state = agent.obs.state;
  state.Writer.Or().set(7, 8, 9);
  if (key % 2)
    while (!state.Writer.Set().full()) {
      float count = state.Writer.Set().count();
      state.Writer.Set().push() = count + 4;
    }
  state.Continuous = key;
  state.OneHot = 0, state.OneHot = key % 3;
  agent.obs.state.Cursor = 0, state.Cursor = 1, state.Cursor = key % 33;  // the first is another writer
  state.odd__name_.class_ = true;

  agent.mask.arm.allow_only(key % 5);
  agent.mask.walk[0].forbid(1), agent.mask.walk[0].set(1, key % 2);
  agent.mask.walk[1].forbid(key % 40);
  agent.mask.walk[2].forbid_all(), agent.mask.walk[2].allow(key % 2);

  int fault = i == env.agents.size - 1 ? env.fault : 0;
  if (fault == 1) state.Writer.Set().push(), state.Writer.Set().push(), state.Writer.Set().push();
  if (fault == 2) state.OneHot = 3;
  if (fault == 3) state.Cursor = -1;
  if (fault == 4) state.odd__name_[3] = true;
  if (fault == 5) agent.mask.arm.forbid(5);
  if (fault == 6) agent.mask.walk[0].forbid(-1);
  if (fault == 7) agent.mask.walk[3].forbid(0);
  if (fault == 8) agent.mask.walk[2].forbid_all();
});"""


@pytest.fixture(params=[(2, 1), (35, None)], ids=["narrow", "wide"])
def mixed(request, device):
    agents, team_size = request.param
    spec = Spec(
        code=observing(MIXED_RULES),
        groups={"agents": Group(agents, MIXED, ACTIONS, masked=True)},
        fields={"key": Parameter(int), "fault": Parameter(int)},
        team_size=team_size,
    )
    sim = simulator(spec, 70, device)
    sim.data["key"].copy_(torch.arange(70))
    return sim


def test_images_later_choices_and_named_masks(mixed):
    step = mixed.observe(out=poisoned(mixed.reset(seed=0)))
    mixed.check_errors()
    agents = np.arange(mixed.groups["agents"].size)
    keys = np.arange(70)[:, None] + agents

    pixels = (keys[..., None, None] + np.arange(15).reshape(3, 5))[..., None]
    channel = (agents % 2)[:, None, None, None] == np.arange(2)
    np.testing.assert_array_equal(
        step.obs["agents"]["view"].cpu(), (pixels * channel).astype(np.uint8), strict=True
    )

    states = [
        {
            "Writer": {"Set": [4, 5]} if key % 2 else {"Or": [7, 8, 9]},
            "Continuous": key,
            "OneHot": key % 3,
            "Cursor": key % 33,
            'odd "name"': ["class"],
        }
        for key in range(keys.max() + 1)
    ]
    vectors = np.stack([MIXED["state"].encode(state) for state in states])
    np.testing.assert_array_equal(step.obs["agents"]["state"].cpu(), vectors[keys])

    writer = MaskWriter(ACTIONS, keys.shape)
    arm, walk = writer.actuator("arm"), writer.actuator("walk")
    walk.set_enabled(0, 1, keys % 2 == 1)
    for choice in range(40):
        walk.set_enabled(1, choice, keys % 40 != choice)
        walk.set_enabled(2, choice % 2, keys % 2 == choice % 2)
        arm.set_enabled(0, choice % 5, keys % 5 == choice % 5)
    np.testing.assert_array_equal(step.action_mask["agents"].cpu(), writer.mask())


def test_a_write_that_does_not_fit_is_named(mixed):
    names = [
        "state.Writer.Set",
        "state.OneHot",
        "state.Cursor",
        'odd "name"',
        "mask.arm",
        "mask.walk",
        "mask.walk",
        "branch 3",
    ]
    for fault, name in enumerate(names, 1):
        mixed.data["fault"][66] = fault
        with pytest.raises(KernelError, match=name) as raised:
            mixed.reset(seed=0)
            mixed.check_errors()
        assert "replica 66" in str(raised.value)
        assert f"agent {mixed.groups['agents'].size - 1}" in str(raised.value)
