"""Each finding appears where it should, and a healthy cluster has none."""

import re
from pathlib import Path

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import audit, selection
from kubectl_gpu_top.core.answers.checks import CODES
from kubectl_gpu_top.core.facts import cluster, snapshot
from tests.core import build
from tests.core.build import GPU, A, B, card, holding, pod, process, reading, report

OWNER, OWNED = pod("ml/a", {GPU: "1"}), [holding("ml/a", A)]
WORKING = reading(A, process("ml/a", 30000, 90), busy=90, mib=30300)
ADDRESSES = ("0000:18:00.0", "0000:28:00.0")


def healthy(first=None, readings=(WORKING,), holdings=OWNED, **fields):
    normal = wire.Health(0, 3, False, False, None, ["sw_power_cap"], "none")
    cards = [
        card(A, **{"pci_address": ADDRESSES[0], "health": normal, "serial": "S1"} | (first or {})),
        card(B, 1, pci_address=ADDRESSES[1]),
    ]
    fields = {
        "offered": [A, B],
        "pci": [wire.PciDevice(each, "nvidia", "2330", "nvidia", "7") for each in ADDRESSES],
    } | fields
    return report(cards, readings, holdings, **fields)


def run(reported, pods=(OWNER,), nodes=None, **options):
    return audit.run(cluster.Cluster(build.facts(reported, pods, nodes)), **options)


def found(*arguments, **options):
    return [(each.code, each.severity, each.pod) for each in run(*arguments, **options).findings]


def test_a_healthy_node_has_no_finding_and_a_full_inventory():
    result = run(healthy())
    first = result.inventory[0]
    assert (result.findings, len(result.inventory)) == ([], 2)
    assert (first.uuid, first.serial, first.slot, first.holders) == (A, "S1", "7", ["ml/a"])


@pytest.mark.parametrize(
    ("device", "code", "severity"),
    [
        ({"health": wire.Health(ecc_uncorrected=2)}, "ecc", "critical"),
        ({"health": wire.Health(remap_pending=True)}, "row-remap", "warning"),
        ({"health": wire.Health(throttle_reasons=["idle", "hw_thermal"])}, "throttled", "critical"),
        ({"health": wire.Health(recovery_action="reset_gpu")}, "reset-required", "critical"),
        ({"lost": True, "error": "the GPU has fallen off the bus"}, "gpu-lost", "critical"),
    ],
)
def test_a_hardware_fault_names_the_pod_at_risk(device, code, severity):
    assert found(healthy(device)) == [(code, severity, "a")]


def test_failed_remapping_also_qualifies_the_card_for_replacement():
    device = {"health": wire.Health(remap_failed=True)}
    assert found(healthy(device)) == [("wear", "critical", "a"), ("row-remap", "critical", "a")]


@pytest.mark.parametrize(
    ("code", "days", "expected"),
    [(79, 0, ("critical", "a")), (119, 30, ("warning", "a")), (94, 0, ("warning", "a")), (13, 0, ("info", None))],
)
def test_hardware_xids_are_set_apart_from_application_errors(code, days, expected):
    assert found(healthy(xids=[wire.Xid(ADDRESSES[0], code, 1, days * 86400)])) == [("xid", *expected)]


@pytest.mark.parametrize(
    ("device", "who", "expected"),
    [
        (A, "dev/x", ("ungranted-use", "critical", "x")),
        (B, "dev/x", ("ungranted-use", "warning", "x")),
        (B, None, ("host-process", "warning", None)),
        (B, "old/job", ("leftover-process", "warning", "job")),
    ],
)
def test_use_without_a_grant_names_the_user(device, who, expected):
    others = [WORKING] if device == B else []
    used = reading(device, process(who, pid=9, busy=5), *(WORKING.processes if device == A else ()), busy=95)
    assert found(healthy(readings=[used, *others]), [OWNER, pod("dev/x")]) == [expected]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"mib": 9000}, [("unaccounted-memory", "warning", None)]),
        ({"mib": 9000, "processes": None}, []),
        ({"mib": 900, "memory_includes_reserved": True}, []),
    ],
)
def test_memory_without_a_process_blames_no_pod_and_needs_a_process_list(fields, expected):
    assert found(healthy(readings=[WORKING, reading(B, **fields)])) == expected


def test_sharing_and_idling_are_worth_knowing_but_no_warning():
    holdings = [holding("ml/a", f"{A}::0"), holding("web/b", f"{A}::1")]
    assert found(build.steady(healthy(holdings=holdings)), [OWNER, pod("web/b", {GPU: "1"})]) == [
        ("shared-across-namespaces", "info", "a"),
        ("idle-grant", "info", "b"),
    ]


@pytest.mark.parametrize(
    ("fields", "node", "severity"),
    [
        ({"pci": [wire.PciDevice(each, "nvidia", "2330") for each in (*ADDRESSES, "0000:38:00.0")]}, {}, "critical"),
        ({"offered": [A]}, {"offers": {GPU: "1"}, "capacity": {GPU: "2"}}, "warning"),
        ({"offered": [A]}, {"offers": {GPU: "1"}}, "warning"),
        ({}, {"labels": {"nvidia.com/gpu.count": "4"}}, "warning"),
    ],
    ids=["on the bus only", "unhealthy", "not offered", "labelled with more"],
)
def test_layers_that_count_differently_are_reported(fields, node, severity):
    assert found(healthy(**fields), nodes=[build.node(**node)]) == [("count-mismatch", severity, None)]


@pytest.mark.parametrize(("pools", "odd"), [("aaa", ["n2"]), ("aab", [])])
def test_drivers_are_compared_within_a_pool(pools, odd):
    versions = ("570.1", "570.1", "580.2")
    nodes = [build.node(f"n{n}", {GPU: "1"}, labels={"karpenter.sh/nodepool": pool}) for n, pool in enumerate(pools)]
    reports = {f"n{n}": report([card(f"GPU-{n}", driver_version=version)]) for n, version in enumerate(versions)}
    assert [each.node for each in run(reports, [], nodes).findings if each.code == "version-drift"] == odd


def test_a_node_that_was_not_read_is_never_healthy():
    failed = snapshot.Probe(problem=errors.Problem("no pod slot", "Remove a pod."))
    (finding,) = run(failed).findings
    assert (finding.code, finding.severity, finding.remedy) == ("node-not-probed", "warning", "Remove a pod.")


def test_findings_come_worst_first_and_can_be_ignored_or_narrowed():
    reported = healthy({"health": wire.Health(ecc_uncorrected=1)}, [WORKING, reading(B, mib=9000)])
    assert [each[0] for each in found(reported)] == ["ecc", "unaccounted-memory"]
    assert [each[0] for each in found(reported, ignore={"ecc"})] == ["unaccounted-memory"]
    assert [each[0] for each in found(reported, selection=selection.Selection(namespace="ml"))] == ["ecc"]


def test_every_code_has_a_row_in_the_docs():
    table = (Path(__file__).parents[2] / "docs/audit.md").read_text().split("## Findings")[1].split("##")[0]
    assert sorted(re.findall(r"^\| `(.+?)`", table, re.MULTILINE)) == CODES
