"""Follows troubles from run to run: since when each is there, what it has cost, and what was said about it.

All times are those of the snapshots. A trouble that comes back soon after it was resolved is said to flap.
"""

import hashlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Annotated, Generic, TypeVar

import msgspec

T = TypeVar("T")
Digest = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]
Time = Annotated[datetime, msgspec.Meta(tz=True)]
SETTLING_TIME = timedelta(minutes=30)
DAY = timedelta(days=1)
FORGOTTEN_AFTER = timedelta(days=60)
_MAX_GRADES = 32
_MAX_TITLE_CHARACTERS = 200


@dataclass(kw_only=True)
class Notice(Generic[T]):
    """One trouble as this run sees it. One without grades was not measured, so it is neither news nor resolved."""

    identity: str
    title: str = ""
    subjects: list[T] = field(default_factory=list)  # These are the command's own rows.
    grades: list[str] = field(default_factory=list)  # It is news while any of these hashes has not been posted.
    places: list[str] = field(default_factory=list)  # It is gone only if a run has looked at all of these.
    former: dict[str, str] = field(default_factory=dict)  # These are its identities and grades in version 1.
    incident: str | None = None  # Notices that share this are posted as one entry.
    is_urgent: bool = False
    is_silent: bool = False  # It is followed, and never posted.
    hourly_cost: float | None = None
    owner: str | None = None
    command: str | None = None
    snoozed_until: date | None = None
    first_seen: datetime | None = None
    cost_so_far: float | None = None


