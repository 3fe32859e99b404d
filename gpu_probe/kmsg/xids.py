"""Finds the GPU drivers' errors, most of them Xids, in kernel log lines: /dev/kmsg records, or dmesg's output."""

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpu_probe import wire

MAX_XIDS = 256
MAX_TEXT = 200
# Codes that are grave whatever their line says, and so outlast the others in a flood.
KEPT_LONGEST = frozenset((46, 48, 62, 64, 79, 95, 109, 110, 119, 120, 136, 140, 143, 151, 155, 156, 158, 167, 173, 175))

_OFF_THE_BUS, _RECOVERY_ADVICE = 79, 154
_SAME_EVENT_SECONDS = 60
_ADDRESS = r"(?:PCI:)?([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.\d)?"
_RECORD = re.compile(r"(\d{1,9}),\d+,(\d{1,20}),[^;]*;(.*)")
_UPTIME = re.compile(r"\[ *(\d+\.\d+)\]")
_DRIVER = re.compile(r"NVRM: |nvidia-nvswitch\d*: |amdgpu [0-9a-f]{4,8}:")
_XID = re.compile(rf"NVRM: Xid \({_ADDRESS}(?: GPU-I:(\d{{1,4}}))?[^)]*\): (\d{{1,6}}),? ?(.*)")
# Lines that begin with Severity or Data only add detail to the one before.
_SXID = re.compile(rf"nvidia-nvswitch\d*: SXid \({_ADDRESS}\): (\d{{1,6}}), (?!Severity |Data \{{)(.*)")
_IDENTITY = re.compile(rf"NVRM: GPU at {_ADDRESS}: (GPU-[0-9a-f-]{{36}})")
_FALLEN = re.compile(rf"NVRM: (?:The NVIDIA )?GPU (?:at )?{_ADDRESS}.*fallen off the bus")
# These errors have no Xid. Each pattern holds from the line's start, since other lines quote a process's name.
_DRIVER_ERRORS = {
    "init-failed": re.compile(rf"NVRM: GPU {_ADDRESS}: (RmInitAdapter failed.*)"),
    "uncorrectable": re.compile(
        rf"amdgpu {_ADDRESS}: (?:amdgpu: )?(?:\{{\d+\}} ?)?"
        r"((?:(?:socket|die): \d+,? )*(?:[1-9]\d* (?:new )?)?uncorrectable hardware error.*)"
    ),
}
# A process chooses its name, of up to 15 bytes, and may put commas in it. /dev/kmsg writes some bytes as \xNN.
_PROCESS = re.compile(r"^pid=[^,]*, (?:name=(?:\\x[0-9a-f]{2}|.){0,15}, )?")

_Key = tuple[str, int, int | None, bool | None, bool]  # See `wire.Xid.key`.
_Counts = dict[_Key, tuple[wire.Xid, float | None]]  # The error that has been quiet for longest comes first.


@dataclass
class Tally:
    """Counts the errors seen so far. An error's age is known only in `report`, so its time is kept beside it."""

    xids: _Counts = field(default_factory=dict)
    sxids: _Counts = field(default_factory=dict)
    uuids: dict[str, str] = field(default_factory=dict)
    driver_errors: dict[tuple[str, str], tuple[wire.DriverError, float | None]] = field(default_factory=dict)

    def report(self, uptime_seconds: float | None) -> list[wire.Xid]:
        return self._aged(self.xids, uptime_seconds)

    def report_switches(self, uptime_seconds: float | None) -> list[wire.Xid]:
        return self._aged(self.sxids, uptime_seconds)

    def report_driver_errors(self, uptime_seconds: float | None) -> list[wire.DriverError]:
        errors = self.driver_errors.values()
        return [dataclasses.replace(error, age_seconds=_age(at, uptime_seconds)) for error, at in errors]

    def _aged(self, counts: _Counts, uptime_seconds: float | None) -> list[wire.Xid]:
        """Returns the errors with their age and their card's UUID, sorted by card and code."""
        xids = [
            dataclasses.replace(xid, uuid=self.uuids.get(xid.pci_address), age_seconds=_age(at, uptime_seconds))
            for xid, at in counts.values()
        ]
        return sorted(xids, key=lambda xid: (xid.pci_address, xid.code))


