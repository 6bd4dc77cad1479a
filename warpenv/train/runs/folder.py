"""A run's folder: telling the files that a run wrote from all others, and replacing only those.

A file is known by its content, since a name such as `config.yaml` says nothing of who wrote it.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import filelock
import yaml

from warpenv.errors import option
from warpenv.files import atomic_path
from warpenv.report import REPORT_FILES, report_files_in
from warpenv.train.runs import checkpoint
from warpenv.train.runs.checkpoint import Checkpoint
from warpenv.train.runs.metrics import (
    MARK,
    EventLog,
    Metrics,
    as_lines,
    as_record,
    parse_record,
    read_lines,
    read_metrics,
)
from warpenv.yaml_text import parse_yaml

METRICS, EVENTS, CURVES = "metrics.jsonl", "tensorboard", "curves.png"
RUN_FILE_NAMES = ("config.yaml", "config.resolved.yaml")  # the second where the user has taken the first
RUN_FILE_VERSION = 1
RELEASED_CURVES_SIZES = ((1080, 503), (1080, 504))  # unmarked; matplotlib's versions round differently
HEAD_BYTES = 1 << 20  # how far into a file its mark is sought
_LEFT_BY_A_KILL = re.compile(r"\.partial-[0-9a-f]{12}\.\w+")


class RunFolder:
    """Writes one run into `path`. The files of an earlier run stay as they are until the first `save`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._run_file: dict[str, Any] = {}
        self._kept: list[dict[str, Any]] = []  # of the metrics log, where the run is resumed
        self._resumed_at: int | None = None
        self._logs: tuple[TextIO, EventLog] | None = None  # open from the first `save` on
        self._unlogged: list[Metrics] = []

    @contextmanager
    def claimed(self, resume: bool, overwrite: bool, report_files: Iterable[str]) -> Iterator[None]:
        """Hold the folder for this run, whose report may write the `report_files`.

        Raises ValueError if another run is writing to it, if it holds a run that is neither resumed nor
        overwritten, or if this run would have to replace a file that no run wrote.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise ValueError(f"another run is writing to {self.path}") from None
        with lock:
            own = self.own_files()
            if own and not (resume or overwrite):
                raise ValueError(
                    f"{self.path} already holds a run ({', '.join(own)}): "
                    f"continue it with {option('resume=True', '--resume')}, "
                    f"replace it with {option('overwrite=True', '--overwrite')}, or choose another folder"
                )
            needed = [checkpoint.FILE_NAME, self.run_file_name(), METRICS, CURVES, *report_files]
            in_the_way = [name for name in needed if name not in own and (self.path / name).exists()]
            if (self.path / EVENTS).is_file():
                in_the_way.append(EVENTS)
            if in_the_way:
                raise ValueError(
                    f"the run would replace {', '.join(in_the_way)} in {self.path}, which no run wrote: "
                    "move that away, or choose another folder"
                )
            try:
                yield
            finally:
                self.close_log()

    def own_files(self) -> list[str]:
        """The names of the files here that a run wrote, apart from TensorBoard's events."""
        path = self.path
        has_checkpoint = _has_mark(path / checkpoint.FILE_NAME, checkpoint.HEADER_KEY.encode())
        lines = read_lines(path / METRICS) if (path / METRICS).is_file() else []
        has_metrics = any(map(parse_record, lines))
        if not has_checkpoint and not has_metrics:
            return []
        # Beside the one, the other is the run's even if a crash has left nothing in it to know it by.
        own = {
            checkpoint.FILE_NAME: has_checkpoint or not _is_safetensors(path / checkpoint.FILE_NAME),
            METRICS: has_metrics or _is_torn_log(path / METRICS),
            CURVES: _is_curves(path / CURVES),
        }
        # Once a run has stepped aside to the second name, the first is the user's whatever it holds.
        users, aside = RUN_FILE_NAMES
        own[aside] = _is_untouched_run_file(path / aside)
        own[users] = not own[aside] and _is_untouched_run_file(path / users)
        own |= dict.fromkeys(report_files_in(path), True)
        return [name for name, is_own in own.items() if is_own and (path / name).is_file()]

    def run_file_name(self) -> str:
        """The name under which the run's settings are, or will be, written."""
        usual, aside = RUN_FILE_NAMES
        own = self.own_files()
        taken = (self.path / usual).exists() and usual not in own
        return aside if taken or aside in own else usual

    def begin(self, run_file: dict[str, Any], resumed_at: int | None) -> None:
        """Say what is being trained, and from which step if it is resumed. Nothing is written yet."""
        self._run_file, self._resumed_at = run_file, resumed_at
        if resumed_at is not None:
            self._kept = [
                record for record in read_metrics(self.path / METRICS) if record["steps"] <= resumed_at
            ]

    def save(self, state: Checkpoint) -> Path:
        """Write the checkpoint. The first time, and only then, clear away what it has made out of date."""
        path = self.path / checkpoint.FILE_NAME
        if self._logs is not None:
            state.save(path)
            return path
        outdated = self._outdated()
        events = self._replace_run(state)
        self._logs = (self.path / METRICS).open("a", encoding="utf-8", buffering=1), events
        for each in outdated:
            each.unlink(missing_ok=True)
        return path

    def _outdated(self) -> list[Path]:
        """The files of the earlier run that nothing is written over."""
        own = self.own_files()
        outdated = [self.path / name for name in (CURVES, *REPORT_FILES) if name in own]
        outdated += [each for each in self.path.iterdir() if _LEFT_BY_A_KILL.fullmatch(each.name)]
        if self._resumed_at is None and own:
            outdated += [each for each in self._event_files() if _has_mark(each, b"speed/agent_steps_per_s")]
        return outdated

    def _replace_run(self, state: Checkpoint) -> EventLog:
        """Write the logs so far, the run file and the checkpoint. Only then does any replace an old file."""
        records = [*self._kept, *map(as_record, self._unlogged)]
        settings = _stamped(yaml.safe_dump(self._run_file, sort_keys=False))
        with ExitStack() as on_failure:
            on_failure.callback(self._remove_events_except, self._event_files())
            events = EventLog(self.path / EVENTS, self._resumed_at or 0)
            on_failure.callback(events.close)
            for metrics in self._unlogged:
                events.write(metrics)
            with (
                atomic_path(self.path / self.run_file_name()) as run_file,
                atomic_path(self.path / METRICS) as log,
            ):
                run_file.write_text(settings, encoding="utf-8")
                log.write_text(as_lines(records), encoding="utf-8")
                state.save(self.path / checkpoint.FILE_NAME)
            on_failure.pop_all()
        return events

    def _event_files(self) -> set[Path]:
        return set((self.path / EVENTS).glob("events.out.tfevents.*"))

    def _remove_events_except(self, earlier: set[Path]) -> None:
        for each in self._event_files() - earlier:
            if f".{os.getpid()}." in each.name:  # another process may log here too
                each.unlink()

    def log(self, metrics: Metrics) -> None:
        """Add an iteration's metrics to the logs. Before the first `save`, they wait in memory."""
        if self._logs is None:
            self._unlogged.append(dict(metrics))
            return
        lines, events = self._logs
        lines.write(as_lines([as_record(metrics)]))
        events.write(metrics)

    def curves_path(self) -> Path:
        """Where the curves go. Raises ValueError if another file has taken their name during the run."""
        path = self.path / CURVES
        if path.exists() and not _is_curves(path):
            raise ValueError(
                f"the run is saved, but its curves would replace {path}, which no run wrote: "
                "move that away, and resume the run to draw them"
            )
        return path

    def close_log(self) -> None:
        """Write out what the logs still buffer."""
        if self._logs is not None:
            lines, events = self._logs
            with lines:
                events.close()


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def _has_mark(path: Path, mark: bytes) -> bool:
    return mark in _head(path)


