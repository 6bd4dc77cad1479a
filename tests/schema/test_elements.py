import dataclasses
import json
import pickle
import random
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.schema.strategies import laid_out, random_batch, random_schema, random_value
from warpenv.schema import (
    And,
    Array,
    Continuous,
    DiscreteExclusive,
    DiscreteInclusive,
    Encoding,
    Image,
    NamedDiscreteExclusive,
    NamedDiscreteInclusive,
    Null,
    OrExclusive,
    OrInclusive,
    Set,
    compatibility_hash,
    compatible,
    describe,
    from_json,
    stacked,
    to_json,
    views,
)
from warpenv.train.noise import add_noise

ENEMY = And({"position": Continuous(2, scale=10), "kind": NamedDiscreteExclusive(["wolf", "bear"])})
HELD = OrExclusive({"nothing": Null(), "bow": Continuous(1), "keys": DiscreteInclusive(3)})
SCHEMA = And({"held": HELD, "enemies": Set(ENEMY, 2, tag="nearest")})
WOLF = {"position": [5.0, -10.0], "kind": "wolf"}
VALUE = {"enemies": [WOLF], "held": {"bow": [7.0]}}


def test_a_layout_worked_out_in_full():
    assert SCHEMA.encode(VALUE).tolist() == [7, 0, 0, 0, 1, 0, 0.5, -1, 1, 0, 0, 0, 0, 0, 1, 0]
    assert (SCHEMA.size, SCHEMA.shape, SCHEMA.dtype) == (16, (16,), np.float32)
    assert SCHEMA.encoded_size == (128 + 3) + (4 * 32 + 1)
    assert Array(Encoding(OrInclusive({"a": ENEMY})), 3).encoded_size == 3 * 32
    assert OrInclusive({"a": ENEMY, "b": Null()}).encoded_size == 4 * 32 + 2


@pytest.mark.parametrize("seed", range(5))
def test_random_schemas_round_trip(seed):
    rng = random.Random(seed)
    for _ in range(40):
        element = random_schema(rng)
        value = random_value(rng, element)
        vector = element.encode(value)
        assert vector.tolist() == laid_out(element, value)
        assert element.decode(vector) == element.decode(torch.tensor(vector)) == value
        sorted_keys = json.dumps(json.loads(to_json(element)), sort_keys=True)
        for again in (pickle.loads(pickle.dumps(element)), from_json(sorted_keys)):
            assert again == element and hash(again) == hash(element)


def test_elements_are_immutable_and_order_counts():
    children = {"a": Null(), "b": Continuous(1)}
    element = And(children)
    children.clear()
    assert element.size == 1 and element != And({"b": Continuous(1), "a": Null()})
    with pytest.raises(dataclasses.FrozenInstanceError):
        element.tag = "changed"
    with pytest.raises(TypeError):
        element.children["c"] = Null()


def test_numpy_and_torch_values_are_accepted():
    element = And(
        {
            "x": Continuous(np.int64(2)),
            "y": Continuous(1),
            "i": DiscreteExclusive(2),
            "s": DiscreteInclusive(2),
        }
    )
    value = {"x": torch.ones(2, dtype=torch.bfloat16), "y": np.float32(3), "i": torch.tensor(1), "s": {0}}
    assert element.encode(value).tolist() == [1, 1, 3, 0, 1, 1, 0]
    assert Set(Continuous(2), 2).encode(np.array([[1, 2]])).tolist() == [1, 2, 0, 0, 1, 0]
    assert Continuous(1, scale=0).scale == 1e-8


