"""Racks whose PCIe links and RDMA ports are what the real collectors read from sysfs trees."""

import copy
import os
import tempfile
import time
from pathlib import Path

from gpu_probe import host, options, wire
from gpu_probe.gpus.pci import links
from gpu_probe.rdma import collector
from tests.core import racks
from tests.sim import sysfs


def read(*stages, slow_readings=True):
    """A sample of each tree in turn, written over the one before. Files named ../proc/... go to the node's /proc."""
    with tempfile.TemporaryDirectory() as directory:
        node, chosen, facts, collectors = (
            host.Host(Path(directory)),
            options.Options(slow_readings=slow_readings),
            {},
            [],
        )
        for stage in stages:
            sysfs.write(Path(directory, "sys"), *stage)
            collectors = collectors or [each.Collector(node, chosen) for each in (links, collector)]
            for each in collectors:
                each.collect(facts.__setitem__, time.monotonic())
        return facts


def rack(usual, odd=None, nodes=4, cards=8, **options):
    """Of what `read` or a probe gave. node-0 is the odd one."""
    facts = racks.rack(nodes, cards, **options)
    for number in range(nodes):
        report, own = racks.report(facts, number), copy.deepcopy(odd if odd and number == 0 else usual)
        report.pcie, report.rdma = (own.pcie, own.rdma) if isinstance(own, wire.Report) else (own["pcie"], own["rdma"])
    return facts


def cards(n=8, changes=None, **link):
    """With `changes` to the link, by card."""
    own = (sysfs.pcie_link(sysfs.directory(card), **link | (changes or {}).get(card, {})) for card in range(n))
    return sysfs.merge(sysfs.nvidia_cards(n), *own)


def files(base, **values):
    return {os.path.join(base, name): f"{value}\n" for name, value in values.items()}, {}


def verdict(facts, check, **options):
    """Of node-0: the check's result, and its findings as (severity, device, evidence)."""
    result = racks.audited(facts, **options)
    found = [each for each in result.findings if (each.check or each.code) == check]
    own = [(each.severity, each.device, each.evidence) for each in found if each.node == "node-0"]
    return racks.results(result, check)[0], own
