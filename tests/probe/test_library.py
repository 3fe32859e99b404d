"""The probe finds a working libnvidia-ml wherever a distribution puts it."""

import platform

import pynvml
import pytest

from tests.probe.node import source
from tests.sim import nvml

MULTIARCH = f"usr/lib/{platform.machine()}-linux-gnu"
MISMATCH = {"nvmlInit": pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH}
MODULE = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.148.08  Wed May 21 2025\n"
# The library's directory, and the links that lead to it.
LAYOUTS = {
    "ubuntu": (MULTIARCH, {}),
    "debian": (f"{MULTIARCH}/nvidia/current", {}),
    "debian-alternatives": (
        "opt/nvidia",
        {
            f"{MULTIARCH}/libnvidia-ml.so.1": "/etc/alternatives/nvidia-ml",
            "etc/alternatives/nvidia-ml": "/opt/nvidia/libnvidia-ml.so.1",
        },
    ),
    "rhel": ("usr/lib64", {}),
    "operator": (f"run/nvidia/driver/{MULTIARCH}", {}),
    "operator-with-its-own-links": ("run/nvidia/driver/opt/lib", {"run/nvidia/driver/usr/lib64": "/opt/lib"}),
    "gke": ("home/kubernetes/bin/nvidia/lib64", {}),
    "bottlerocket": ("bottlerocket/sys-root/usr/lib/nvidia/tesla", {"usr": "/bottlerocket/sys-root/usr"}),
    "talos": ("usr/local/lib", {}),
    "talos-2024": ("usr/local/glibc/lib", {}),
    "talos-2026": ("usr/local/glibc/usr/lib", {}),
    "aks": ("usr/bin/lib64/lib64", {}),
    "nixos": ("nix/store/abc-drivers/lib", {"run/opengl-driver": "/nix/store/abc-drivers"}),
    "wsl": ("usr/lib/wsl/lib", {}),
}


@pytest.mark.parametrize(("directory", "links"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_library_is_found_in_each_layout(node, directory, links):
    node.install(nvml.Card(), directory=directory)
    for path, target in links.items():
        node.link(path, target)
    assert [device.uuid for device in node.probe().devices] == [nvml.Card().uuid]


def test_a_library_that_the_runtime_injected_comes_first(node):
    node.install(nvml.Card(name="on the host"))
    nvml.install(node.injected, nvml.Driver(cards=[nvml.Card(name="injected")], discover=False))
    assert node.probe().devices[0].model == "injected"


def test_a_stale_library_is_passed_over(node):
    node.install(directory=f"run/nvidia/driver/{MULTIARCH}", version="535.54.03", faults=MISMATCH)
    node.write(f"{MULTIARCH}/libnvidia-ml.so.1", "cut short")
    node.install(nvml.Card())
    assert [device.driver_version for device in node.probe().devices] == ["570.148.08"]


def test_with_only_a_stale_library_the_kernel_still_names_the_cards(node):
    node.install(faults=MISMATCH)
    node.write("proc/driver/nvidia/version", MODULE)
    node.write("proc/driver/nvidia/gpus/0000:18:00.0/information", "Model: \t Tesla T4\nGPU UUID: \t GPU-A\n")
    report = node.probe()
    assert source(report, "nvml").status == "failed"
    assert "version mismatch (kernel module 570.148.08)" in source(report, "nvml").detail
    assert [(each.uuid, each.model, each.error) for each in report.devices] == [
        ("GPU-A", "Tesla T4", "NVML is unavailable")
    ]


@pytest.mark.parametrize("root", ["/opt/driver", "/opt/driver/usr/lib64"])
def test_driver_root_names_a_tree_or_the_directory_itself(node, root):
    node.install(nvml.Card(name="usual"))
    node.install(nvml.Card(name="chosen"), directory="opt/driver/usr/lib64")
    assert node.probe(f"--driver-root={root}").devices[0].model == "chosen"


def test_no_library_is_a_fault_only_where_the_module_is_loaded(node):
    node.link("usr/lib64", "/usr/lib64")  # a loop must not hold up the search
    assert source(node.probe(), "nvml").status == "absent"
    node.write("proc/driver/nvidia/version", MODULE)
    assert source(node.probe(), "nvml").status == "failed"
