"""Whatever text an allocator's annotations hold, nothing crashes and a pod pays for its request."""

import json

from hypothesis import example, given
from hypothesis import strategies as st

from kubectl_gpu_top.core.answers import audit, capacity, summaries
from kubectl_gpu_top.core.attribution import allocators
from kubectl_gpu_top.core.facts import cluster
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.core import build
from tests.core.build import A, B, X
from tests.core.test_tenants_bill import ALLOCATORS, CARDS, GROUP
from tests.fuzz.seeded import seeded

NUMBERS = st.sampled_from(["", "0", "1", ".5", "100", "80000", "9" * 9, "9" * 400, "-1", "nan", "1e999", "\u0663"])
NAMES = st.sampled_from([A, B, X, f"{A}[1-2]", "MIG-", "0", ""]) | st.text(max_size=3)
RECORDS = st.builds("{},{},{},{}:".format, NAMES, NUMBERS, NUMBERS, NUMBERS)
SCALARS = st.none() | st.booleans() | st.integers() | st.integers(-1, 2) | st.floats() | NUMBERS | NAMES
AMOUNTS = st.dictionaries(st.sampled_from(["koordinator.sh/gpu", "koordinator.sh/gpu-core", "x"]), SCALARS, max_size=2)
FIELDS = ["minor", "id", "resources", "migUUID", "containerIndex", "deviceIndex", "count", "devmem", "devcore"]
ENTRIES = st.lists(st.dictionaries(st.sampled_from(FIELDS), SCALARS | AMOUNTS, max_size=3), max_size=3)
REGISTERS = st.fixed_dictionaries({"id": NAMES, "count": st.integers(), "devmem": st.floats(), "devcore": st.floats()})
VALUES = st.one_of(
    NUMBERS,
    st.text(max_size=20),
    st.lists(RECORDS | st.sampled_from(";:,"), max_size=5).map("".join),
    ENTRIES.map(json.dumps),
    ENTRIES.map(lambda entries: json.dumps({"gpu": entries})),
    st.lists(REGISTERS, max_size=3).map(json.dumps),
    st.just('{"gpu":[{"x":' + "[" * 100_000),
)
KEYS = sorted(key for allocator in allocators.ALL for key in allocator.annotations)
ANNOTATIONS = st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3)
ALLOCATOR = st.sampled_from(sorted(ALLOCATORS)).map(ALLOCATORS.get)
REPORTS = st.sampled_from([None, build.report(CARDS), build.report(CARDS, [build.reading(B, build.process("dev/x"))])])


def answers(facts):
    whole = cluster.Cluster(facts)
    billed = [row.card_fraction for row in summaries.pods(whole, audit.run(whole).view)]
    return billed, [row.free for row in capacity.rows(whole)]


def redacted(facts):
    return redaction.redact(facts, pseudonyms.Pseudonyms(b"a key for tests"))


@seeded
@given(ALLOCATOR, st.sampled_from([1, 50, 100]), VALUES, ANNOTATIONS, REPORTS)
@example(ALLOCATORS["hami"], 1, f"{A},,,999999999:", {}, None)
def test_no_annotation_of_a_pod_lowers_its_bill(allocator, percent, text, others, reported):
    annotations = others | dict.fromkeys(allocator.annotations(0, percent), text)
    tenant = build.pod("dev/x", allocator.request(percent), annotations=annotations, labels=GROUP)
    facts = build.facts(reported, [tenant], [allocator.node])
    [billed], _ = answers(facts)
    assert percent / 100 - 1e-9 <= billed <= 1
    assert answers(redacted(facts)) == answers(facts)


@seeded
@given(ALLOCATOR, VALUES, REPORTS)
@example(ALLOCATORS["hami"], json.dumps([{"id": A, "devmem": 1e-313}]), None)
def test_no_register_of_a_node_makes_an_impossible_figure(allocator, text, reported):
    registers = dict.fromkeys(allocator.node.metadata.annotations, text)
    node = build.node(offers=allocator.node.status.capacity, annotations=registers)
    holder = build.pod("dev/x", allocator.request(50), annotations=allocator.annotations(0, 50))
    facts = build.facts(reported, [holder], [node])
    for [billed], free in (answers(facts), answers(redacted(facts))):
        assert 0 <= (billed or 0) <= 1
        assert all(0 <= (count or 0) <= 200 for count in free)


@seeded
@given(ANNOTATIONS, st.dictionaries(st.sampled_from(["gpu-fraction", "gpu-memory"]), VALUES), st.booleans())
def test_a_pod_in_a_kai_group_pays_for_the_memory_that_it_takes(others, annotations, is_listed):
    reservation = "runai-reservation/r"
    pods = [
        build.pod(reservation, {build.GPU: 1}, labels=GROUP, annotations={"run.ai/reserve_for_gpu_index": A}),
        build.pod("dev/x", labels=GROUP, annotations=others | annotations),
    ]
    holdings = [build.holding(reservation, A)] if is_listed else []
    [billed], _ = answers(
        build.facts(build.report(CARDS, [build.reading(A, build.process("dev/x", 40000))], holdings), pods)
    )
    assert 0.5 <= billed <= 1
