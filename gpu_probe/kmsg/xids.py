"""Finds NVIDIA's Xid errors in kernel log lines: /dev/kmsg records, or the output of dmesg."""

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpu_probe import wire

MAX_XIDS = 256
MAX_TEXT = 200

_OFF_THE_BUS = 79
_SAME_EVENT_SECONDS = 60
_ADDRESS = r"(?:PCI:)?([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.\d)?"
_RECORD = re.compile(r"(\d{1,9}),\d+,(\d{1,20}),[^;]*;(.*)")
_UPTIME = re.compile(r"\[ *(\d+\.\d+)\]")
_XID = re.compile(rf"NVRM: Xid \({_ADDRESS}[^)]*\): (\d{{1,6}}),? ?(.*)")
_IDENTITY = re.compile(rf"NVRM: GPU at {_ADDRESS}: (GPU-[0-9a-f-]{{36}})")
_FALLEN = re.compile(rf"NVRM: (?:The NVIDIA )?GPU (?:at )?{_ADDRESS}.*fallen off the bus")
# A process chooses its name, of up to 15 characters, and may put commas in it.
_PROCESS = re.compile(r"^pid=[^,]*, (?:name=.{0,15}, )?")


@dataclass
class Tally:
    """What the lines so far said. An Xid's age is known only in `report`, so its time is kept beside it."""

    xids: dict[tuple[str, int], tuple[wire.Xid, float | None]] = field(default_factory=dict)
    uuids: dict[str, str] = field(default_factory=dict)

    def report(self, uptime_seconds: float | None) -> list[wire.Xid]:
        return [
            dataclasses.replace(xid, uuid=self.uuids.get(xid.pci_address), age_seconds=_age(at, uptime_seconds))
            for _, (xid, at) in sorted(self.xids.items())
        ]


def tally(lines: Iterable[str], earlier: Tally | None = None) -> Tally:
    found = Tally(dict(earlier.xids), dict(earlier.uuids)) if earlier else Tally()
    for line in lines:
        text, at = _message(line)
        if named := _IDENTITY.match(text):
            found.uuids[_address(named[1])] = named[2]
        elif error := _XID.match(text):
            _count(found, (_address(error[1]), int(error[2])), _PROCESS.sub("", error[3]), at)
        elif fallen := _FALLEN.match(text):
            key = (_address(fallen[1]), _OFF_THE_BUS)
            before = found.xids.get(key)
            # The driver usually says this right after the Xid.
            if before is None or (at is not None and before[1] is not None and at - before[1] > _SAME_EVENT_SECONDS):
                _count(found, key, "GPU has fallen off the bus.", at)
    return found


def _message(line: str) -> tuple[str, float | None]:
    """The text, and seconds since boot. User space can write to the log too, but not as facility 0."""
    if record := _RECORD.match(line):
        return ("" if int(record[1]) >> 3 else record[3].replace("\\x0a", " ")), int(record[2]) / 1e6
    prefix, marker, rest = line.partition("NVRM: ")
    stamp = _UPTIME.search(prefix)
    return marker + rest, float(stamp[1]) if stamp else None


def _count(found: Tally, key: tuple[str, int], text: str, at: float | None) -> None:
    before = found.xids.pop(key, None)
    found.xids[key] = wire.Xid(*key, count=before[0].count + 1 if before else 1, text=text.strip()[:MAX_TEXT]), at
    if len(found.xids) > MAX_XIDS:
        del found.xids[next(iter(found.xids))]  # the one that has been quiet for longest


def _address(text: str) -> str:
    domain, _, rest = text.lower().partition(":")
    return f"{int(domain, 16):04x}:{rest}.0"


def _age(at: float | None, uptime_seconds: float | None) -> float | None:
    return None if at is None or uptime_seconds is None else round(max(0.0, uptime_seconds - at), 1)
