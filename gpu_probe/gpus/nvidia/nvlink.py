"""Reads a card's NVLinks: their state, their errors and their traffic. Under MIG the driver calls them all down."""

import collections
from collections.abc import Iterable

from gpu_probe import counters, wire
from gpu_probe.gpus.nvidia import calls

_MAX_LINKS = 36
_ALL_LINKS = 0xFFFFFFFF  # A field without a scope covers only link 0.
_STATE_FIELD = 165
_SENT, _RECEIVED = (138, 202), (139, 204)  # Each pair is a field in KiB, and Blackwell's field in bytes.
_UP, _ASLEEP = 1, 2  # State 3 is up with its traffic disabled, which is as good as down.
_IS_SWITCH = {0: False, 1: False, 2: True}  # The key is the type of device at the far end.
# For each kind of error: its counters in the call of Hopper and earlier, its fields on Hopper, and those on Blackwell.
# One way may answer zero where another counts, so the highest is taken.
_ERRORS = {
    "replay": ((0,), (161,), ()),
    "recovery": ((1,), (162,), (215,)),
    "crc": ((2, 3), (163,), ()),
    "receive": ((), (), (206, 207, 208, 209, 210)),
    "integrity": ((), (), (211,)),
    "effective": ((), (), (219,)),
    "symbol": ((), (), (221,)),
}


def links(query: calls.DeviceQuery) -> wire.NvLinks | None:
    """Returns how many links are up, asleep and down, or None if the driver can't tell."""
    if (states := _states(query)) is None:
        return None
    up = [link for link, state in states.items() if state == _UP]
    asleep = [link for link, state in states.items() if state == _ASLEEP]
    down = [link for link, state in states.items() if state not in (_UP, _ASLEEP)]
    far_end = query("NvLinkRemoteDeviceType", (up + asleep)[0]) if up or asleep else -1
    return wire.NvLinks(len(up), len(asleep), down, _IS_SWITCH.get(far_end))


def _states(query: calls.DeviceQuery) -> dict[int, int] | None:
    """Returns each link's state. Only the state field tells a link that is asleep from one that is down."""
    if not calls.symbol("nvmlDeviceGetNvLinkState"):
        return None
    states = {link: state for link in range(_MAX_LINKS) if (state := query("NvLinkState", link)) is not None}
    if query.failed:
        return None
    if states:
        states |= {link: state for link, state in query.fields(_STATE_FIELD, list(states)).items() if state}
    return None if query.failed and not all(states.values()) else states


def read_counters(query: calls.DeviceQuery, device: wire.Device, watch: counters.Watch) -> wire.NvLinkCounters | None:
    """Returns the errors and the traffic of all links together, and which links' errors grew."""
    if not device.nvlinks:
        return None
    result = wire.NvLinkCounters()
    numbers = [link for link in range(_MAX_LINKS) if query("NvLinkState", link) is not None]
    if not numbers:
        return result
    growing = set()
    for kind, ways in _ERRORS.items():
        totals = _errors(query, numbers, *ways)
        by_link = {
            link: counter for link, total in totals.items() if (counter := watch.see((device.id, kind, link), total))
        }
        growing |= {link for link, counter in by_link.items() if counter.growth}
        if by_link:
            result.errors[kind] = _sum(list(by_link.values()))
    result.growing, result.incomplete = sorted(growing), query.failed
    result.sent_bytes = watch.see((device.id, "sent"), _traffic(query, *_SENT))
    return result


def traffic_bytes(query: calls.DeviceQuery) -> tuple[int, int] | None:
    """Returns the bytes sent and received so far."""
    sent, received = _traffic(query, *_SENT), _traffic(query, *_RECEIVED)
    return None if sent is None or received is None else (sent, received)


def _errors(
    query: calls.DeviceQuery, numbers: list[int], call_counters: Iterable[int], *field_sets: Iterable[int]
) -> dict[int, int]:
    """Returns each link's count of one kind of error: the highest that any way of asking gives."""
    ways = [
        [{link: query("NvLinkErrorCounter", link, counter) for link in numbers} for counter in call_counters],
        *([query.fields(field, numbers) for field in fields] for fields in field_sets),
    ]
    highest: dict[int, int] = {}
    for way in ways:
        totals: collections.Counter[int] = collections.Counter()
        for part in way:
            totals.update({link: count for link, count in part.items() if count is not None})
        highest |= {link: max(total, highest.get(link, 0)) for link, total in totals.items()}
    return highest


def _sum(parts: list[wire.Counter]) -> wire.Counter:
    """Adds up links' counters. Growth on one link counts, but no growth is known only if all links were read."""
    growth = sum(part.growth or 0 for part in parts)
    is_known = growth or all(part.growth is not None for part in parts)
    return wire.Counter(sum(part.total for part in parts), growth if is_known else None, parts[0].seconds)


def _traffic(query: calls.DeviceQuery, in_kib: int, in_bytes: int) -> int | None:
    """Returns the bytes of all links in one direction, from whichever of the two fields the card has."""
    if kib := query.fields(in_kib, [_ALL_LINKS]):
        return kib[_ALL_LINKS] * 1024
    return query.fields(in_bytes, [_ALL_LINKS]).get(_ALL_LINKS)
