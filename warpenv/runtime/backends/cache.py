"""The compile cache of both back ends, safe for processes that race or are killed."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock
import platformdirs

from warpenv.files import atomic_path
from warpenv.runtime.backends.caps import ToolError

_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    """WARPENV_CACHE_DIR, or the user's cache folder. It may not exist yet."""
    return Path(os.environ.get("WARPENV_CACHE_DIR") or platformdirs.user_cache_dir("warpenv")).absolute()


def fetch(inputs: Iterable[str], suffix: str, build: Callable[[], bytes]) -> Path:
    """The file that `build` makes from `inputs`, which must hold all that the build depends on.

    Raises ToolError if the folder cannot be written.
    """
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
        raise ToolError(
            f"cannot write to the kernel cache {path.parent}: {error}. "
            "WARPENV_CACHE_DIR names another folder."
        ) from error
    return path


def fetch_text(inputs: Iterable[str], build: Callable[[], str]) -> str:
    """`fetch` for a text, which is returned in place of its file."""
    path = fetch(inputs, ".txt", lambda: build().encode())
    return path.read_bytes()[:-_DIGEST_SIZE].decode()


def _is_whole(path: Path) -> bool:
    content = path.read_bytes() if path.is_file() else b""
    return hashlib.sha256(content[:-_DIGEST_SIZE]).digest() == content[-_DIGEST_SIZE:]
