"""However a log is split, mixed or damaged, what comes out is what the probe wrote."""

import contextlib
import itertools
import json
import zlib

from hypothesis import given
from hypothesis import strategies as st

from gpu_probe import framing
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.probe_runs import report_reader
from tests.core import build
from tests.fuzz.seeded import seeded

LOOKALIKES = st.sampled_from(["GPU-TOP/3 ", "\nGPU-TOP/2 end 0 00000000\n", "GPU-TOP/2 data 0 1 x"])
TEXTS = st.builds(lambda text, times: text * times, st.text(max_size=12) | LOOKALIKES, st.sampled_from([1, 1, 250]))
DOCUMENTS = st.lists(st.lists(TEXTS, max_size=3), min_size=1, max_size=3)
POSITIONS = st.integers(0, 1 << 16)
CUTS = st.lists(POSITIONS, max_size=8)
STRAY = st.binary(max_size=30) | st.sampled_from([b"Traceback\n", b"\r\n", b"GPU-TOP", b"x" * 70_000])
EDITS = st.lists(
    st.tuples(POSITIONS, st.integers(0, 40), st.binary(max_size=3) | LOOKALIKES.map(str.encode)), max_size=3
)


def lines_of(documents):
    return [line for document in documents for line in framing.encode(document)]


def split(log, cuts):
    edges = sorted({0, len(log), *(cut % (len(log) + 1) for cut in cuts)})
    return [log[start:end] for start, end in itertools.pairwise(edges)]


def decode(decoder, pieces):
    return (json.loads(document) for piece in pieces for document in decoder.feed(piece))


def damaged(log, edits):
    for position, length, inserted in edits:
        start = position % (len(log) + 1)
        log = log[:start] + inserted + log[start + length :]
    return log


def assert_only_these_come_out(documents, pieces):
    with contextlib.suppress(framing.FrameError):
        for document in decode(framing.Decoder(), pieces):
            assert document in documents


@seeded
@given(DOCUMENTS, st.lists(STRAY, min_size=1, max_size=4), CUTS, st.sampled_from([b"\n", b"\r\n"]))
def test_documents_survive_any_split_and_any_text_between_their_lines(documents, stray, cuts, ending):
    lines = lines_of(documents)
    log = b"".join(noise + line[:-1] + ending for line, noise in zip(lines, itertools.cycle(stray)))
    decoder = framing.Decoder()
    assert list(decode(decoder, split(log, cuts))) == documents
    assert not decoder.inside_document
    assert max(map(len, lines)) < 4096


@seeded
@given(DOCUMENTS, POSITIONS, CUTS)
def test_a_truncated_log_gives_exactly_the_documents_that_had_ended(documents, position, cuts):
    log = b"".join(lines_of(documents))
    length = position % (len(log) + 1)
    ends = [end for end in itertools.accumulate(len(b"".join(lines_of([each]))) for each in documents) if end <= length]
    decoder = framing.Decoder()
    assert list(decode(decoder, split(log[:length], cuts))) == documents[: len(ends)]
    assert decoder.inside_document == (length - max(ends, default=0) >= len("GPU-TOP/"))


@seeded
@given(DOCUMENTS, EDITS, CUTS)
def test_damaged_bytes_never_yield_a_wrong_document(documents, edits, cuts):
    assert_only_these_come_out(documents, split(damaged(b"".join(lines_of(documents)), edits), cuts))


@seeded
@given(DOCUMENTS, st.data())
def test_lost_repeated_or_reordered_lines_never_yield_a_wrong_document(documents, data):
    assert_only_these_come_out(documents, data.draw(st.lists(st.sampled_from(lines_of(documents)), max_size=12)))


@seeded
@given(EDITS)
def test_a_report_with_a_valid_frame_and_any_content_is_read_or_refused_with_a_remedy(edits):
    (document,) = framing.Decoder().feed(b"".join(framing.encode(build.report([build.card()]))))
    document = damaged(document, edits).replace(b"\n", b" ")
    log = b"GPU-TOP/2 data 0 %d %s\nGPU-TOP/2 end 1 %08x\n" % (len(document), document, zlib.crc32(document))
    try:
        outcome = report_reader.Reader().feed(log)
    except errors.GpuTopError as error:
        outcome = error.problem.remedy
    assert outcome
