"""Where the captures are. Tests that need them are skipped where they aren't."""

import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3] / "shared" / "captures"

needed = pytest.mark.skipif(not ROOT.is_dir() or sys.platform != "linux", reason="needs Linux and ../shared/captures")
