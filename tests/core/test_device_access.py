"""Holders that are cut off from their cards, and processes that have a card open unlisted."""

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers import audit, describe, prices, showback, waste
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution.checks import device_access
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Exec
from kubectl_gpu_top.core.privacy import redaction
from kubectl_gpu_top.core.privacy.pseudonyms import Pseudonyms
from tests.core import build
from tests.core.build import GPU, A, B

HOLDER = "ml/notebook"


def denying(*minors, container="main"):
    return wire.Access(True, containers=[wire.ContainerAccess(f"uid-{HOLDER}", f"{HOLDER}.{container}", list(minors))])


def held(access, *processes, pod=None, devices=None, granted=A):
    readings, holdings = [build.reading(A, *processes, busy=90 if processes else 0)], [build.holding(HOLDER, granted)]
    report = build.report(devices or [build.card(), build.card(B, 1)], readings, holdings, access=access)
    return build.facts(build.steady(report), [pod or build.pod(HOLDER, {GPU: "1"})])


def outcome(snapshot):
    result = audit.run(Cluster(snapshot))
    [row] = [check for check in result.checks if check.check == "device-access"]
    return row, [finding for finding in result.findings if finding.code in ("device-access", "idle-grant")]


@pytest.mark.parametrize("denied", [(0, 255), (0,), (255,)])
def test_a_holder_that_is_cut_off_is_the_nodes_fault_and_not_idle(denied):
    row, [finding] = outcome(held(denying(*denied)))
    assert (row.result, finding.code, finding.severity) == ("failed", "device-access", "critical")
    assert (finding.device, finding.pods) == ("0", [HOLDER])
    assert finding.remedy.startswith("Recreate the pod")


def test_a_holder_that_is_cut_off_wastes_nothing():
    cluster = Cluster(held(denying(0, 255)))
    result = audit.run(cluster)
    assert [(row.reason, row.detail, row.hourly_cost) for row in result.waste] == [("unmeasured", waste.CUT_OFF, None)]
    bill = showback.bill(cluster, result.view, Selection(), "namespace", waste.Rules(), prices.Table())
    assert (bill.total.gpus_wasted, bill.total.wasted_hourly_cost, bill.fits) == (None, None, [])
    assert [bool(gpu.serious_faults) for gpu in result.view.gpus] == [True, False]


def test_a_job_that_is_cut_off_is_not_called_idle():
    cluster = Cluster(held(denying(0, 255)))
    [job] = job_rows.judge(cluster, audit.run(cluster).view)
    assert [(each.verdict, each.evidence) for each in job.judgements] == [
        ("unknown", "its node has cut it off from its GPU")
    ]


def test_a_holder_whose_processes_go_on_is_first_told_to_save_its_work():
    _, [finding] = outcome(held(denying(0, 255), build.process(HOLDER, busy=90)))
    assert finding.severity == "warning"
    assert "once its work is saved" in finding.remedy


def test_the_holder_of_a_slice_needs_its_cards_file():
    devices = [build.card(partitioned=True), build.mig("MIG-1"), build.mig("MIG-2", gi=2)]
    _, [finding] = outcome(held(denying(0), devices=devices, granted="MIG-2"))
    assert (finding.code, finding.device) == ("device-access", "0/gi2")


WITH_SIDECAR = {"containers": [build.container(limits={GPU: "1"}), build.container("proxy")]}


@pytest.mark.parametrize(
    "snapshot",
    [
        pytest.param(held(denying()), id="allowed or privileged"),
        pytest.param(held(denying(1)), id="another card"),
        pytest.param(held(wire.Access(True)), id="no device files, as in a VM"),
        pytest.param(held(denying(0, 255, container="sandbox")), id="a sandbox"),
        pytest.param(held(denying(0, 255, container="proxy"), pod=build.pod(HOLDER, spec=WITH_SIDECAR)), id="sidecar"),
        pytest.param(held(denying(0, 255), pod=build.pod(HOLDER, {GPU: "1"}, phase="Pending")), id="starting"),
    ],
)
def test_a_healthy_look_alike_passes(snapshot):
    row, found = outcome(snapshot)
    assert row.result == "passed"
    assert "device-access" not in [finding.code for finding in found]


@pytest.mark.parametrize(("systemd", "unlinked", "risks"), [(True, [0, 255], 1), (True, [], 0), (False, [0], 0)])
def test_cgroup_v2_is_unchecked_without_holding_a_gate_up_and_its_known_risk_is_info(systemd, unlinked, risks):
    row, found = outcome(held(wire.Access(False, systemd, unlinked), build.process(HOLDER, busy=90)))
    assert (row.result, row.applies) == ("unchecked", False)
    assert [(finding.code, finding.severity) for finding in found] == [("device-access", "info")] * risks


def test_with_exec_the_finding_comes_from_nvidia_smi_and_survives_redaction():
    grant = Exec(f"uid-{HOLDER}", "main", GPU, 1, problem=device_access.PROBLEM)
    snapshot = build.facts(build.report([]), [build.pod(HOLDER, {GPU: "1"})], source="exec", execs=[grant])
    for each in (snapshot, redaction.redact(snapshot, Pseudonyms(b"key"))):
        _, [finding] = outcome(each)
        assert (finding.code, finding.severity) == ("device-access", "critical")


def opened():
    """The first card needs a reset. An agent has it open, and a listed process and a host's daemon have the second."""
    trainer = build.process(HOLDER, busy=90)
    openers = [
        wire.Opener(build.process("ops/agent", pid=7, name="exporter"), [0]),
        wire.Opener(build.process(None, pid=8, name="persistenced"), [1]),
        wire.Opener(trainer, [1]),
    ]
    cards = [build.card(health=wire.Health(remap_pending=True)), build.card(B, 1)]
    report = build.report(cards, [build.reading(B, trainer)], [build.holding(HOLDER, B)], openers=wire.Openers(openers))
    agent = build.pod("ops/agent", ownerReferences=build.owned_by("DaemonSet", "agent"))
    return Cluster(build.facts(report, [agent, build.pod(HOLDER, {GPU: "1"})]))


def test_describe_lists_the_openers_that_the_driver_does_not():
    node = describe.node_page(opened(), "node-1", waste.Rules())
    assert [(row.pid, row.devices, row.pod) for row in node.openers] == [(7, ["0"], "agent"), (8, ["1"], None)]
    assert [row.pid for row in describe.cards_page(opened(), [("node-1", B)], waste.Rules()).openers] == [8]


def test_a_remedy_that_needs_a_reset_names_who_has_that_card_open():
    [finding] = [finding for finding in audit.run(opened()).findings if finding.code == "row-remap"]
    assert finding.remedy.endswith("the device: exporter (pid 7 in ops/agent, which a drain leaves running).")


def test_a_loss_that_is_not_proven_is_unchecked_and_hides_no_waste():
    access = wire.Access(True, containers=[wire.ContainerAccess(f"uid-{HOLDER}", f"{HOLDER}.main")])
    row, found = outcome(held(access))
    assert (row.result, [finding.code for finding in found]) == ("unchecked", ["idle-grant"])
