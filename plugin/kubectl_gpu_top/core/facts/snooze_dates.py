"""Reads the date in the annotation that snoozes alerts."""

import re
from datetime import datetime, timedelta, timezone

from kubectl_gpu_top.core.facts import objects

ANNOTATION = "gpu-top/snooze-until"
_INVALID = "invalid"
_DATE = re.compile(
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
    r"(?:[T ](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?)?"
    r" ?(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<zone_hours>\d\d?)(?::?(?P<zone_minutes>\d\d))?)?",
    re.ASCII | re.IGNORECASE,
)


def parse(text: str) -> datetime | None:
    """Returns the moment that the text names, or None if it names none. The defaults are midnight and UTC."""
    found = _DATE.fullmatch(" ".join(text.split()).strip("\"'"))
    if found is None:
        return None
    year, month, day, hour, minute, second, zone_hours, zone_minutes = (
        int(digits or 0) for name, digits in found.groupdict().items() if name != "sign"
    )
    offset = timedelta(hours=zone_hours, minutes=zone_minutes)
    try:
        zone = timezone(-offset if found["sign"] == "-" else offset)
        return datetime(year, month, day, hour, minute, second, tzinfo=zone)
    except ValueError:
        return None


def normalize(text: str) -> str:
    """Returns the annotation's value as a snapshot stores it, which keeps none of a tenant's own text."""
    moment = parse(text)
    return moment.isoformat() if moment else _INVALID


def is_bad(metadata: objects.Metadata) -> bool:
    return metadata.annotations.get(ANNOTATION) == _INVALID