def _is_safetensors(path: Path) -> bool:
    return _head(path)[8:10] == b'{"'  # after the length of its header


def _is_torn_log(path: Path) -> bool:
    """Whether a metrics log is empty, zeroed, or was cut short in its first record."""
    start = _head(path).strip(b"\0\r\n")
    return b'{"version"'.startswith(start[:10]) and b"}" not in start


def _is_curves(path: Path) -> bool:
    picture = _head(path)
    if f"Author\0{MARK['Author']}".encode() in picture:
        return True
    width, height = int.from_bytes(picture[16:20]), int.from_bytes(picture[20:24])  # in a PNG's first chunk
    return b"Matplotlib" in picture and (width, height) in RELEASED_CURVES_SIZES


def _stamped(text: str) -> str:
    """A run file's text under a first line that shows whether anyone has edited it since."""
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"# Written by warpenv train (version {RUN_FILE_VERSION}, sha256 {digest})\n{text}"


def _is_untouched_run_file(path: Path) -> bool:
    text = _head(path).decode(errors="replace")
    if text == _stamped(text.partition("\n")[2]):
        return True
    # The first release wrote no stamp, but spelled every setting out, just as PyYAML lays them out.
    with suppress(ValueError, KeyError, TypeError):
        contents = parse_yaml(text)
        spelled_out = {"speed", "checkpoint_seconds", "forced_critic_stride"} <= set(contents["train"])
        return spelled_out and text == yaml.safe_dump(contents, sort_keys=False)
    return False
