"""A node that is broken in software is told which part failed."""

import shutil
import time

import pytest

from tests.e2e import steps
from tests.e2e.steps import GPU
from tests.lab import DRIVER_DIRECTORY, LabError, controllers, nvidia, pod_manifest, waiting
from tests.sim import sysfs

DRIVER_LABELS = {"app": "nvidia-driver-daemonset", "app.kubernetes.io/component": "nvidia-driver"}
BUILD_ERROR = "Could not resolve Linux kernel version"
ALLOCATION_ERROR = "error getting list of available devices: Unknown Error"


@pytest.fixture
def real_library():
    try:
        return nvidia.library_tree()
    except LabError as error:
        pytest.skip(f"Debian's non-free {nvidia.PACKAGE} can't be had here: {error}")


def add_cards_without_a_driver(node):
    node.set_sysfs(*sysfs.nvidia_cards(2, driver=None))
    node.label({"nvidia.com/gpu.present": "true"})


def crashing_driver(namespace, node, privileged):
    """The GPU Operator's driver pod, as far as names and labels go."""
    pod = pod_manifest("nvidia-driver-daemonset", namespace=namespace, node=node, labels=DRIVER_LABELS)
    pod["spec"]["containers"][0] |= {
        "name": "nvidia-driver-ctr",
        "command": ["sh", "-c", f"echo {BUILD_ERROR}; exit 1"],
        "securityContext": {"privileged": privileged},
    }
    return pod


def pods_in(lab, namespace):
    return lab.api.get(f"/api/v1/namespaces/{namespace}/pods")["items"]


def wait_for_crash_loop(lab, namespace):
    """Returns once the namespace's pod has restarted three times."""

    def has_restarted():
        for pod in pods_in(lab, namespace):
            name = pod["metadata"]["name"]
            if any(status["restartCount"] >= 3 for status in pod["status"].get("containerStatuses", [])):
                return True
            # The kubelet looks at a pod that changes at once, and at any other only every ten seconds.
            change = {"metadata": {"annotations": {"lab.test/second": str(int(time.time()))}}}
            lab.api.patch(f"/api/v1/namespaces/{namespace}/pods/{name}", change)
        return False

    lab.wait_for(has_restarted, f"a crash loop in {namespace}", timeout=120)


def wait_for_refusals(lab, namespace):
    def enough():
        return [pod["status"].get("reason") for pod in pods_in(lab, namespace)].count("UnexpectedAdmissionError") >= 2

    lab.wait_for(enough, "the kubelet to refuse two pods")


def findings(lab, code, *flags, status=0):
    audit = steps.document(lab, "audit", *flags, status=status)
    return [each for each in audit["findings"] if each["code"] == code]


def free_by_node(lab):
    return {row["node"]: row["free"] for row in steps.document(lab, "capacity")["rows"]}


def test_nvidias_real_library_loads_in_the_stock_image_and_finds_no_kernel_module(real_library, lab):
    node = lab.node("gpu-1")
    add_cards_without_a_driver(node)
    shutil.copytree(real_library, node.path("/run/nvidia/driver"), symlinks=True)

    result = lab.gpu_top(env={"GPU_TOP_IMAGE": None})

    assert result.returncode == 3
    assert f"{DRIVER_DIRECTORY}/nvidia/current/libnvidia-ml.so." in result.stderr
    assert "the kernel module is not loaded (NVML 9)" in result.stderr
    assert "why the module did not load" in result.stderr
    assert "--driver-root" not in result.stderr  # The library was found.
    steps.assert_nothing_is_left(lab)


def test_a_crash_looping_driver_pod_is_named_and_a_tenants_imitation_is_not(lab):
    add_cards_without_a_driver(lab.node("gpu-2"))
    controllers.create_daemon_set(lab, crashing_driver("gpu-operator", "gpu-2", privileged=True))
    controllers.create_daemon_set(lab, crashing_driver("ml", "gpu-1", privileged=False))
    steps.equip(lab, "gpu-1")
    steps.work(lab, "dev/train", "gpu-2", wait=False)
    waiting.in_parallel(lambda namespace: wait_for_crash_loop(lab, namespace), ["gpu-operator", "ml"])
    (driver,) = (pod["metadata"]["name"] for pod in pods_in(lab, "gpu-operator"))

    for flags, status in (((), 3), (("--api-only",), 0)):  # Without a driver, the probe fails on gpu-2.
        (found,) = findings(lab, "gpu-stack", *flags, status=status)
        assert (found["node"], found["severity"]) == ("gpu-2", "critical")
        assert f"the driver pod gpu-operator/{driver}" in found["message"]
        assert "exit code 1" in found["evidence"]
        assert "kubectl logs" in found["remedy"]
        assert driver in found["remedy"]
    (row,) = steps.document(lab, "why")["waiting"]
    assert (row["name"], row["reason"]) == ("train", "broken-node")
    assert driver in row["message"]
    assert free_by_node(lab)["gpu-1"] == 2
    steps.assert_nothing_is_left(lab)


def test_a_kubelet_that_refuses_gpu_pods_has_no_free_card_until_it_starts_one(lab):
    steps.equip(lab, "gpu-1")
    with lab.node("gpu-1").failing_allocations(ALLOCATION_ERROR):
        controllers.create(lab, "Deployment", "serve", namespace="web", resources={GPU: 1})
        wait_for_refusals(lab, "web")

        for flags in ((), ("--api-only",)):
            (found,) = findings(lab, "refuses-pods", *flags)
            assert (found["node"], found["severity"]) == ("gpu-1", "critical")
            assert ALLOCATION_ERROR in found["evidence"]
        assert free_by_node(lab) == {"gpu-1": 0}
        (row,) = steps.document(lab, "why")["waiting"]
        assert row["reason"] == "broken-node"
        assert "gpu-1" in row["message"]

    lab.wait_for(lambda: any(pod["status"]["phase"] == "Running" for pod in pods_in(lab, "web")), "a pod to start")
    assert "Failed" in {pod["status"]["phase"] for pod in pods_in(lab, "web")}  # The refused pods are still there.
    assert findings(lab, "refuses-pods", "--api-only") == []
    assert free_by_node(lab) == {"gpu-1": 1}
    assert steps.document(lab, "why")["waiting"] == []
    steps.assert_nothing_is_left(lab)
