"""Parses the probe's command line. Only the client writes it, always as `--flag=value`."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Options:
    host_root: Path = Path("/")
    driver_root: str | None = None
    kubelet_root: str | None = None
    duration: float = 0.0
    interval: float = 5.0
    timeout: float = 20.0
    stream: bool = False
    cmdline: bool = False
    slow_readings: bool = True  # Only an audit needs them.
    ranks: bool = False
    stacks: bool = False
    stacks_pod: list[str] | None = None  # With None, the stacks of every GPU process are read.

    @property
    def follows_work(self) -> bool:
        """Tells whether to read `Effort` and `Progress`. They need a window, and a quick stream shows neither."""
        return self.duration > 0 and (self.slow_readings or self.ranks or not self.stream)


def parse(arguments: Sequence[str]) -> Options:
    parser = argparse.ArgumentParser(
        "python3 -m gpu_probe",
        description="Print this machine's GPUs as framed JSON.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--host-root", type=Path, help="where the node's / is mounted")
    add("--driver-root", help="the node's directory under which the NVIDIA driver is installed")
    add("--kubelet-root", help="the kubelet's --root-dir on the node")
    add("--duration", type=float, help="seconds to keep sampling; 0 takes one sample")
    add("--interval", type=_positive, help="seconds between samples")
    add("--timeout", type=_positive, help="seconds after which a silent source is given up")
    add("--stream", action="store_true", help="report every sample, however many there are")
    add("--cmdline", action="store_true", help="also report command lines, which may hold secrets")
    add("--quick", dest="slow_readings", action="store_false", help="leave out slow readings, such as error counters")
    add("--ranks", action="store_true", help="also report ranks, which are numbers in processes' environments")
    add("--stacks", action="store_true", help="also report Python stacks, which are read from processes' memory")
    add("--stacks-pod", action="append", metavar="UID", help="read stacks only in this pod; may be repeated")
    return parser.parse_args(arguments, Options())


def _positive(text: str) -> float:
    if not (value := float(text)) > 0:
        raise argparse.ArgumentTypeError("must be more than 0")
    return value
