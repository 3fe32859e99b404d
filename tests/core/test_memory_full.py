"""Shared cards that run out of memory, and the full ones that are fine."""

import pytest

from kubectl_gpu_top.core.attribution import allocators
from tests.core import build, racks
from tests.core.build import GPU, A

CRASHING = {"restartCount": 9, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
RESTARTED = {"restartCount": 57, "state": {"running": {"startedAt": build.at(-120)}}}
OOM_KILLED = {"lastState": {"terminated": {"reason": "OOMKilled"}}}


def shared(big=9300, small=5700, status=None, replicas=4, labels=None, cache=0):
    """A card of 15,360 MiB, on which ml/big and ml/small have so much. None is a pod that is not there."""
    ids = [f"{A}::{number}" for number in range(replicas)]
    use = {key: mib for key, mib in (("ml/big", big), ("ml/small", small)) if mib is not None}
    processes = [build.process(key, mib, 30, pid) for pid, (key, mib) in enumerate(use.items(), 1) if mib]
    reading = build.reading(A, *processes, busy=60, mib=sum(use.values()) + cache)
    holdings = [build.holding(key, replica) for key, replica in zip(use, ids, strict=False)]
    report = build.report([build.card(memory_total_bytes=15360 * build.MIB)], [reading], holdings, ids)
    statuses = {"ml/small": {"containerStatuses": [{"name": "main", **status}]}} if status else {}
    pods = [build.pod(key, {GPU: "1"}, status=statuses.get(key)) for key in use]
    return racks.audited(build.facts(build.steady(report), pods, [build.node(offers={GPU: replicas}, labels=labels)]))


def found(result, code="memory-full"):
    return [finding for finding in result.findings if finding.code == code]


def test_a_full_card_shows_each_holders_use_against_its_share():
    result = shared(status=RESTARTED)
    [finding] = found(result)
    assert (finding.severity, finding.pod, finding.pods) == ("warning", "big", ["ml/big", "ml/small"])
    assert finding.evidence == (
        "15000 MiB of 15360 MiB in use; ml/big has 9300 MiB for a share of 3840 MiB; "
        "ml/small has 5700 MiB for a share of 3840 MiB, and has restarted 57 times"
    )
    [card] = result.view.gpus
    assert "memory nearly full: see audit" in card.notes
    assert not card.faults


def test_the_victims_owner_is_not_told_to_fix_or_delete_it():
    [crowded_out] = found(shared(15000, 0, CRASHING), "idle-grant")
    [broken] = found(shared(3000, 0, CRASHING), "idle-grant")
    assert (crowded_out.caused_by, broken.caused_by) == ("memory-full", None)
    assert ["delete" in finding.remedy for finding in (crowded_out, broken)] == [False, True]


@pytest.mark.parametrize(
    "status",
    [
        None,
        {"restartCount": 57, "state": {"running": {"startedAt": build.at(-90000)}}},
        RESTARTED | {"restartCount": 1},
        {"state": {"waiting": {"reason": "ImagePullBackOff"}}},
        CRASHING | OOM_KILLED,
        RESTARTED | OOM_KILLED,
        CRASHING | {"name": "download"},
    ],
    ids=["running", "restarted long ago", "restarted once", "no image", "host memory", "again", "other container"],
)
def test_a_full_card_on_which_nobody_suffers_is_only_info(status):
    assert [finding.severity for finding in found(shared(status=status))] == ["info"]


@pytest.mark.parametrize(
    "options",
    [
        {"big": 15000, "small": None},
        {"big": 7500, "small": 7500, "replicas": 2},
        {"big": 9000, "small": 1000, "status": RESTARTED},
        {"big": 5000, "small": 1000, "cache": 9000},
        {"status": RESTARTED, "labels": {"nvidia.com/gpu.sharing-strategy": "mps"}},
    ],
    ids=["one pod", "within their shares", "room is left", "page cache", "MPS"],
)
def test_a_card_that_only_looks_crowded_passes(options):
    result = shared(**options)
    assert (found(result), racks.results(result, "memory-full")) == ([], ["passed"])


def test_only_allocators_that_enforce_their_shares_are_exempt():
    names = [allocator.name for allocator in allocators.ALL]
    assert [name for name in names if allocators.limits_memory(name, build.node())] == ["hami", "volcano"]
