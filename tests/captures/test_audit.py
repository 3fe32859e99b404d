"""Healthy hardware raises no warning."""

import re

import pytest

from kubectl_gpu_top.core.answers import audit, findings
from kubectl_gpu_top.core.facts import cluster
from tests.captures import recordings, replay, smi, test_sysfs
from tests.core import build
from tests.probe.node import Node
from tests.sim import nvml, sysfs

pytestmark = test_sysfs.pytestmark


def warnings(report):
    devices = [each for each in report.devices if not each.partitioned]
    report.sample.holdings = []
    report.sources = [each for each in report.sources if each.name != "kubelet"]
    resource = {"nvidia": build.GPU, "amd": "amd.com/gpu", "intel": "gpu.intel.com/xe"}[devices[0].vendor]
    result = audit.run(cluster.Cluster(build.facts(report, nodes=[build.node(offers={resource: len(devices)})])))
    assert result.inventory
    return findings.at_least(result.findings, "warning")


@pytest.mark.parametrize("path", replay.captures(), ids=lambda path: path.name)
def test_a_healthy_nvidia_card_has_no_warning(path):
    assert [finding for each in replay.reports(path) for finding in warnings(each.report)] == []


@pytest.mark.parametrize("path", sorted(recordings.ROOT.glob("*/sysfs-*.json")), ids=lambda path: path.name)
def test_a_healthy_amd_or_intel_card_has_no_warning(path, tmp_path):
    assert warnings(test_sysfs.probe(tmp_path, test_sysfs.tree(path))) == []


def test_an_a100_board_is_healthy_until_one_card_has_no_active_link(tmp_path):
    healthy, dead = (
        smi.nvlinks(p.read_text())
        for p in (recordings.ROOT / f"nvlink/status-a100{end}.txt" for end in ("", "-inactive"))
    )
    cards, node = nvml.cards(len(healthy), "A100"), Node(tmp_path)
    for card, links in zip(cards, healthy.values(), strict=True):
        card.nvlinks = links
    node.install(*cards)
    assert warnings(node.probe()) == []
    [cards[6].nvlinks] = dead.values()
    node.install(*cards)
    assert [(each.code, each.device, each.evidence) for each in warnings(node.probe())] == [
        ("nvlink", "6", "0 links; 7 cards on this node have 12")
    ]


def test_the_six_switches_of_an_a100_vm_are_found_on_its_bus(tmp_path):
    listing, node = (recordings.ROOT / "pci/lspci-nn-a100-vm.txt").read_text(), Node(tmp_path)
    functions = enumerate(re.findall(r"\[(\w{4})\]: .*\[(\w{4}:\w{4})\]", listing))
    node.set_sysfs(*sysfs.merge(*(sysfs.pci_function(n, ids, None, f"{kind}00") for n, (kind, ids) in functions)))
    node.install(*nvml.cards(8, "A100"))
    assert node.probe().switches.count == 6
