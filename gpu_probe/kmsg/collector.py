"""Reads /dev/kmsg: all that the ring holds at first, then what is new."""

import os
import re
from collections.abc import Iterator

from gpu_probe import host, options, source
from gpu_probe.kmsg import xids

_READ_BYTES = 64 * 1024  # The device gives one record for each read, and refuses a buffer that is too small for it.
_MAX_READS = 500_000  # A log that is flooded has no end.
_MAY_MATTER = re.compile(rb"NVRM: |SXid|uncorrectable hardware error")


class Collector:
    def __init__(self, node: host.Host, flags: options.Options) -> None:
        self._node = node
        self._tally = xids.Tally()
        try:
            self._log = os.open(node.path("/dev/kmsg"), os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError as error:
            raise source.SourceAbsentError("no /dev/kmsg") from error
        except OSError as error:
            raise source.SourceError(f"/dev/kmsg: {error.strerror}") from error

    def collect(self, emit: source.Emit, request: float) -> None:
        lines = (line.decode(errors="replace") for line in self._lines() if _MAY_MATTER.search(line))
        self._tally = xids.tally(lines, self._tally)
        uptime = host.read_text(self._node.path("/proc/uptime")) or host.read_text(self._node.proc / "uptime")
        seconds = float(uptime.split()[0]) if uptime else None
        emit("xids", self._tally.report(seconds))
        emit("sxids", self._tally.report_switches(seconds))
        emit("driver_errors", self._tally.report_driver_errors(seconds))

    def _lines(self) -> Iterator[bytes]:
        """Yields the lines that were logged since the previous call."""
        rest = b""
        for _ in range(_MAX_READS):
            try:
                data = os.read(self._log, _READ_BYTES)
            except BrokenPipeError:  # Records were overwritten, and the next read gives the oldest that is left.
                continue
            except BlockingIOError:
                break
            if not data:
                break
            *lines, rest = (rest[-_READ_BYTES:] + data).split(b"\n")
            yield from lines
        yield rest