@pytest.mark.parametrize(
    "change, message",
    [
        (
            {"enemies": [WOLF, WOLF | {"position": [1]}]},
            "enemies[1].position: expected numbers of shape (2,)",
        ),
        ({"enemies": [WOLF | {"position": [1, np.nan]}]}, "enemies[0].position: expected finite"),
        ({"enemies": [WOLF | {"position": [1, 1e300]}]}, "overflows float32"),
        ({"enemies": [WOLF | {"position": ["1", "2"]}]}, "enemies[0].position: expected numbers"),
        ({"enemies": [WOLF | {"position": [1, [2]]}]}, "enemies[0].position: expected numbers"),
        ({"enemies": [WOLF | {"kind": "Wolf"}]}, "enemies[0].kind: unknown name 'Wolf'"),
        ({"enemies": [{"kind": "wolf"}]}, "enemies[0].position: missing"),
        ({"enemies": [WOLF] * 3}, "enemies: expected at most 2 items, got 3"),
        ({"enemies": WOLF}, "enemies: expected a list"),
        ({"held": {}}, "held: expected exactly one"),
        ({"held": {"bow": 1, "nothing": None}}, "held: expected exactly one"),
        ({"held": "bow"}, "held: expected a dict"),
        ({"held": {"nothing": 0}}, "held.nothing: expected None"),
        ({"held": {"keys": [-1]}}, "held.keys: expected an index from 0 to 2, got -1"),
        ({"held": {"keys": [True, False]}}, "held.keys: expected an index"),
        ({"held": {"keys": [1, 1]}}, "held.keys: 1 is given twice"),
        ({"extra": 1}, "observation: unknown name 'extra'"),
    ],
)
def test_a_value_that_does_not_fit_is_named_by_its_path(change, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        SCHEMA.encode(VALUE | change)


def test_reading_follows_the_flags():
    assert DiscreteExclusive(3).decode([0, 1, 1]) == 1
    assert Set(Continuous(1), 3).decode([4, 5, 6, 1, 0, 1]) == [[4]]
    with pytest.raises(ValueError, match="held: no choice is flagged"):
        SCHEMA.decode(np.zeros(16))
    with pytest.raises(ValueError, match=r"\[1\]: a flag must be 0 or 1, got 0.5"):
        Array(DiscreteInclusive(1), 2).decode([1, 0.5])
    with pytest.raises(ValueError, match=r"shape \(16,\), got shape \(2, 16\)"):
        SCHEMA.decode(np.zeros((2, 16)))
    with pytest.raises(ValueError, match="expected 2 items, got 1"):
        Array(Null(), 2).encode([None])


def nested(wrap, times):
    element = Null()
    for _ in range(times):
        element = wrap(element)
    return element


@pytest.mark.parametrize(
    "declare, message",
    [
        (lambda: Continuous(-1), "n must be a whole number"),
        (lambda: Continuous(2.0), "n must be a whole number"),
        (lambda: Continuous(1, scale=-1), "scale must be"),
        (lambda: Continuous(1, scale=np.nan), "scale must be"),
        (lambda: DiscreteExclusive(0), "at least 1"),
        (lambda: NamedDiscreteInclusive(["a", "a"]), "given twice"),
        (lambda: NamedDiscreteExclusive("abc"), "fixed order"),
        (lambda: NamedDiscreteExclusive({"a", "b"}), "fixed order"),
        (lambda: OrExclusive({}), "at least 1 name"),
        (lambda: And([Null()]), "takes a dict"),
        (lambda: And({"a": 3}), "holds elements"),
        (lambda: Set(Null(), 0), "max_num must be"),
        (lambda: Set(Null(), 1, heads=0), "heads must be"),
        (lambda: Array(Image(2, 2), 2), "cannot be inside Array"),
        (lambda: Encoding(Null(), activation="swish"), "activation must be"),
        (lambda: nested(Encoding, 32), "33 levels of nesting"),
        (lambda: nested(lambda part: And({"a": part, "b": part}), 30), "elements; the limit"),
        (lambda: nested(lambda part: Array(part, 10**6), 2), "values; the limit"),
        (lambda: Image(10**5, 10**5), "values; the limit"),
        (lambda: stacked(Null(), 0), "stacked frames"),
    ],
)
def test_bad_declarations_are_refused(declare, message):
    with pytest.raises(ValueError, match=message):
        declare()


@pytest.mark.parametrize(
    "text, message",
    [
        ("[]", "expected an object"),
        ('{"version": 2}', "its version is 2"),
        ('{"version": 1, "schema": {"type": "Blob"}}', "unknown element 'Blob'"),
        ('{"version": 1, "schema": {"type": "Continuous"}}', "missing 1 required"),
        (to_json(ENEMY).replace("position", "kind"), "given twice"),
        (to_json(ENEMY)[:-5], "not a valid schema"),
        pytest.param("[" * 100_000, "not a valid schema", id="deep"),
    ],
)
def test_bad_json_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        from_json(text)


def test_images_dicts_and_stacks():
    parts = {"view": Image(2, 3, 1), "state": SCHEMA}
    assert from_json(to_json(parts, indent=2).replace("\n", "\r\n").encode("utf-8-sig")) == parts
    assert stacked(parts, 1) == parts
    assert stacked(parts, 4) == {"view": Image(2, 3, 4), "state": Array(SCHEMA, 4)}
    pixels = np.arange(250, 256).reshape(2, 3, 1)
    assert parts["view"].encode(pixels).dtype == np.uint8
    assert (parts["view"].decode(parts["view"].encode(pixels)) == pixels).all()
    for bad in (pixels + 1, pixels / 255):
        with pytest.raises(ValueError, match="whole numbers from 0 to 255"):
            parts["view"].encode(bad)


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, torch.tensor])
def test_views_read_and_write_the_batch_itself(convert):
    batch = convert(np.tile(SCHEMA.encode(VALUE), (3, 5, 1)))
    named = views(SCHEMA, batch)
    assert named["enemies"]["position"].shape == (3, 5, 2, 2)
    assert named["enemies"].flags[2, 4].tolist() == [1, 0] and named["held"]["bow"][0, 0] == 7
    named["enemies"]["position"][1, 2, 0, 1] = 2
    assert SCHEMA.decode(batch[1, 2])["enemies"][0]["position"] == [5, 20]
    with pytest.raises(ValueError, match=r"ends in \(16,\)"):
        views(SCHEMA, batch[..., 1:])


