"""A simulated NVIDIA driver: a real libnvidia-ml.so.1 for the real nvidia-ml-py to load.

    library = nvml.install(directory, nvml.Driver(cards=nvml.cards(8, "A100")))

A real process uses a simulated device by having this in its environment, comma-separated for several devices:

    SIM_USE=<target>:<memory MiB>:<utilisation %>[:<encoder %>]

The target is a card's or a slice's UUID, or `granted` for every device that the device plugin ids in the process's
SIM_GRANTED name. Children inherit the variable and count too, so a shell wrapper should `exec` its command.
"""

import os
import tempfile
import time
from pathlib import Path

from tests.sim import compiler, config
from tests.sim.hardware import Card, Driver, Process, Slice
from tests.sim.models import cards

__all__ = ["CONFIG_NAME", "Card", "Driver", "Process", "Slice", "cards", "install"]

CONFIG_NAME = "nvml-sim.conf"


def install(directory: Path | str, driver: Driver) -> Path:
    """Put the library and its configuration in a directory, and return the library's path.

    Installing again changes the readings of processes that have it loaded. They keep the symbols they started with.
    """
    missing = [*driver.missing, *(["nvmlDeviceGetRunningProcessDetailList"] if driver.early_535 else [])]
    code = compiler.build(missing).read_bytes()
    library = Path(directory, compiler.SONAME)
    library.parent.mkdir(parents=True, exist_ok=True)
    _replace(library.with_name(CONFIG_NAME), config.render(driver).encode(), mode=0o644)
    if not library.exists() or library.read_bytes() != code:
        _replace(library, code, mode=0o755)
    return library


def _replace(path: Path, content: bytes, mode: int) -> None:
    """Swap in a new file, because writing into a mapped library crashes the processes that use it."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        file.write(content)
    os.chmod(file.name, mode)
    # The library watches inode and time. Inodes are reused, and the kernel's own stamps are milliseconds coarse.
    os.utime(file.name, ns=(time.time_ns(), time.time_ns()))
    os.replace(file.name, path)
