"""Every way of handing out GPUs leads to the right pod. Each node of a test is set up in another way."""

import dataclasses

import pytest

from tests.e2e import steps
from tests.e2e.steps import GPU, MIB
from tests.lab import dra, kubevirt, waiting
from tests.sim import nvml, sysfs


def side_by_side(*setups):
    waiting.in_parallel(lambda setup: setup(), setups)


def install(lab, node, cards, offers):
    lab.node(node).install_driver(nvml.Driver(cards=cards))
    for resource, ids in offers.items():
        lab.node(node).offer(resource, ids)


def picture(document, node):
    """Each device's state, and its holders' MiB and utilisation."""
    return {
        gpu["device"]: (
            gpu["state"],
            {
                grant["pod"]: (
                    grant["memory_used_bytes"] and grant["memory_used_bytes"] // MIB,
                    grant["utilization_percent"],
                )
                for grant in gpu["grants"]
            },
        )
        for gpu in document["gpus"]
        if gpu["node"] == node
    }


def sliced(card, *profiles):
    slices = [
        nvml.Slice(f"MIG-{card.uuid[4:-2]}{instance:02}", gi=instance, profile=profile)
        for instance, profile in profiles
    ]
    return dataclasses.replace(card, slices=slices)


def test_time_slicing_gke_and_hami_credit_each_holder_with_its_own_use(lab, tmp_path):
    def time_slicing():
        (card,) = nvml.cards(1, "T4")
        install(lab, "gpu-1", [card], {f"{GPU}.shared": [f"{card.uuid}::{number}" for number in range(4)]})
        steps.work(lab, "ml/busy", "gpu-1", "granted:3000:60", {f"{GPU}.shared": 2})
        steps.work(lab, "ml/quiet", "gpu-1", "granted:500:0", {f"{GPU}.shared": 1})

    def gke():
        cards = nvml.cards(2, "L40S")
        cards[0].minor, cards[1].minor = 1, 0
        install(lab, "gpu-2", cards, {GPU: ["nvidia0", "nvidia1"]})
        steps.work(lab, "ml/on-gke", "gpu-2", "granted:7000:70")

    def hami():
        counted, real = nvml.cards(2, "A100")
        install(lab, "gpu-3", [counted, real], {GPU: [f"{c.uuid}-{n}" for c in (counted, real) for n in range(10)]})
        placed = {"hami.io/vgpu-devices-allocated": f"{real.uuid},NVIDIA,10240,25:;"}
        steps.work(lab, "ml/on-hami", "gpu-3", f"{real.uuid}:9000:20", annotations=placed)

    side_by_side(time_slicing, gke, hami)
    saved = tmp_path / "saved.json"

    top = steps.document(lab, "--save", saved)

    assert picture(top, "gpu-1") == {"0": ("allocated", {"busy": (3000, 60), "quiet": (500, 0)})}
    assert picture(top, "gpu-2") == {"0": ("free", {}), "1": ("allocated", {"on-gke": (7000, 70)})}
    assert picture(top, "gpu-3") == {"0": ("free", {}), "1": ("allocated", {"on-hami": (9000, 20)})}
    pods = steps.document(lab, "pods", "--from", saved)["pods"]
    assert {pod["pod"]: (pod["gpus"], pod["replicas"], pod["card_fraction"]) for pod in pods} == {
        "busy": (0, 2, 0.5),
        "quiet": (0, 1, 0.25),
        "on-gke": (1, 0, 1),
        "on-hami": (0, 1, 0.25),
    }
    processes = steps.document(lab, "procs", "--from", saved)["processes"]
    assert [process["granted"] for process in processes] == [True] * 4
    shared = steps.document(lab, "nodes")["nodes"][0]
    assert (shared["gpus"], shared["memory_used_bytes"]) == (1, 3500 * MIB)
    card, busy, quiet = lab.gpu_top("--from", saved, "--node", "gpu-1", "--no-headers").stdout.splitlines()
    assert ("3 of 4 granted" in card, "busy" in busy, "quiet" in quiet) == (True, True, True)
    steps.assert_nothing_is_left(lab)


