"""`audit` stays readable on many nodes, and scripts still get every row."""

import json

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers import checklist, selection
from kubectl_gpu_top.files import snapshots
from kubectl_gpu_top.render import audit as audit_rows
from kubectl_gpu_top.render import formats
from kubectl_gpu_top.tui import frames, tabs
from tests.cli.outcomes import output
from tests.core import racks
from tests.html import fleets


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    path = tmp_path_factory.mktemp("fleet") / "fleet.json"
    snapshots.save(fleets.troubled(60), str(path))
    return path


def table(facts):
    shown = audit_rows.build(racks.audited(facts), grouped=True, whole_inventory=False)
    return shown, formats.table(shown, wide=False, headers=True, colour=False)


def test_sixty_nodes_fit_on_a_screen_with_the_criticals_first(gpu_top, fleet):
    done = gpu_top("audit", "--from", fleet)
    lines = output(done).splitlines()
    assert len(lines + done.stderr.splitlines()) <= 30
    assert lines[1].startswith("critical")
    [drift] = [line for line in lines if "driver differs (on 15 nodes)" in line]
    assert "node-1, node-5 and 13 more" in drift
    assert "node-1: 535.1 on 15 nodes, " in drift
    assert "uncorrected errors (on 3 nodes); 3 pods at risk" in done.stdout
    assert "-o wide lists all" in done.stderr
    assert "--inventory lists the 479 cards" in done.stderr


def test_markdown_is_grouped_and_keeps_the_inventory(gpu_top, fleet):
    printed = output(gpu_top("audit", "--from", fleet, "-o", "markdown"))
    assert "driver differs (on 15 nodes)" in printed
    assert "### Inventory" in printed


@pytest.mark.parametrize("flags", ["-o wide", "--no-headers", "-o csv", "-o json", "--sort-by node"])
def test_scripts_and_those_who_ask_get_a_row_for_each_finding(gpu_top, fleet, flags):
    assert output(gpu_top("audit", "--from", fleet, *flags.split())).count("driver 535.1 differs from") == 15


def test_a_few_findings_stay_a_row_each_above_a_short_inventory():
    facts = racks.rack(nodes=4, cards=4)
    for node in range(4):
        racks.report(facts, node).devices[0].health = wire.Health(ecc_uncorrected=2)
    shown, printed = table(facts)
    assert all(f"ml/train-{node} at risk" in printed for node in range(4))
    assert [section.title for section in shown.sections] == ["What to do", "Inventory"]


def test_findings_with_different_causes_are_not_grouped():
    facts = racks.rack(nodes=12)
    for node in range(12):
        reason = "hw_thermal" if node < 5 else "hw_power_brake"
        for card in racks.report(facts, node).devices[:2]:
            card.health = wire.Health(throttle_reasons=[reason])
    _, printed = table(facts)
    assert "overheating (10 cases on 5 nodes); 5 pods at risk" in printed
    assert "brake (14 cases on 7 nodes); 7 pods at risk" in printed


def test_what_two_remedies_share_is_said_once():
    result = racks.audited(fleets.troubled(60))
    words = {"ecc": "Drain. Reset. Distrust it.", "row-remap": "Drain. Reset."}
    for each in result.findings:
        each.remedy = words.get(each.code, "Wait.")
    remedies = audit_rows.build(result, grouped=True, whole_inventory=False).sections[0].groups
    assert [tuple(group.rows[0].values()) for group in remedies] == [
        ("ecc, row-remap", "Drain. Reset."),
        ("ecc", "Distrust it."),
        ("peer-mismatch, throttled, version-drift", "Wait."),
    ]


def test_like_findings_with_different_remedies_are_told_apart():
    result = racks.audited(fleets.troubled(60))
    next(each for each in result.findings if each.code == "throttled").remedy = "Open a window."
    shown = audit_rows.build(result, grouped=True, whole_inventory=False)
    assert [row["node"] for row in shown.rows if row["remedy"] == "Open a window."] == ["node-4"]
    assert [{"for": "throttled on node-4", "remedy": "Open a window."}] in [g.rows for g in shown.sections[0].groups]


def test_no_findings_is_no_all_clear_while_checks_could_not_run():
    shown, printed = table(racks.rack(nodes=1))
    assert not printed
    assert shown.empty.startswith("No findings, but ")
    assert shown.empty.endswith(" checks could not run.")


def test_the_inventory_says_what_could_not_be_judged(gpu_top, tmp_path):
    facts = racks.rack()
    facts.node_scope = "--selector pool=a"
    snapshots.save(facts, str(tmp_path / "some.json"))
    document = json.loads(gpu_top("audit", "--from", "some.json", "--inventory", "-o", "json").stdout)
    assert any("version-drift was not checked" in each for each in document["warnings"])


def test_the_live_view_does_not_make_the_checklist(monkeypatch):
    monkeypatch.delattr(checklist.CheckedNode, "rows")
    assert frames.Builder(selection.Selection()).build(fleets.troubled(8)).page(tabs.FINDINGS).lines()
