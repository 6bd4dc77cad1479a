"""A group's branches and ranges, as the C++ struct that the framework's loops over actions read."""

from itertools import accumulate

from warpenv.runtime.codegen import cpp
from warpenv.runtime.plan.layout import mask_words
from warpenv.schema import Actions

# Written out with their figures as constants, branches step about twice as fast as from a table.
# But each then adds to the time to compile, and ever more steeply.
MOST_WRITTEN_OUT = 8


def first_words(actions: Actions) -> list[int]:
    """Where each branch starts among the words of an agent's mask."""
    return [0, *accumulate(map(mask_words, actions.branches))][:-1]


def members(actions: Actions) -> list[str]:
    """`most_choices`, `branch(number)`, `each_branch(f)` and `each_range(f)`."""
    return [*_branches(actions), _each_range(actions)]


def _branches(actions: Actions) -> list[str]:
    sizes = actions.branches
    if not sizes:
        return []
    places = enumerate(zip(sizes, actions.starts, first_words(actions), strict=False))
    rows = [cpp.braced([number, size, start, word]) for number, (size, start, word) in places]
    any_branch = f"Branch<{max(sizes)}>"
    table = f"static constexpr {any_branch} table[] = {cpp.braced(rows)};"
    index = "number" if len(rows) > 1 else "0"  # a constant spares a GPU the load
    if len(rows) <= MOST_WRITTEN_OUT:
        written_out = (f"Branch<{size}>{row}" for size, row in zip(sizes, rows, strict=True))
        each = cpp.visitor("each_branch", written_out)
    else:
        each = _looping("each_branch", len(rows), "branch(i)")
    return [
        cpp.constants(most_choices=max(sizes)),
        f"static WARPENV_FN {any_branch} branch(int number) {{ {table} return table[{index}]; }}",
        each,
    ]


def _each_range(actions: Actions) -> str:
    rows = [cpp.braced(map(cpp.real, bounds)) for bounds in zip(actions.low, actions.high, strict=True)]
    if len(rows) <= MOST_WRITTEN_OUT:
        return cpp.visitor("each_range", (f"{number}, Range{row}" for number, row in enumerate(rows)))
    table = f"static constexpr Range table[] = {cpp.braced(rows)};"
    return _looping("each_range", len(rows), "i, table[i]", table)


def _looping(name: str, count: int, arguments: str, preamble: str = "") -> str:
    loop = f"WARPENV_NO_UNROLL for (int i = 0; i < {count}; ++i) f({arguments});"
    return f"template <class F> static WARPENV_FN void {name}(F f) {{ {preamble} {loop} }}"
