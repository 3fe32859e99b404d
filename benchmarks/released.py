"""The released commit, installed beside the working tree, for the benchmarks that compare the two."""

import re
import subprocess
import sys
from pathlib import Path

from gpu_probe import framing
from tests.lab import cache

COMMIT = "935c623"


def command() -> Path:
    """Returns its executable. The first call needs the project's git history and a package index."""
    return _installed() / "venv/bin/kubectl-gpu_top"


def source() -> Path:
    """Returns its source tree, from which its probe image is built."""
    return _installed() / "source"


def _installed() -> Path:
    return cache.entry("released", _install, f"{COMMIT} {framing.VERSION} {sys.version}")


def _install(directory: Path) -> None:
    tree, venv = directory / "source", directory / "venv"
    tree.mkdir()
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=cache.PROJECT)
    subprocess.run(["tar", "--extract", "--directory", tree], input=archive, check=True)
    _use_todays_format(tree / "gpu_probe")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "--quiet", "--disable-pip-version-check", tree], check=True)


def _use_todays_format(probe: Path) -> None:
    """Gives the released code today's format number, so that it accepts the lab's probe image and simulated logs."""
    for file in (probe / "framing.py", probe / "loader.py"):
        file.write_text(re.sub(r"(?m)(^VERSION = |GPU-TOP/)\d+", rf"\g<1>{framing.VERSION}", file.read_text()))
