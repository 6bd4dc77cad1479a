"""Users' names and numbers as C++ text."""

import re
from collections.abc import Iterable
from enum import Enum

import numpy as np

from warpenv.declare.spec import C_TYPES

TYPES = {**C_TYPES, np.dtype(np.uint32): "uint32_t"}  # those of fields, and the words of masks

# Keywords, and the macros of C's headers that read like ordinary names.
_RESERVED_TEXT = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t class compl
const const_cast constexpr continue decltype default delete do double dynamic_cast else enum explicit export
extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr
operator or or_eq private protected public register reinterpret_cast return short signed sizeof static
static_assert static_cast struct switch template this thread_local throw true try typedef typeid typename
union unsigned using virtual void volatile wchar_t while xor xor_eq
EOF INFINITY NAN NULL assert errno linux unix
cosf expf expm1f fmaf fmaxf fminf log1pf logf sincosf sinf tanhf
"""
_RESERVED = frozenset(_RESERVED_TEXT.split())


def identifier(name: str) -> str:
    """The name in a kernel: other characters become `_`, a keyword gains one, and it starts with a letter."""
    word = re.sub(r"\W", "_", name, flags=re.ASCII)
    if word in _RESERVED:
        return f"{word}_"
    return word if word[:1].isalpha() else f"n{word}"


def check_distinct(names: Iterable[str], owner: str) -> None:
    """Raise ValueError if two of `names` have one identifier."""
    seen: dict[str, str] = {}
    for name in names:
        word = identifier(name)
        if word in seen:
            raise ValueError(
                f"{owner}: {seen[word]!r} and {name!r} would both be called {word} in the kernel"
            )
        seen[word] = name


def string(text: str) -> str:
    """A string literal, with every byte that could mean something escaped."""
    escaped = re.sub(
        rb"[^\w ./\[\]-]", lambda byte: b"\\%03o" % byte[0][0], text.encode(errors="surrogateescape")
    )
    return f'"{escaped.decode()}"'


def file_name(path: str) -> str:
    """A path as the literal of a `#line`. nvcc does not escape a quote on its way to ptxas."""
    return string(path.replace('"', "'"))


def real(value: float) -> str:
    """The nearest float32, exactly."""
    return f"{float(np.float32(value)).hex()}f"


def enum(codes: type[Enum], base: str) -> str:
    members = ", ".join(f"{code.name} = {code.value}" for code in codes)
    return f"enum {codes.__name__} : {base} {{ {members} }};"


def struct(name: str, record: np.dtype) -> str:
    """The struct that has the layout of an aligned numpy record of numbers and byte strings."""
    members = []
    for member in record.names or ():
        dtype = record[member]
        is_text = dtype.kind == "S"
        members.append(f"char {member}[{dtype.itemsize}];" if is_text else f"{TYPES[dtype]} {member};")
    return f"struct {name} {{ {' '.join(members)} }};"


def braced(values: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, values))}}}"


def constants(**values: int) -> str:
    return f"static constexpr int {', '.join(f'{name} = {int(value)}' for name, value in values.items())};"


def visitor(name: str, calls: Iterable[str]) -> str:
    """A function that calls its argument on each of a list of compile-time things."""
    body = " ".join(f"f({call});" for call in calls)
    return f"template <class F> static WARPENV_FN void {name}(F f) {{ {body} }}"
