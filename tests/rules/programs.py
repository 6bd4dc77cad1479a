"""Random programs over the whole language of the rules.

Floats are kept to small multiples of 1/4, so that 32 and 64 bits give the same values and every branch goes
the same way. Functions that round go only to `self.rough`, which nothing reads.
"""

import random
import textwrap

# name: (type, shape). `crowd` is long enough for a team of 64 to take two turns at it.
FIELDS = {
    "a": ("int", (6,)),
    "b": ("int", (4, 9)),
    "crowd": ("int", (70,)),
    "x": ("float", (6,)),
    "y": ("float", (4, 9)),
    "line": ("float", (70,)),
    "flags": ("bool", (70,)),
    "small": ("np.uint8", (9,)),
    "count": ("int", ()),
    "level": ("float", ()),
}
SHAPES = [(3,), (6,), (9,), (40,), (4, 9), (2, 3)]
AGENTS = 40
_DECLARED = ", ".join(f'"{name}": Parameter({kind}, *{shape})' for name, (kind, shape) in FIELDS.items())

HEADER = f"""
import enum
import math
import numpy as np
from warpenv import Environment, Group, Parameter, Spec, State
from warpenv.schema import Continuous, Discrete

class Kind(enum.IntEnum):
    NONE = 0
    RED = 1
    BLUE = 2

STEPS = (3, -1, 0, 7, -5, 2)
PAIRS = ((0, 0.5), (-1, 0.25), (2, -1.5), (3, 0.0), (-2, 2.0))
TABLE = np.arange(36).reshape(4, 9) % 7 - 3

def fold(value, by=19):
    return value % by - by // 2

def quarters(value):
    return np.floor(value * 4) / 4 % 8 - 4

def first_above(values, limit, otherwise=-1):
    for place, value in enumerate(values):
        if value > limit:
            return place
    return otherwise

def ordered(p, q):
    if p > q:
        return q, p
    return p, q

class Program(Environment):
    shift: int = -3
    gain: float = 0.5

    def declare(self):
        fields = {{{_DECLARED}}}
        fields |= {{"case": Parameter(int), "rough": State(float, 4), "left": State(float, 8)}}
        group = Group({AGENTS}, Continuous(1), Discrete(5))
        return Spec(groups={{"agents": group}}, fields=fields, metrics=["total"], team_size=TEAM_SIZE)

    def bump(self, by):
        self.count = fold(self.count + by)
        self.a[0] = fold(self.a[0] + 1)
        return self.count

    def reset(self):
        self.rough[:] = 0
        self.left[:] = 0

    def observe(self):
        pass
"""
_START = """
i, j = fold(self.count), int(self.a[1])
p, q = self.level, 0
ok = self.a[2] > 0
v, w = self.a * 1, self.y.copy()
"""
_END = "self.left[:] = i, j, p, q, ok, v.sum(), w.sum(), w[1, 2]"


def module(cases, team_size):
    """A module whose `Program` plays case k in the replicas where `case` is k."""
    methods = [f"def case_{k}(self):\n{_indented(case)}" for k, case in enumerate(cases)]
    calls = [f"if self.case == {k}:\n    return self.case_{k}()" for k in range(len(cases))]
    methods.append("def step(self):\n" + _indented("\n".join(calls)))
    return f"TEAM_SIZE = {team_size}\n{HEADER}\n" + _indented("\n\n".join(methods)) + "\n"


def case(seed, statements=5):
    """The body of one method."""
    writer = _Writer(random.Random(seed))
    return "\n".join([_START.strip(), writer.block(statements, 2), _END, f"return {writer.truth(1)}"])


def _indented(text):
    return textwrap.indent(text, "    ")


