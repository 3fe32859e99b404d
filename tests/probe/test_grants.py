"""The probe finds the kubelet, and reports what it gave to whom."""

import socket
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2

import gpu_probe
from gpu_probe import host, wire
from gpu_probe.kubelet import roots
from gpu_probe.procs import cgroups
from tests.probe.node import source
from tests.sim import kubelet, nvml

GPU = "nvidia.com/gpu"
UID = "0f3c2a9e-5b1d-4e7a-9c64-2d8b7a1e6f50"
PODS = [kubelet.pod("ml/a", "GPU-A")]
HOLDINGS = [wire.Holding("ml", "a", "main", [wire.DeviceIds(GPU, 1, {"GPU-A": 1})])]


@pytest.mark.usefixtures("either_image")
def test_grants_are_merged_across_numa_nodes_and_pods_without_any_are_left_out(node):
    pods = [kubelet.pod("web/plain"), kubelet.pod("ml/b", claims=[kubelet.Claim("claim")]), *PODS]
    with kubelet.serve(node.kubelet_root, pods, {GPU: ["GPU-A", "GPU-B"]}, numa_nodes=(0, 1)):
        report = node.probe()
    claimed = wire.Holding("ml", "b", "main", claims=[wire.ClaimedDevice("claim", "gpu.nvidia.com", "node-1", "gpu-0")])
    assert report.sample.holdings == [*HOLDINGS, claimed]
    assert report.allocatable == [wire.DeviceIds(GPU, 2, {"GPU-A": 1, "GPU-B": 1})]


@pytest.mark.parametrize(
    "root", ["var/snap/microk8s/common/var/lib/kubelet", "var/lib/k0s/kubelet", "var/lib/rancher/k3s/agent/kubelet"]
)
def test_a_distributions_own_root_is_found(node, root):
    with kubelet.serve(node.root / root, PODS):
        assert node.probe().sample.holdings == HOLDINGS


@pytest.mark.usefixtures("either_image")
def test_an_absolute_link_to_a_root_too_long_for_a_socket_address_is_followed(node):
    node.link("var/lib/kubelet", "/" + "long" * 30)
    with kubelet.serve(node.root / ("long" * 30), PODS):
        assert node.probe().sample.holdings == HOLDINGS


# Field case: https://github.com/NVIDIA/gpu-operator/issues/1358
@pytest.mark.usefixtures("either_image")
def test_a_dead_socket_is_passed_over_for_the_kubelets_root_dir(node, spawn, monkeypatch):
    if cgroups.parse(Path("/proc/self/cgroup").read_text())[0]:
        pytest.skip("these tests run in a pod, and the probe believes no kubelet there")
    (node.kubelet_root / "pod-resources").mkdir(parents=True)
    monkeypatch.chdir(node.kubelet_root / "pod-resources")
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("kubelet.sock")
    with kubelet.serve(node.root / "data/k8s", PODS):
        assert "nothing listens there" in source(node.probe(), "kubelet").detail
        assert node.probe("--kubelet-root=/data/k8s").sample.holdings == HOLDINGS
        spawn("kubelet", "--root-dir=/data/k8s")
        assert node.probe().sample.holdings == HOLDINGS


def test_mounts_and_the_hosts_kubelet_reveal_a_root_but_a_pods_kubelet_does_not(node):
    node.write("proc/1/mountinfo", f"90 25 0:51 / /my\\040k8s/pods/{UID}/volumes/secret/token rw - tmpfs tmpfs rw\n")
    for pid, cgroup, root in ((7, "/system.slice", "/real"), (8, f"/kubepods/pod{UID}", "/forged")):
        node.write(f"proc/{pid}/comm", "kubelet\n")
        node.write(f"proc/{pid}/cgroup", f"0::{cgroup}\n")
        node.write(f"proc/{pid}/cmdline", f"kubelet\0--root-dir\0{root}\0")
    assert list(roots.candidates(host.Host(node.root, node.root / "proc")))[-2:] == ["/my k8s", "/real"]


@pytest.mark.parametrize("quirk", [{"reject_first": 2}, {"v1alpha1_only": True}, {"has_allocatable": False}], ids=str)
@pytest.mark.usefixtures("either_image")
def test_a_busy_or_old_kubelet_still_gives_its_grants(node, quirk):
    with kubelet.serve(node.kubelet_root, PODS, **quirk):
        report = node.probe()
    assert (source(report, "kubelet").status, report.sample.holdings) == ("ok", HOLDINGS)


@pytest.mark.usefixtures("either_image")
def test_a_silent_kubelet_leaves_grants_unknown_and_spares_the_readings(node):
    node.install(nvml.Card())
    with kubelet.serve(node.kubelet_root, PODS, hang=True):
        report = node.probe("--timeout=8")
    assert (source(report, "kubelet").status, report.sample.holdings) == ("failed", None)
    assert source(report, "kubelet").detail.endswith("it did not answer in time")
    assert len(report.sample.readings) == 1


def test_without_a_kubelet_grants_are_unknown_not_empty(node):
    report = node.probe()
    assert (source(report, "kubelet").status, report.sample.holdings) == ("absent", None)


# Field case: https://github.com/NVIDIA/dcgm-exporter/issues/509
# The stock image decodes in pure Python, which takes long.
@pytest.mark.parametrize("either_image", ["built", pytest.param("stock", marks=pytest.mark.build)], indirect=True)
@pytest.mark.usefixtures("either_image")
def test_a_reply_of_5_mb_is_read_whole_and_reported_small(node):
    ids = [f"GPU-{UID}-_-{number:07d}" for number in range(120_000)]
    pod = kubelet.Pod("ml", "a", [kubelet.Container(devices={GPU: ["GPU-A"], "example.com/gpu-mem": ids})])
    with kubelet.serve(node.kubelet_root, [pod], numa_nodes=()):
        [holding] = node.probe("--timeout=50").sample.holdings
    assert holding.devices == [wire.DeviceIds("example.com/gpu-mem", 120_000, {ids[0]: 120_000}), *HOLDINGS[0].devices]


def test_the_descriptor_is_compiled_from_the_proto_file(tmp_path):
    protoc = pytest.importorskip("grpc_tools.protoc")
    directory, fresh = Path(gpu_probe.__file__).with_name("kubelet"), tmp_path / "fresh.binpb"
    assert protoc.main(["protoc", f"-I{directory}", f"-o{fresh}", "podresources.proto"]) == 0
    parse = descriptor_pb2.FileDescriptorSet.FromString
    [expected], [shipped] = parse(fresh.read_bytes()).file, parse((directory / "podresources.binpb").read_bytes()).file
    assert (shipped.package, list(shipped.message_type)) == (expected.package, list(expected.message_type))
