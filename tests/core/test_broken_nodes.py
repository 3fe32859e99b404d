"""A fault of a whole node shows alike in every command, and a healthy node that looks like one raises no alarm."""

import msgspec
import pytest

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import audit, capacity, describe, diff, summaries, waste
from kubectl_gpu_top.core.attribution import faults, trimming
from kubectl_gpu_top.core.facts import cluster, objects, snapshot
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from kubectl_gpu_top.render import top
from tests.alerts import due
from tests.core import build
from tests.core.build import GPU, A, B
from tests.core.test_gpu_stack import DRIVER, LOOPING, member, running

DAY = 86400
MISMATCH = "libnvidia-ml.so.1: driver/library version mismatch (kernel module 570.148.08)"
NOT_LOADED = "libnvidia-ml.so.1: the kernel module is not loaded (NVML 9)"


def condition(kind, status, reason="", message="", since=-3 * DAY):
    return {"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": build.at(since)}


READY = condition("Ready", "True")
AWAY = condition("Ready", "Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.", since=-300)
EKS_79 = condition("AcceleratedHardwareReady", "False", "NvidiaXID79Error", "detected XID-79 on the instance")


def node(*conditions, offers=2, created=-30 * DAY, labels=None, spec=None, **metadata):
    if all(each["type"] != "Ready" for each in conditions):
        conditions = (READY, *conditions)
    amounts = {"pods": "110"} | ({} if offers is None else {GPU: str(offers)})
    labels = {"nvidia.com/gpu.present": "true"} | (labels or {})
    metadata |= {"name": "node-1", "creationTimestamp": build.at(created), "labels": labels}
    status = {"capacity": amounts, "allocatable": amounts, "conditions": conditions}
    return trimming.trim(msgspec.convert({"metadata": metadata, "spec": spec or {}, "status": status}, objects.Node))


def healthy_report(**fields):
    return build.report([build.card(), build.card(B, 1)], offered=[A, B], **fields)


def without_nvml(status, detail, driver=None):
    sources = [wire.Source("nvml", status, detail), wire.Source("kubelet", "ok")]
    return build.report([], sources=sources, pci=[wire.PciDevice("0000:18:00.0", "nvidia", "2330", driver)])


def found(facts, code=None):
    return [each for each in audit.run(cluster.Cluster(facts)).findings if code in (None, each.code)]


def alarms(facts):
    return [(each.code, each.severity) for each in found(facts) if each.severity != "info"]


def redacted(facts):
    return redaction.redact(facts, pseudonyms.Pseudonyms(b"key"))


def refused_pods():
    status = {"reason": "UnexpectedAdmissionError", "message": "Allocate failed due to device plugin: GPU is lost"}
    return [
        build.pod(f"ml/serve-{age}", {GPU: "1"}, phase="Failed", created=-age, status=status) for age in (60, 40, 20)
    ]


# Each fault has the conditions and the pods that show it.
FAULTS = {
    "node-condition": lambda: ([EKS_79], []),
    "node-down": lambda: ([AWAY], []),
    "gpu-stack": lambda: ([], [member(DRIVER, LOOPING)]),
    "refuses-pods": lambda: ([], refused_pods()),
}
READS = {
    "probed": healthy_report,
    "probe-failed": lambda: snapshot.Probe(problem=errors.Problem("timed out")),
    "api-only": lambda: None,
}


WITH_GPUS = [(code, read, 2) for code in FAULTS for read in READS]
WITHOUT_GPUS = [
    (code, read, offers)
    for code in FAULTS
    for read in ("probe-failed", "api-only")
    for offers in (0, None)
    if code != "refuses-pods"  # No pod is sent to a node that offers no GPU.
]


@pytest.mark.parametrize(("code", "read", "offers"), WITH_GPUS + WITHOUT_GPUS)
def test_a_fault_of_a_whole_node_shows_alike_in_every_command(code, read, offers):
    conditions, pods = FAULTS[code]()
    before = build.facts(READS[read](), nodes=[node(offers=offers)])
    after = build.facts(READS[read](), pods, [node(*conditions, offers=offers)])
    whole = cluster.Cluster(after)
    result = audit.run(whole)
    [finding] = [each for each in result.findings if each.code == code]
    [cause] = {fault.cause for gpu in result.view.gpus for fault in gpu.serious_faults if fault.code == code}
    assert all(cause in row["notes"] and faults.NOTE in row["notes"] for row in top.build(result.view).rows)
    [summary] = summaries.nodes(whole, result.view)
    assert summary.faulty
    assert f"faulty: {cause}" in summary.notes[-1]
    [row] = capacity.rows(whole)
    assert cause in row.reason
    assert faults.NOTE in row.reason
    assert finding.severity == "warning" or not (row.free or summary.free)
    page = describe.node_page(whole, "node-1", waste.Rules())
    assert finding in page.findings
    assert describe.takes_new_pods(page) != "yes"
    assert ("finding-new", code) in [(each.change, each.code) for each in diff.compare(before, after).changes]
    assert ("finding-resolved", code) in [(each.change, each.code) for each in diff.compare(after, before).changes]
    assert finding in due.findings(after, "warning")
    assert alarms(redacted(after)) == alarms(after)


