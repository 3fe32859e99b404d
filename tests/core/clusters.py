"""Generated clusters: nodes of several kinds, in every condition, with cards that are held, free and broken."""

from hypothesis import strategies as st

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import snapshot
from tests.core import build
from tests.core.build import GPU

SLICE = "nvidia.com/mig-3g.40gb"
HEALTH = [
    *[wire.Health()] * 6,
    wire.Health(ecc_uncorrected=2),
    wire.Health(ecc_corrected=5000),
    wire.Health(retirement_pending=True),
    wire.Health(remap_failed=True),
    wire.Health(recovery_action="reset"),
    wire.Health(throttle_reasons=["hw_thermal"]),
    wire.Health(throttle_reasons=["sw_power_cap"]),
]
CONDITIONS = [
    *[{}] * 5,
    {"unschedulable": True},
    {"labels": {"gpu-workload": "false"}},
    {"taints": [{"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}]},
    {"taints": [{"key": "dedicated", "effect": "NoSchedule"}]},
]


def one_in(draw, number):
    return draw(st.integers(1, number)) == number


def uuid(kind, node, number):
    return f"{kind}-{node:08x}-0000-4000-8000-{number:012x}"


@st.composite
def clusters(draw):
    parts = [draw(_node(number)) for number in range(draw(st.integers(1, 3)))]
    probes = {node.metadata.name: probe for node, _, probe in parts if probe}
    return build.facts(probes, [pod for _, pods, _ in parts for pod in pods], [node for node, _, _ in parts])


@st.composite
def _node(draw, number):
    name, kind = f"node-{number}", draw(st.sampled_from(["whole", "whole", "sliced", "shared"]))
    driver, resource = draw(st.sampled_from(["570.1", "570.1", "550.2"])), SLICE if kind == "sliced" else GPU
    devices, ids, xids, withheld = [], {}, [], set()
    for index in range(draw(st.integers(1, 3))):
        card = build.card(uuid("GPU", number, index), index, driver_version=driver, partitioned=kind == "sliced")
        card.health, card.pci_address = draw(st.sampled_from(HEALTH)), f"0000:{index + 1}8:00.0"
        slices = [build.mig(uuid("MIG", number, 10 * index + gi), card.id, gi) for gi in (1, 2) if card.partitioned]
        if kind != "sliced" and one_in(draw, 8):
            card.lost, card.error, card.health = True, "GPU is lost", None
        if one_in(draw, 5):
            xids.append(wire.Xid(card.pci_address, draw(st.sampled_from([13, 48, 74, 79, 999])), age_seconds=60))
        own = [f"{card.id}::{n}" for n in range(2)] if kind == "shared" else [each.id for each in slices or [card]]
        withheld |= set(own) if one_in(draw, 8) else set()
        ids |= {each: each.partition("::")[0] for each in own}
        devices += [card, *slices]
    pods, holdings, processes = [], [], {device.id: [] for device in devices if not device.lost}
    for place, (given, device) in enumerate(ids.items()):
        if given not in withheld and draw(st.booleans()):
            key = f"{draw(st.sampled_from(['ml', 'web']))}/pod-{number}-{place}"
            pods.append(build.pod(key, {resource: "1"}, name, labels={"app": draw(st.sampled_from(["a", "b"]))}))
            holdings.append(build.holding(key, given, resource=resource))
            processes.get(device, []).append(build.process(key, busy=draw(st.sampled_from([0, 40])), pid=100 + place))
    condition = dict(draw(st.sampled_from(CONDITIONS)))
    labels = condition.pop("labels", {}) | {"nvidia.com/gpu.count": str(sum(not d.parent_id for d in devices))}
    offers = {resource: str(len(ids) - len(withheld)), "pods": str(len(pods) if one_in(draw, 8) else 110)}
    labels |= {"nvidia.com/gpu.replicas": "2"} if kind == "shared" else {}
    node = build.node(name, offers, {resource: str(len(ids))}, labels, **condition)
    readings = [
        build.reading(device, *own, busy=sum(each.utilization_percent for each in own))
        for device, own in processes.items()
    ]
    report = build.report(devices, readings, holdings, xids=xids)
    offered = [each for each in ids if each not in withheld]
    if not one_in(draw, 4):  # else a kubelet that is too old to say
        report.allocatable = [wire.DeviceIds(resource, len(offered), dict.fromkeys(offered, 1))]
    failed = snapshot.Probe(problem=errors.Problem("timed out"))
    return node, pods, draw(st.sampled_from([*[snapshot.Probe(report)] * 6, failed, None]))
