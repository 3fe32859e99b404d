"""A card's NVLinks: their state, their errors and their traffic. Under MIG the driver calls them all down."""

import collections
from collections.abc import Iterable

from gpu_probe import counters, wire
from gpu_probe.gpus.nvidia import calls

_MAX_LINKS = 36
_ALL_LINKS = 0xFFFFFFFF  # a field without a scope is of link 0 alone
_STATE_FIELD = 165
_SENT, _RECEIVED = (138, 202), (139, 204)  # a field in KiB, and Blackwell's in bytes
_UP, _ASLEEP = 1, 2  # 3 is up with its traffic disabled, which is as good as down
_IS_SWITCH = {0: False, 1: False, 2: True}  # by the type of the far end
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


def links(ask: calls.DeviceQuery) -> wire.NvLinks | None:
    if not calls.symbol("nvmlDeviceGetNvLinkState"):
        return None
    states = {link: state for link in range(_MAX_LINKS) if (state := ask("NvLinkState", link)) is not None}
    if ask.failed:
        return None
    if states:
        states |= {link: state for link, state in ask.fields(_STATE_FIELD, list(states)).items() if state}
    if ask.failed and not all(states.values()):  # a link that seems down may be asleep
        return None
    up, asleep = ([link for link, state in states.items() if state == wanted] for wanted in (_UP, _ASLEEP))
    far_end = ask("NvLinkRemoteDeviceType", (up + asleep)[0]) if up or asleep else -1
    down = [link for link in states if link not in up + asleep]
    return wire.NvLinks(len(up), len(asleep), down, _IS_SWITCH.get(far_end))


def read_counters(ask: calls.DeviceQuery, device: wire.Device, watch: counters.Watch) -> wire.NvLinkCounters | None:
    if not device.nvlinks:
        return None
    found = wire.NvLinkCounters()
    numbers = [link for link in range(_MAX_LINKS) if ask("NvLinkState", link) is not None]
    if not numbers:
        return found
    growing = set()
    for kind, ways in _ERRORS.items():
        totals = _errors(ask, numbers, *ways)
        seen = {link: each for link, total in totals.items() if (each := watch.see((device.id, kind, link), total))}
        growing |= {link for link, each in seen.items() if each.growth}
        if seen:
            found.errors[kind] = _sum(list(seen.values()))
    found.growing, found.incomplete = sorted(growing), ask.failed
    found.sent_bytes = watch.see((device.id, "sent"), _traffic(ask, *_SENT))
    return found


def traffic_bytes(ask: calls.DeviceQuery) -> tuple[int, int] | None:
    """Sent and received so far."""
    sent, received = _traffic(ask, *_SENT), _traffic(ask, *_RECEIVED)
    return None if sent is None or received is None else (sent, received)


def _errors(
    ask: calls.DeviceQuery, numbers: list[int], of_call: Iterable[int], *of_fields: Iterable[int]
) -> dict[int, int]:
    """By link."""
    ways = [
        [{link: ask("NvLinkErrorCounter", link, counter) for link in numbers} for counter in of_call],
        *([ask.fields(field, numbers) for field in fields] for fields in of_fields),
    ]
    highest: dict[int, int] = {}
    for way in ways:
        totals: collections.Counter[int] = collections.Counter()
        for part in way:
            totals.update({link: count for link, count in part.items() if count is not None})
        highest |= {link: max(total, highest.get(link, 0)) for link, total in totals.items()}
    return highest


def _sum(parts: list[wire.Counter]) -> wire.Counter:
    """Growth on one link counts whatever became of the others, but "none" takes them all."""
    growth = sum(each.growth or 0 for each in parts)
    is_known = growth or all(each.growth is not None for each in parts)
    return wire.Counter(sum(each.total for each in parts), growth if is_known else None, parts[0].seconds)


def _traffic(ask: calls.DeviceQuery, in_kib: int, in_bytes: int) -> int | None:
    if kib := ask.fields(in_kib, [_ALL_LINKS]):
        return kib[_ALL_LINKS] * 1024
    return ask.fields(in_bytes, [_ALL_LINKS]).get(_ALL_LINKS)
