"""A node that is broken in software is told which part failed."""

import shutil

import pytest

from tests.e2e import steps
from tests.e2e.steps import GPU
from tests.lab import DRIVER_DIRECTORY, LabError, controllers, nvidia, pod_manifest
from tests.sim import sysfs

DRIVER_LABELS = {"app": "nvidia-driver-daemonset", "app.kubernetes.io/component": "nvidia-driver"}
BUILD_ERROR = "Could not resolve Linux kernel version"
ALLOCATION_ERROR = "error getting list of available devices: Unknown Error"
READ_BOTH_WAYS = ((), ("--api-only",))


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


def crash_looping_pod(lab, namespace):
    def find():
        for pod in lab.api.get(f"/api/v1/namespaces/{namespace}/pods")["items"]:
            if any(status["restartCount"] for status in pod["status"].get("containerStatuses", [])):
                return pod["metadata"]["name"]
        return None

    return lab.wait_for(find, f"a pod in {namespace} to crash again")


def test_nvidias_real_library_loads_in_the_stock_image_and_finds_no_kernel_module(real_library, lab):
    node = lab.node("gpu-1")
    add_cards_without_a_driver(node)
    shutil.copytree(real_library, node.path("/run/nvidia/driver"), symlinks=True)

    result = lab.gpu_top(env={"GPU_TOP_IMAGE": None})

    assert result.returncode == 1
    assert f"{DRIVER_DIRECTORY}/nvidia/current/libnvidia-ml.so.1: the kernel module is not loaded" in result.stderr
    steps.assert_nothing_is_left(lab)