def tally(lines: Iterable[str], earlier: Tally | None = None) -> Tally:
    """Returns the earlier tally with these lines' errors added."""
    result = Tally(**{name: dict(part) for name, part in vars(earlier or Tally()).items()})
    for line in lines:
        text, at = _message(line)
        if named := _IDENTITY.match(text):
            result.uuids[_address(named[1])] = named[2]
        elif error := _XID.match(text):
            detail, instance = _shorten(_PROCESS.sub("", error[4])), int(error[2]) if error[2] else None
            _count(result.xids, wire.Xid(_address(error[1]), int(error[3]), text=detail, gpu_instance=instance), at)
        elif error := _SXID.match(text):
            _count(result.sxids, wire.Xid(_address(error[1]), int(error[2]), text=_shorten(error[3])), at)
        elif fallen := _FALLEN.match(text):
            xid = wire.Xid(_address(fallen[1]), _OFF_THE_BUS, text="GPU has fallen off the bus.")
            before = result.xids.get(xid.key)
            # The driver usually says this right after the Xid.
            if before is None or (at is not None and before[1] is not None and at - before[1] > _SAME_EVENT_SECONDS):
                _count(result.xids, xid, at)
        else:
            _count_driver_error(result, text, at)
    return result


def _count_driver_error(result: Tally, text: str, at: float | None) -> None:
    for kind, pattern in _DRIVER_ERRORS.items():
        if line := pattern.match(text):
            error = wire.DriverError(_address(line[1]), kind, text=_shorten(line[2]))
            if before := result.driver_errors.get(error.key):
                error.count += before[0].count
            if before or len(result.driver_errors) < MAX_XIDS:
                result.driver_errors[error.key] = error, at


def _message(line: str) -> tuple[str, float | None]:
    """Returns a line's text, and its seconds since boot. Records that user space wrote are given no text."""
    if record := _RECORD.match(line):
        return ("" if int(record[1]) >> 3 else record[3].replace("\\x0a", " ")), int(record[2]) / 1e6
    start = driver.start() if (driver := _DRIVER.search(line)) else len(line)
    stamp = _UPTIME.search(line[:start])
    return line[start:], float(stamp[1]) if stamp else None


def _shorten(text: str) -> str:
    """Cuts a line to `MAX_TEXT`, and keeps the words that say how grave it is."""
    text = text.strip()
    marks = " ".join(dict.fromkeys(wire.XID_MARKS.findall(text)))[: MAX_TEXT // 2]
    if len(text) <= MAX_TEXT or not marks:
        return text[:MAX_TEXT]
    return f"{text[: MAX_TEXT - len(marks) - 5]} ... {marks}"


def _count(counts: _Counts, xid: wire.Xid, at: float | None) -> None:
    """Counts one error. When there are too many kinds, it forgets the mild one that has been quiet for longest."""
    key = xid.key
    if before := counts.pop(key, None):
        xid.count += before[0].count
    counts[key] = xid, at
    if len(counts) > MAX_XIDS:
        mild = (other for other in counts if not _is_grave(other))
        del counts[next(mild, next(iter(counts)))]


def _is_grave(key: _Key) -> bool:
    _, code, _, is_fatal, asks_for_reset = key
    return code in KEPT_LONGEST or code == _RECOVERY_ADVICE or bool(is_fatal) or asks_for_reset


def _address(text: str) -> str:
    """Spells a PCI address as sysfs does."""
    domain, _, rest = text.lower().partition(":")
    return f"{int(domain, 16):04x}:{rest}.0"


def _age(at: float | None, uptime_seconds: float | None) -> float | None:
    return None if at is None or uptime_seconds is None else round(max(0.0, uptime_seconds - at), 1)
