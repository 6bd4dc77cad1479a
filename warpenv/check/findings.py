"""What a check finds, and how it points at the author's source."""

import linecache
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from warpenv.declare.spec import Spec
from warpenv.errors import WarpenvError
from warpenv.files import CUDA_SRC

Level = Literal["mistake", "advice", "passed", "skipped"]
_NOT_THE_AUTHORS = (CUDA_SRC / "warpenv", Path("/usr/include"), Path("/usr/lib/gcc"))


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    message: str = ""

    def __str__(self) -> str:
        return f"{self.level:<8} {self.check:<12} {self.message}".rstrip().replace("\n", "\n" + " " * 22)


@dataclass
class Report:
    environment: str
    findings: list[Finding] = field(default_factory=list)

    @property
    def mistakes(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "mistake"]

    @property
    def advice(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "advice"]

    @property
    def verdict(self) -> str:
        count = len(self.mistakes)
        return f"{self.environment}: {count or 'no'} mistake{'s' * (count != 1)} found"

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "passed": not self.mistakes}

    def __str__(self) -> str:
        return "\n".join([*map(str, self.findings), self.verdict])


class CheckError(WarpenvError, AssertionError):
    """An environment has mistakes."""


class Place(NamedTuple):
    file: str
    line: int

    @property
    def is_authors(self) -> bool:
        """Whether it is in the rules or their includes, and not in the framework or the system."""
        if self.file.endswith(">"):
            return self.file.endswith("<code>")
        return not any(map(Path(self.file).is_relative_to, _NOT_THE_AUTHORS))

    def quoted(self, spec: Spec) -> str:
        """`file:line: the text of that line`."""
        if self.file.endswith("<code>"):
            lines = (spec.code or "").split("\n")
            return f"<code>:{self.line}: {lines[self.line - 1].strip()}"
        linecache.checkcache(self.file)
        return f"{self.file}:{self.line}: {linecache.getline(self.file, self.line).strip()}"
