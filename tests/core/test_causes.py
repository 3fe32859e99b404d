"""One cause gets one remedy, and unrelated faults stay apart."""

import json

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import diff, findings, incidents, selection
from kubectl_gpu_top.core.attribution import causes
from kubectl_gpu_top.core.facts import cluster, snapshot
from kubectl_gpu_top.render import alert_wording, html
from kubectl_gpu_top.render import alerts as messages
from kubectl_gpu_top.render import audit as tables
from tests.alerts import due
from tests.core import build
from tests.core import test_gpu_stack as stack
from tests.core.racks import audited, rack, report

DAY = 86400


def log(facts, card, *codes, age=60, node=0):
    own = report(facts, node)
    own.xids = [*own.xids, *(wire.Xid(own.devices[card].pci_address, code, 1, age) for code in codes)]


def worn_out(facts, card=0, node=0):
    health = wire.Health(ecc_uncorrected=4, remap_failed=True, recovery_action="reset_gpu")
    report(facts, node).devices[card].health = health
    log(facts, card, 48, 63, node=node)
    return facts


def fallen_off(facts, card=7):
    """The driver no longer lists the card, and the device plugin has withdrawn it."""
    own = report(facts)
    log(facts, card, 79, 119)
    del own.devices[card], own.sample.readings[card]
    facts.nodes[0].status.allocatable[build.GPU] = str(len(own.devices))
    return facts


def without_fabric(manager_runs=False):
    facts = rack(1)
    report(facts).switches = wire.Switches(4, manager_runs, DAY)
    for card in report(facts).devices:
        card.fabric, card.nvlinks = wire.Fabric("in_progress"), wire.NvLinks(0, down=list(range(18)))
    return facts


def stories(result):
    """Lists each incident as its lead's code and the codes of its effects."""
    gathered = incidents.gather(findings.at_least(result.findings, "warning"))
    return [(each.lead.code, {effect.code for effect in each.effects}) for each in gathered]


def advice(result):
    return [group.rows[0]["remedy"] for group in tables.what_to_do(result.findings).groups]


def test_a_card_to_be_replaced_is_not_also_to_be_reset():
    result = audited(worn_out(rack(1)))
    assert stories(result) == [("wear", {"ecc", "row-remap", "reset-required", "xid"})]
    assert [each.caused_by for each in result.findings] == [None] + ["wear"] * 5
    assert {each.remedy for each in result.findings} == set(advice(result))
    assert "reset" not in " ".join(advice(result))


def test_a_card_off_the_bus_explains_the_counts_and_its_other_xids():
    result = audited(fallen_off(rack(1)))
    assert stories(result) == [("xid", {"xid", "count-mismatch"})]
    assert result.findings[0].subject == "79"


def test_a_missing_card_that_nothing_explains_is_no_effect_of_another():
    facts = fallen_off(rack(1))
    del report(facts).devices[3], report(facts).sample.readings[3]
    assert stories(audited(facts)) == [("xid", {"xid"}), ("count-mismatch", set())]


def test_faults_of_other_cards_and_other_kinds_stay_apart():
    facts = worn_out(rack(1))
    report(facts).devices[0].health.throttle_reasons = ["hw_thermal"]
    report(facts).devices[1].health = wire.Health(ecc_uncorrected=1)
    assert sorted(code for code, _ in stories(audited(facts))) == ["ecc", "throttled", "wear"]


def test_an_old_xid_explains_nothing():
    facts = rack(1)
    log(facts, 0, 79, age=30 * DAY)
    report(facts).devices[0].health = wire.Health(ecc_uncorrected=1)
    facts.nodes[0].status.allocatable[build.GPU] = "0"
    assert [each.caused_by for each in audited(facts).findings] == [None] * 3


def test_fabric_manager_comes_before_links_and_registration():
    result = audited(without_fabric())
    assert stories(result) == [("fabric", {"fabric", "nvlink"})]
    assert [remedy.split(",")[0] for remedy in advice(result)] == ["Start nvidia-fabricmanager"]
    rows = tables.build(result, grouped=True, whole_inventory=False).rows
    assert [row["message"].startswith("effect of fabric: ") for row in rows] == [False, True, True]


def test_a_card_that_lacks_only_some_links_is_not_blamed_on_fabric_manager():
    facts = without_fabric()
    report(facts).devices[2].nvlinks = wire.NvLinks(16, down=[0, 1])
    assert sorted(code for code, _ in stories(audited(facts))) == ["fabric", "nvlink"]


def test_dead_links_explain_the_one_card_that_has_not_joined():
    facts = without_fabric(manager_runs=True)
    assert stories(audited(facts)) == [("fabric", {"nvlink"})] * 8
    for card in report(facts).devices[1:]:
        card.fabric, card.nvlinks = wire.Fabric("completed"), wire.NvLinks(18)
    assert stories(audited(facts)) == [("nvlink", {"fabric"})]


def test_effects_of_an_ignored_cause_stay_and_get_no_harmful_remedy():
    result = audited(without_fabric(), ignore={"fabric"})
    assert {(each.code, each.severity, each.caused_by) for each in result.findings} == {("nvlink", "critical", None)}
    assert all("Fabric Manager" in each.evidence and "reseat" not in each.remedy for each in result.findings)