def test_the_layout_prints_as_a_table():
    rows = [" ".join(line.split()) for line in str(SCHEMA).splitlines()]
    assert rows[-6:] == [
        "held 3 3 flags",
        "enemies 6 10 Set of 2 # nearest",
        "enemies[0] 6 4 And",
        "enemies[0].position 6 2 Continuous / 10",
        "enemies[0].kind 8 2 NamedDiscreteExclusive (wolf, bear)",
        "enemies 14 2 flags",
    ]
    assert "Image uint8 (2, 3, 1)" in describe({"view": Image(2, 3, 1)})


def test_compatible_schemas_exchange_values():
    enemy = And(
        {"kind": Encoding(NamedDiscreteExclusive(["bear", "wolf"])), "position": Continuous(2, tag="m")}
    )
    other = Encoding(
        And({"enemies": Set(enemy, 2, heads=1), "held": dataclasses.replace(HELD, encoding_size=4)})
    )
    assert compatible(SCHEMA, other) and compatibility_hash(SCHEMA) == compatibility_hash(other)
    assert other.decode(other.encode(VALUE)) == VALUE


def test_other_differences_are_incompatible():
    one = Continuous(1)
    distinct = [
        *(kind(n) for kind in (Continuous, DiscreteExclusive, DiscreteInclusive) for n in (1, 2)),
        *(kind([name]) for kind in (NamedDiscreteExclusive, NamedDiscreteInclusive) for name in "aAb"),
        *(
            kind({"a": a, "b": b})
            for kind in (And, OrExclusive, OrInclusive, dict)
            for a, b in ((one, HELD), (HELD, one))
        ),
        *(kind(item, n) for kind in (Array, Set) for item in (one, Null()) for n in (1, 2)),
        *(Null(), Image(1, 2), Image(2, 1)),
    ]
    assert all(compatible(a, b) == (a is b) for a in distinct for b in distinct)
    assert len(set(map(compatibility_hash, distinct))) == len(distinct)


def test_the_hash_is_the_same_in_another_process_which_needs_no_torch():
    code = "import sys, warpenv.schema as s\n"
    code += "print(s.compatibility_hash(s.from_json(input())), 'torch' in sys.modules)"
    found = subprocess.check_output([sys.executable, "-c", code], input=to_json(SCHEMA), text=True)
    assert found.split() == [str(compatibility_hash(SCHEMA)), "False"]


def test_noise_touches_exactly_the_continuous_values_that_are_present(device):
    rng, generator, changes = random.Random(0), torch.Generator(device).manual_seed(0), []
    for _ in range(100):
        element = random_schema(rng)
        values, vectors = random_batch(rng, element, 20)
        batch = torch.tensor(vectors, device=device)
        change = add_noise(element, batch.view(4, 5, element.size), 0.25, generator).flatten(0, 1) - batch
        expected = np.isnan([laid_out(element, value, number=np.nan) for value in values])
        assert (change != 0).tolist() == expected.tolist()
        changes.append(change[change != 0])
    noise = torch.cat(changes)
    assert abs(noise.mean()) < 0.02 and abs(noise.std() - 0.25) < 0.02


def test_noise_leaves_images_alone_and_follows_its_generator():
    parts = {"view": Image(1, 1, 1), "x": Continuous(2)}
    batch = {"view": torch.ones(1, 1, 1, dtype=torch.uint8), "x": torch.zeros(2)}
    first, again = (add_noise(parts, batch, 1.0, torch.Generator().manual_seed(3)) for _ in range(2))
    assert first["view"] == 1 and first["x"].all() and torch.equal(first["x"], again["x"])
    assert not batch["x"].any()
