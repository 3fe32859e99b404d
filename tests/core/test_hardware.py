"""From the kernel's lines to every command's verdict; and memory, prices and ECC."""

import re
from pathlib import Path

import pytest

from gpu_probe import wire
from gpu_probe.kmsg import xids as kmsg
from kubectl_gpu_top.core.answers import audit, diff, prices, summaries
from kubectl_gpu_top.core.attribution import faults
from kubectl_gpu_top.core.attribution.checks import xid
from kubectl_gpu_top.core.facts import cluster, xids
from kubectl_gpu_top.core.privacy import free_text
from tests.alerts import due
from tests.core import build
from tests.core.build import GPU, A, X, Y, card, holding, mig, pod, process, reading, report

ADDRESS, SLICE = "0000:3b:00.0", "nvidia.com/mig-3g.40gb"
FATAL, MILD = "146, TLW_RX  Fatal  XC1 i0 Link 07", "146, TLW_RX  Nonfatal  XC0 i0 Link 01"


def gpu_line(text, place=""):
    return f"NVRM: Xid (PCI:0000:3b:00{place}): {text}"


def switch_line(text, number=0):
    return f"nvidia-nvswitch{number}: SXid (PCI:0000:c{number}:00.0): {text}"


def logged(*lines):
    """A line an hour, and the last an hour ago."""
    tally = kmsg.tally(f"4,{n},{n * 3600 * 10**6},-;{line}" for n, line in enumerate(lines))
    return {"xids": tally.report(len(lines) * 3600), "sxids": tally.report_switches(len(lines) * 3600)}


def one_card(*lines, readings=None, health=None):
    readings = readings or [reading(A, process("ml/a", busy=90), busy=90)]
    devices = [card(pci_address=ADDRESS, health=health or wire.Health())]
    return report(devices, readings, [holding("ml/a", A)], **logged(*lines))


def held(reported):
    return build.facts(reported, [pod("ml/a", {GPU: "1"})], [build.node(offers={GPU: "1"})])


def sliced(*lines):
    devices = [card(pci_address=ADDRESS, partitioned=True, health=wire.Health()), mig(X, gi=2), mig(Y, gi=11)]
    holdings = [holding("ml/a", X, resource=SLICE), holding("ml/b", Y, resource=SLICE)]
    pods = [pod(key, {SLICE: "1"}) for key in ("ml/a", "ml/b")]
    return build.facts(report(devices, None, holdings, **logged(*lines)), pods, [build.node(offers={SLICE: "2"})])


def found(facts):
    return [each for each in audit.run(cluster.Cluster(facts)).findings if each.code != "idle-grant"]


@pytest.mark.parametrize(
    ("text", "severity", "remedy"),
    [
        ("79, GPU has fallen off the bus.", "critical", "Drain and reboot"),
        ("136, link training failed", "critical", "Drain the node, then reset"),
        ("151, key rotation", "critical", "Restart the virtual machine"),
        ("54, no power", "warning", "Have the card's power cables"),
        ("78, start failed", "warning", "Update"),
        ("159, CHI", "warning", "Look for nvidia-uvm"),
        ("999, new", "warning", "Look the code up"),
        ("999, FATAL: new", "critical", "Drain"),
        ("74, NVLink: fatal error detected on link 1", "critical", "Drain"),
        ("74, NVLink: non-fatal error detected on link 1", "info", "Nothing"),
        ("74, NVLink: MINION error", "warning", "Look at the links"),
        (f"74, {'x' * 300} fatal", "critical", "Drain"),
        ("74, pid=5, name=fatal, NVLink: MINION error detected", "warning", "Look at the links"),
        (FATAL, "critical", "Drain"),
        (MILD, "info", "Nothing"),
        ("94, Contained: CE. RST: No, D-RST: No", "warning", "Restart the workload"),
        ("94, Contained: CE. RST: No, D-RST: Yes", "critical", "Drain"),
        ("94, Contained: CE. RST: Yes, D-RST: No", "critical", "Drain"),
        ("95, Uncontained: LTC. RST: No, D-RST: No", "critical", "Drain"),
        ("102, Ch 00000002", "info", "Restart the workload"),
        ("13, a fatal exception", "info", "Restart the workload"),
        ("63, row marked", "info", "Nothing"),
    ],
)
def test_an_xid_gets_the_catalogues_action_also_once_redacted(text, severity, remedy):
    facts = held(one_card(gpu_line(text)))
    for _ in range(3):
        [finding] = found(facts)
        assert (finding.severity, finding.remedy[: len(remedy)]) == (severity, remedy)
        assert finding.pods == ([] if severity == "info" else ["ml/a"])
        [error] = facts.probes["node-1"].report.xids
        error.text = free_text.scrub(error.text)


def test_the_manual_and_the_probe_agree_with_the_table():
    manual = (Path(__file__).parents[2] / "docs/audit.md").read_text().split("## Xid errors")[1].split("##")[0]
    listed = {}
    for severity, codes in re.findall(r"^\| `(\w+)` \|.*\| (.*) \|$", manual, re.MULTILINE):
        for first, last in re.findall(r"(\d+)(?: to (\d+))?", codes):
            listed |= dict.fromkeys(range(int(first), int(last or first) + 1), severity)
    assert listed == {code: xid.fault_for(wire.Xid(ADDRESS, code)).severity for code in xids.CODES}
    assert {code for code, severity in listed.items() if severity == "critical"} == kmsg.KEPT_LONGEST


@pytest.mark.parametrize(("texts", "age"), [((FATAL, MILD, MILD), "3.0 h"), ((MILD, FATAL), "1.0 h")])
def test_a_fatal_line_outranks_milder_ones_and_keeps_its_own_age(texts, age):
    [finding] = found(held(one_card(*map(gpu_line, texts))))
    assert (finding.severity, finding.subject) == ("critical", "146")
    assert finding.evidence.startswith(f"1 time in the kernel log, most recently {age} ago")


