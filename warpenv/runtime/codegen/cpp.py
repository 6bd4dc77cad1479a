"""Users' names and numbers as C++ text."""

import re
from collections.abc import Iterable

import numpy as np

# Keywords, and the macros of C's headers that read like ordinary names.
_RESERVED_TEXT = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t class compl
const const_cast constexpr continue decltype default delete do double dynamic_cast else enum explicit export
extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr
operator or or_eq private protected public register reinterpret_cast return short signed sizeof static
static_assert static_cast struct switch template this thread_local throw true try typedef typeid typename
union unsigned using virtual void volatile wchar_t while xor xor_eq
EOF INFINITY NAN NULL assert errno linux unix
"""
_RESERVED = frozenset(_RESERVED_TEXT.split())


def identifier(name: str) -> str:
    """The name in a kernel: other characters become `_`, a keyword gains one, and it starts with a letter."""
    word = re.sub(r"\W", "_", name, flags=re.ASCII)
    return f"{word}_" if word in _RESERVED else word if word[:1].isalpha() else f"n{word}"


def check_distinct(names: Iterable[str], owner: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        word = identifier(name)
        if word in seen:
            raise ValueError(
                f"{owner}: {seen[word]!r} and {name!r} would both be called {word} in the kernel"
            )
        seen[word] = name


def string(text: str) -> str:
    escaped = re.sub(
        rb"[^\w ./\[\]-]", lambda byte: b"\\%03o" % byte[0][0], text.encode(errors="surrogateescape")
    )
    return f'"{escaped.decode()}"'


def real(value: float) -> str:
    """The nearest float32, exactly."""
    return f"{float(np.float32(value)).hex()}f"
