import functools
from pathlib import Path

import pytest


@pytest.fixture
def snapshot():
    """Written by format version 1, and never to be recorded again: every release must open it."""
    return Path(__file__).parents[1] / "data/snapshot-v1.json"


@pytest.fixture
def replay(gpu_top, snapshot):
    return functools.partial(gpu_top, "--from", snapshot)
