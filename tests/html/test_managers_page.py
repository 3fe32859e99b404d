"""What `report -o html` shows."""

import io
from datetime import date, timedelta

import pypdf
import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.render import html_report
from tests.core import build
from tests.html.reports import item, report
from tests.html.test_report import MARKUP

UNREAD = errors.Problem("node-2 was not read", "Check --image.")


def source(result, top=None, **fields):
    return html_report.page(result, build.facts(**fields), top=top)


def crowded(size):
    commands = ["kubectl gpu-top pods -n ml job/train", "kubectl scale -n ml deployment/train --replicas=0"]
    return report(*(item(f"job-{n}", owner=f"team-{n % 50}", commands=commands) for n in range(size)), wasted=4 * size)


def test_the_demo_opens_offline_with_its_name_its_notice_and_the_stalled_job(gpu_top, open_page):
    opened = open_page(gpu_top("report", "--demo", "--cluster-name", "prod-eu", "-o", "html").stdout)
    assert opened.text("h1") == "prod-eu"
    assert opened.text("#sample").startswith("Sample data")
    assert "research/distill" in opened.texts(".item h3")[0]
    assert (opened.requests, opened.complaints) == ([], [])


def test_a_redacted_page_says_so_and_has_no_real_name(gpu_top):
    page = gpu_top("report", "--demo", "--cluster-name", "prod-eu", "--redact", "-o", "html").stdout
    assert 'id="redacted"' in page
    assert not any(name in page for name in ("prod-eu", "research", "distill", "h100-1"))


def test_a_narrowed_page_names_its_flags_beside_the_verdict(gpu_top, open_page):
    opened = open_page(gpu_top("report", "--demo", "--only", "stalled", "-o", "html").stdout)
    assert "This is narrowed by --only stalled." in opened.text("#verdict")


def test_the_fold_counts_the_critical_items_in_it():
    assert "5 more items, 5 of them critical" in source(report(*(item(severity="critical") for _ in range(25))))


def test_top_zero_lists_every_item():
    assert source(crowded(400), top=0).count("<article") == 400


def test_it_opens_with_the_cluster_the_time_and_the_verdict(open_page):
    opened = open_page(source(report(item(severity="critical"), item(), wasted=8, unheld=12), context="prod-eu"))
    assert opened.text("h1") == "prod-eu"
    assert opened.text("header time").endswith("UTC")
    assert opened.text("#verdict h2") == "Needs attention. 2 items, of which 1 is critical."
    assert opened.text("#first") == "First, ml/train. It holds a card and does no work on it."
    assert "Of $80.00 an hour, $20.00 pays for cards that do no work." in opened.text("#verdict")
    assert (opened.requests, opened.complaints, opened.texts("button:visible")) == ([], [], [])


def test_only_an_empty_report_that_saw_everything_is_an_all_clear(open_page):
    assert open_page(source(report())).text("#verdict") == "Nothing needs attention."
    assert "in what was chosen" in open_page(source(report(), node_scope="--node a")).text("#verdict")
    opened = open_page(source(report(unseen=[UNREAD])))
    assert opened.text("#verdict").startswith("Incomplete.")
    assert "node-2 was not read. Check --image." in opened.text("#gaps")


def test_top_changes_neither_the_verdict_nor_the_sums(open_page):
    opened = open_page(source(report(item(), item(severity="critical")), top=1))
    assert opened.text("#verdict").startswith("Needs attention. 2 items, of which 1 is critical.")
    assert opened.text("#left-out").startswith("1 item is not listed here, at $4.00 an hour. That includes 1 critical")
    assert opened.texts(".bar b") == ["$8.00"]


def test_the_four_parts_of_the_money_fill_the_bar(open_page):
    opened = open_page(source(report(wasted=30, unheld=9.75, unknown=0.25)))
    assert opened.texts("#money .figure") == [f"${cost} an hour" for cost in ("60.00", "30.00", "9.75", "0.25")]
    assert opened.texts("#money .figures b") == ["60%", "30%", "10%", "<1%"]
    starts = opened.page.locator("#money rect").evaluate_all("all => all.map(each => each.getAttribute('x'))")
    assert starts == ["0.0%", "60.0%", "90.0%", "99.75%"]


