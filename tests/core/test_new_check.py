"""A check is one `Check` in a list, and every answer then shows what it finds."""

import pytest

from kubectl_gpu_top.core.answers import audit, capacity
from kubectl_gpu_top.core.answers import checks as all_checks
from kubectl_gpu_top.core.answers.alerts import places
from kubectl_gpu_top.core.attribution import checks, faults, model
from kubectl_gpu_top.core.attribution.checks import base
from kubectl_gpu_top.core.facts import cluster
from tests.core import build

FAULT = model.Fault("cursed", "critical", "cursed node")


@pytest.mark.parametrize("report", [None, build.report([build.card()], offered=[build.A])], ids=["api", "probed"])
def test_a_check_of_the_whole_node_needs_no_probe_and_makes_its_cards_faulty(monkeypatch, report):
    def run(facts):
        return base.failed(base.Defect(FAULT, None, f"{facts.node.metadata.name} is cursed", "it says so"))

    check = base.Check("cursed", "cursed", "Lift the curse.", run)
    monkeypatch.setattr(checks, "ALL", (*checks.ALL, check))
    monkeypatch.setitem(all_checks.ALL, check.name, check)
    whole = cluster.Cluster(build.facts(report, nodes=[build.node(offers={build.GPU: "1"})]))
    result = audit.run(whole)
    [gpu], [row], finding = result.view.gpus, capacity.rows(whole), result.findings[0]
    assert (gpu.faults, faults.NOTE in gpu.notes, row.faulty) == ([FAULT], True, 1)
    assert (finding.message, finding.device, finding.remedy) == ("node-1 is cursed", None, "Lift the curse.")
    assert [each.result for each in result.checks if each.check == "cursed"] == ["failed"]


def test_an_alert_state_can_tell_all_checks_apart():
    assert len({places.tag(name) for name in all_checks.ALL}) == len(all_checks.ALL)
