import collections
import json

import msgspec
import pytest

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import audit, capacity
from kubectl_gpu_top.core.attribution import allocators
from kubectl_gpu_top.core.facts import backlog, cluster, nodes, objects, resources, snapshot, vendors
from kubectl_gpu_top.core.facts.dra import api_objects
from kubectl_gpu_top.core.privacy import labels, pseudonyms, redaction
from kubectl_gpu_top.files import snapshots
from tests.core import build
from tests.core.build import GPU, A, B, X, card, holding, mig, pod, process, reading
from tests.why import api

NODE, POD = "acme-node", "acme-ns/acme-pod"
PCI = "0000:18:00.0"


def names(key=b"key"):
    return pseudonyms.Pseudonyms(key)


def site(devices, holdings, pods, readings=None, offers=None, labels=None, problem=None, xids=(), **fields):
    for each in pods:
        each.spec.node_name = NODE
    probe = snapshot.Probe(build.report(devices, readings, holdings, xids=list(xids)), problem=problem)
    labels = {"acme.com/rack": "acme-1", "pool": "acme-pool"} | (labels or {})
    node = build.node(NODE, offers, labels=labels, taints=[{"key": "acme.com/mine", "effect": "NoSchedule"}])
    return build.facts({NODE: probe}, pods, [node], context="acme-prod", node_scope=f"--node {NODE}", **fields)


def by_id(device_id, devices, resource=GPU):
    using = [reading(devices[-1].id, process(POD, name="acme-train", cmdline="acme --token"))]
    owned = {"labels": {"pod-template-hash": "acme5"}, "ownerReferences": build.owned_by("ReplicaSet", "acme-acme5")}
    pods = [pod(POD, {resource: "1"}, **owned)]
    return site(devices, [holding(POD, device_id, resource=resource)], pods, using, {resource: "2"})


def by_annotation(resource, annotations):
    pods = [pod(POD, {resource: "1"}, annotations=annotations)]
    return site([card(), card(B, 1), mig(X, B)], [holding(POD, f"{A}-1", resource=resource)], pods)


def kai(reservation):
    group = {"runai-gpu-group/acme": "acme-group"}
    pods = [pod(reservation, {GPU: "1"}, labels=group), pod(POD, labels=group, annotations={"gpu-fraction": "0.5"})]
    return site([card()], [holding(reservation, A)], pods)


def dra():
    attributes = {"uuid": {"string": A}, "acme.com/serial": {"string": "acme"}}
    spec = {"driver": "gpu.nvidia.com", "nodeName": NODE, "pool": {"name": "acme-pool"}}
    published = {
        "metadata": {"name": "acme"},
        "spec": spec | {"devices": [{"name": "acme-0", "attributes": attributes}]},
    }
    claimed = holding(POD, claims=[wire.ClaimedDevice("acme-claim", "gpu.nvidia.com", "acme-pool", "acme-0")])
    return site(
        [card()], [claimed], [pod(POD)], resource_slices=[msgspec.convert(published, api_objects.ResourceSlice)]
    )


def kubevirt():
    resource, launcher = "acme.com/acme-card", build.launcher("acme-ns/acme-vm", {"acme.com/acme-card": "1"})
    launcher.metadata.owner_references = []
    device = wire.Device(PCI, "nvidia", pci_address=PCI, driver="vfio-pci", aliases=["40"])
    held = [holding("/".join(launcher.metadata.key), "40", resource=resource)]
    vmis = [build.vmi("acme-ns/acme-vm", [resource], node=NODE)]
    return site([device], held, [launcher], offers={resource: "1"}, vmis=vmis)


def faults():
    daemons = [process(None, name=name, pid=pid) for pid, name in enumerate(("dcgm-acme", "Xorg", "acme"))]
    devices = [card(serial="acme123"), card(B, 1, lost=True, error="acme: GPU requires reset")]
    return site(
        devices,
        [],
        [],
        [reading(A, *daemons)],
        problem=errors.Problem("can't pull acme.io/probe from https://10.1.2.3", "Ask acme."),
        xids=[wire.Xid(PCI, 145, text="name=acme, RLW Fatal", uuid=A)],
        gaps=[snapshot.Gap("pods", errors.Problem("you may not list pods outside acme-ns"), ["acme-ns"])],
    )


def other_vendor(vendor, alias):
    return [wire.Device(PCI, vendor, 0, "acme77", pci_address=PCI, aliases=[alias])]


