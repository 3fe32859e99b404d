"""Generated nodes whose physical cards are known to the test, and that mix allocators, evidence and stale leftovers."""

import json
from dataclasses import dataclass, field

from hypothesis import strategies as st

from gpu_probe import wire
from tests.core import build
from tests.core.build import GPU
from tests.core.clusters import uuid
from tests.core.test_allocators import claim, published

VGPU, SLICE, STRANGE = "volcano.sh/vgpu-number", "nvidia.com/mig-3g.40gb", "example.com/vcuda-core"
INSTANCES = {1: "g5.xlarge", 4: "g5.12xlarge", 8: "p5.48xlarge", 2: "a2-highgpu-2g"}


@dataclass
class Site:
    """One node, to which each allocator adds what it offers and what it has granted."""

    uuids: list[str]
    offers: dict = field(default_factory=dict)
    labels: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    pods: list = field(default_factory=list)
    holdings: list = field(default_factory=list)
    allocatable: list = field(default_factory=list)
    claims: list = field(default_factory=list)
    slices: list = field(default_factory=list)
    probed: bool = False
    intruded: int | None = None  # the card on which dev/stray runs

    def offer(self, resource, ids):
        self.offers[resource] = str(len(ids))
        self.allocatable.append(wire.DeviceIds(resource, len(ids), dict.fromkeys(ids, 1)))

    def hold(self, limits=None, device_id=None, **metadata):
        key = f"ml/pod-{len(self.pods)}"
        waiting = {"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "ErrImagePull"}}}]}
        self.pods.append(build.pod(key, limits, phase="Pending", status=waiting, **metadata))
        self.holdings += [build.holding(key, device_id, resource=next(iter(limits)))] if device_id else []
        return key

    def snapshot(self, extra_pods=()):
        node = build.node(offers=self.offers, labels=self.labels, annotations=self.annotations)
        cards = [build.card(each, index) for index, each in enumerate(self.uuids)]
        readings = [] if self.intruded is None else [build.reading(cards[self.intruded].id, build.process("dev/stray"))]
        report = build.report(cards, readings, self.holdings)
        report.allocatable = self.allocatable
        pods = [*self.pods, *extra_pods]
        return build.facts(self.probed and report, pods, [node], claims=self.claims, resource_slices=self.slices)


def _some(draw, items):
    return [each for each in items if draw(st.integers(0, 2)) == 2]


def _plugin(draw, site):
    replicas = draw(st.sampled_from([1, 1, 3]))
    ids = [each if replicas == 1 else f"{each}::{n}" for each in site.uuids for n in range(replicas)]
    resource = "nvidia.com/gpu.shared" if replicas > 1 and draw(st.booleans()) else GPU
    site.offer(resource, ids)
    if "nvidia.com/gpu.count" in site.labels and draw(st.booleans()):
        site.labels["nvidia.com/gpu.replicas"] = str(replicas)
    for each in _some(draw, ids):
        site.hold({resource: "1"}, each)


def _slots(draw, site, resource, allocated):
    site.offer(resource, [f"{each}-{n}" for each in site.uuids for n in range(4)])
    for number, each in enumerate(_some(draw, site.uuids * 2)):
        record = f"{each},NVIDIA,{draw(st.sampled_from([20000, 40000]))},{draw(st.sampled_from([0, 50]))}:"
        site.hold({resource: "1"}, f"{site.uuids[number // 4]}-{number % 4}", annotations={allocated: record})


def _hami(draw, site):
    cards = [
        {"id": each, "count": 4, "devmem": 80000, "devcore": 100, "type": "H100", "health": True} for each in site.uuids
    ]
    site.annotations["hami.io/node-nvidia-register"] = json.dumps(cards)
    _slots(draw, site, GPU, "hami.io/vgpu-devices-allocated")


def _volcano(draw, site):
    site.annotations["volcano.sh/node-vgpu-register"] = "".join(
        f"{each},4,80000,H100,true,hami-core:" for each in site.uuids
    )
    _slots(draw, site, VGPU, "volcano.sh/vgpu-ids-new")


def _koordinator(draw, site):
    site.offers |= {
        f"koordinator.sh/{name}": str(100 * len(site.uuids)) for name in ("gpu", "gpu-core", "gpu-memory-ratio")
    }
    for minor in _some(draw, [*range(len(site.uuids))] * 2):
        half = {"koordinator.sh/gpu-core": "50", "koordinator.sh/gpu-memory-ratio": "50"}
        given = json.dumps({"gpu": [{"minor": minor, "resources": half}]})
        site.hold(half, annotations={"scheduling.koordinator.sh/device-allocated": given})


def _dra(draw, site):
    site.slices = published(uuids=site.uuids)
    for number in _some(draw, range(len(site.uuids))):
        site.claims.append(claim(f"gpu-{number}", site.hold()))
        site.claims[-1].metadata.name = f"claim-{number}"


def _stale_slices(draw, site):
    site.offers[SLICE] = str(2 * len(site.uuids))


def _stranger(draw, site):
    site.offers[STRANGE] = "100"


@st.composite
def sites(draw):
    count = draw(st.sampled_from([1, 2, 4]))
    site = Site([uuid("GPU", 1, number) for number in range(count)], probed=draw(st.booleans()))
    site.labels = draw(
        st.sampled_from(
            [
                {"nvidia.com/gpu.count": str(count), "nvidia.com/gpu.product": "H100"},
                {"karpenter.k8s.aws/instance-gpu-count": str(count), "karpenter.k8s.aws/instance-gpu-name": "h100"},
                {"node.kubernetes.io/instance-type": INSTANCES[count]},
            ]
        )
    ).copy()
    for add in filter(None, [draw(st.sampled_from([_plugin, _plugin, _hami, None]))]):
        add(draw, site)
    for add in (_volcano, _koordinator, _dra, _stale_slices, _stranger):
        if draw(st.integers(0, 3)) == 3 and not (add is _koordinator and site.annotations):
            add(draw, site)
    return site
