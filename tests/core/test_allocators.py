"""Each allocator's IDs, annotations and claims lead to the right device."""

import msgspec
import pytest

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import snapshot
from kubectl_gpu_top.core.facts.dra import api_objects
from tests.core import build
from tests.core.build import GPU, MIB, A, B, X, Y, card, holders, holding, joined, mig, pod, process, reading, report

TWO_CARDS = [card(A), card(B, 1)]
SLICED = [card(A, partitioned=True, minor=1), mig(X, gi=1), mig(Y, gi=5)]
PODS = [pod("ml/a", {GPU: "1"}), pod("ml/b", {GPU: "1"})]


def test_gke_time_sharing_shows_every_holder_of_one_shared_card():
    holdings = [holding("ml/a", "nvidia0/vgpu0"), holding("ml/b", "nvidia0/vgpu1")]
    (gpu,) = joined(report([card()], holdings=holdings), PODS).gpus
    assert (gpu.shared, holders(gpu)) == (True, ["ml/a", "ml/b"])


def test_gke_ids_name_the_minor_number_and_not_the_index():
    cards = [card(A, 0, minor=1), card(B, 1, minor=0)]
    assert [holders(gpu) for gpu in joined(report(cards, holdings=[holding("ml/a", "nvidia0")])).gpus] == [[], ["ml/a"]]


def test_a_renamed_replica_finds_its_card():
    holdings = [holding("ml/a", f"{A}::3", resource="nvidia.com/gpu.shared")]
    (gpu,) = joined(report([card()], holdings=holdings)).gpus
    assert [(each.resource, each.count, each.shared) for each in gpu.grants] == [("nvidia.com/gpu.shared", 1, True)]


@pytest.mark.parametrize("device_id", [Y, f"{Y}::2", "nvidia1/gi5", "nvidia1/gi5/vgpu0", f"MIG-{A}/5/0"])
def test_every_shape_of_mig_id_finds_its_slice_only(device_id):
    holdings = [holding("ml/a", device_id, resource="nvidia.com/mig-3g.40gb")]
    whole, first, second = joined(report(SLICED, [reading(Y, mib=700)], holdings)).gpus
    assert (holders(whole), first.state, holders(second)) == ([], "free", ["ml/a"])
    assert (second.parent_uuid, second.memory_used_bytes) == (A, 700 * MIB)


def test_an_id_of_unknown_shape_is_listed_and_leaves_no_card_free():
    gpu, unresolved = joined(report([card()], holdings=[holding("ml/a", "strange-7")]), PODS[:1]).gpus
    assert (gpu.state, unresolved.kind, holders(unresolved)) == ("unknown", "unresolved", ["ml/a"])
    assert "strange-7" in unresolved.notes[0]


def test_other_plugins_devices_are_no_gpus():
    holdings = [
        holding("ml/a", "0000:3b:00.2", resource="nvidia.com/hostdev"),
        holding("ml/b", "all", resource="gpu.intel.com/monitoring"),
    ]
    assert [gpu.state for gpu in joined(report([card()], holdings=holdings)).gpus] == ["free"]


def test_under_hami_the_annotation_overrules_the_kubelet():
    notes = {"hami.io/vgpu-devices-allocated": f";{A},NVIDIA,20390,0:{B},NVIDIA,3000,30:;"}
    containers = [build.container("logs"), build.container("main", {GPU: "2"})]
    pods = [pod("ml/a", spec={"containers": containers}, annotations=notes)]
    readings = [reading(A, process("ml/a")), reading(B, process("ml/a"))]
    gpus = joined(report(TWO_CARDS, readings, [holding("ml/a", f"{A}-3", f"{A}-7")]), pods).gpus
    assert [(gpu.grants[0].container, round(gpu.grants[0].card_fraction, 2)) for gpu in gpus] == [
        ("main", 0.25),
        ("main", 0.3),
    ]
    assert [gpu.processes[0].granted for gpu in gpus] == [True, True]


