"""Seeded random schemas, values that fit them, and the layout worked out again from its definition."""

import numpy as np

from warpenv.schema import (
    And,
    Array,
    Continuous,
    DiscreteExclusive,
    DiscreteInclusive,
    Encoding,
    NamedDiscreteExclusive,
    NamedDiscreteInclusive,
    Null,
    OrExclusive,
    OrInclusive,
    Set,
)

NAMES = ["wolf", "ant", "yak", "bee"]  # not in sorted order


def random_schema(rng, depth=3):
    """A schema up to `depth` containers deep, from a `random.Random`. Its networks are tiny."""
    n = rng.randint(1, 3)
    names = rng.sample(NAMES, n)
    if depth == 0 or rng.random() < 0.15:
        numbers = Continuous(n, scale=rng.choice([1, 0.5, 3.0]))
        choices = [
            DiscreteExclusive(n),
            DiscreteInclusive(n),
            NamedDiscreteExclusive(names),
            NamedDiscreteInclusive(names),
        ]
        return rng.choice([Null(), numbers, numbers, numbers, *choices])
    children = {name: random_schema(rng, depth - 1) for name in names}
    child = children[names[0]]
    pooling = {
        "heads": rng.randint(1, 3),
        "attention_size": rng.randint(1, 4),
        "value_size": rng.randint(1, 3),
    }
    return rng.choice(
        [
            And(children),
            OrExclusive(children, encoding_size=4),
            OrInclusive(children, **pooling),
            Array(child, n),
            Set(child, n, **pooling),
            Encoding(child, 5, rng.randint(1, 2), rng.choice(["elu", "relu", "tanh", "gelu"])),
        ]
    )


def random_value(rng, element):
    """A value in the form that `decode` gives. Its numbers survive every scale above exactly."""

    def some(choices):
        return [choice for choice in choices if rng.random() < 0.6]

    def record(names):
        return {name: random_value(rng, element.children[name]) for name in names}

    match element:
        case Null():
            return None
        case Continuous():
            return [rng.randint(-16, 16) * 3 / 16 for _ in range(element.n)]
        case DiscreteExclusive():
            return rng.randrange(element.n)
        case DiscreteInclusive():
            return some(range(element.n))
        case NamedDiscreteExclusive():
            return rng.choice(element.names)
        case NamedDiscreteInclusive():
            return some(element.names)
        case And():
            return record(element.children)
        case OrExclusive():
            return record([rng.choice(list(element.children))])
        case OrInclusive():
            return record(some(element.children))
        case Array():
            return [random_value(rng, element.element) for _ in range(element.n)]
        case Set():
            return [random_value(rng, element.element) for _ in range(rng.randint(0, element.max_num))]
        case Encoding():
            return random_value(rng, element.element)


def random_batch(rng, element, count):
    values = [random_value(rng, element) for _ in range(count)]
    return values, np.stack([element.encode(value) for value in values])


def laid_out(element, value, number=None):
    """A value's vector as a list, built by joining lists. `number` stands in for every Continuous entry."""

    def inner(child, part):
        return laid_out(child, part, number)

    def flags(choices, raised):
        return [float(choice in raised) for choice in choices]

    def padded(data, length):
        return data + [0.0] * (length - len(data))

    match element:
        case Null():
            return []
        case Continuous():
            return [x / element.scale if number is None else number for x in value]
        case DiscreteExclusive():
            return flags(range(element.n), [value])
        case DiscreteInclusive():
            return flags(range(element.n), value)
        case NamedDiscreteExclusive():
            return flags(element.names, [value])
        case NamedDiscreteInclusive():
            return flags(element.names, value)
        case And():
            return [x for name, child in element.children.items() for x in inner(child, value[name])]
        case OrExclusive():
            [(name, part)] = value.items()
            widest = max(child.size for child in element.children.values())
            return padded(inner(element.children[name], part), widest) + flags(element.children, value)
        case OrInclusive():
            slots = [
                inner(child, value[name]) if name in value else [0.0] * child.size
                for name, child in element.children.items()
            ]
            return [x for slot in slots for x in slot] + flags(element.children, value)
        case Array():
            return [x for item in value for x in inner(element.element, item)]
        case Set():
            data = [x for item in value for x in inner(element.element, item)]
            return padded(data, element.max_num * element.element.size) + padded(
                [1.0] * len(value), element.max_num
            )
        case Encoding():
            return inner(element.element, value)
