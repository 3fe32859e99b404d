"""Reads what a probe prints."""

import re

import msgspec

from gpu_probe import framing, wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import interning

_SAME_VERSION = "Use a probe image built from the same version as this client."
_REPORT = msgspec.json.Decoder(wire.Report)
# A field of 1e30 or more. No text can match, since a quote inside a text follows a backslash.
_HUGE_NUMBER = re.compile(rb'":(?<=\w":)-?(?:\d{31}|[\d.]+[eE]\+?(?:[3-9]\d|\d{3}))')
_INTERNED = interning.Pool()  # Equal parts of reports are shared across nodes, to save memory.


def _decode(document: bytes) -> wire.Report:
    """Decodes a report. It refuses numbers that no probe writes, which would break the sums for the whole cluster."""
    report = _REPORT.decode(document)
    samples = filter(None, (report.sample, report.skipped))
    holdings = (holding for sample in samples for holding in sample.holdings or ())
    counts = (count for holding in holdings for given in holding.devices for count in given.ids.values())
    if min(counts, default=1) < 1 or _HUGE_NUMBER.search(document):
        raise framing.FrameError("it has an impossible number")
    return report


class Reader:
    """Turns a probe's output into reports."""

    def __init__(self, lossy: bool = False) -> None:
        self._decoder = framing.Decoder(lossy)
        self.has_input = False

    def feed(self, data: bytes) -> list[wire.Report]:
        self.has_input = True
        try:
            return [_INTERNED.report(_decode(document)) for document in self._decoder.feed(data)]
        except framing.VersionError as error:
            raise errors.GpuTopError(str(error), _SAME_VERSION) from error
        except (framing.FrameError, msgspec.MsgspecError, UnicodeError, RecursionError) as error:
            raise errors.GpuTopError(f"the probe's report is damaged: {error}", _SAME_VERSION) from error

    @property
    def is_cut_off(self) -> bool:
        return self._decoder.inside_document

    @property
    def looks_rotated(self) -> bool:
        """Tells whether a log without a final report lost it to rotation, and not because the probe died."""
        return not self.is_cut_off and (self._decoder.has_skipped or not self._decoder.stray_text)

    def why_unfinished(self) -> str:
        """Says why the output ended before its final report."""
        if self.is_cut_off:
            return "its report was cut off"
        return (
            f"its last log lines were: {self._decoder.stray_text}"
            if self._decoder.stray_text
            else "it gave no final report"
        )
