"""The C++ types that a generated header defines, each under a name of its own."""

from collections.abc import Iterable
from typing import NamedTuple

from warpenv.runtime.codegen import cpp


class Member(NamedTuple):
    """A member of a generated struct."""

    type: str
    name: str  # as the author declared it
    value: str  # the expression that initialises it


class Definitions:
    """Collects lines of C++. Its names start with `_`, so that none of the author's can hide one."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def next_name(self, stem: str) -> str:
        """The name that the next definition will get."""
        return f"_{stem}{len(self.lines)}"

    def alias(self, kind: str) -> str:
        name = self.next_name("type")
        self.lines.append(f"using {name} = {kind};")
        return name

    def struct(self, stem: str, body: Iterable[str], base: str = "") -> str:
        name = self.next_name(stem)
        head = f"struct {name} : {base}" if base else f"struct {name}"
        self.lines += [f"{head} {{", *(f"  {line}" for line in body), "};"]
        return name

    def aggregate(self, stem: str, members: Iterable[Member], base: str = "") -> str:
        """A struct that `initialiser(members)` fills."""
        declarations = [f"{self.alias(member.type)} {cpp.identifier(member.name)};" for member in members]
        return self.struct(stem, declarations, base)

    def bundle(self, name: str, members: list[Member]) -> Member:
        """A member `name` that holds the named `members`, or is the lone unnamed one itself."""
        if [member.name for member in members] == [""]:
            return members[0]._replace(name=name)
        cpp.check_distinct((member.name for member in members), name)
        return Member(self.aggregate(name, members), name, initialiser(members))


def initialiser(members: Iterable[Member]) -> str:
    return cpp.braced(member.value for member in members)
