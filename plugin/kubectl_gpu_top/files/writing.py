"""Writes files whole or not at all, and for their owner alone."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from kubectl_gpu_top.core import errors

_ANOTHER_PATH = "Choose another path."


def check_writable(path: str, inputs: Iterable[str | None] = ()) -> None:
    """Lets a long run fail before it starts, and protects the files that it reads."""
    target = Path(os.path.realpath(path))
    if os.path.isdir(target):
        raise errors.GpuTopError(f"can't write {path}: it is a directory", "Name a file.")
    if _is_special(path):
        return
    if not os.path.isdir(target.parent):
        raise errors.GpuTopError(
            f"can't write {path}: its directory does not exist", "Create it, or choose another path."
        )
    if not os.access(target.parent, os.W_OK):
        raise errors.GpuTopError(f"can't write {path}: no permission for its directory", _ANOTHER_PATH)
    if os.path.exists(target) and any(name and os.path.exists(name) and target.samefile(name) for name in inputs):
        raise errors.GpuTopError(f"won't overwrite {path}: this command reads it", _ANOTHER_PATH)


def write(path: str, data: bytes) -> None:
    """Replaces the file only with a complete one. Its mode is 0600, as it may name every tenant."""
    target = Path(os.path.realpath(path))
    try:
        if _is_special(path):  # Renaming over /dev/null or a pipe would destroy it.
            Path(path).write_bytes(data)
            return
        descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=".gpu-top-")
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            os.replace(temporary, target)
        finally:
            Path(temporary).unlink(missing_ok=True)
    except OSError as error:
        remedy = "Any earlier file of that name is unchanged. Free some space, or choose another path."
        raise errors.GpuTopError(f"can't write {path}: {error.strerror}", remedy) from error


def _is_special(path: str) -> bool:
    """Tells whether the path is a device, a pipe or the like."""
    return os.path.exists(path) and not os.path.isfile(path)
