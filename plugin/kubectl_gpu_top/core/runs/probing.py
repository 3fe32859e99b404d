"""What the user asked of the probes, and how to read what they print."""

from dataclasses import dataclass
from typing import Literal

import msgspec

from gpu_probe import framing, wire
from kubectl_gpu_top.core import errors

STOCK_IMAGE = "python:3.12-slim"
DEFAULT_IMAGE: str | None = None  # an executable that was built with one sets it at its start
CUT_OFF = "its report was cut off"
_BASE_TIMEOUT_SECONDS = 90
# The Job controller makes 20 requests a second, and needs several per Job.
_SECONDS_PER_JOB = 0.4
_SECONDS_PER_POD = 0.1
_SOURCE_TIMEOUT_SECONDS = 20
_SAME_VERSION = "Use a probe image built from the same version as this client."
_REPORT = msgspec.json.Decoder(wire.Report)


@dataclass(frozen=True)
class Options:
    """The probe flags."""

    image: str | None = None
    stock_image: str = STOCK_IMAGE
    pip_index_url: str | None = None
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

    def timeout_for(self, nodes: int, direct_pods: bool = True) -> float:
        """How long the probes may take, beyond their window."""
        return self.timeout or _BASE_TIMEOUT_SECONDS + int(
            nodes * (_SECONDS_PER_POD if direct_pods else _SECONDS_PER_JOB)
        )


@dataclass(frozen=True)
class Window:
    duration_seconds: float = 0.0
    interval_seconds: float = 5.0
    stream: bool = False  # every sample is reported as it is taken


@dataclass(frozen=True)
class Progress:
    total: int
    done: int
    running: int
    waiting_for: str | None


def arguments(options: Options, window: Window, timeout_seconds: float) -> list[str]:
    """Half the time is left for starting, so that a hung driver is reported by the probe, with what else it found."""
    values = {
        "timeout": f"{min(_SOURCE_TIMEOUT_SECONDS, timeout_seconds / 2):g}",
        "driver-root": options.driver_root,
        "kubelet-root": options.kubelet_root,
    }
    if window.duration_seconds:
        values |= {"duration": f"{window.duration_seconds:g}", "interval": f"{window.interval_seconds:g}"}
    switches = {"--stream": window.stream, "--cmdline": options.cmdline}
    return [f"--{name}={value}" for name, value in values.items() if value] + [
        name for name, on in switches.items() if on
    ]


class Reader:
    """Turns a probe's output into reports."""

    def __init__(self) -> None:
        self._decoder = framing.Decoder()
        self.has_input = False

    def feed(self, data: bytes) -> list[wire.Report]:
        self.has_input = True
        try:
            return [_REPORT.decode(document) for document in self._decoder.feed(data)]
        except framing.VersionError as error:
            raise errors.GpuTopError(str(error), _SAME_VERSION) from error
        except (framing.FrameError, msgspec.MsgspecError, UnicodeError, RecursionError) as error:
            raise errors.GpuTopError(f"the probe's report is damaged: {error}", _SAME_VERSION) from error

    def why_unfinished(self) -> str:
        """For output that ended before its final report."""
        if self._decoder.inside_document:
            return CUT_OFF
        return (
            f"its last words were: {self._decoder.stray_text}"
            if self._decoder.stray_text
            else "it gave no final report"
        )
