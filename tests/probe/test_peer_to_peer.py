"""From a node's sysfs to what `audit` and `jobs` say of ACS and the IOMMU between its cards."""

import functools

import pytest

from gpu_probe import wire
from tests.core import racks, training
from tests.probe.sysfs_racks import cards, files, rack, read, verdict
from tests.sim import sysfs


def machine(acs=False, iommu="identity"):
    """Two cards below switches, and no RDMA adapter."""
    groups = [files(f"kernel/iommu_groups/{sysfs.iommu_group(card)}", type=iommu) for card in range(2)]
    tree = functools.reduce(lambda tree, card: sysfs.behind_switch(tree, card, acs), range(2), cards(2))
    return sysfs.merge(tree, *groups)


def judged(tree, nvlinks=0, count=2, **options):
    facts = rack(read(tree, **options), nodes=1, cards=count)
    for card in racks.report(facts).devices:
        card.nvlinks = None if nvlinks is None else wire.NvLinks(nvlinks)
    result, found = verdict(facts, "peer-to-peer")
    return result, [(severity, evidence.split(" is ")[0]) for severity, _, evidence in found]


def test_acs_is_found_without_an_adapter():
    assert judged(machine(acs=True)) == ("passed", [("info", "ACS redirect")] * 2)


@pytest.mark.parametrize("mode", ["DMA", "DMA-FQ"])
def test_an_iommu_that_translates_is_found(mode):
    evidence = f"the IOMMU translates the card's addresses (mode {mode})"
    assert judged(machine(iommu=mode)) == ("passed", [("info", evidence)] * 2)


def test_cards_with_nothing_between_them_pass():
    tree = machine()
    without_iommu = tree[0], {name: target for name, target in tree[1].items() if "iommu_group" not in name}
    assert [judged(tree), judged(without_iommu)] == [("passed", [])] * 2


def test_nvlink_one_card_a_vm_and_missing_readings_give_no_finding():
    bad = machine(acs=True, iommu="DMA")
    guest = sysfs.merge(bad, files("class/dmi/id", sys_vendor="QEMU"))
    outcomes = [judged(bad, nvlinks=18), judged(bad, count=1), judged(guest), judged(bad, nvlinks=None)]
    assert [*outcomes, judged(machine(acs=True), slow_readings=False)] == [("unchecked", [])] * 5


def job(doing, per_pod=2, at_card=True, above_both=False):
    facts = training.job([doing] * 2, per_pod=per_pod)
    for probe in facts.probes.values():
        probe.report.pcie = []
        for card in probe.report.devices:
            card.nvlinks = wire.NvLinks(0)
            links = [wire.PcieLink(card.pci_address, redirects=at_card), wire.PcieLink("up", redirects=above_both)]
            probe.report.pcie.append(wire.PciePath(card.pci_address, links))
    [found] = training.judged(facts)
    return found.verdict, "ACS" in found.evidence, "NCCL_P2P_DISABLE" in (found.remedy or "")


def test_only_a_job_that_hangs_across_such_cards_cites_it():
    assert job(training.SPIN) == ("stalled", True, True)
    assert job(training.WORK) == ("working", False, False)
    assert job(training.SPIN, per_pod=1) == ("stalled", False, False)
    assert job(training.SPIN, at_card=False, above_both=True) == ("stalled", False, False)