def test_a_flood_of_mild_errors_pushes_out_no_grave_one():
    flood = (gpu_line(f"{code}, noise") for code in range(1000, 1600))
    kept = logged(gpu_line(FATAL), gpu_line("48, DBE"), *flood)["xids"]
    assert (len(kept), [each.code for each in kept[:2]]) == (kmsg.MAX_XIDS, [48, 146])


@pytest.mark.parametrize("later", [[gpu_line(MILD)], []])
def test_a_window_keeps_an_error_that_its_later_reports_lack(later):
    probe = build.window(one_card(gpu_line(FATAL), switch_line("20034, Fatal, Link 1")), one_card(*later), seconds=3600)
    assert [(each.code, each.severity) for each in found(held(probe))] == [("sxid", "critical"), ("xid", "critical")]
    assert "most recently 3.0 h ago" in found(held(probe))[1].evidence


def test_a_fatal_line_after_a_mild_one_is_news_and_the_reverse_is_not():
    mild, fatal, both = (held(one_card(*map(gpu_line, texts))) for texts in ([MILD], [FATAL], [FATAL, MILD]))

    def changes(earlier, later):
        return [(each.change, each.severity) for each in diff.compare(earlier, later).changes]

    def news(earlier, later):
        return [each.severity for each in due.findings(later, "info", after=earlier)]

    assert (changes(mild, both), news(mild, both)) == ([("finding-new", "critical")], ["critical"])
    assert (changes(fatal, both), news(fatal, both)) == ([], [])
    assert changes(both, mild) == [("finding-resolved", "critical")]
    fatal.probes["node-1"].report.xids[0].age_seconds = 30 * 86400
    assert changes(both, fatal) == []


@pytest.mark.parametrize(
    ("place", "code", "device", "at_risk"),
    [
        (" GPU-I:11 GPU-CI:00", 94, "0/gi11", ["b"]),
        (" GPU-I:02", 94, "0/gi2", ["a"]),
        ("", 94, "0", ["a", "b"]),
        (" GPU-I:05", 94, "0", []),
        (" GPU-I:05", 95, "0", ["a", "b"]),
    ],
)
def test_an_xid_on_a_slice_puts_only_its_holders_at_risk(place, code, device, at_risk):
    facts = sliced(gpu_line(f"{code}, memory error", place))
    [finding], whole = found(facts), cluster.Cluster(facts)
    view = audit.run(whole).view
    assert (finding.device, finding.pods) == (device, [f"ml/{name}" for name in at_risk])
    assert [each.pod for each in summaries.pods(whole, view) if each.faults] == at_risk
    assert faults.NOTE in view.gpus[0].notes
    assert summaries.nodes(whole, view)[0].faulty == 1


@pytest.mark.parametrize(
    ("texts", "severity", "remedy"),
    [
        (["11012, Non-fatal, Link 3 ECC"], "info", "Nothing"),
        (["24007, Fatal, Link 3", "24007, Severity 1 Engine", "24007, Data {0x1}"], "critical", "Drain the node"),
        (["24007, Fatal, Link 3", "24007, Fatal, Link 4", "11012, Non-fatal, Link 3"], "critical", "Drain the node"),
        (["23005, Fatal, tile", "24007, Fatal, Link 3"], "critical", "Drain and reboot"),
    ],
)
def test_switch_errors_are_one_finding_on_the_node_and_show_in_top_and_nodes(texts, severity, remedy):
    facts = held(one_card(*(switch_line(text, number) for number, text in enumerate(texts))))
    [finding], whole = found(facts), cluster.Cluster(facts)
    view, serious = audit.run(whole).view, severity != "info"
    assert (finding.code, finding.severity, finding.device) == ("sxid", severity, None)
    assert (finding.remedy[: len(remedy)], finding.pods) == (remedy, ["ml/a"] * serious)
    assert [gpu.device for gpu in view.gpus if gpu.serious_faults] == ["nvswitch"] * serious
    assert [(node.gpus, node.faulty) for node in summaries.nodes(whole, view)] == [(1, serious)]
    assert facts.probes["node-1"].report.xids == []


@pytest.mark.parametrize(
    ("processes", "severity"),
    [([process("ml/a", 200, 90)], "info"), ([], "warning"), ([process(None, 20, name="nv-hostengine")], "warning")],
)
def test_memory_of_no_process_may_be_managed_memory_while_the_holder_runs(processes, severity):
    [finding] = found(held(one_card(readings=[reading(A, *processes, busy=90, mib=70000)])))
    assert (finding.code, finding.severity) == ("unaccounted-memory", severity)
    assert ("managed" in finding.message, "reset" in finding.remedy) == (severity == "info", severity != "info")


def test_deferred_memory_errors_are_told():
    [finding] = found(held(one_card(health=wire.Health(0, 0, ecc_deferred=2))))
    assert (finding.code, finding.severity, finding.evidence[:10]) == ("ecc", "info", "2 deferred")


@pytest.mark.parametrize(
    ("model", "hourly", "source"),
    [
        ("NVIDIA GB200", 10.5, "CoreWeave"),
        ("NVIDIA GH200 480GB", 6.5, "CoreWeave"),
        ("NVIDIA-L40", 1.25, "CoreWeave"),
        ("NVIDIA L40S", 1.861, "AWS"),
        ("NVIDIA H200", 7.91, "AWS"),
    ],
)
def test_models_with_like_names_have_their_own_prices(model, hourly, source):
    price = prices.Table().find(model)
    assert (price.hourly, price.source[: len(source)]) == (hourly, source)
