"""Cards that stay busy with no process, and the healthy ones that look so."""

import dataclasses

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.core.answers.why import rows
from kubectl_gpu_top.core.facts import cluster
from tests.core import build, racks
from tests.core.build import GPU, A, B, X


def stuck(*processes, busy=100, mib=624, **fields):
    return build.reading(A, *processes, busy=busy, mib=mib, **fields)


def watched(*readings, devices=None, holder=None, offered=(A, B), **fields):
    """Card A gives these readings, five seconds apart."""
    holdings, pods = ([build.holding(holder, offered[0])], [build.pod(holder, {GPU: "1"})]) if holder else ([], [])
    devices = devices or [build.card(), build.card(B, 1)]
    reports = [build.report(devices, [reading], holdings, offered) for reading in readings]
    return build.facts(build.window(*reports), pods, [build.node(offers={GPU: str(len(offered))})], **fields)


def outcome(facts):
    result = racks.audited(facts)
    return racks.results(result, "wedged")[0], result.view.gpus[0].state, result.view.by_node["node-1"].supply[0].free


@pytest.mark.parametrize(
    "readings",
    [
        [stuck()] * 3,
        [stuck(mib=70000)] * 3,
        [stuck(effort=wire.Effort(memory_percent=0))] * 3,
        [stuck(build.process(None, 4, name="Xorg"))] * 3,
        [stuck(build.process("ml/killed", busy=100)), *[stuck()] * 3],
    ],
    ids=["plain", "with memory", "polling", "beside a display server", "after a kill"],
)
def test_a_wedged_card_is_not_free_and_has_one_finding(readings):
    facts = watched(*readings)
    assert outcome(facts) == ("failed", "unavailable", 1)
    assert racks.serious(racks.audited(facts)) == [("wedged", "warning", "node-1", "0")]


def test_an_amd_card_can_be_wedged_too():
    devices = [dataclasses.replace(build.card(), vendor="amd", driver="amdgpu")]
    result = racks.audited(watched(*[stuck()] * 3, devices=devices))
    assert racks.results(result, "wedged") == ["failed"]
    assert ["nvidia-smi" in each.remedy for each in result.findings if each.code == "wedged"] == [False]


def test_the_holder_of_a_wedged_card_is_at_risk_and_no_replica_of_it_is_free():
    facts = watched(*[stuck()] * 3, devices=[build.card()], holder="ml/a", offered=(f"{A}::0", f"{A}::1"))
    assert outcome(facts) == ("failed", "allocated", 0)
    assert racks.audited(facts).findings[0].message.endswith("ml/a at risk")


@pytest.mark.parametrize(
    ("readings", "result"),
    [
        ([stuck()], "unchecked"),
        ([*[stuck(build.process(None, busy=100))] * 3, stuck(), stuck()], "unchecked"),
        ([*[stuck()] * 3, stuck(busy=0)], "passed"),
        ([stuck(effort=wire.Effort(memory_percent=100))] * 4, "unchecked"),
        ([dataclasses.replace(stuck(), processes=None)] * 4, "unchecked"),
        ([stuck(busy=None)] * 4, "unchecked"),
        ([stuck(mib=mib) for mib in (0, 500, 0, 300)], "unchecked"),
        ([stuck(busy=busy) for busy in (100, 40, 100, 60)], "passed"),
        ([stuck(build.process(None, 30, 100, name="nvidia-cuda-mps"))] * 4, "passed"),
        ([stuck(wire.Process(77))] * 4, "passed"),
    ],
    ids=[
        *("one reading", "a process just ended", "a scrub that ends", "a long scrub", "no process list", "no load"),
        *("brief processes", "bursts", "an MPS server", "an unidentified process"),
    ],
)
def test_a_card_that_only_looks_wedged_is_not_faulty(readings, result):
    audited = racks.audited(watched(*readings))
    assert (racks.results(audited, "wedged"), audited.view.gpus[0].faults) == ([result], [])


def test_one_reading_does_not_call_the_card_free_and_blames_nothing():
    [card, _] = racks.audited(watched(stuck())).view.gpus
    assert (card.notes, card.faults) == (["busy with no process: see audit --duration 15s"], [])
    assert outcome(watched(stuck())) == ("unchecked", "unavailable", 1)
    assert outcome(watched(stuck(busy=40))) == ("passed", "free", 2)


@pytest.mark.parametrize(
    "facts",
    [
        watched(*[stuck(mib=70000)] * 4, holder="ml/a"),
        watched(*[stuck()] * 4, holder="ml/a", source="exec"),
        watched(*[stuck()] * 4, devices=[build.card(partitioned=True), build.mig(X)], offered=[X]),
        watched(*[stuck()] * 4, devices=[build.card(), wire.Device("vgpu", "nvidia", parent_id=A)]),
        watched(*[stuck()] * 4, devices=[build.card(driver="vfio-pci")]),
    ],
    ids=["a hidden holder", "exec", "MIG", "vGPU", "passthrough"],
)
def test_a_card_whose_users_cannot_be_listed_is_not_wedged(facts):
    result = racks.audited(facts)
    assert "wedged" not in [finding.code for finding in result.findings]
    assert not result.joined.by_node["node-1"].results["wedged"].checked


@pytest.mark.parametrize(("busy", "is_doubted"), [(100, True), (0, False)])
def test_why_does_not_offer_a_wedged_card_as_plain_room(busy, is_doubted):
    facts = watched(*[stuck(busy=busy)] * 3)
    facts.pods.append(build.pod("ml/next", {GPU: "2"}, node=None, phase="Pending"))
    everything = selection.Selection()
    [row] = rows.Waiting(cluster.Cluster(facts), everything, everything.work).rows
    assert ("node-1 would have room" in row.message, "wedged" in row.message) == (True, is_doubted)
