"""Names, groupings and dates, as `history` and `waste --prometheus` take them."""

import pytest

from tests.cli.outcomes import error
from tests.history.conftest import WINDOW


@pytest.mark.parametrize(
    ("name", "workload"),
    [
        ("sts/train", "StatefulSet/train"),
        ("train", "StatefulSet/train"),
        ("ml/train-0", "StatefulSet/train"),
        ("deploy/api", "Deployment/api"),
    ],
)
def test_history_takes_a_name_and_bills_the_rest_to_other_pods(ask, name, workload):
    named, whole = ask("history", name), ask("history")
    assert named["rows"] == [row for row in whole["rows"] if row["workload"] == workload] != []
    assert named["cluster"] == whole["cluster"]
    assert named["other_pods"]["gpu_hours"] == pytest.approx(whole["total"]["gpu_hours_held"] - 12, abs=1e-3)


def test_waste_takes_a_workload_or_a_node(ask):
    assert [row["workload"] for row in ask("waste", "deploy/api")["rows"]] == ["Deployment/api"]
    assert [row["pod"] for row in ask("waste", "node/gpu-2")["rows"]] == ["plain"]


@pytest.mark.parametrize("command", ["history", "waste"])
def test_a_mistyped_name_is_an_error(gpu_top, url, command):
    assert "Did you mean sts/train?" in error(gpu_top(command, "sts/trian", "--prometheus", url, *WINDOW))


@pytest.mark.parametrize(("key", "name", "hours"), [("node", "gpu-3", 2), ("model", "Mystery", 12)])
def test_history_groups_by_node_and_model(ask, key, name, hours):
    document = ask("history", "--group-by", key)
    held = {row["name"]: row["gpu_hours_held"] for row in document["rows"]}
    assert held[name] == hours
    assert sum(held.values()) == pytest.approx(document["total"]["gpu_hours_held"], abs=1e-3)


@pytest.mark.parametrize("start", ["2026-03-01", "2026-03-01T01:00:00+01:00"])
def test_a_date_gives_the_same_window_as_its_duration(ask, start):
    assert ask("history", window=("--since", start, *WINDOW[2:])) == ask("history")


@pytest.mark.parametrize("until", ["2026-03-01T09:00:00Z", "2026-03-01T09:01:00Z"])
def test_a_bill_starts_exactly_at_its_date(ask, until):
    document = ask("history", "sts/train", window=("--since", "2026-03-01T06:00:00Z", "--until", until))
    assert document["window"]["start"] == "2026-03-01T06:00:00Z"
    assert document["total"]["gpu_hours_held"] == 3


def test_a_bill_whose_data_begin_after_its_date_is_partial(gpu_top, url):
    result = gpu_top("history", "--prometheus", url, "--since", "2026-02-27", *WINDOW[2:])
    assert result.returncode == 3
    assert "the data begin at 2026-03-01" in result.stderr


@pytest.mark.parametrize(
    ("since", "message"),
    [
        ("2026-03-02", "before --until"),
        ("2026-03", "like 2026-03-01"),
        ("march", "A date, such as"),
        ("9s", "too short"),
    ],
)
def test_a_bad_start_is_refused(gpu_top, url, since, message):
    assert message in error(gpu_top("history", "--prometheus", url, "--since", since, *WINDOW[2:]), status=2)
