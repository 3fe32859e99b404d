"""What `make dist` builds, kept until a source changes."""

import sys
from importlib import metadata
from pathlib import Path

from scripts import frozen
from tests.lab import PROBE_IMAGE, cache
from tests.lab.errors import output_of

URL_BASE = "https://example.com/releases"
_SOURCES = ("gpu_probe", "plugin", "scripts", "setup.cfg", "LICENSE")


def directory() -> Path:
    def build(output: Path) -> None:
        flags = [f"--default-image={PROBE_IMAGE}", f"--url-base={URL_BASE}", f"--output={output}"]
        output_of("env", f"PYTHONPATH={cache.PROJECT}", sys.executable, "-m", "scripts.dist", *flags)

    libraries = sorted(f"{each.name}=={each.version}" for each in metadata.distributions())
    return cache.entry("dist", build, cache.digest(*(cache.PROJECT / name for name in _SOURCES), *libraries))


def executable(home: Path) -> Path:
    """A copy in a directory of its own, as a user would have it."""
    copy = home / frozen.NAME
    copy.write_bytes((directory() / frozen.NAME).read_bytes())
    copy.chmod(0o755)
    return copy
