"""What the report opens with: the verdict, the criticals and the grid."""

import io

import pypdf
import pytest

from kubectl_gpu_top.core.answers.checks import CODES, expectations
from kubectl_gpu_top.render import html_checks
from tests.core import build, racks
from tests.html import fleets

ALL_BUT_THE_COUNT = set(CODES) - {"peer-mismatch"}


def verdict(facts, **options):
    return html_checks.verdict(facts, racks.audited(facts, **options))


def test_only_a_rack_that_passed_every_check_is_accepted(open_report):
    facts = racks.rack()
    result = racks.audited(facts, ignore=ALL_BUT_THE_COUNT)
    assert open_report(facts, result=result).text("#verdict h2") == "No faults. Every check passed on 4 nodes."
    opened = open_report(facts, unfolded=False, result=result, is_acceptance_test=True)
    assert opened.text("#verdict h2") == "Accept. Every check passed on 4 nodes."
    assert "narrowed by --ignore" in opened.text("#verdict")
    assert verdict(facts) == "incomplete"


def test_what_was_not_read_is_neither_accepted_nor_rejected():
    facts = racks.rack()
    facts.probes["node-3"] = fleets.FAILED
    assert verdict(facts, ignore=ALL_BUT_THE_COUNT) == "incomplete"
    assert verdict(racks.rack(), ignore=set(CODES)) == "incomplete"
    assert verdict(build.facts(nodes=[])) == "incomplete"


def test_a_rack_that_misses_an_expectation_is_rejected():
    assert verdict(racks.rack(), expected=[expectations.parse("gpus=4")]) == "reject"


def test_it_opens_with_the_verdict_and_the_criticals_and_folds_the_rest(open_report):
    opened = open_report(fleets.troubled(60), unfolded=False)
    parts = opened.page.locator("main > [id]").evaluate_all("parts => parts.map(part => part.id)")
    assert parts[:3] == ["verdict", "worst", "grid"]
    assert opened.text("#verdict h2").startswith("Needs attention. 26 of 60 nodes")
    assert opened.texts("#worst .badge") == ["critical"] * 2 + ["warning"] * 3
    assert "driver differs (on 15 nodes)" in opened.text("#worst")
    assert opened.page.locator("details[open]").count() == 0
    opened.page.locator("#verdict a").click()
    assert "the kernel log was not read" in opened.text("#checks")


@pytest.mark.parametrize(("size", "rows"), [(8, 8), (100, 2)])
def test_the_one_outlier_comes_first_and_has_a_sign_of_its_own(open_report, size, rows):
    facts = racks.rack(nodes=size)
    racks.remove_cards(facts, 6, 1)
    opened = open_report(facts, unfolded=False)
    names = opened.texts(".grid tbody th")
    assert (names[0], len(names)) == ("node-6", rows)
    signs = opened.texts(".grid tbody tr:first-child td")
    assert signs[opened.texts(".grid thead th").index("peer-mismatch")] == "\N{MULTIPLICATION SIGN}"
    assert opened.texts(".grid td").count("\N{MULTIPLICATION SIGN}") == 1


def test_the_grid_loses_no_node_and_keeps_the_usual_ones_in_sight():
    grid = html_checks.build(fleets.chaotic(300).checks)
    assert sorted(node for row in grid.rows + grid.further for node in row.nodes) == sorted(
        f"node-{number}" for number in range(300)
    )
    assert set(grid.rows[-1].looks) == {"passed"}
    criticals = [row.looks.count("critical") for row in grid.rows[:-1] + grid.further]
    assert criticals == sorted(criticals, reverse=True)


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_the_summary_of_a_thousand_nodes_prints_on_two_pages(open_report, paper):
    result = fleets.chaotic(1000, "gke-production-europe-west4-a3-megagpu-8g-0a1b2c3d-{}")
    page = open_report(racks.rack(), unfolded=False, result=result).page
    first, second = (each.extract_text() for each in pypdf.PdfReader(io.BytesIO(page.pdf(format=paper))).pages)
    assert "Needs attention" in first
    assert "more critical rows" in " ".join(first.split())
    assert "outliers" in second
    assert "0a1b2c3d-" in second
