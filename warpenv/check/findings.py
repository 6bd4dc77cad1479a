"""What the checks find, and the report that sums it up."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from warpenv.errors import WarpenvError

Level = Literal["mistake", "advice", "passed", "skipped", "unfinished"]
Result = tuple[Level, str]  # a finding that has yet to get its check's name

CHECKS = (
    "faults",
    "warnings",
    "repeats",
    "numbers",
    "outputs",
    "resets",
    "observing",
    "order",
    "races",
    "interpreter",
    "reference",
    "nvcc",
    "gpu",
    "loops",
    "vectorising",
)
PYTHON_CHECKS = ("interpreter", "loops")  # rules in C++ have no such checks, and do not count them as skipped


@dataclass(frozen=True)
class Finding:
    """One thing that one check has to say.

    A check is `skipped` if it was left out, does not apply, or needs what this machine lacks. It is
    `unfinished` if it should have run and could not, as when a compiler hits its cap.
    """

    check: str
    level: Level
    message: str = ""

    def __str__(self) -> str:
        columns = f"{self.level:<10} {self.check:<12} "
        return (columns + self.message.replace("\n", "\n" + " " * len(columns))).rstrip()


@dataclass
class Report:
    """Every finding about one environment. Printing it gives what `warpenv check` prints."""

    environment: str
    findings: list[Finding] = field(default_factory=list)

    @property
    def mistakes(self) -> list[Finding]:
        """What is wrong with the environment."""
        return self._at_level("mistake")

    @property
    def advice(self) -> list[Finding]:
        """What may be meant, or only costs speed."""
        return self._at_level("advice")

    @property
    def unfinished(self) -> list[Finding]:
        """The checks that should have run and could not, each with its reason."""
        return self._at_level("unfinished")

    @property
    def skipped(self) -> list[str]:
        """The names of the checks that were not tried, those after a fault included."""
        tried = {finding.check for finding in self.findings if finding.level != "skipped"}
        told = {finding.check for finding in self.findings}
        return [name for name in CHECKS if name not in tried and (name in told or name not in PYTHON_CHECKS)]

    @property
    def passed(self) -> bool:
        """Whether there is no mistake and no unfinished check. It says nothing of those in `skipped`."""
        return not self.mistakes and not self.unfinished

    @property
    def verdict(self) -> str:
        """One line that counts the mistakes, and names every check that did not run."""
        parts = []
        if self.mistakes:
            count = len(self.mistakes)
            parts.append("1 mistake found" if count == 1 else f"{count} mistakes found")
        if self.unfinished:
            parts.append(f"could not finish: {', '.join(finding.check for finding in self.unfinished)}")
        if self.passed:
            parts.append("no mistakes found")
        if self.skipped:
            parts.append(f"not checked: {', '.join(self.skipped)}")
        return f"{self.environment}: {'; '.join(parts)}"

    def to_dict(self) -> dict[str, Any]:
        """The report as `--json` prints it: `environment`, `findings`, `passed` and `skipped`."""
        return {**asdict(self), "passed": self.passed, "skipped": self.skipped}

    def __str__(self) -> str:
        return "\n".join([*map(str, self.findings), self.verdict])

    def _at_level(self, level: Level) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == level]


class CheckError(WarpenvError, AssertionError):
    """An environment has mistakes, or a check of it could not finish."""