HAMI = "hami.io/vgpu-devices-allocated"
CASES = {
    "nvidia": by_id(A, [card()]),
    "nvidia replica": by_id(f"{A}::3", [card()]),
    "nvidia old mig": by_id(f"MIG-{A}/1/0", [card(partitioned=True), mig(X)]),
    "gke": by_id("nvidia0/gi1/vgpu2", [card(partitioned=True), mig(X)]),
    "amd": by_id("amdgpu_xcp_3", other_vendor("amd", "amdgpu_xcp_3"), "amd.com/gpu"),
    "intel": by_id("card1-2", other_vendor("intel", "card1"), "gpu.intel.com/i915"),
    "hami": by_annotation(GPU, {HAMI: f"{B},NVIDIA,20000,30:;"}),
    "hami mig": by_annotation(
        GPU, {HAMI: f"{B}[1-2],NVIDIA,1,0:;", "hami.io/vgpu-mig-allocations": json.dumps([{"migUUID": X, "x": "acme"}])}
    ),
    "volcano": by_annotation("volcano.sh/vgpu-number", {"volcano.sh/vgpu-ids-new": f"{B},NVIDIA,20000,30:;"}),
    "aliyun": by_annotation("aliyun.com/gpu-mem", {"ALIYUN_COM_GPU_MEM_IDX": "1", "ALIYUN_COM_GPU_MEM_DEV": "80"}),
    "kai": kai("runai-reservation/acme"),
    "dra": dra(),
    "kubevirt": kubevirt(),
    "faults": faults(),
}


def answers(facts):
    """Every figure and verdict, without names and without an order."""
    whole = cluster.Cluster(facts)
    result = audit.run(whole)
    rows = [*result.view.nodes, *result.view.gpus, *result.findings, *result.waste, *capacity.rows(whole)]
    verdicts = ("state", "status", "relation", "code", "severity", "kind", "allocator", "unit", "vendor")

    def nameless(key, value):
        if isinstance(value, dict):
            return {name: nameless(name, each) for name, each in value.items()}
        if isinstance(value, list):
            return sorted(repr(nameless(key, each)) for each in value)
        if isinstance(value, str) and key not in verdicts:
            return value.partition("/")[0] if key == "workload" else "text"
        return value

    found = [msgspec.to_builtins(row) | {"remedy": None} for row in rows]
    return collections.Counter(repr(nameless("", row)) for row in found), sorted(row.reason for row in result.waste)


@pytest.mark.parametrize("case", [*CASES, "demo"])
def test_a_redacted_snapshot_gives_the_same_answers(case):
    real = CASES.get(case) or snapshots.demo()
    untouched = msgspec.json.encode(real)
    redacted = msgspec.json.encode(redaction.redact(real, names()))
    reopened = msgspec.json.Decoder(snapshot.Snapshot).decode
    assert answers(reopened(redacted)) == answers(reopened(untouched))
    assert msgspec.json.encode(real) == untouched


@pytest.mark.parametrize("case", CASES)
def test_no_name_survives(case):
    saved = msgspec.json.encode(redaction.redact(CASES[case], names())).decode()
    assert [each for each in ("acme", A[4:], B[4:], X[4:], "10.1.2.3") if each in saved] == []


def holds_text(kind):
    if isinstance(kind, msgspec.inspect.UnionType):
        return any(map(holds_text, kind.types))
    parts = [getattr(kind, name) for name in ("item_type", "key_type", "value_type") if hasattr(kind, name)]
    parts += getattr(kind, "item_types", ())
    return isinstance(kind, msgspec.inspect.StrType | msgspec.inspect.AnyType) or any(map(holds_text, parts))


def test_every_field_that_holds_text_has_a_decision():
    records = [
        each
        for module in (snapshot, objects, backlog, api_objects, wire)
        for each in vars(module).values()
        if isinstance(each, type) and (issubclass(each, msgspec.Struct) or hasattr(each, "__dataclass_fields__"))
    ]
    undecided = [
        f"{record.__name__}.{field.name}"
        for record in records
        for field in msgspec.inspect.type_info(record).fields
        if holds_text(field.type) and not redaction.rule_for(record, field.name)
    ]
    assert undecided == []


def test_every_annotation_and_label_that_is_read_has_a_decision():
    assert {name for each in allocators.ALL for name in each.annotations} <= labels.ANNOTATIONS.keys()
    models = {key: "T4" for each in vendors.ALL.values() for key in each.model_labels}
    assert labels.node_labels(names(), models) == models
    assert tuple(labels.key(names(), key) for key in nodes.POOL_LABELS) == nodes.POOL_LABELS


