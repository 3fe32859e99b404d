"""A large cluster keeps one copy of what is alike, and stays what it was."""

import copy

import msgspec

from gpu_probe import framing, wire
from kubectl_gpu_top.core.attribution import trimming
from kubectl_gpu_top.core.facts import interning, objects, snapshot
from kubectl_gpu_top.core.probe_runs import report_reader
from tests.lab import fleet_objects, fleet_reports


def read(report: wire.Report) -> wire.Report:
    [found] = report_reader.Reader().feed(b"".join(framing.encode(report)))
    return found


def test_like_pods_share_their_parts_and_lose_nothing() -> None:
    listed = [msgspec.convert(fleet_objects.pod(n, role), objects.Pod) for role in ("train", "serve") for n in (0, 25)]
    alone = [trimming.trim(copy.deepcopy(pod)) for pod in listed]
    kept = list(trimming.relevant_pods(listed, set(map(fleet_objects.node_name, (0, 25)))))
    assert kept == alone
    assert kept[0].spec.containers is kept[1].spec.containers
    assert kept[0].needs is kept[3].needs
    assert kept[0].metadata.labels["team"] is kept[3].metadata.namespace
    assert [trimming.trim(pod) for pod in kept] == alone


def test_only_the_pod_of_a_template_that_asks_by_annotation_keeps_its_selector() -> None:
    listed = [msgspec.convert(fleet_objects.pod(0, "web"), objects.Pod) for _ in range(3)]
    for pod in listed:
        pod.spec.node_selector = {"pool": "a"}
    listed[1].metadata.annotations["gpu-fraction"] = "0.5"
    kept = trimming.relevant_pods(listed, {fleet_objects.node_name(0)})
    assert [pod.spec.node_selector for pod in kept] == [None, {"pool": "a"}, None]


def test_like_nodes_share_their_parts_and_lose_nothing() -> None:
    listed = [msgspec.convert(fleet_objects.node(number, 2, 1), objects.Node) for number in range(2)]
    alone = [trimming.trim(copy.deepcopy(node)) for node in listed]
    first, second = trimming.nodes(listed)
    assert [first, second] == alone
    assert first.status.capacity is second.status.capacity


def test_reports_share_their_parts_and_lose_nothing() -> None:
    sent = [fleet_reports.report(number, 5, 0) for number in range(2)]
    first, second = map(read, sent)
    assert [first, second] == sent
    assert first.devices[0].health is first.devices[1].health
    assert first.devices[0].uuid is first.sample.readings[0].device_id


def test_one_cards_throttling_stays_its_own() -> None:
    hot, probe = fleet_reports.report(0, 3, 0), snapshot.Probe()
    hot.devices[0].health = wire.Health(throttle_reasons=["hw_thermal"])
    probe.add(read(hot))
    probe.add(later := read(fleet_reports.report(0, 3, 1)))
    assert [card.health and card.health.throttle_reasons for card in later.devices] == [["hw_thermal"], *[[]] * 7]


def test_a_pool_lets_go_of_what_a_live_view_saw_long_ago() -> None:
    pool = interning.Pool()

    def needs(cpu: int) -> objects.Needs | None:
        return trimming.trim(objects.Pod(needs=objects.Needs({"cpu": cpu})), pool).needs

    first = needs(0)
    assert needs(0) is first
    for cpu in range(1, 3000):
        needs(cpu)
    assert needs(0) is not first