def test_mig_slices_have_their_own_holders_under_every_strategy(lab, tmp_path):
    def single():
        card = sliced(nvml.cards(1, "H100")[0], (1, "3g.40gb"), (2, "3g.40gb"))
        install(lab, "gpu-1", [card], {GPU: [each.uuid for each in reversed(card.slices)]})
        steps.work(lab, "ml/single", "gpu-1", "granted:20000:80")

    def mixed():
        whole, card = nvml.cards(2, "A100")
        card = sliced(card, (2, "3g.20gb"), (9, "1g.5gb"))
        offers = {f"nvidia.com/mig-{each.profile}": [each.uuid] for each in card.slices}
        install(lab, "gpu-2", [whole, card], {GPU: [whole.uuid], **offers})
        steps.work(lab, "ml/mixed", "gpu-2", "granted:4000:50", {"nvidia.com/mig-1g.5gb": 1})

    def gke():
        card = sliced(dataclasses.replace(nvml.cards(1, "A100", seed=1)[0], minor=1), (3, "2g.10gb"), (5, "2g.10gb"))
        install(lab, "gpu-3", [card], {GPU: ["nvidia1/gi5", "nvidia1/gi3"]})
        steps.work(lab, "ml/on-gke", "gpu-3", "granted:6000:50")

    side_by_side(single, mixed, gke)
    saved = tmp_path / "saved.json"

    top = steps.document(lab, "--save", saved)

    parent, free = ("allocated", {}), ("free", {})
    on_hopper = ("allocated", {"single": (20000, pytest.approx(80, abs=1))})
    assert picture(top, "gpu-1") == {"0": parent, "0/gi1": free, "0/gi2": on_hopper}
    assert picture(top, "gpu-2") == {
        "0": free,
        "1": parent,
        "1/gi2": free,
        "1/gi9": ("allocated", {"mixed": (4000, None)}),  # Before Hopper, a slice's utilisation can't be read.
    }
    assert picture(top, "gpu-3") == {"0": parent, "0/gi3": free, "0/gi5": ("allocated", {"on-gke": (6000, None)})}
    nodes = steps.document(lab, "nodes", "--from", saved)["nodes"]
    assert [(node["gpus"], node["slices"], node["slices_free"]) for node in nodes] == [(1, 2, 1), (2, 2, 1), (1, 2, 1)]
    processes = steps.document(lab, "procs", "--from", saved)["processes"]
    assert [(each["pod"], each["device"], each["granted"]) for each in processes] == [
        ("single", "0/gi2", True),
        ("mixed", "1/gi9", True),
        ("on-gke", "0/gi5", True),
    ]
    steps.assert_nothing_is_left(lab)


def test_amd_nvidia_and_passed_through_cards_are_shown_in_one_cluster(lab, tmp_path):
    passthrough, partition = "nvidia.com/TU104GL_TESLA_T4", "amd.com/dpx_nps1"

    def two_vendors():
        node, (card,) = lab.node("gpu-1"), nvml.cards(1)
        install(lab, "gpu-1", [card], {GPU: [card.uuid], "amd.com/gpu": [sysfs.amd_id(2), sysfs.amd_id(1)]})
        steps.work(lab, "ml/cuda", "gpu-1", "granted:1000:10")
        pid = node.pid_of(steps.work(lab, "ml/rocm", "gpu-1", resources={"amd.com/gpu": 1}))
        amd = sysfs.amd_cards(2, processes=[(pid, 2, 0, 50000)], busy={2: 75}, first=1)
        node.set_sysfs(*sysfs.merge(sysfs.nvidia_cards(1), amd))

    def partitions():
        node = lab.node("gpu-2")
        node.offer(partition, [sysfs.amd_id(0, 1), sysfs.amd_id(0, 0)])
        pid = node.pid_of(steps.work(lab, "ml/half", "gpu-2", resources={partition: 1}))
        node.set_sysfs(*sysfs.amd_cards(1, partitions=2, processes=[(pid, 0, 1, 20000)]))

    def virtual_machine():
        lab.node("gpu-3").set_sysfs(*sysfs.vfio_cards(2))
        lab.node("gpu-3").offer(passthrough, [sysfs.iommu_group(1), sysfs.iommu_group(0)])
        kubevirt.start_vm(lab, "vm1", namespace="vms", node="gpu-3", gpus=[passthrough])

    side_by_side(two_vendors, partitions, virtual_machine)
    saved = tmp_path / "saved.json"

    top = steps.document(lab, "--save", saved)

    free, launcher = ("free", {}), "virt-launcher-vm1-x7k2p"
    assert picture(top, "gpu-1") == {
        "amd:0": free,
        "amd:1": ("allocated", {"rocm": (50000 + 284, 75)}),  # The card's own 284 MiB go to its only user.
        "nvidia:0": ("allocated", {"cuda": (1000, 10)}),
    }
    assert picture(top, "gpu-2") == {
        "0": ("allocated", {}),
        "0/p0": free,
        "0/p1": ("allocated", {"half": (20000, None)}),
    }
    assert picture(top, "gpu-3") == {
        sysfs.address(0)[5:]: free,
        sysfs.address(1)[5:]: ("allocated", {launcher: (None, None)}),
    }
    pod = steps.document(lab, "pods", "--from", saved)["pods"][-1]
    assert (pod["pod"], pod["vm"], pod["workload"], pod["gpus"]) == (launcher, "vm1", "VirtualMachineInstance/vm1", 1)
    processes = steps.document(lab, "procs", "--from", saved)["processes"]
    assert [(each["pod"], each["granted"]) for each in processes] == [("rocm", True), ("cuda", True), ("half", True)]
    steps.assert_nothing_is_left(lab)

    lab.reset()
    assert lab.api.get("/apis/kubevirt.io/v1/virtualmachineinstances") is None


