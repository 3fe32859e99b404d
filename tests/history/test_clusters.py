"""One server that holds several clusters, and labels that change or are mistyped."""

import json

import pytest

from tests.history import episodes
from tests.history.test_connection import fails

BOTH = ("--since", "2h", "--until", episodes.CLUSTERS_END)
PROD = ("--prometheus-match", "cluster=prod")


def hour_until(hour):
    return "--since", "1h", "--until", f"2025-12-20T{hour:02}:00:00Z"


@pytest.mark.parametrize("command", ["history", "waste"])
def test_several_clusters_are_listed_and_refused(gpu_top, url, command):
    fails(gpu_top(command, "--prometheus", url, *BOTH), "3 clusters", "'prod'", "'staging'", "--prometheus-match")


@pytest.mark.parametrize(
    ("name", "workload", "load"),
    [("prod", "StatefulSet/prod", 90), ('"staging"', "StatefulSet/staging", 0), (episodes.ODD_CLUSTER, "chat-*", 30)],
)
def test_a_chosen_cluster_has_its_own_load_and_owners(ask, name, workload, load):
    document = ask("history", "--prometheus-match", f"cluster={name}", window=BOTH)
    assert [(row["workload"], row["mean_utilization_percent"]) for row in document["rows"]] == [(workload, load)]
    assert document["cluster"]["gpu_hours"] == 2


def test_each_cluster_is_a_context_of_its_own_and_so_has_its_own_alerts(ask, url):
    prod, staging = (ask("waste", f"--prometheus-match=cluster={name}", window=BOTH) for name in ("prod", "staging"))
    assert (prod["rows"], len(staging["rows"])) == ([], 1)
    assert (prod["context"], ask("waste")["context"]) == (url + ' {cluster="prod"}', url)


def test_series_without_the_label_are_another_cluster(gpu_top, url, ask):
    fails(gpu_top("history", "--prometheus", url, *hour_until(9)), "--prometheus-match k8s_cluster_name=east")
    assert ask("history", "--prometheus-match=k8s_cluster_name=", window=hour_until(9))["total"]["gpu_hours_used"] == 0


def test_a_cluster_that_gained_its_label_is_one(ask):
    assert ask("history", window=hour_until(6))["total"]["gpu_hours_held"] == 1


def test_a_cluster_without_gpus_lends_no_owner(ask):
    assert [row["workload"] for row in ask("history", window=hour_until(7))["rows"]] == ["StatefulSet/prod"]


@pytest.mark.parametrize("match", ["prod", "cluster=~p.*", "cluster!=a", "a}b=c", "__name__=up", "cluster=a\nb"])
def test_only_a_label_and_an_exact_value_are_taken(gpu_top, url, match):
    fails(gpu_top("history", "--prometheus", url, "--prometheus-match", match), "cluster=prod", status=2)


def test_a_mistyped_cluster_is_named(gpu_top, url):
    fails(gpu_top("history", "--prometheus", url, *BOTH, "--prometheus-match=cluster=prd"), 'cluster="prd"')


def test_each_team_is_billed_for_the_time_for_which_the_pod_had_its_label(ask):
    rows = ask("history", *PROD, "--group-by", "label:team", window=BOTH)["rows"]
    assert {row["name"]: row["gpu_hours_held"] for row in rows} == {"vision": 1.5, "speech": 0.5}
    assert ask("history", *PROD, "-l", "team=speech", window=BOTH)["total"]["gpu_hours_used"] == 0.45


@pytest.mark.parametrize("flags", [("history", "--group-by=label:teem"), ("waste", "-l", "teem!=a")])
def test_a_mistyped_label_gets_a_warning(gpu_top, url, flags):
    result = gpu_top(*flags, "--prometheus", url, *PROD, *BOTH, "-o", "json")
    assert json.loads(result.stdout)["source"] == "prometheus"
    assert "has the label 'teem'" in result.stderr
    assert "team" in result.stderr
