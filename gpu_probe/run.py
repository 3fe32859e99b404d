"""Runs the probe: samples on a schedule, prints the reports, and ends."""

import gc
import math
import os
import resource
import signal
import sys
import time
from collections.abc import Iterator, Sequence

from gpu_probe import framing, options, sampler, window, wire

# Bounds a log and a snapshot, however long the window is.
MAX_REPORTS = 30
# NVML maps 52 bytes for every descriptor allowed, and runtimes allow 2^30.
# https://github.com/NVIDIA/nvidia-container-toolkit/issues/1053
_MAX_OPEN_FILES = 4096


def main(arguments: Sequence[str]) -> int:
    flags = options.parse(arguments)
    gc.set_threshold(50_000)  # The workers' imports make many objects and little garbage.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if not 0 <= soft <= _MAX_OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (_MAX_OPEN_FILES, hard))
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    node = sampler.Sampler(flags)
    try:
        reports = _samples(node, flags)
        if not flags.stream:
            reports = window.thin(reports, every=math.ceil(flags.duration / flags.interval / MAX_REPORTS))
        for sequence, report in enumerate(reports):
            report.sequence = sequence
            write(report)
            report.sample.readings.clear()  # The generators hold on to the report while they take the next.
    except (BrokenPipeError, KeyboardInterrupt):
        return 1
    finally:
        node.stop()
    return 0


def write(report: wire.Report) -> None:
    for line in framing.encode(report):
        os.write(1, line)


def _samples(node: sampler.Sampler, flags: options.Options) -> Iterator[wire.Report]:
    """Yields a report at once, and then one every interval until the duration is over."""
    report = node.sample(flags.duration)
    previous = time.monotonic()
    end = previous + flags.duration  # The window starts here, since the first sample includes starting the driver.
    due = previous
    while due < end:
        report.final = False
        yield report
        due = max(due + flags.interval, time.monotonic())
        if end - due < flags.interval / 2:  # A short last step would be all noise.
            due = end
        time.sleep(max(0.0, due - time.monotonic()))
        started = time.monotonic()
        report = node.sample(end - due)
        report.sample.span_seconds = round(started - previous, 3)
        previous = started
    yield report
