"""Places in the author's source, and the refusals that point at them."""

import linecache
from dataclasses import dataclass

from warpenv.errors import RulesError


class Unsupported(Exception):
    """Correct Python that rules cannot use. The message says what to write instead."""


@dataclass(frozen=True)
class Position:
    """A stretch of one line, and the call that led to it."""

    file: str
    function: str
    line: int
    start: int  # in bytes of UTF-8, as the parser counts
    end: int | None  # None where it runs on to further lines
    caller: "Position | None"

    @property
    def text(self) -> str:
        """The whole line, without its indentation."""
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.text}"

    def underlined(self) -> str:
        """The place as a traceback shows it."""
        line = linecache.getline(self.file, self.line).rstrip().encode()
        before = line[: self.start].decode(errors="replace").lstrip()
        marked = line[self.start : self.end].decode(errors="replace")
        heading = f'  File "{self.file}", line {self.line}, in {self.function}'
        return f"{heading}\n    {self.text}\n    {' ' * len(before)}{'^' * max(1, len(marked))}"


def refusal(error: Exception, position: Position | None) -> RulesError:
    """The error that a user sees for what was raised while the rules at `position` were being translated."""
    places: list[str] = []
    while position is not None:
        places.insert(0, position.underlined())
        position = position.caller
    reason = str(error) if isinstance(error, Unsupported) else f"{type(error).__name__}: {error}"
    return RulesError("\n".join(["the rules cannot be compiled", *places, reason]))