@pytest.fixture
def user_without_slices(lab):
    """Has the shipped rights, except for listing ResourceSlices."""
    lab.kubectl("create", "clusterrole", "no-slices", "--verb=list", "--resource=nodes,pods,resourceclaims")
    lab.kubectl("create", "clusterrolebinding", "no-slices", "--clusterrole=no-slices", "--user=tenant")
    lab.kubectl("create", "rolebinding", "no-slices", "--namespace=gpu-top", "--role=gpu-top-prober", "--user=tenant")
    yield lab.kubeconfig_for("tenant")
    lab.kubectl("delete", "clusterrole,clusterrolebinding,rolebinding", "no-slices", "--namespace=gpu-top")


def test_dra_claims_resolve_through_slices_or_are_called_unresolved(lab, request):
    if not dra.is_available(lab):
        pytest.skip("the lab's DRA driver needs Kubernetes 1.34")
    first, second = nvml.cards(2, seed=1), nvml.cards(2, seed=2)
    first[0].minor, first[1].minor = 1, 0

    def one_claim():
        install(lab, "gpu-1", first, {})
        lab.node("gpu-1").label({"nvidia.com/gpu.present": "true"})
        dra.publish(lab, "gpu-1", first[::-1])
        steps.work(lab, "ml/train", "gpu-1", f"{first[1].uuid}:30000:90", {}, claim=dra.claim(lab, "ml", "own"))

    def shared_claim():  # Nothing but its slice marks this node as one with GPUs.
        install(lab, "gpu-2", second, {})
        dra.publish(lab, "gpu-2", second)
        claim = dra.claim(lab, "web", "common")
        steps.work(lab, "web/a", "gpu-2", f"{second[0].uuid}:1000:10", {}, claim=claim)
        steps.work(lab, "web/b", "gpu-2", f"{second[0].uuid}:2000:20", {}, claim=claim)

    side_by_side(one_claim, shared_claim)

    top = steps.document(lab)
    assert picture(top, "gpu-1") == {"0": ("free", {}), "1": ("allocated", {"train": (30000, 90)})}
    assert picture(top, "gpu-2") == {"0": ("allocated", {"a": (1000, 10), "b": (2000, 20)}), "1": ("free", {})}

    declared = steps.document(lab, "--api-only")
    assert {gpu["uuid"]: (gpu["state"], sorted(steps.holders(gpu))) for gpu in declared["gpus"]} == {
        gpu["uuid"]: (gpu["state"], steps.holders(gpu)) for gpu in top["gpus"]
    }

    limited = steps.document(lab, "--kubeconfig", request.getfixturevalue("user_without_slices"), status=3)
    *cards, claim = limited["gpus"]
    assert [card["state"] for card in cards] == ["unknown", "unknown"]
    assert [process["granted"] for process in cards[1]["processes"]] == [None]
    assert (claim["kind"], steps.holders(claim)) == ("unresolved", ["ml/train"])
    steps.assert_nothing_is_left(lab)

    lab.reset()
    assert lab.get("resourceclaims,resourceslices,deviceclasses", "--all-namespaces")["items"] == []