def test_a_hami_counter_without_its_annotation_names_no_card():
    gpus = joined(report(TWO_CARDS, holdings=[holding("ml/a", f"{A}-3")])).gpus
    assert [(gpu.state, holders(gpu)) for gpu in gpus] == [("unknown", []), ("unknown", []), ("unknown", ["ml/a"])]


def test_an_annotation_alone_grants_nothing():
    forger = pod("dev/x", annotations={"hami.io/vgpu-devices-allocated": f"{A},NVIDIA,1,1:;"})
    (gpu,) = joined(report([card()], [reading(A, process("dev/x"))]), [forger]).gpus
    assert (gpu.grants, gpu.processes[0].relation) == ([], "ungranted")


@pytest.mark.parametrize(
    ("limits", "notes", "holdings"),
    [
        (
            {"volcano.sh/vgpu-number": "1", "volcano.sh/vgpu-memory": "20390"},
            {"volcano.sh/vgpu-ids-new": f"{B},NVIDIA,20390,0:"},
            [
                holding("ml/a", f"{A}-0", resource="volcano.sh/vgpu-number"),
                holding("ml/a", f"{A}-memory-1", resource="volcano.sh/vgpu-memory"),
            ],
        ),
        (
            {"aliyun.com/gpu-mem": "20"},
            {"ALIYUN_COM_GPU_MEM_IDX": "1", "ALIYUN_COM_GPU_MEM_DEV": "80"},
            [holding("ml/a", *(f"{A}-_-{n}" for n in range(20)), resource="aliyun.com/gpu-mem")],
        ),
    ],
    ids=["volcano", "aliyun"],
)
def test_other_sharing_schedulers_are_read_from_their_annotations(limits, notes, holdings):
    first, second = joined(report(TWO_CARDS, holdings=holdings), [pod("ml/a", limits, annotations=notes)]).gpus
    assert (holders(first), holders(second), round(second.grants[0].card_fraction, 2)) == ([], ["ml/a"], 0.25)


def test_kai_workloads_take_the_place_of_their_reservation_pod():
    reservation, group = "kai-resource-reservation/gpu-reservation-node-1-x", {"runai-gpu-group": "g1"}
    pods = [pod(reservation, {GPU: "1"}, labels=group), pod("ml/a", labels=group, annotations={"gpu-fraction": "0.5"})]
    (gpu,) = joined(report([card()], [reading(A, process("ml/a"))], [holding(reservation, A)]), pods).gpus
    assert (holders(gpu), gpu.grants[0].card_fraction, gpu.processes[0].granted) == (["ml/a"], 0.5, True)


def published(nested=False, uuids=(A, B)):
    devices = [{"name": f"gpu-{n}", "attributes": {"uuid": {"string": uuid}}} for n, uuid in enumerate(uuids)]
    devices = [{"name": each["name"], "basic": each} for each in devices] if nested else devices
    spec = {"driver": "gpu.nvidia.com", "nodeName": "node-1", "pool": {"name": "node-1"}, "devices": devices}
    return [msgspec.convert({"spec": spec}, api_objects.ResourceSlice)]


def claim(device, *owners, admin=False):
    result = {"driver": "gpu.nvidia.com", "pool": "node-1", "device": device, "adminAccess": admin}
    consumers = [{"resource": "pods", "uid": f"uid-{owner}"} for owner in owners]
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": consumers}
    return msgspec.convert(
        {"metadata": {"namespace": "ml", "name": f"c{admin}"}, "status": status}, api_objects.ResourceClaim
    )


DRA_NODE = [build.node(offers={})]
CLAIMED = [holding("ml/a", claims=[wire.ClaimedDevice("c", "gpu.nvidia.com", "node-1", "gpu-0")])]


