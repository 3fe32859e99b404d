"""Holds what the user asked of the probes, and turns it into their arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

STOCK_IMAGE = "docker.io/library/python:3.12-slim"  # The name is given in full, since CRI-O can refuse a short one.
DEFAULT_IMAGE: str | None = None  # An executable that was built with one sets it at its start.
Origin = Literal["flag", "variable", "namespace", "fallback", "executable", "default"]
_BASE_TIMEOUT_SECONDS = 90
# The Job controller makes 20 requests a second, and needs several per Job.
_SECONDS_PER_JOB = 0.4
_SECONDS_PER_POD = 0.1
_SOURCE_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class Options:
    """The probe flags."""

    image: str | None = None
    stock_image: str = STOCK_IMAGE
    image_pull_secret: tuple[str, ...] = ()
    image_pull_policy: str | None = None
    runtime_class: str | None = None
    service_account: str | None = None
    probe_namespace: str | None = None
    driver_root: str | None = None
    kubelet_root: str | None = None
    timeout: float | None = None
    launcher: Literal["auto", "jobs", "pods"] = "auto"
    cmdline: bool = False
    slow_readings: bool = False  # These are the error counters, which only findings need.
    ranks: bool = False  # Ranks are taken from processes' environments.
    stacks: bool = False  # Stacks are read from processes' memory.
    stack_pods: Mapping[str, Sequence[str]] | None = None  # By node, the UIDs of the only pods to read them in.
    chosen_by: Mapping[str, Origin] | None = None
    is_settled: bool = False  # The cluster has been asked for the namespace and its settings.
    namespace_unread: bool = False  # The user may not read the namespace's settings.

    @property
    def origins(self) -> Mapping[str, Origin]:
        """Returns where each setting came from, for those that a cluster could decide and that are decided."""
        return self.chosen_by or {}

    def timeout_for(self, nodes: int, direct_pods: bool = True) -> float:
        """Returns how long the probes may take, beyond their window."""
        return self.timeout or _BASE_TIMEOUT_SECONDS + int(
            nodes * (_SECONDS_PER_POD if direct_pods else _SECONDS_PER_JOB)
        )


@dataclass(frozen=True)
class Window:
    """How long and how often to sample. A duration of 0 means a single sample."""

    duration_seconds: float = 0.0
    interval_seconds: float = 5.0
    stream: bool = False  # Every sample is reported as it is taken.


@dataclass(frozen=True)
class Progress:
    total: int
    done: int
    running: int
    waiting_for: str | None


def arguments(options: Options, window: Window, timeout_seconds: float, node: str = "") -> list[str]:
    """Returns the probe's flags. Its own timeout is shorter than the run's, so it can still report a hung driver."""
    values = {
        "timeout": f"{min(_SOURCE_TIMEOUT_SECONDS, timeout_seconds / 2):g}",
        "driver-root": options.driver_root,
        "kubelet-root": options.kubelet_root,
    }
    if window.duration_seconds:
        values |= {"duration": f"{window.duration_seconds:g}", "interval": f"{window.interval_seconds:g}"}
    switches = {
        "--stream": window.stream,
        "--cmdline": options.cmdline,
        "--quick": not options.slow_readings,
        "--ranks": options.ranks,
    }
    flags = [f"--{name}={value}" for name, value in values.items() if value]
    return flags + [name for name, is_on in switches.items() if is_on] + _stack_arguments(options, node)


def _stack_arguments(options: Options, node: str) -> list[str]:
    """Returns the flags for stacks. If pods are named and this node has none of them, no memory is read there."""
    if not options.stacks:
        return []
    if options.stack_pods is None or not node:  # Without a node, the probe runs inside a chosen pod, or locally.
        return ["--stacks"]
    pods = [f"--stacks-pod={uid}" for uid in options.stack_pods.get(node, ())]
    return ["--stacks", *pods] if pods else []
