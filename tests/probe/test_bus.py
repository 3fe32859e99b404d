"""The PCI bus: every GPU on it, and those that belong to VMs."""

import pytest

from gpu_probe import wire
from tests.probe.node import source
from tests.sim import nvml, sysfs


def test_a_node_without_such_things_says_that_they_are_absent(node):
    report = node.probe()
    assert {source(report, name).status for name in ("amdgpu", "intel", "pci", "kmsg")} == {"absent"}


def test_the_bus_lists_gpus_and_nothing_else(node):
    others = [
        sysfs.pci_function(3, "10de:22a3", "vfio-pci", "068000"),  # an NVSwitch
        sysfs.pci_function(4, "1a03:2000", "ast", "030000"),  # the BMC's display
        sysfs.pci_function(5, "8086:7d1d", "intel_vpu", "120000"),
        sysfs.virtual_function(0, 1, "10de:2330", "nvidia"),
    ]
    node.set_sysfs(*sysfs.merge(sysfs.nvidia_cards(1), sysfs.pci_function(1, "1002:74a1", None, "120000"), *others))
    report = node.probe()
    assert report.pci == [
        wire.PciDevice(sysfs.address(0), "nvidia", "2330", "nvidia", "1"),
        wire.PciDevice(sysfs.address(1), "amd", "74a1", None, "2"),
    ]
    assert report.devices == []


def test_a_card_bound_to_vfio_is_a_device_without_a_reading(node):
    trees = [sysfs.vfio_cards(1), sysfs.vfio_cards(1, 1, "10de:2684"), sysfs.vfio_cards(1, 2, "1002:2684")]
    node.set_sysfs(*sysfs.merge(*trees))
    node.write("usr/share/misc/pci.ids", "1002  AMD\n10de  NVIDIA Corporation\n\t2684  AD102 [GeForce RTX 4090]\n")
    report = node.probe()
    assert [(each.id, each.aliases, each.driver, each.model) for each in report.devices] == [
        (sysfs.address(0), ["40"], "vfio-pci", "Tesla T4"),
        (sysfs.address(1), ["41"], "vfio-pci", "NVIDIA GeForce RTX 4090"),
        (sysfs.address(2), ["42"], "vfio-pci", "AMD 1002:2684"),
    ]
    assert report.sample.readings == []


@pytest.mark.parametrize(("with_driver", "sriov"), [(True, False), (False, True)])
def test_vgpus_are_slices_of_their_card_whoever_reports_it(node, with_driver, sriov):
    node.set_sysfs(*sysfs.vgpus(2, sriov=sriov))
    if with_driver:
        node.install(nvml.Card())
    card, first, second = node.probe().devices
    assert (card.id, card.partitioned) == (nvml.Card().uuid if with_driver else sysfs.address(0), True)
    assert {(d.parent_id, d.driver, d.profile, d.fraction) for d in (first, second)} == {
        (card.id, "vfio-mdev", "GRID T4-4Q", 0.25)
    }
    assert second.aliases == [sysfs.mdev_uuid(0, 1), "1001", *[sysfs.address(0, 2)] * sriov]


def test_a_virtual_function_is_a_vgpu_once_it_is_set_up_for_a_vm(node):
    trees = [sysfs.pci_function(0, "1002:74a1", "gim", "120000"), sysfs.virtual_function(0, 1, "1002:74b5", "vfio-pci")]
    trees += [sysfs.nvidia_cards(1, 1), *(sysfs.virtual_function(1, n, "10de:2330", "nvidia") for n in (1, 2))]
    node.set_sysfs(*sysfs.merge(*trees))
    node.write(f"sys/{sysfs.directory(0)}/sriov_numvfs", "2\n")
    node.write(f"sys/{sysfs.directory(1, 1)}/nvidia/current_vgpu_type", "0\n")
    node.write(f"sys/{sysfs.directory(1, 2)}/nvidia/current_vgpu_type", "1145\n")
    assert [(d.id, d.parent_id, d.profile, d.fraction) for d in node.probe().devices if d.parent_id] == [
        (sysfs.address(0, 1), sysfs.address(0), None, 0.5),
        (sysfs.address(1, 2), sysfs.address(1), "nvidia-1145", None),
    ]
