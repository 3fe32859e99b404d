"""Fetches from conda-forge the Pythons whose stacks the tests read."""

import sys
from pathlib import Path

from tests.lab import tools
from tests.lab.errors import LabError

SUPPORTED = ("3.10", "3.11", "3.12", "3.13", "3.14")
TOO_OLD, FREE_THREADED = "3.9", "3.14t"
ALL = (*SUPPORTED, TOO_OLD, FREE_THREADED)


def prefix(version: str) -> Path:
    """The directory in which this Python is installed."""
    number = version.removesuffix("t")
    specs = [f"python={number}"]
    if number in ("3.13", "3.14"):
        specs.append(f"python_abi={number}=*_cp{version.replace('.', '')}")
    return tools.conda_environment(f"python-{version}", *specs)


def fetch() -> None:
    for version in ALL:
        try:
            prefix(version)
        except LabError as error:
            print(f"lab: the tests of stacks on Python {version} will be skipped: {error}", file=sys.stderr)
