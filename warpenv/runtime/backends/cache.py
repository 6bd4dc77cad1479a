"""The compile cache of both back ends, safe for processes that race or are killed."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock
import platformdirs

from warpenv.errors import CompileError
from warpenv.files import atomic_path

_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("WARPENV_CACHE_DIR") or platformdirs.user_cache_dir("warpenv")).absolute()


def fetch(inputs: Iterable[str], suffix: str, build: Callable[[], bytes]) -> Path:
    """The file that `build` makes from `inputs`, which must hold all that the build depends on."""
    path = folder() / (hashlib.sha256("\0".join(inputs).encode()).hexdigest()[:32] + suffix)
    try:
        if not _is_whole(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(path.with_suffix(".lock")):
                if not _is_whole(path):
                    binary = build()
                    with atomic_path(path) as temporary:
                        # Loaders of ELF files ignore what follows the last section.
                        temporary.write_bytes(binary + hashlib.sha256(binary).digest())
    except OSError as error:
        raise CompileError(
            f"cannot write to the kernel cache {path.parent}: {error}. "
            "WARPENV_CACHE_DIR names another folder."
        ) from error
    return path


def _is_whole(path: Path) -> bool:
    content = path.read_bytes() if path.is_file() else b""
    return hashlib.sha256(content[:-_DIGEST_SIZE]).digest() == content[-_DIGEST_SIZE:]
