"""`waste` ends with the cards that nobody holds, unless it is asked about some pods."""

import json

import pytest


def test_unheld_cards_come_last_and_are_not_in_the_total(gpu_top):
    document = json.loads(gpu_top("waste", "--demo", "-o", "json").stdout)
    assert {row["node"]: row["cards"] for row in document["unheld"]} == {
        "h100-2": 1,
        "a100-1": round(4 / 7, 4),
        "vm-1": 1,
        "t4-1": 0.25,
    }
    assert document["total"]["hourly_cost"] == pytest.approx(sum(row["hourly_cost"] or 0 for row in document["rows"]))
    assert "t4-1: 0.25 cards" in gpu_top("waste", "--demo").stderr.splitlines()[-1]


@pytest.mark.parametrize("selected", [("-n", "serving"), ("-l", "team"), ("pod/jupyter-0",)])
def test_a_run_for_some_pods_says_nothing_of_unheld_cards(gpu_top, selected):
    assert json.loads(gpu_top("waste", "--demo", *selected, "-o", "json").stdout)["unheld"] is None


def test_top_marks_the_stalled_job_in_a_snapshot_that_has_a_window(gpu_top):
    marked = [line.split()[2] for line in gpu_top("--demo").stdout.splitlines() if "its job is stalled" in line]
    assert [pod.partition("-")[0] for pod in marked] == ["distill"] * 4
