"""Every Xid is counted once, against its own card, and only the kernel can report one."""

import collections
from random import Random

from hypothesis import example, given
from hypothesis import strategies as st

from gpu_probe import framing
from gpu_probe.kmsg import xids
from kubectl_gpu_top.core.answers import audit
from kubectl_gpu_top.core.facts import cluster
from kubectl_gpu_top.core.probe_runs import report_reader
from tests.core import build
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
RECORDS = [
    "4,1,2000000,-;NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 95, pid=41, name=a, Uncontained: FBHUB. RST: Yes, D-RST: No",
    "4,2,3000000,-;NVRM: Xid (PCI:0000:3b:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x021405c6 0x00000000)",
    "4,3,4000000,-;NVRM: GPU at PCI:0000:3b:00: " + build.A,
    "[    5.000000] NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
    "3,5,6000000,-;nvidia-nvswitch3: SXid (PCI:0000:c5:00.0): 20034, Fatal, Link 30 LTSSM Fault Up",
]
PIECES = ["", "0", "9" * 20, "9" * 5000, "٣", "\\x0a", "\\", ",", ";", ")", " " * 300, "fatal", "pid=", "\ufffd"]
# A process may give itself any name of up to 15 bytes.
NAME_PARTS = [b"fatal", b"RST: Yes", b", ", b" ", b"\\", b"\n", b"\x1b", "é".encode(), b"a"]
NAMES = st.lists(st.sampled_from(NAME_PARTS), max_size=15).map(lambda parts: b"".join(parts)[:15])


def as_in_a_record(name):
    """/dev/kmsg escapes the backslash, and every byte that is not printable ASCII."""
    return "".join(chr(byte) if 32 <= byte < 127 and chr(byte) != "\\" else f"\\x{byte:02x}" for byte in name)


def changed_record(random):
    line = random.choice(RECORDS)
    for _ in range(random.randint(0, 3)):
        start = random.randint(0, len(line))
        piece = random.choice([*PIECES, random.choice(RECORDS)[random.randrange(60) :]])
        line = line[:start] + piece + line[start + random.randint(0, 4) :]
    return line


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


@seeded
@given(NAMES)
@example(b"\\\\\\ fatal")
@example("éé RST: Yes".encode())
def test_a_process_cannot_make_an_xid_graver_by_its_name(name):
    [xid] = xids.tally(["4,1,2,-;" + message("0000:3b:00", 13, as_in_a_record(name))]).report(9.0)
    assert xid.text == "Graphics Exception on GPC 0"


@seeded
@given(st.integers())
def test_changed_records_give_a_bounded_report_that_the_client_reads(seed):
    random = Random(seed)
    tally = xids.tally(changed_record(random) for _ in range(30))
    cards = [build.card(pci_address="0000:3b:00.0")]
    sent = build.report(cards, xids=tally.report(50.0), sxids=tally.report_switches(50.0))
    assert all(len(xid.text) <= xids.MAX_TEXT and 0 <= (xid.age_seconds or 0) <= 50 for xid in sent.xids + sent.sxids)
    [received] = report_reader.Reader().feed(b"".join(framing.encode(sent)))
    assert received == sent
    assert audit.run(cluster.Cluster(build.facts(received))).inventory