class Record(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Holds what the state keeps about one trouble."""

    title: str | None = None  # A record from version 1 has none, and has no times until a run follows it.
    owner: str | None = None
    places: list[str] = []
    first_seen: Time | None = None
    last_seen: Time | None = None
    hourly_cost: float | None = None  # It is None if the last run did not see the trouble.
    cost_so_far: float = 0
    posted: list[str] = []  # These are grades.
    is_open: bool = False  # It was posted, and has not been told as resolved.
    is_gone: bool = False
    flaps: bool = False  # It was told as resolved, and would flap if it came back.


class Memory(msgspec.Struct, kw_only=True):
    """Holds what the runs that ask one question have seen."""

    records: dict[Digest, Record]
    taken_at: Time | None = None
    currency: str | None = None


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def grade(*parts: object) -> str:
    return digest(*parts)[:8]


def set_back(remembered: Memory, now: datetime) -> Memory:
    """Returns the memory without times after `now`. A cost that was counted up to such a time starts afresh."""
    records = dict(remembered.records)
    for identity, record in remembered.records.items():
        if record.last_seen and record.last_seen > now:
            first_seen = record.first_seen and min(record.first_seen, now)
            records[identity] = msgspec.structs.replace(record, first_seen=first_seen, last_seen=now, cost_so_far=0)
    return msgspec.structs.replace(remembered, records=records, taken_at=now)


class Run(Generic[T]):
    """Adds one run's notices to a memory, and gives them their `first_seen` and `cost_so_far`."""

    def __init__(
        self,
        before: Memory,
        notices: Sequence[Notice[T]],
        now: datetime,
        currency: str | None,
        was_looked_at: Callable[[str], bool],
    ) -> None:
        self._now, self._is_same_currency = now, before.currency == currency
        self.notices = [notice for notice in notices if notice.grades]
        _tell_apart(self.notices)
        self.memory = Memory(records={}, taken_at=now, currency=currency)
        self.resolved: dict[str, Record] = {}
        missing = dict(before.records)
        for notice in self.notices:
            earlier = _take_record(missing, notice)
            record = self.memory.records[notice.identity] = self._seen(earlier, notice)
            notice.first_seen, notice.cost_so_far = record.first_seen, round(record.cost_so_far, 4) or None
        unmeasured = {key for notice in notices if not notice.grades for key in (notice.identity, *notice.former)}
        for identity, record in missing.items():
            self._miss(identity, record, identity not in unmeasured and all(map(was_looked_at, record.places)))

    def _seen(self, earlier: Record, notice: Notice[T]) -> Record:
        """Returns the record of a trouble that is there. Between two runs, it has cost the lower of their rates."""
        last_seen = earlier.last_seen or self._now
        first_seen = self._now if earlier.is_gone else earlier.first_seen or self._now
        cost = 0.0
        if self._is_same_currency and not earlier.is_gone:
            hours = (self._now - last_seen) / timedelta(hours=1)
            cost = earlier.cost_so_far + hours * min(earlier.hourly_cost or 0, notice.hourly_cost or 0)
        return Record(
            title=notice.title[:_MAX_TITLE_CHARACTERS],
            owner=notice.owner,
            places=notice.places,
            first_seen=first_seen,
            last_seen=self._now,
            hourly_cost=notice.hourly_cost,
            cost_so_far=round(cost, 6),
            posted=[] if notice.snoozed_until else earlier.posted,  # The end of a snooze is news.
            is_open=earlier.is_open,
            flaps=earlier.flaps and self._now - min(first_seen, last_seen) < DAY,
        )

    def _miss(self, identity: str, earlier: Record, is_gone: bool) -> None:
        """Keeps the record of a trouble that this run lacks, for as long as there may be something to say about it."""
        last_seen = earlier.last_seen or self._now
        absence = self._now - last_seen
        record = msgspec.structs.replace(
            earlier, last_seen=last_seen, hourly_cost=None, is_gone=is_gone or earlier.is_gone
        )
        if not is_gone:
            is_kept = absence < FORGOTTEN_AFTER
        elif not record.is_open:
            is_kept = record.flaps and absence < DAY
        elif absence < (DAY if record.flaps else SETTLING_TIME):
            is_kept = True
        elif is_kept := record.title is not None:
            self.resolved[identity] = record
        if is_kept:
            self.memory.records[identity] = record

    def news(self, waits: bool) -> list[list[Notice[T]]]:
        """Lists the entries that are due. What is not urgent must first have settled, if it flaps or with `waits`."""

        def is_due(notice: Notice[T]) -> bool:
            record = self.memory.records[notice.identity]
            if notice.is_silent or notice.snoozed_until or self._was_posted(notice):
                return False
            has_settled = self._now - (record.first_seen or self._now) >= SETTLING_TIME
            return notice.is_urgent or has_settled or not (waits or record.flaps)

        entries = defaultdict(list)
        for notice in filter(is_due, self.notices):
            entries[notice.incident or notice.identity].append(notice)
        return list(entries.values())

    def unchanged(self) -> int:
        """Counts the subjects that an earlier alert reported."""
        return sum(len(notice.subjects) for notice in self.notices if self._was_posted(notice))

    def held_back(self, entries: Iterable[list[Notice[T]]]) -> int:
        """Counts the subjects that are in none of these entries, because they are snoozed or have not settled."""
        untold = (notice for notice in self.notices if not (notice.is_silent or self._was_posted(notice)))
        due = {notice.identity for entry in entries for notice in entry}
        return sum(len(notice.subjects) for notice in untold if notice.identity not in due)

    def _was_posted(self, notice: Notice[T]) -> bool:
        return set(notice.grades) <= set(self.memory.records[notice.identity].posted)

    def mark_delivered(self, entries: Iterable[list[Notice[T]]], resolved: Iterable[str]) -> None:
        for notice in itertools.chain.from_iterable(entries):
            record = self.memory.records[notice.identity]
            earlier_grades = [each for each in record.posted if each not in notice.grades]
            record.posted, record.is_open = earlier_grades[-_MAX_GRADES:] + notice.grades, True
        for identity in resolved:
            last_seen = self.resolved[identity].last_seen
            self.memory.records[identity] = Record(title="", last_seen=last_seen, is_gone=True, flaps=True)


def _tell_apart(notices: Iterable[Notice[T]]) -> None:
    """Gives namesakes identities of their own, as a workload needs that waits for two reasons."""
    counts = Counter[str]()
    for notice in notices:
        counts[notice.identity] += 1
        if (count := counts[notice.identity]) > 1:
            notice.identity = digest(notice.identity, count)


def _take_record(records: dict[str, Record], notice: Notice[T]) -> Record:
    """Removes and returns a notice's record. In version 1, it had one for each of its cards."""
    record = records.pop(notice.identity, None)
    if record and record.title is not None:
        return record
    grades_told = {
        identity: former.posted
        for identity in notice.former
        if (former := record if identity == notice.identity else records.pop(identity, None))
    }
    is_all_told = grades_told and all(each in grades_told.get(identity, ()) for identity, each in notice.former.items())
    return Record(posted=notice.grades if is_all_told else [], is_open=bool(grades_told))
