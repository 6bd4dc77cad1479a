"""The one translation unit that a compiler is given."""

import re
from pathlib import Path

from warpenv.errors import CompileError
from warpenv.files import CUDA_SRC
from warpenv.runtime.codegen import cpp, guards, header
from warpenv.runtime.plan.layout import Layout

FRAMEWORK_HEADERS = CUDA_SRC / "warpenv"
GENERATED_HEADER = Path("<generated header>")
CODE = Path("<code>")  # stands for the file of a Spec's `code`
_INCLUDE = re.compile(r'[ \t]*#[ \t]*include[ \t]*"([^"]+)"')
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)


def assemble(layout: Layout, debug: bool = False) -> str:
    """The generated header, the rules and the entry points, with quoted includes pasted in.

    The text alone then decides a build, so it is the cache's key, and no path reaches a command line.
    `#line` keeps errors and debuggers pointing at the real files.
    """
    paster, spec = _Paster(), layout.spec
    generated = paster.text(header.generate(layout, debug), GENERATED_HEADER)
    rules = paster.file(Path(spec.source)) if spec.source else paster.text(spec.code or "", CODE)
    entry_points = paster.file(FRAMEWORK_HEADERS / "engine" / "entry.cuh")
    stop_at_fault = f"#define WARPENV_STOP_AT_FAULT {int(debug or paster.met_open_loop)}"
    return "\n".join([stop_at_fault, generated, rules, entry_points])


class _Paster:
    def __init__(self) -> None:
        self.met_open_loop = False  # in the author's files
        self.closed: set[Path] = set()  # files being pasted, and those marked `#pragma once`

    def file(self, path: Path) -> str:
        path = path.resolve()
        if path in self.closed:
            return ""
        try:
            text = read_rules(path)
        except OSError as error:
            raise CompileError(f"cannot read the kernel source {path}: {error.strerror}") from error
        self.closed.add(path)
        pasted = self.text(_ONCE.sub("", text), path)
        if not _ONCE.search(text):
            self.closed.remove(path)
        return pasted

    def text(self, text: str, path: Path) -> str:
        if path != GENERATED_HEADER and not path.is_relative_to(FRAMEWORK_HEADERS):
            self.met_open_loop |= guards.has_open_loop(text)
            text = guards.guard_divisions(text)
        name = cpp.file_name(str(path))
        lines = [f"#line 1 {name}"]
        for number, line in enumerate(text.split("\n"), 1):
            if included := included_file(line, path):
                lines += [self.file(included), f"#line {number + 1} {name}"]
            else:
                lines.append(line)
        return "\n".join(lines)


def read_rules(path: Path) -> str:
    """The text of a kernel file, which is the same under any line ending and with or without a BOM."""
    return path.read_text(encoding="utf-8-sig", errors="replace")


def included_file(line: str, includer: Path) -> Path | None:
    """The file that `line` includes in quotes, from beside the includer or the shipped kernels."""
    if include := _INCLUDE.match(line):
        for folder in (includer.parent, CUDA_SRC):
            if (folder / include[1]).is_file():
                return folder / include[1]
    return None