class _Writer:
    def __init__(self, rng):
        self.rng = rng
        self.counters = []  # of the loops around: (name, one more than its greatest value)
        self.agents = []
        self.loops = 0
        self.names = 0

    def one(self, *options):
        """One of the options, each a text or a function that makes one."""
        chosen = self.rng.choice(options)
        return chosen() if callable(chosen) else chosen

    def fresh(self):
        self.names += 1
        return f"k{self.names}"

    def index(self, size):
        fitting = [name for name, limit in self.counters if limit <= size]
        if fitting and self.rng.random() < 0.7:
            name = self.rng.choice(fitting)
            return self.one(name, name, name, f"{name} - 1", f"({name} + 1) % {size}", f"{size - 1} - {name}")
        return self.one(
            str(self.rng.randrange(-size, size)),
            lambda: f"{self.whole(1)} % {size}",
            lambda: f"{self.whole(0)} % {2 * size} - {size}",
        )

    def cell(self, kind):
        arrays = {"int": ["self.a", "self.b", "self.crowd", "self.crowd", "v"], "bool": ["self.flags"]}
        name = self.rng.choice(arrays.get(kind, ["self.x", "self.y", "self.line", "self.line", "w"]))
        indices = [self.index(size) for size in self.shape_of(name)]
        return f"{name}[{self.one(', ', '][').join(indices)}]"

    def shape_of(self, name):
        return {"v": (6,), "w": (4, 9), "TABLE": (4, 9)}.get(name) or FIELDS[name.removeprefix("self.")][1]

    def divisor(self):
        return self.one("3", "-4", "7", "self.shift", lambda: f"({self.whole(0)} % 5 * 2 - 5)")

    def whole(self, depth):
        if depth <= 0:
            agents = [f"{name}.{member}" for name in self.agents for member in ("index", "action")]
            own = [name for name, _ in self.counters] + agents
            constant = f"({self.rng.randint(-9, 9)})"
            return self.one("i", "j", "self.count", "self.t", "Kind.BLUE", constant, *own, *own)
        n, f, b = self.lower(depth)
        shape, k = self.rng.choice(SHAPES), self.fresh()
        array = lambda kind="int": self.array(kind, shape, depth - 1)  # noqa: E731
        return self.one(
            *[lambda: self.cell("int")] * 6,
            *[lambda: f"({n()} {self.one('+', '-', '&', '|', '^')} {n()})"] * 4,
            lambda: f"({n()} * fold({n()}))",
            *[lambda: f"({n()} {self.one('//', '%')} {self.divisor()})"] * 2,
            lambda: f"divmod({n()}, {self.divisor()})[{self.one('0', '1')}]",
            lambda: f"(fold({n()}) ** {self.one('2', '3', f'({n()} % 3)')})",
            lambda: f"({n()} {self.one('<<', '>>')} ({n()} % 4))",
            lambda: f"({self.one('-', '~', 'abs')}({n()}))",
            lambda: f"{self.one('min', 'max')}({n()}, {n()}, {n()})",
            lambda: f"{self.one('int', 'round', 'math.floor', 'math.ceil')}({f()})",
            lambda: f"int({b()})",
            lambda: f"({n()} if {b()} else {n()})",
            lambda: f"({n()} {self.one('and', 'or')} {n()})",
            lambda: f"STEPS[{self.index(6)}]",
            lambda: f"PAIRS[{self.index(5)}][0]",
            lambda: f"TABLE[{self.index(4)}, {self.index(9)}]",
            lambda: f"(self.small[{self.index(9)}] - 100)",
            lambda: f"{array()}.{self.one('sum', 'min', 'max', 'argmin', 'argmax')}()",
            lambda: f"{array('bool')}.sum()",
            lambda: f"first_above({self.array('int', (9,), depth - 1)}, limit={n()})",
            lambda: f"ordered({n()}, {n()})[1]",
            lambda: f"self.bump({n()})",
            lambda: f"self.random.integer({self.one('5', '-3, 4', f'1 + {n()} % 9')})",
            lambda: (
                f"self.random.choice({self.one('STEPS', '3, p=(1, 0, 2)', 'self.crowd >= self.crowd[3]')})"
            ),
            lambda: f"sum({self.over(k, n)}{self.one('', f' if {k} % 3')})",
            lambda: f"{self.one('min', 'max')}({self.over(k, n)})",
            lambda: f"min(range(6), key=lambda {k}: abs(self.a[{k}] - {n()}))",
        )

    def lower(self, depth):
        return [lambda make=make: make(depth - 1) for make in (self.whole, self.real, self.truth)]

    def over(self, name, term):
        count = self.rng.choice([2, 6, 40])
        self.counters.append((name, count))
        text = f"{term()} for {name} in range({count})"
        self.counters.pop()
        return text

    def real(self, depth):
        if depth <= 0:
            return self.one("p", "q", "self.level", "self.gain", f"({self.rng.randint(-12, 12) / 4})")
        n, f, b = self.lower(depth)
        shape = self.rng.choice(SHAPES)
        return self.one(
            *[lambda: self.cell("float")] * 4,
            *[lambda: f"({f()} {self.one('+', '-')} {self.one(f, n)})"] * 2,
            lambda: f"(quarters({f()}) * fold({n()}))",
            lambda: f"({self.one(f, n)} / {self.one('2', '-4', '0.5')})",
            lambda: f"({f()} {self.one('//', '%')} {self.one('1.5', '-2', '-0.75', self.divisor)})",
            lambda: f"{self.one('abs', '-', 'np.sign', 'np.round', 'np.floor', 'float')}({f()})",
            lambda: f"{self.one('min', 'max', 'np.minimum', 'np.maximum')}({f()}, {self.one(f, n)})",
            lambda: f"({f()} if {b()} else {n()})",
            lambda: f"PAIRS[{self.index(5)}][1]",
            lambda: f"{self.array('float', shape, depth - 1)}.{self.one('sum', 'min', 'max')}()",
            lambda: f"(fold({self.array('int', (9,), depth - 1)}) @ {self.array('float', (9,), 0)})",
            "(np.floor(self.random.uniform() * 16) / 4)",
        )

    def truth(self, depth):
        if depth <= 0:
            return self.one("ok", "(i < j)", "(p > 0.25)", "True")
        n, f, b = self.lower(depth)
        shape, k = self.rng.choice(SHAPES), self.fresh()
        compare = lambda: self.one("<", "<=", "==", "!=", ">", ">=")  # noqa: E731
        return self.one(
            *[lambda: f"({self.whole(depth)} {compare()} {self.one(n, f)})"] * 4,
            lambda: f"({n()} {compare()} {self.one(n, f)} {compare()} {n()})",
            *[lambda: f"({b()} {self.one('and', 'or', '&', '|', '^')} {b()})"] * 2,
            lambda: f"(not {self.one(b, n)})",
            lambda: f"({n()} {self.one('in', 'not in')} {self.one('STEPS', '(1, j)', 'range(-2, j)', 'v')})",
            lambda: f"(({n()}, {n()}) {compare()} ({n()}, j))",
            lambda: self.cell("bool"),
            lambda: f"{self.array('bool', shape, depth - 1)}.{self.one('any', 'all')}()",
            lambda: f"{self.one('any', 'all')}({self.over(k, lambda: self.truth(1))})",
            "self.random.bernoulli(0.5)",
        )

    def window(self, size, length):
        start = self.rng.randrange(size - length + 1)
        options = [f"{start}:{start + length}", f"{start - size}:{start + length - size or ''}"]
        options.append(f"{start + length - 1}:{start - 1 if start else ''}:-1")
        if 2 * length - 1 <= size:
            options.append(f":{2 * length - 1}:2")
        moving = f"{self.whole(0)} % {size - length + 1}"
        return self.one(*options, f"{moving}:{moving} + {length}")

    def view(self, kind, shape):
        names = {"int": ["self.a", "self.b", "self.crowd", "v"], "bool": ["self.flags"]}
        name = self.rng.choice(names.get(kind, ["self.x", "self.y", "self.line", "w"]))
        own = self.shape_of(name)
        if own == shape:
            return self.one(f"{name}[:]", f"{name}[::-1]", f"{name}[...]")
        if len(own) == 2 and len(shape) == 2:
            rows, columns = shape
            if columns <= 4 and self.rng.random() < 0.5:
                return f"{name}.T[{self.window(9, rows)}, {self.window(4, columns)}]"
            return f"{name}[{self.window(4, rows)}, {self.window(9, columns)}]"
        if len(own) == 2 and shape[0] <= 4 and self.rng.random() < 0.5:
            return f"{name}[{self.window(4, shape[0])}, {self.index(9)}]"
        if len(own) == 2 and shape[0] <= 9:
            return f"{name}[{self.index(4)}, {self.window(9, shape[0])}]"
        if len(own) == 1 and len(shape) == 1 and shape[0] <= own[0]:
            return f"{name}[{self.window(own[0], shape[0])}]"
        if own == (70,):
            return f"{name}[5:{5 + shape[0] * shape[1]}].reshape({shape[0]}, -1)"
        return self.view(kind, shape)

    def array(self, kind, shape, depth):
        if depth <= 0 or self.rng.random() < 0.2:
            return self.view(kind, shape)
        same = lambda own=shape: self.array(kind, own, depth - 1)  # noqa: E731
        of = lambda other, own=shape: self.array(other, own, depth - 1)  # noqa: E731
        number = lambda: {"int": self.whole, "float": self.real, "bool": self.truth}[kind](depth - 1)  # noqa: E731
        other = lambda: self.one(same, number, lambda: same(shape[-1:]))  # noqa: E731
        axis, (first, *rest) = self.rng.randrange(-1, len(shape)), shape
        source = {"int": "self.crowd", "float": "self.line", "bool": "self.flags"}[kind]
        anything = [
            lambda: f"np.where({of('bool')}, {other()}, {other()})",
            lambda: f"np.concatenate([{same((1, *rest))}, {same()}[1:]])",
            lambda: f"np.roll({same()}, {self.whole(0)}, {axis})",
            lambda: f"{source}[{of('int')} % 140 - 70]",
            lambda: f"np.full({shape}, {number()})" if kind != "float" else same(),
            lambda: f"np.sort({same()}, {axis})",
            lambda: f"np.stack([{same()}, {same()}], -1).{'any' if kind == 'bool' else 'max'}(axis=-1)",
            lambda: f"{same()}.T.copy().T",
        ]
        if kind == "bool":
            return self.one(
                *anything,
                *[lambda: f"({of('int')} {self.one('<', '==', '>=')} {self.one(lambda: of('float'), 'j')})"]
                * 6,
                lambda: f"({same()} {self.one('&', '|', '^')} {other()})",
                lambda: f"(~{same()})",
                f"self.random.bernoulli(0.5, size={shape})",
            )
        k = self.fresh()
        return self.one(
            *anything,
            *[lambda: f"({same()} {self.one('+', '-')} {other()})"] * 4,
            lambda: f"({same()} * fold({of('int')}, 5))",
            lambda: f"({same()} {self.one('//', '%')} {self.divisor()})",
            lambda: f"np.{self.one('minimum', 'maximum')}({same()}, {other()})",
            lambda: f"np.clip({same()}, -2, {self.whole(0)})",
            lambda: f"np.abs({same()})",
            lambda: f"np.cumsum({same()}, axis={axis})",
            lambda: f"({same()}[..., None] - {same((3,))}).{self.one('sum', 'min')}(-1)",
            lambda: f"({same()} @ np.eye({shape[-1]}, k=1, dtype=int))",
            lambda: f"({same()} + np.arange({shape[-1]}))",
            lambda: f"{of(self.one('float', 'bool', 'int'))}.astype({kind})",
            lambda: f"np.argsort({of('float')}, {axis}, kind='stable').astype({kind})",
            lambda: f"np.stack([{of('float')}, {of('float')}]).argmax(0).astype({kind})",
            lambda: f"np.array([{same()}[-1 - {k}] * 2 for {k} in range({first})])",
            lambda: f"(self.random.integer(-4, 5, size={shape}) + {same()})",
            lambda: f"self.random.permutation({same()})",
        )

    def bounded(self, kind, text):
        return {"int": f"fold({text})", "float": f"quarters({text})"}.get(kind, text)

    def number(self, kind):
        make = {"int": self.whole, "float": self.real, "bool": self.truth}[kind]
        return self.bounded(kind, make(self.rng.choice([1, 1, 2])))

    def block(self, count, depth):
        return "\n".join(self.statement(depth) for _ in range(count))

    def inner(self, depth):
        return _indented(self.block(self.rng.choice([1, 1, 2, 3]), depth - 1))

    def statement(self, depth):
        if depth > 0 and self.rng.random() < 0.55:
            return self.one(*[lambda: self.loop(depth)] * 2, lambda: self.branch(depth))
        kind, shape = self.one("int", "float"), self.rng.choice(SHAPES)
        value = lambda own=shape: self.bounded(kind, self.array(kind, own, self.rng.choice([0, 1, 2])))  # noqa: E731
        number = lambda: self.number(kind)  # noqa: E731
        name, field, long = (
            ("i", "self.count", "self.crowd") if kind == "int" else ("q", "self.level", "self.line")
        )
        local, local_shape = ("v", (6,)) if kind == "int" else ("w", (4, 9))
        places = lambda: f"{self.array('int', (9,), 0)} % 70"  # noqa: E731
        k = self.fresh()
        options = [
            *[lambda: f"{self.cell(kind)} {self.one('=', '=', '+=', '-=')} {number()}"] * 8,
            *[lambda: f"{self.one(name, field)} {self.one('=', '+=', '+=', '-=')} {number()}"] * 3,
            lambda: f"{name} = {self.one('min', 'max')}({name}, {number()})",
            lambda: f"{self.one('ok', lambda: self.cell('bool'))} {self.one('=', '|=')} {self.truth(1)}",
            "j += 1",
            lambda: f"i, j = j, {self.number('int')}",
            lambda: f"{self.cell(kind)}, {self.cell(kind)} = {self.cell(kind)}, {self.cell(kind)}",
            lambda: f"p, *_, q = {self.array('float', (3,), 0)}",
            *[lambda: f"{self.view(kind, shape)}[...] {self.one('=', '+=')} {value()}"] * 3,
            *[lambda: f"{self.view(kind, shape)}[:] = {self.view(kind, shape)}"] * 2,
            lambda: f"{self.view(kind, (3,))}[:] = {number()}, {self.cell(kind)}, 1",
            lambda: f"{long}[{places()}] {self.one('=', '+=')} {value((9,))}",
            lambda: f"{long}[{long} > {self.whole(0)}] {self.one('=', '-=')} {number()}",
            lambda: f"{long}[{self.whole(1)}:{self.one('', 'j')}] = {number()}",
            lambda: f"{local} += {value(local_shape)}",
            lambda: f"{local} = {value(local_shape)}",
            lambda: f"{k} = {self.view(kind, shape)}\n{self.cell(kind)} = 2\n{k} += {value()}",
            lambda: f"self.random.shuffle({self.view(kind, shape)})",
            lambda: f"self.small[{self.one(':', '2:5')}] += 200",
            lambda: f"self.metrics.total += {number()}",
            lambda: f"self.agents.reward += {self.array('float', (AGENTS,), 1)} * self.agents.action",
            lambda: f"self.rough[{self.index(4)}] = {self.rounding()}",
        ]
        options += [lambda name=name: f"{name}.reward += {number()}" for name in self.agents] * 4
        if depth < 2:
            exits = ["return ok"] + ["break", "continue"] * 2 * bool(self.loops)
            options += [lambda: f"if {self.truth(1)}:\n    {self.one(*exits)}"] * 4
        return self.one(*options)

    def rounding(self):
        x = f"quarters({self.real(1)})"
        return self.one(
            f"math.{self.one('exp', 'sin', 'cos', 'tanh', 'atan')}({x})",
            f"np.{self.one('log', 'sqrt', 'log1p')}(abs({x}) + 0.1)",
            f"(abs({x}) + 0.3) ** {x}",
            f"{x} / {self.divisor()}",
            f"np.{self.one('mean', 'std', 'linalg.norm')}(quarters({self.array('float', (9,), 1)}))",
            "self.random.normal(1, 2)",
        )

    def branch(self, depth):
        if self.rng.random() < 0.25:
            patterns = ["0", "Kind.RED | -1", f"2 if {self.truth(1)}", "_"][: self.rng.randint(2, 4)]
            cases = "\n".join(f"case {pattern}:\n{self.inner(depth)}" for pattern in patterns)
            return f"match {self.whole(1)} % 4 - 1:\n{_indented(cases)}"
        text = f"if {self.truth(2)}:\n{self.inner(depth)}"
        if self.rng.random() < 0.3:
            text += f"\nelif {self.truth(1)}:\n{self.inner(depth)}"
        return text + (f"\nelse:\n{self.inner(depth)}" if self.rng.random() < 0.5 else "")

    def loop(self, depth):
        k, other, count = self.fresh(), self.fresh(), self.rng.choice([4, 6, 9, 40, 70])
        count = min(count, 9) if self.counters or self.agents else count
        head, is_agent = self.rng.choice(
            [
                *[(f"for {k} in range({count}):", False)] * 6,
                (f"for {k} in range({self.whole(0)} % 3, {count}, 2):", False),
                (f"for {k} in range({count - 1}, {self.whole(0)} % 3 - 1, -1):", False),
                (f"for {k} in reversed(range(min({self.whole(0)}, {count}))):", False),
                (f"for {k}, j in enumerate({self.view('int', (count,))}):", False),
                (f"for {k}, (j, p) in zip(range({count}), PAIRS):", False),
                (f"for {k} in (1, {self.whole(0)} % 4, 3):", False),
                (f"for {k} in self.random.permutation({count}):", False),
                (
                    f"{other} = 0\nwhile {other} < 3 and {self.truth(1)}:\n"
                    f"    {k} = {other}\n    {other} += 1",
                    False,
                ),
                *[(f"for {k} in self.agents:", True)] * 3,
            ]
        )
        if is_agent:
            self.agents.append(k)
        self.counters.append((f"{k}.index", AGENTS) if is_agent else (k, count))
        self.loops += 1
        body = self.inner(depth)
        self.loops -= 1
        self.counters.pop()
        if is_agent:
            self.agents.pop()
        return f"{head}\n{body}" + (f"\nelse:\n{self.inner(1)}" if self.rng.random() < 0.1 else "")