@pytest.mark.parametrize(
    ("written", "severity"),
    [
        (EKS_79, "warning"),
        (condition("AcceleratedHardwareReady", "False", "DCGMError"), "warning"),
        (condition("AcceleratedHardwareReady", "True", "NvidiaGPUIsReady"), None),
        (condition("XidCriticalError", "True", '{"31":true,"48":true}'), "warning"),
        (condition("XidCriticalError", "True", '{"31":true}'), "info"),
        (condition("XidCriticalError", "False"), None),
        (condition("GPUMissing", "True"), "warning"),
        (condition("GPUMissing", "Unknown"), None),
        (condition("IBLinkFlapping", "True"), "warning"),
        (condition("UnhealthyNvidiaDevicePlugin", "True"), "warning"),
        (condition("UnhealthyNvidiaDevicePlugin", "False"), None),
        (condition("GpuNvlinkWatch", "True", message="ErrorCode:DCGM_FR_IMEX_UNHEALTHY GPU:0"), "warning"),
        (condition("SysLogsXIDError", "True", message="ErrorCode:13 PCI:0000:18:00"), "info"),
        (condition("SysLogsSXIDError", "True", message="ErrorCode:12028 PCI:0000:18:00"), "warning"),
        (condition("AcmeGPUHealthy", "False"), "warning"),
        (condition("AcmeGPUHealthy", "True"), None),
        (condition("GPUUnhealthy", "True"), "warning"),
        (condition("GPUDriverInstalled", "True"), None),
        (condition("FrequentKubeletRestart", "True"), None),
    ],
    ids=lambda value: f"{value['type']}={value['status']}" if isinstance(value, dict) else None,
)
def test_a_condition_is_read_by_its_polarity_and_its_xids_even_when_redacted(written, severity):
    facts = build.facts(nodes=[node(written)])
    for version in (facts, redacted(facts)):
        assert [each.severity for each in found(version, "node-condition")] == ([severity] if severity else [])
    assert b"Acme" not in msgspec.json.encode(redacted(facts))


def test_a_condition_is_quoted_with_its_age():
    [finding] = found(build.facts(nodes=[node(EKS_79)]), "node-condition")
    age = "for 3d, since 2026-01-12 12:00 UTC"
    assert finding.evidence == f"AcceleratedHardwareReady=False {age}: NvidiaXID79Error: {EKS_79['message']}"


@pytest.mark.parametrize(
    ("written", "verdict"),
    [
        (condition("GpuMemWatch", "True"), ("critical", "ecc")),
        (condition("GPUHealthy", "False"), ("critical", "ecc")),
        (condition("GpuNvlinkWatch", "True"), ("warning", None)),
        (EKS_79, ("warning", None)),
    ],
)
def test_a_condition_is_critical_only_if_the_probe_finds_the_same_fault(written, verdict):
    report = build.report([build.card(health=wire.Health(ecc_uncorrected=2)), build.card(B, 1)], offered=[A, B])
    [finding] = found(build.facts(report, nodes=[node(written)]), "node-condition")
    assert (finding.severity, finding.caused_by) == verdict


@pytest.mark.parametrize(
    ("report", "words"),
    [
        (without_nvml("failed", MISMATCH, "nvidia"), "differ in version"),
        (without_nvml("failed", NOT_LOADED), "no driver is loaded"),
        (without_nvml("absent", "no libnvidia-ml.so.1 and no NVIDIA kernel module", "nouveau"), "no driver is loaded"),
    ],
)
def test_a_node_whose_driver_does_not_work_is_down_and_gets_one_remedy(report, words):
    facts = build.facts(report, nodes=[node()])
    first, *others = found(facts)
    assert (first.code, first.severity) == ("node-down", "critical")
    assert words in first.message
    assert {each.caused_by for each in others} == {"node-down"}
    assert alarms(redacted(facts)) == alarms(facts)
    repaired = build.facts(healthy_report(), nodes=[node()])
    assert "node-down" in [each.code for each in diff.compare(facts, repaired).changes]


@pytest.mark.parametrize(
    "probe",
    [
        snapshot.Probe(problem=errors.Problem("the probe's image can't be pulled")),
        without_nvml("timeout", "no answer within 10s", "nvidia"),
        without_nvml("failed", "the device cgroup blocks access (NVML 17)", "nvidia"),
        without_nvml("failed", NOT_LOADED, "nvidia"),
        without_nvml("absent", "no libnvidia-ml.so.1 under /typo", "nvidia"),
        without_nvml("absent", "no libnvidia-ml.so.1 and no NVIDIA kernel module", "vfio-pci"),
    ],
)
def test_a_probe_that_fails_for_its_own_reasons_does_not_make_its_node_down(probe):
    assert not found(build.facts(probe, nodes=[node()]), "node-down")


