"""Runs the probe as a child process. It limits its own waits, so it always ends."""

import os
import subprocess
import sys
from collections.abc import Generator

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.probe_runs import report_reader, settings


def reports(options: settings.Options, window: settings.Window) -> Generator[wire.Report, None, None]:
    """Yields the reports of a probe on this machine, and ends the probe when it is closed."""
    if sys.platform != "linux":
        raise errors.GpuTopError("--local reads GPUs only on Linux", "Leave it out to ask a cluster, or try --demo.")
    command = [sys.executable, "-m", "gpu_probe", *settings.arguments(options, window, options.timeout_for(1))]
    reader = report_reader.Reader()
    # Not the user's directory: `python -m` would import from it, perhaps as root.
    with subprocess.Popen(
        command, cwd="/", stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as probe:
        assert probe.stdout
        try:
            while piece := os.read(probe.stdout.fileno(), 1 << 16):
                for report in reader.feed(piece):
                    _require_gpus(report)
                    yield report
                    if report.final:
                        return
        finally:
            probe.terminate()
    raise errors.GpuTopError(f"the probe ended early, and {reader.why_unfinished()}", "Try python3 -m gpu_probe.")


def _require_gpus(report: wire.Report) -> None:
    nvml = next(source for source in report.sources if source.name == "nvml")
    if not report.devices and nvml.status in ("ok", "absent"):
        raise errors.GpuTopError(
            "no GPU was found on this machine" + (f" ({nvml.detail})" if nvml.detail else ""),
            "For a driver in an unusual place, pass --driver-root. To ask a cluster, leave out --local.",
        )
