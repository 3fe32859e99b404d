"""Real Python programs for the sample cluster's pods, so that their stacks can be read.

`workspace` holds the jobs' own code. `site-packages` holds stand-ins for their libraries, which only pass time.
"""

import base64
import io
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.lab.images import STOCK_IMAGE
from tests.lab.tools import PYTHON_VERSION

_PLACES = {
    "workspace": "workspace",
    "site-packages": f"usr/local/lib/python{PYTHON_VERSION}/site-packages",
    "bin": "usr/local/bin",
}
_UNPACK = 'echo "$PROGRAMS" | base64 -d | tar -xz -C / && cd /workspace && exec "$@"'


def pod_options(command: Sequence[str], env: Mapping[str, str]) -> dict:
    """Returns the options of `pod_manifest` for a pod that runs `command` among these programs."""
    return {
        "image": STOCK_IMAGE,
        "command": ["sh", "-c", _UNPACK, "sh", *command],
        "env": {**env, "PROGRAMS": _archive(), "PYTHONUNBUFFERED": "1"},
    }


def _archive() -> str:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for directory, place in _PLACES.items():
            archive.add(Path(__file__).with_name(directory), place)
    return base64.b64encode(packed.getvalue()).decode()