def test_ignoring_an_effect_leaves_its_cause():
    assert stories(audited(without_fabric(), ignore={"nvlink"})) == [("fabric", {"fabric"})]


def test_a_pod_that_suffers_an_effect_is_shown_the_cause():
    facts = fallen_off(rack(1), card=0)
    result = audited(facts, selection=selection.Selection(namespace="ml"))
    assert stories(result) == [("xid", {"count-mismatch"})]


def test_a_mild_cause_does_not_hide_how_grave_its_effect_is():
    facts = fallen_off(rack(1))
    for error in report(facts).xids:
        error.age_seconds = 30 * DAY
    result = audited(facts)
    [incident] = incidents.gather(result.findings)
    assert (incident.lead.severity, incident.severity) == ("warning", "critical")
    assert alert_wording.Findings(None).lines("xid", incident.members)[0] == "CRITICAL xid"
    [posted] = due.findings(facts, "critical")
    assert (posted.code, posted.remedy) == ("count-mismatch", incident.lead.remedy)


def test_a_finding_that_becomes_an_effect_is_neither_news_nor_a_change():
    before = rack(1)
    report(before).devices[0].health = wire.Health(ecc_uncorrected=4)
    after = worn_out(rack(1))
    news = due.findings(after, "warning", after=before)
    assert {each.code for each in news} == {"wear", "row-remap", "reset-required", "xid"}
    assert "ecc" not in {change.code for change in diff.compare(before, after).changes}


def test_an_effect_whose_cause_has_cleared_is_news():
    after = rack(1)
    report(after).devices[0].health = wire.Health(ecc_uncorrected=4)
    assert [each.code for each in due.findings(after, "warning", after=worn_out(rack(1)))] == ["ecc"]


def test_slack_counts_an_entry_s_effects_as_sent():
    facts = rack(30, cards=1)
    for node in range(30):
        worn_out(facts, node=node)
    news = due.run(due.notices_of(facts, "warning")).news(waits=False)
    alert = messages.Alert(alert_wording.Findings(None), news, {}, 0)
    posted = json.dumps(json.loads(messages.slack(alert, facts, [])))
    entries = posted.count("What to do")
    assert 0 < entries < 30
    shown, _ = messages.shown_in_slack(alert, facts.taken_at)
    assert list(map(len, shown)) == [5] * entries
    assert len({each.node for each in alert.subjects[: 5 * entries]}) == entries


def test_the_html_report_lists_effects_without_their_remedies():
    facts = worn_out(rack(1))
    page = html.report(cluster.Cluster(facts), audited(facts), "namespace", None)
    assert page.count("<dt>Remedy") == 1
    assert page.count("<dt>Effect") == 5
    assert "nvidia-smi -r" not in page


@pytest.mark.parametrize(("card", "code"), [(None, "wear"), (0, "wear"), (1, "throttled"), (2, None)])
def test_the_leading_fault_is_that_of_the_node_or_of_the_card_asked_for(card, code):
    facts = worn_out(rack(1))
    report(facts).devices[1].health = wire.Health(throttle_reasons=["sw_thermal"])
    node = audited(facts).joined.by_node["node-0"]
    lead = causes.leading(node, None if card is None else node.gpus[card])
    assert (lead and lead.fault.code) == code


@pytest.mark.parametrize(("allocatable", "cause"), [("7", "xid"), ("0", None)])
def test_a_card_s_error_explains_its_withdrawal_and_no_greater_shortfall(allocatable, cause):
    facts = rack(1)
    log(facts, 3, 119)
    facts.nodes[0].status.allocatable[build.GPU] = allocatable
    assert {each.code: each.caused_by for each in audited(facts).findings} == {"xid": None, "count-mismatch": cause}


@pytest.mark.parametrize(
    ("daemon_set", "problem", "cause"),
    [
        (stack.TOOLKIT, "start-failed", "gpu-stack"),
        (stack.TOOLKIT, "refused", None),
        (stack.PLUGIN, "start-failed", None),
    ],
)
def test_a_failing_stack_explains_the_counts_and_only_a_probe_that_needs_it(daemon_set, problem, cause):
    probe = snapshot.Probe(problem=errors.Problem("it did not run", code=problem))
    node = build.node(offers={build.GPU: "0"}, capacity={build.GPU: "8"})
    result = audited(build.facts(probe, [stack.member(daemon_set, stack.LOOPING)], [node]))
    expected = {"gpu-stack": None, "count-mismatch": "gpu-stack", "node-not-probed": cause}
    assert {each.code: each.caused_by for each in result.findings} == expected


def test_fabric_manager_s_failing_pod_explains_the_whole_fabric():
    facts = without_fabric()
    facts.pods = [stack.member("kube-system/nvidia-fabricmanager", stack.LOOPING), *facts.pods]
    facts.pods[0].spec.node_name = "node-0"
    assert stories(audited(facts)) == [("gpu-stack", {"fabric", "nvlink"})]