UPGRADING = {"nvidia.com/gpu-driver-upgrade-state": "pod-restart-required"}
PLANNED = {
    "new": {"created": -400},
    "deleted": {"deletionTimestamp": build.at(-60)},
    "scaled-down": {"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}},
    "stopped": {"spec": {"taints": [{"key": "node.cloudprovider.kubernetes.io/shutdown", "effect": "NoSchedule"}]}},
    "upgraded": {"labels": UPGRADING},
}


@pytest.mark.parametrize("change", PLANNED)
def test_a_node_that_starts_leaves_or_is_upgraded_raises_no_alarm(change):
    skipped = snapshot.Probe(problem=errors.Problem("the node is not Ready"), skipped=True)
    away = build.facts(skipped, nodes=[node(AWAY, **PLANNED[change])])
    driverless = build.facts(without_nvml("failed", NOT_LOADED), nodes=[node(offers=0, **PLANNED[change])])
    unread = build.facts(skipped, nodes=[node(offers=None, **PLANNED[change])])
    for facts in (away, driverless, unread):
        assert alarms(facts) == alarms(redacted(facts)) == []


def test_a_node_that_has_just_rebooted_has_time_to_build_its_driver():
    rebooted = node(condition("Ready", "True", since=-120), offers=0)
    assert alarms(build.facts(without_nvml("failed", NOT_LOADED), nodes=[rebooted])) == []


def test_a_missing_driver_is_no_alarm_while_its_pod_builds_it_and_an_effect_if_that_pod_fails():
    def facts(driver_pod):
        return build.facts(without_nvml("failed", NOT_LOADED), [driver_pod], [node(offers=0)])

    assert not found(facts(member(DRIVER, running(-120, ready=False), created=-120)), "node-down")
    [finding] = found(facts(member(DRIVER, LOOPING)), "node-down")
    assert finding.caused_by == "gpu-stack"


def test_dumps_show_a_condition_and_when_it_came(gpu_top, tmp_path):
    before, after = tmp_path / "before.json", tmp_path / "after.json"
    for path, api_object in ((before, node()), (after, node(EKS_79))):
        items = [{"kind": "Node"} | msgspec.to_builtins(api_object)]
        items.append({"kind": "Pod"} | msgspec.to_builtins(build.pod("web/shop")))
        path.write_bytes(msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items}))
    commands = [[name, "--from", str(after)] for name in ("top", "nodes", "capacity", "audit")]
    commands += [["describe", "node", "node-1", "--from", str(after)], ["diff", str(before), str(after)]]
    for arguments in commands:
        assert "AcceleratedHardwareReady" in gpu_top(*arguments).stdout, arguments


@pytest.mark.parametrize("change", [{"spec": {"unschedulable": True}}, {"labels": UPGRADING}])
@pytest.mark.parametrize(("seconds", "expected"), [(300, []), (DAY, [("node-down", "critical")])])
def test_maintenance_excuses_a_node_only_for_a_while(change, seconds, expected):
    assert alarms(build.facts(nodes=[node(condition("Ready", "Unknown", since=-seconds), **change)])) == expected


def test_a_pod_that_cannot_start_on_a_node_that_is_down_is_no_waste():
    waiting = {"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}
    pod = build.pod("ml/train", {GPU: "1"}, status=waiting)

    def reasons(probe):
        return [row.reason for row in audit.run(cluster.Cluster(build.facts(probe, [pod], [node()]))).waste]

    assert reasons(None) == ["not-running"]
    assert reasons(without_nvml("failed", MISMATCH, "nvidia")) == ["unmeasured"]


@pytest.mark.parametrize(
    ("conditions", "others"), [([EKS_79], []), ([], refused_pods())], ids=["condition", "refusals"]
)
def test_a_fault_that_spares_running_pods_hides_no_waste(conditions, others):
    report = healthy_report(readings=[build.reading(A, busy=0)], holdings=[build.holding("ml/idle", A)])
    facts = build.facts(build.steady(report), [build.pod("ml/idle", {GPU: "1"}), *others], [node(*conditions)])
    assert alarms(facts)
    assert [row.reason for row in audit.run(cluster.Cluster(facts)).waste] == ["idle"]


def test_a_node_that_is_being_removed_may_offer_no_gpu():
    leaving = {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}
    for spec, severity in ((None, "warning"), (leaving, "info")):
        [finding] = found(build.facts(None, [], [node(offers=None, spec=spec)]), "count-mismatch")
        assert finding.severity == severity