@pytest.mark.parametrize("nested", [False, True], ids=["v1", "v1beta1"])
@pytest.mark.parametrize(
    ("holdings", "claims"), [(CLAIMED, []), ([], [claim("gpu-0", "ml/a")]), (CLAIMED, [claim("gpu-0", "ml/a")])]
)
def test_a_claim_known_to_the_kubelet_or_the_api_holds_one_card_and_leaves_the_other_free(holdings, claims, nested):
    view = joined(
        report(TWO_CARDS, holdings=holdings), [pod("ml/a")], DRA_NODE, claims=claims, resource_slices=published(nested)
    )
    assert [(gpu.state, holders(gpu)) for gpu in view.gpus] == [("allocated", ["ml/a"]), ("free", [])]


def test_without_slices_a_claim_is_unresolved():
    gaps = [snapshot.Gap("resourceslices", errors.Problem("forbidden"))]
    gpus = joined(report(TWO_CARDS, holdings=CLAIMED), [pod("ml/a")], DRA_NODE, gaps=gaps).gpus
    assert [gpu.state for gpu in gpus] == ["unknown"] * 3
    assert "unresolved" in gpus[2].notes[0]


def test_admin_access_is_no_grant_and_no_alarm():
    facts = {"claims": [claim("gpu-0", "ops/watch", admin=True)], "resource_slices": published()}
    gpu, _ = joined(report(TWO_CARDS, [reading(A, process("ops/watch"))]), [pod("ops/watch")], DRA_NODE, **facts).gpus
    assert (gpu.state, gpu.processes[0].relation) == ("free", "system")


def test_a_claim_that_serves_an_extended_resource_counts_once():
    facts = {"claims": [claim("gpu-0", "ml/a")], "resource_slices": published()}
    for reported in (report(TWO_CARDS), None):
        assert [holders(gpu) for gpu in joined(reported, PODS[:1], DRA_NODE, **facts).gpus] == [["ml/a"], []]


@pytest.mark.parametrize("device_id", ["42", "0000:3b:00.0"])
def test_a_passed_through_card_has_its_vm_and_unknown_usage(device_id):
    resource = "nvidia.com/EXAMPLE_MODEL"
    device = wire.Device("0000:3b:00.0", "nvidia", pci_address="0000:3b:00.0", aliases=["42"], driver="vfio-pci")
    reported = report([device], holdings=[holding("vms/virt-launcher-vm1-x", device_id, resource=resource)])
    reported.sample.readings, reported.sources[0] = [], wire.Source("nvml", "absent", "no library")
    reported.pci = [wire.PciDevice("0000:3b:00.0", "nvidia", "2330", "vfio-pci")]
    view = joined(reported, [build.launcher("vms/vm1", {resource: "1"})], [build.node(offers={resource: "2"})])
    (gpu,) = view.gpus
    assert (gpu.grants[0].vm, gpu.utilization_percent, gpu.grants[0].utilization_percent) == ("vm1", None, None)
    assert view.nodes[0].status == "ok"


def test_amd_partitions_and_intel_shares_resolve_on_one_node():
    address = "0000:19:00.0"
    devices = [
        wire.Device(address, "amd", 0, pci_address=address, partitioned=True),
        wire.Device("p0", "amd", 0, parent_id=address, aliases=[address], fraction=0.5),
        wire.Device("p1", "amd", 1, parent_id=address, aliases=["amdgpu_xcp_3"], fraction=0.5),
        wire.Device("0000:03:00.0", "intel", 0, aliases=["card1"]),
    ]
    holdings = [
        holding("ml/a", address, resource="amd.com/cpx_nps4"),
        holding("ml/b", "amdgpu_xcp.3", resource="amd.com/cpx_nps4"),
        holding("ml/c", "card1-2", resource="gpu.intel.com/i915"),
    ]
    assert [(gpu.device, holders(gpu)) for gpu in joined(report(devices, holdings=holdings)).gpus] == [
        ("amd:0", []),
        ("amd:0/p0", ["ml/a"]),
        ("amd:0/p1", ["ml/b"]),
        ("intel:0", ["ml/c"]),
    ]