def test_an_unknown_price_is_never_shown_as_zero(open_page):
    opened = open_page(source(report(item(hourly_cost=None), working=0, unpriced_gpus=8)))
    assert "No price is known for 8 cards" in opened.text("#money")
    assert "? an hour" in opened.text(".item")
    assert "$" not in opened.text("main")


def test_an_item_has_its_owner_cost_memory_snooze_and_commands(open_page):
    remembered = item(
        owner="alice",
        commands=["kubectl logs -n ml job/train", "kubectl cordon node-1"],
        first_seen=build.facts().taken_at - timedelta(days=3),
        snoozed_until=date(2026, 4, 1),
        monthly_cost=2880,
        cost_so_far=120,
    )
    opened = open_page(source(report(remembered, item("new"))))
    old, new = opened.texts(".item")
    for part in ("Owner alice", "ml/train Job on node-1", remembered.summary, "$4.00 an hour", "$2,880 a month"):
        assert part in old
    for part in ("at least $120 so far", "Seen for 3d", "snoozed until 2026-04-01"):
        assert part in old
    assert opened.texts(".item pre") == remembered.commands
    assert not any(word in new for word in ("month", "since", "so far", "snoozed"))


def test_owners_come_dearest_first_and_waiting_work_costs_no_one(open_page):
    waiting = item(owner="d", category="waiting", hourly_cost=None)
    items = [item(owner="a"), item(owner="a", hourly_cost=None), item(owner=None, hourly_cost=9), waiting]
    opened = open_page(source(report(*items, item(owner="c", hourly_cost=None))))
    assert opened.texts(".bar") == ["(no owner) $9.00 1 item", "a ≥ $4.00 2 items", "c cost unknown ? 1 item"]


@pytest.mark.parametrize("bypass_csp", [False, True], ids=["with the policy", "by escaping alone"])
def test_markup_in_an_item_stays_text(open_page, bypass_csp):
    marked = item(commands=[MARKUP], **dict.fromkeys(("name", "namespace", "kind", "node", "owner", "summary"), MARKUP))
    opened = open_page(source(report(marked, unseen=[errors.Problem(MARKUP)]), context=MARKUP), bypass_csp=bypass_csp)
    for place in ("h1", "#first", "#gaps", "#owners", ".who", ".item h3", ".sentence", ".item pre"):
        assert MARKUP in opened.text(place)
    assert (opened.page.locator("img").count(), opened.page.locator("script").count()) == (0, 1)
    assert (opened.requests, opened.complaints) == ([], [])


def test_long_names_do_not_widen_a_narrow_window(open_page):
    long = item("n" * 253, owner="o" * 63, commands=["kubectl logs " + "n" * 253])
    opened = open_page(source(report(long, working=123456)), viewport={"width": 380, "height": 800})
    assert opened.page.evaluate("document.documentElement.scrollWidth") == 380


def test_thousands_of_items_make_a_small_page_that_says_what_it_leaves_out(open_page):
    page = source(crowded(3000))
    assert len(page) < 300_000
    opened = open_page(page)
    assert len(opened.texts(".item:visible")) == 20
    assert opened.text("#left-out").startswith("2,700 items are not listed here, at $10,800.00 an hour.")
    assert opened.texts(".bar")[-1] == "(42 other owners) $10,080.00 2,520 items"
    printed = [sheet.extract_text() for sheet in pypdf.PdfReader(io.BytesIO(opened.page.pdf(format="A4"))).pages]
    assert len(printed) <= 4
    assert "280moreitems" in "".join("".join(printed).split())
    opened.page.get_by_role("button", name="Unfold").click()
    assert len(opened.texts(".item:visible")) == 300
