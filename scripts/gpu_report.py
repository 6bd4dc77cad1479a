"""The short report that gpu_checks.py ends with, for a user to read or to send."""

import json
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate

from warpenv.bench.runner import hardware
from warpenv.runtime.backends import compilers

VERDICTS = {True: "met", False: "MISSED", None: "unknown"}
LONGEST_CAUSE = 160  # characters


def about(device: torch.device) -> dict[str, Any]:
    """The machine, without its name or its user's."""
    software = [f"Python {platform.python_version()}", f"torch {torch.__version__}", platform.machine()]
    if device.type == "cuda":
        printed = compilers.describe(compilers.nvcc(), "--version").splitlines()
        software += [line for line in printed if "release" in line]
    return {"hardware": hardware(device), "software": software, "rehearsal": device.type == "cpu"}


def heading(machine: Mapping[str, Any]) -> str:
    start = "A rehearsal, which says nothing of a GPU, on" if machine["rehearsal"] else "On"
    return f"{start} {machine['hardware']} ({'; '.join(machine['software'])})"


def last_words(record: Mapping[str, Any]) -> str:
    """The last line that a command printed, with the home folder's name left out."""
    printed = record["stderr"].strip() or record.get("stdout", "").strip()
    return printed.rpartition("\n")[2].replace(str(Path.home()), "~")[:LONGEST_CAUSE]


def summary(paths: Sequence[Path]) -> str:
    """Markdown, from the JSON files of the parts. Parts that ran on different machines are kept apart."""
    by_machine: dict[str, dict[str, Any]] = {}
    for path in paths:
        part = json.loads(path.read_text(encoding="utf-8"))
        by_machine.setdefault(heading(part), {})[path.stem] = part
    return "\n".join(f"## {title}\n\n{_tables(parts)}\n" for title, parts in by_machine.items())


def _tables(parts: Mapping[str, Any]) -> str:
    counts, failures, targets = [], [], []
    for name, part in parts.items():
        failed = {job: record for job, record in part["commands"].items() if not record["passed"]}
        counts.append(f"{name} {len(part['commands']) - len(failed)} of {part['planned']}")
        failures += [f"- FAILED {job}: {last_words(record)}" for job, record in failed.items()]
        targets += [[each["target"], each["measured"], VERDICTS[each["met"]]] for each in part["targets"]]
    sections = [f"Commands that passed: {', '.join(counts)}.", "\n".join(failures)]
    if targets:
        headers = ["target, as set for an H100", "measured", "verdict"]
        sections.append(tabulate(targets, headers, "github", disable_numparse=True))
    return "\n\n".join(filter(None, sections))
