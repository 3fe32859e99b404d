"""Healthy hardware raises no warning."""

import pytest

from kubectl_gpu_top.core.answers import audit, findings
from kubectl_gpu_top.core.facts import cluster
from tests.captures import recordings, replay, test_sysfs
from tests.core import build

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
