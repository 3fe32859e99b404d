"""The directory that keeps tools and images from one run to the next."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

PROJECT = Path(__file__).resolve().parents[2]


def root() -> Path:
    path = Path(os.environ.get("GPU_TOP_LAB_CACHE") or "~/.cache/gpu-top-lab").expanduser().resolve()
    path.mkdir(parents=True, exist_ok=True)
    return path


@contextlib.contextmanager
def lock(name: str) -> Iterator[IO[str]]:
    """Excludes other processes, until the file is closed here and in every child that was given it."""
    with (root() / f"{name}.lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"lab: waiting for the process that holds {file.name}", file=sys.stderr)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def entry(name: str, make: Callable[[Path], object], key: str = "") -> Path:
    """A directory that `make` fills, unless an earlier call with the same key has completed it.

    It is filled in place, because conda environments cannot be moved. A new key replaces the old content,
    so the cache does not grow with every edit.
    """
    directory = root() / name
    stamp = root() / f"{name}.key"
    with lock(name):
        if not (directory.is_dir() and stamp.exists() and stamp.read_text() == key):
            print(f"lab: preparing {name}", file=sys.stderr)
            stamp.unlink(missing_ok=True)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            make(directory)
            stamp.write_text(key)
    return directory


def digest(*inputs: Path | str) -> str:
    """A key that changes with the strings, and with the names and content of the files at or below the paths."""
    sha = hashlib.sha256()
    for item in inputs:
        if isinstance(item, str):
            sha.update(item.encode())
            continue
        for file in [item, *sorted(item.rglob("*"))]:
            if file.is_file() and not any(part.endswith(("__pycache__", ".egg-info")) for part in file.parts):
                sha.update(bytes(file.relative_to(item.parent)) + b"\0" + file.read_bytes())
    return sha.hexdigest()
