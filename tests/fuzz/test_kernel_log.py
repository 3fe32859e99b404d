"""Every Xid is counted once, against its own card, and only the kernel can report one."""

import collections

from hypothesis import given
from hypothesis import strategies as st

from gpu_probe import framing
from gpu_probe.kmsg import xids
from tests.fuzz.seeded import seeded

ADDRESSES = st.sampled_from(["0000:3b:00", "0000:AF:00", "0008:01:00"])
PRINTABLE = st.text(st.characters(min_codepoint=32, max_codepoint=126), max_size=15)
PREFIXES = st.sampled_from(["4,{n},{n}000000,-;", "3,{n},{n}000000,-,caller=T1;", "[{n:5}.000000] "])
EVENTS = st.lists(st.tuples(ADDRESSES, st.sampled_from([13, 48, 79, 119]), PRINTABLE), max_size=8)
PARTS = [
    *("4,1,2,-;", "[ 1.5] ", f"[{'9' * 400}.0] ", "NVRM: Xid (PCI:0000:3b:00): ", "79", "48, ", "pid=1, ", "name="),
    *("NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.", "NVRM: GPU at PCI:0000:3b:00: GPU-" + "a" * 36, "x" * 300),
]
LINES = st.lists(st.lists(st.sampled_from(PARTS) | st.text(max_size=3), max_size=5).map("".join), max_size=8)


def message(address, code, process):
    return f"NVRM: Xid (PCI:{address}): {code}, pid=41, name={process}, Graphics Exception on GPC 0"


@seeded
@given(EVENTS, PREFIXES, PRINTABLE)
def test_xids_are_counted_by_card_and_code_and_carry_no_process_name(events, prefix, noise):
    lines = [prefix.format(n=n) + text for n, event in enumerate(events) for text in (message(*event), noise)]
    keys = [(f"{address.lower()}.0", code) for address, code, _ in events]
    found = xids.tally(lines).report(100.0)
    assert {(xid.pci_address, xid.code): xid.count for xid in found} == collections.Counter(keys)
    assert {(xid.pci_address, xid.code): xid.age_seconds for xid in found} == {k: 100 - n for n, k in enumerate(keys)}
    assert {xid.text for xid in found} <= {"Graphics Exception on GPC 0"}


@seeded
@given(EVENTS, st.integers(8, 2047), st.sampled_from(["", "x\\x0a", "4,1,2,-;"]))
def test_a_record_from_user_space_is_never_an_xid(events, priority, lead):
    assert not xids.tally(f"{priority},1,2,-;{lead}{message(*event)}" for event in events).report(9.0)


@seeded
@given(LINES, LINES)
def test_any_log_gives_the_same_bounded_report_whether_read_at_once_or_in_two_parts(first, second):
    earlier = xids.tally(first)
    found = xids.tally(second, earlier).report(50.0)
    assert found == xids.tally(first + second).report(50.0)
    assert earlier == xids.tally(first)
    assert sum(xid.count for xid in found) <= len(first + second)
    assert all(len(xid.text) <= xids.MAX_TEXT and 0 <= (xid.age_seconds or 0) <= 50 for xid in found)
    assert list(framing.encode(found))