def test_pseudonyms_depend_on_the_key_alone():
    one, same, other = (redaction.redact(CASES["nvidia"], names(key)) for key in (b"1", b"1", b"2"))
    assert one == same
    assert one.redaction != other.redaction
    assert one.probes.keys() != other.probes.keys()


def test_no_label_that_a_tenant_chose_survives_however_much_it_looks_like_a_vendors():
    chosen = {"nvidia.com/gpu.product": "acme", "nvidia.com/ACME": "1", "beta.amd.com/gpu.acme": "acme"}
    chosen |= {"kubernetes.io/arch": "acme", "nvidia.com/gpu.count": "7654321", "team": "nvidia", "app": "true"}
    facts = build.facts(pods=[pod("ml/a", labels=chosen)], vmis=[build.vmi("ml/vm", [GPU])])
    facts.vmis[0].metadata.labels, facts.owners = chosen, [objects.Object(objects.Metadata(labels=chosen))]
    redacted = redaction.redact(facts, names())
    for each in (*redacted.pods, *redacted.vmis, *redacted.owners):
        assert len(each.metadata.labels) == len(chosen)
        assert not set(each.metadata.labels.values()) & set(chosen.values())
        assert "acme" not in str(each.metadata.labels).lower()


PRODUCT = "nvidia.com/gpu.product"


def requiring(key, operator, *values):
    terms = [{"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"nodeSelector": {PRODUCT: "acme"}}, "selector"),
        ({"nodeSelector": {"kubernetes.io/os": "acme"}}, "selector"),
        ({"nodeSelector": {"nvidia.com/gpu.acme": "true"}}, "selector"),
        ({"nodeSelector": {PRODUCT: "Tesla-T4"}}, "no-free-gpu"),
        (requiring(PRODUCT, "In", "acme", "Tesla-T4"), "no-free-gpu"),
        (requiring(PRODUCT, "NotIn", "acme", "Tesla-T4"), "selector"),
        (requiring("beta.amd.com/gpu.acme", "DoesNotExist"), "no-free-gpu"),
        (requiring("nvidia.com/gpu.count", "Gt", "0"), "no-free-gpu"),
        ({"tolerations": [{"key": "nvidia.com/gpu.acme", "operator": "Exists"}]}, "no-free-gpu"),
    ],
)
def test_a_pods_selector_keeps_only_what_a_node_has_and_picks_the_same_nodes(spec, reason):
    node = api.node(gpus=1, labels={PRODUCT: "Tesla-T4", "kubernetes.io/os": "linux", "nvidia.com/gpu.count": "1"})
    real = api.facts(node, api.pod("acme-runs", on="acme-1"), api.pod(spec=spec))
    redacted = redaction.redact(real, names())
    assert b"acme" not in msgspec.json.encode(redacted)
    assert [row.reason for facts in (real, redacted) for row in api.why(facts)] == [reason, reason]


@pytest.mark.parametrize(
    "resource",
    [
        "nvidia.com/mig-acme",
        "nvidia.com/mig-3g.40gb-acme",
        "nvidia.com/gpu-acme.shared",
        "amd.com/ACME",
        "intel.com/acme-flex",
        "gpu.intel.com/acme",
    ],
)
def test_a_resource_that_no_node_has_gets_a_pseudonym_that_means_the_same(resource):
    pseudonym = labels.resource(names(), resource)
    assert "acme" not in pseudonym.lower()
    for meaning in (resources.classify, resources.is_auxiliary, resources.profile_fraction):
        assert meaning(pseudonym) == meaning(resource)


def test_a_resource_stays_if_a_node_has_it_or_it_is_standard():
    limits = {"nvidia.com/a100": 1, "nvidia.com/mig-1g.10gb": 1}
    real = api.facts(api.node(offers={"nvidia.com/a100": "1"}), api.pod(gpus=0, limits=limits))
    assert resources.pod_request(redaction.redact(real, names()).pods[0]) == limits


@pytest.mark.parametrize("model", ["NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3", "Tesla T4", "NVIDIA L40S"])
def test_of_a_model_that_a_pod_printed_only_nvidias_words_stay(model):
    facts = build.facts(build.report([card(model=f"{model} acme")]))
    facts.source = "exec"
    (probe,) = redaction.redact(facts, names()).probes.values()
    assert probe.report.devices[0].model == f"{model} {names().suffix('acme')}"
