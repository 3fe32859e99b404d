"""A report survives a container's log, or its damage is noticed."""

import pytest

from gpu_probe import framing, wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.probe_runs import report_reader

REPORT = wire.Report(
    "1", wire.Sample(1.0), devices=[wire.Device(f"GPU-{n}", "nvidia", model="é\n") for n in range(200)]
)
LINES = list(framing.encode(REPORT))


@pytest.mark.parametrize("size", [1, 777, 1 << 20])
def test_a_report_survives_stray_text_and_arrives_in_any_pieces(size):
    log = b"".join(b"warning \xff\nno newline here" + line for line in LINES)
    reader = report_reader.Reader()
    assert [each for at in range(0, len(log), size) for each in reader.feed(log[at : at + size])] == [REPORT]


def test_every_line_fits_in_an_atomic_write():
    assert len(LINES) > 3
    assert max(map(len, LINES)) < 4096


@pytest.mark.parametrize("length", [20, len(LINES[0]), -1])
def test_a_log_that_is_cut_gives_no_report_and_says_so(length):
    reader = report_reader.Reader()
    assert reader.feed(b"".join(LINES)[:length]) == []
    assert reader.why_unfinished() == "its report was cut off"


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (b"".join(LINES[:-2] + LINES[-1:]), "missing"),
        (b"".join(LINES).replace(b"GPU-17", b"GPU-71"), "checksum"),
        (b"GPU-TOP/1 data 0 2 {}\n", "format 1, and this client reads format 2"),
    ],
    ids=["gap", "altered", "older"],
)
def test_a_log_that_cannot_be_trusted_is_refused(log, message):
    with pytest.raises(errors.GpuTopError, match=message):
        report_reader.Reader().feed(log)


@pytest.mark.parametrize("start", [1, -1])
def test_a_log_that_begins_inside_a_report_gives_the_next_ones(start):
    assert report_reader.Reader().feed(b"".join(LINES[start:] + LINES)) == report_reader.Reader().feed(b"".join(LINES))


@pytest.mark.parametrize("broken", [LINES[:1], LINES[:-2] + LINES[-1:], LINES[:1] + LINES[2:]])
def test_lines_that_a_kubelet_loses_cost_only_their_report(broken):
    assert len(report_reader.Reader(lossy=True).feed(b"".join(LINES + broken + LINES))) == 2


def test_a_dead_probes_last_log_lines_are_kept():
    reader = report_reader.Reader()
    reader.feed(b"exec format error\n")
    assert reader.why_unfinished() == "its last log lines were: exec format error"
