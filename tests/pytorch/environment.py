"""Keeps PyTorch in an environment of its own in the lab's cache. Run this module to install it."""

import sys
from pathlib import Path

from tests.lab import cache
from tests.lab.errors import output_of

_NAME = "pytorch"
_REQUIREMENTS = ("torch==2.13.0", "setproctitle")
_KEY = " ".join(_REQUIREMENTS)


def install() -> None:
    def create(directory: Path) -> None:
        output_of(sys.executable, "-m", "venv", directory)
        # Few of its modules are ever imported, so only those are compiled, by their first import.
        output_of(directory / "bin/python", "-m", "pip", "install", "--no-compile", *_REQUIREMENTS)

    cache.entry(_NAME, create, _KEY)


def installed_python() -> Path | None:
    """No test installs PyTorch by itself, since a build for CUDA takes several gigabytes."""
    stamp, python = cache.root() / f"{_NAME}.key", cache.root() / _NAME / "bin/python"
    return python if python.exists() and stamp.exists() and stamp.read_text() == _KEY else None


if __name__ == "__main__":
    install()
