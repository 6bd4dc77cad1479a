"""Lines of the author's source, and how an address in a compiled kernel leads to one."""

import linecache
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from warpenv.declare.spec import Spec
from warpenv.files import CUDA_SRC
from warpenv.runtime.backends import compilers
from warpenv.runtime.backends.caps import ToolError

_NOT_THE_AUTHORS = (CUDA_SRC / "warpenv", Path("/usr/include"), Path("/usr/lib/gcc"))
_ADDRESS = re.compile(r"^(0x[0-9a-f]+)\n", re.MULTILINE)
_FRAME = re.compile(r"^(?P<function>.*)\n(?P<file>.*):(?P<line>\d+|\?).*$", re.MULTILINE)


class Place(NamedTuple):
    """A line of a source file. Rules given as a string are in the file `<code>`."""

    file: str
    line: int

    @property
    def is_authors(self) -> bool:
        """Whether it is in the rules or their includes, and not in the framework or the system."""
        if not self.line:
            return False
        if self.file.endswith(">"):
            return self.file.endswith("<code>") or "<ipython-input-" in self.file
        return not any(Path(self.file).is_relative_to(folder) for folder in _NOT_THE_AUTHORS)

    def text(self, spec: Spec) -> str:
        """What stands on the line."""
        if self.file.endswith("<code>"):
            lines = dict(enumerate((spec.code or "").split("\n"), 1))
            return lines.get(self.line, "").strip()
        linecache.checkcache(self.file)
        return linecache.getline(self.file, self.line).strip()

    def quoted(self, spec: Spec) -> str:
        """`file:line: the text of that line`."""
        file = "<code>" if self.file.endswith("<code>") else self.file
        return f"{file}:{self.line}: {self.text(spec)}"


class Frame(NamedTuple):
    """One of the functions that an instruction is in; with inlining there are several."""

    function: str
    place: Place


def locate(library: Path, offsets: Iterable[int]) -> dict[int, list[Frame]]:
    """The frames at each offset into a library, innermost first. Raises ToolError without addr2line."""
    addresses = [hex(offset) for offset in set(offsets)]
    if not addresses:
        return {}
    if not shutil.which("addr2line"):
        raise ToolError("addr2line was not found. Install binutils (`apt install binutils`).")
    options = ["--addresses", "--inlines", "--functions", "--demangle"]
    _, *pieces = _ADDRESS.split(compilers.run(["addr2line", *options, "-e", str(library), *addresses]))
    return {int(address, 16): _frames(text) for address, text in zip(pieces[::2], pieces[1::2], strict=True)}


def _frames(printed: str) -> list[Frame]:
    return [
        Frame(function, Place(file, 0 if line == "?" else int(line)))
        for function, file, line in _FRAME.findall(printed)
    ]
