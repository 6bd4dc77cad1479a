"""The one translation unit that a compiler is given."""

import re
from pathlib import Path

from warpenv.errors import CompileError
from warpenv.files import CUDA_SRC
from warpenv.runtime.codegen import cpp, header
from warpenv.runtime.layout import Layout

_INCLUDE = re.compile(r'[ \t]*#[ \t]*include[ \t]*"([^"]+)"')
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)


def assemble(layout: Layout, debug: bool = False) -> str:
    """The generated header, the rules and the entry points, with quoted includes pasted in.

    The text alone then decides a build, so it is the cache's key, and no path reaches a command line.
    `#line` keeps errors and debuggers pointing at the real files.
    """
    paster, spec = _Paster(), layout.spec
    return "\n".join(
        [
            paster.text(header.generate(layout, debug), Path("<generated header>")),
            paster.text(spec.code or "", Path("<code>"))
            if spec.source is None
            else paster.file(Path(spec.source)),
            paster.file(CUDA_SRC / "warpenv/engine/entry.cuh"),
        ]
    )


class _Paster:
    def __init__(self) -> None:
        self.closed: set[Path] = set()  # files being pasted, and those marked `#pragma once`

    def file(self, path: Path) -> str:
        path = path.resolve()
        if path in self.closed:
            return ""
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise CompileError(f"cannot read the kernel source {path}: {error.strerror}") from error
        self.closed.add(path)
        pasted = self.text(_ONCE.sub("", text), path)
        if not _ONCE.search(text):
            self.closed.remove(path)
        return pasted

    def text(self, text: str, path: Path) -> str:
        name = cpp.string(str(path).replace('"', "'"))  # nvcc does not escape a quote on its way to ptxas
        lines = [f"#line 1 {name}"]
        for number, line in enumerate(text.split("\n"), 1):
            include = _INCLUDE.match(line)
            found = include and [
                file for file in (path.parent / include[1], CUDA_SRC / include[1]) if file.is_file()
            ]
            lines += [self.file(found[0]), f"#line {number + 1} {name}"] if found else [line]
        return "\n".join(lines)
