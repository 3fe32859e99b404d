"""Showback over a past window: the groups, the sum, and the advice on slices."""

import csv
import io
import json
from pathlib import Path

import jsonschema
import pytest

from tests.history import episodes
from tests.history.conftest import WINDOW

PRICE = 3.43
TEAMS = ("--since", "2h", "--until", episodes.TEAMS_END)
PARTS = ("other_pods", "unallocated", "unattributed")


@pytest.mark.parametrize(
    ("flags", "held", "others", "free", "cards"),
    [
        # Of 17 cards, one has a gap of 6 hours and one is gone after 2. Free: two cards, a seventh of the sliced one,
        # and the last minute of one whose pod left.
        ((), 188 - 24 - 12 / 7 - 1 / 60, 0, 24 + 12 / 7 + 1 / 60, 188),
        (("--group-by", "namespace", "-n", "shared"), 12, 176 - 24 - 12 / 7 - 1 / 60, 24 + 12 / 7 + 1 / 60, 188),
        (("--node", "gpu-3"), 2, 0, 0, 2),
    ],
)
def test_the_bill_adds_up_to_the_time_for_which_cards_reported(ask, flags, held, others, free, cards):
    bill = ask("history", *flags)
    hours = [sum(row["gpu_hours_held"] for row in bill["rows"]), *(bill[part]["gpu_hours"] for part in PARTS)]
    assert hours == pytest.approx([held, others, free, 0], abs=1e-3)
    assert bill["cluster"]["gpu_hours"] == pytest.approx(cards)
    costs = [row["cost"] or 0 for row in bill["rows"]] + [bill[part]["cost"] for part in PARTS]
    priced = cards - bill["cluster"]["gpu_hours_unpriced"]
    assert [sum(costs), bill["cluster"]["cost"]] == pytest.approx([priced * PRICE] * 2, abs=1e-2)


def test_teams_add_up_to_the_total_and_the_unlabelled_get_a_row(ask):
    bill = ask("history", "--group-by", "label:example.com/team")
    rows = {row["name"]: row for row in bill["rows"]}
    assert rows.keys() == {"vision", "<none>"}
    assert [rows["vision"][key] for key in ("gpu_hours_held", "gpu_hours_used", "gpu_hours_wasted")] == [12, 0, 12]
    for key in ("gpu_hours_held", "gpu_hours_used", "gpu_hours_wasted", "cost", "wasted_cost"):
        assert sum(row[key] for row in rows.values()) == pytest.approx(ask("history")["total"][key], abs=1e-3)
    jsonschema.validate(bill, json.loads((Path(__file__).parents[2] / "docs/schemas/history.json").read_text()))


def test_a_spreadsheet_gets_the_rest_of_the_bill_as_rows(gpu_top, url):
    result = gpu_top("history", "--prometheus", url, *WINDOW, "-n", "dev", "--unallocated", "-o", "csv")
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert [row["namespace"] for row in rows[-2:]] == ["<other pods>", "<unallocated>"]
    assert sum(float(row["gpu_hours_held"]) for row in rows) == pytest.approx(188, abs=1e-2)
    assert "All cards: 188.0 GPU-hours" in result.stderr


def test_what_the_series_do_not_tell_is_not_called_free(ask):
    bill = ask("history", window=TEAMS)
    assert bill["unattributed"]["gpu_hours"] == 2  # the card with a slice of unknown size
    assert bill["unallocated"] == {"gpu_hours": 4, "cost": 2 * PRICE, "gpu_hours_unpriced": 2, "gpu_hours_used": 1}
    nameless = ask("history", window=("--since", "1h", "--until", "2025-12-10T08:00:00Z"))
    assert [nameless[part]["gpu_hours"] for part in (*PARTS, "cluster")] == [0, 0, 1, 1]


def test_only_a_small_working_single_card_workload_is_offered_a_slice(ask):
    fits = {fit["namespace"]: (fit["profile"], fit["saving"]) for fit in ask("history", window=TEAMS)["mig_fits"]}
    assert fits == {
        "small": ("1g.10gb", pytest.approx(2 * PRICE * 6 / 7)),
        "spike": ("3g.40gb", pytest.approx(2 * PRICE * 4 / 7)),
        "moved": ("1g.10gb", pytest.approx(2 * PRICE * 6 / 7)),
    }


def test_work_on_a_card_that_rows_share_is_a_row_of_its_own_so_that_used_adds_up(gpu_top, url, ask):
    assert ask("history")["gpu_hours_used_jointly"] == pytest.approx(8.4, abs=1e-3)
    result = gpu_top("history", "--prometheus", url, *WINDOW, "--unallocated", "-o", "csv")
    used = [float(row["gpu_hours_used"] or 0) for row in csv.DictReader(io.StringIO(result.stdout))]
    assert sum(used) == pytest.approx(ask("history")["total"]["gpu_hours_used"], abs=1e-2)


def test_a_price_file_must_match_a_card_and_may_state_no_currency(ask, gpu_top, url, tmp_path):
    (tmp_path / "prices").write_text("A100,2")
    assert ask("history", "--prices", str(tmp_path / "prices"))["currency"] is None
    (tmp_path / "prices").write_text("B300,2")
    refused = gpu_top("history", "--prices", str(tmp_path / "prices"), "--prometheus", url, *WINDOW)
    assert refused.returncode == 1
    assert "no price in prices matches a card" in refused.stderr
