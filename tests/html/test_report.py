import io

import pypdf
import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import snapshot
from tests.core import build
from tests.html import fleets

MARKUP = "\"'></i></td></script><img src=x.png onerror=alert(1)><script>alert(2)</script>{{7*7}}"
DEVICE, USE = 2, 9


def test_the_demo_opens_offline_and_says_that_it_is_sample_data(gpu_top, open_page):
    opened = open_page(gpu_top("audit", "--demo", "-o", "html").stdout)
    assert opened.text("#sample").startswith("Sample data")
    assert not opened.column(DEVICE)
    opened.page.get_by_role("button", name="Unfold").click()
    assert opened.column(DEVICE)
    assert (opened.requests, opened.complaints) == ([], [])


@pytest.mark.parametrize("bypass_csp", [False, True], ids=["with the policy", "by escaping alone"])
def test_markup_in_names_stays_text(open_report, bypass_csp):
    facts = fleets.mixed(model=MARKUP, team=MARKUP, intruder=MARKUP, context=MARKUP)
    opened = open_report(facts, "label:team", bypass_csp=bypass_csp)
    opened.page.get_by_role("searchbox").fill(MARKUP)
    for place in ("h1", "#worst", "#fleet", "#waste .chart", "#findings", "#inventory table", "#inventory output"):
        assert MARKUP in opened.text(place)
    assert (opened.page.locator("img").count(), opened.page.locator("script").count()) == (0, 1)
    assert (opened.requests, opened.complaints) == ([], [])


def test_the_policy_stops_a_script_that_is_not_the_reports_own(gpu_top, open_page):
    source = gpu_top("audit", "--demo", "-o", "html").stdout
    opened = open_page(source.replace("</main>", "<script>window.ran = true</script></main>"))
    assert opened.page.evaluate("window.ran") is None
    assert "Content Security Policy" in opened.complaints[0]


def test_marks_that_reorder_text_are_spelled_out_and_other_letters_kept(open_report):
    assert "größe\\u202e\\x1b" in open_report(fleets.mixed(intruder="größe\u202e\x1b")).text("#findings")


def test_the_summary_tells_what_is_unknown(open_report):
    gap = snapshot.Gap("resourceclaims", errors.Problem("may not list resourceclaims"))
    opened = open_report(fleets.mixed(gaps=[gap]))
    assert "4 allocated, 1 free, 0 unavailable, 1 lost" in opened.text("#cards")
    assert "27% Of the 4 cards" in opened.text("#utilisation")
    for part in ("at least $", "2 cards", "over 5s", "1 unpriced", "1 held device not measured"):
        assert part in opened.text("#cost")
    assert "1 node not read: node-2" in opened.text("#gaps")
    assert "may not list resourceclaims" in opened.text("#gaps")
    assert opened.texts("#sample") == []


def test_waste_is_unknown_and_not_zero_without_probes(open_report):
    opened = open_report(build.facts(pods=[build.pod("ml/train", {build.GPU: "1"})]))
    assert opened.text("#cost .figure") == opened.text("#utilisation .figure") == "?"


def test_one_reading_gives_no_monthly_waste_and_no_all_clear(open_report):
    facts = fleets.mixed()
    facts.probes["node-1"].earlier.clear()
    opened = open_report(facts)
    assert opened.text("#cost .figure") == "?"
    assert ("--duration" in opened.text("#cost"), "found idle" in opened.text("#cost")) == (True, False)


def test_every_state_of_a_card_has_its_own_look(open_report):
    cells = open_report(fleets.mixed()).page.locator(".node").first.locator(".cells i")
    names = cells.evaluate_all("cells => cells.map(cell => cell.classList[0])")
    assert names == ["use4", "wasted", "unknown", "free", "lost", "wasted"]
    assert len(set(cells.evaluate_all("cells => cells.map(cell => getComputedStyle(cell).background)"))) == 5


def test_a_failed_node_stays_on_the_map_with_its_reason(open_report):
    assert "Not read: the image can't be pulled" in open_report(fleets.mixed()).text(".node.failed")


def test_a_team_with_an_unknown_cost_has_no_bar_and_no_zero(open_report):
    opened = open_report(fleets.mixed())
    priced, unpriced, unmeasured = opened.texts(".bar")
    assert priced.startswith("ml $")
    assert unpriced.startswith("lab price unknown ?")
    assert unmeasured.startswith("dark not measured ?")
    assert opened.page.locator(".bar rect").count() == 1


def test_findings_come_worst_first_with_evidence_and_remedy(open_report):
    opened = open_report(fleets.mixed())
    severities = opened.texts("article .badge")
    assert list(dict.fromkeys(severities)) == ["critical", "warning", "info"]
    assert len(opened.texts("article dd")) == 2 * len(severities)


def test_the_keyboard_sorts_numbers_by_value_with_unknown_last(open_report):
    opened = open_report(fleets.mixed())
    opened.page.locator("#inventory").get_by_role("button", name="Use").focus()
    opened.page.keyboard.press("Enter")
    assert opened.column(USE) == ["0%", "0%", "9%", "100%", "?", "?"]
    opened.page.keyboard.press("Space")
    assert opened.column(USE) == ["100%", "9%", "0%", "0%", "?", "?"]
    assert opened.text("th[aria-sort=descending]") == "Use"


def test_the_filter_keeps_rows_with_every_word_in_any_case(open_report):
    opened = open_report(fleets.mixed())
    opened.page.get_by_role("searchbox").fill("h100 ML/")
    assert opened.column(DEVICE) == ["0", "1"]
    assert opened.text("output").startswith("2 of 6 cards")
    opened.page.get_by_role("searchbox").fill("")
    assert len(opened.column(DEVICE)) == 6


def test_without_javascript_the_inventory_is_whole_and_has_no_dead_controls(open_report):
    opened = open_report(fleets.mixed(), java_script_enabled=False)
    assert len(opened.column(DEVICE)) == 6
    assert opened.page.locator("button:visible, input:visible").count() == 0


def test_it_prints_every_unfolded_section_and_the_last_column(open_report):
    pdf = open_report(fleets.mixed()).page.pdf(format="A4")
    printed = "".join("".join(page.extract_text().split()) for page in pypdf.PdfReader(io.BytesIO(pdf)).pages)
    for part in ("Fleet", "Wastebynamespace", "Remedy", "Inventory", "Holders", "ml/busy"):
        assert part in printed


def test_a_thousand_nodes_fit_on_a_few_screens_and_can_be_filtered(open_report):
    opened = open_report(fleets.large(1000))
    opened.page.set_default_timeout(120_000)
    assert (opened.page.locator(".node").count(), opened.page.locator(".node.failed").count()) == (1000, 10)
    assert opened.page.locator(".map").bounding_box()["height"] < 4000
    opened.page.locator("input").fill("node-512")
    assert opened.column(1) == ["node-512"] * 8
