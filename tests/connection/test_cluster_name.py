"""The cluster's name, and the controllers that a live run reads for their snoozes."""

import json

import pytest

from kubectl_gpu_top.core.answers import snoozes
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.files import snapshots
from tests.alerts import receiver
from tests.connection import server
from tests.core import test_snoozes

DEPLOYMENTS = "/apis/apps/v1/namespaces/ml/deployments"


def cluster_of(done):
    return json.loads(done.stdout)["cluster"]


def test_the_name_is_the_contexts_unless_a_flag_or_the_variable_gives_one(connect):
    plain = json.loads(connect("-o", "json").stdout)
    assert plain["cluster"] == plain["context"] is not None
    assert cluster_of(connect("-o", "json", "--cluster-name", "")) == plain["context"]
    assert cluster_of(connect("-o", "json", env={"GPU_TOP_CLUSTER_NAME": "eu 1"})) == "eu 1"


def test_a_file_keeps_its_name_unless_another_is_typed(gpu_top):
    gpu_top("nodes", "--demo", "--cluster-name", "prod-eu", "--save", "a.json")
    replay = ("nodes", "--from", "a.json", "-o", "json")
    assert cluster_of(gpu_top(*replay, env={"GPU_TOP_CLUSTER_NAME": "other"})) == "prod-eu"
    assert cluster_of(gpu_top(*replay, "--cluster-name", "other")) == "other"
    gpu_top(*replay, "--cluster-name", "other", "--save", "b.json")
    compared = gpu_top("diff", "a.json", "b.json", "-o", "json")
    assert (json.loads(compared.stdout)["compared_with"]["cluster"], cluster_of(compared)) == ("prod-eu", "other")
    assert "the clusters differ" in compared.stderr


def test_redaction_replaces_the_name(gpu_top, tmp_path):
    env = {"GPU_TOP_CLUSTER_NAME": "prod-eu"}
    done = gpu_top("nodes", "--demo", "--redact", "--save", "a.json", "-o", "json", env=env)
    assert "prod-eu" not in done.stdout + done.stderr + (tmp_path / "a.json").read_text()
    assert cluster_of(gpu_top("nodes", "--from", "a.json", "-o", "json", env=env)) == cluster_of(done) is not None


def test_doctor_names_the_cluster_even_if_it_cannot_connect(gpu_top):
    assert cluster_of(gpu_top("doctor", "--cluster-name", "prod-eu", "-o", "json")) == "prod-eu"


@pytest.mark.parametrize(
    "output", ["audit html", "report table", "report yaml", "report csv", "report markdown", "report prometheus"]
)
def test_the_name_stays_text(gpu_top, output):
    command, output = output.split()
    done = gpu_top(command, "--demo", "--cluster-name", "prod-eu<script>\x1b[2J\u202e", "-o", output)
    assert "prod-eu" in done.stdout
    assert not {"\x1b", "\u202e"} & set(done.stdout)
    assert output != "html" or "prod-eu<script>" not in done.stdout


@pytest.mark.parametrize("is_allowed", [True, False])
def test_deployments_are_listed_only_when_snoozes_matter_and_a_refusal_is_no_error(api, connect, tmp_path, is_allowed):
    pod, replica_set, deployment = test_snoozes.api_objects(test_snoozes.DEPLOYED, "Deployment", "2999-01-01")
    lists = {"pods": pod, "replicasets": replica_set, "deployments": deployment}

    def answer(request):
        if request.path == DEPLOYMENTS and not is_allowed:
            return server.refusal(403, 'User "ada" cannot list resource "deployments"')
        item = lists.get(request.path.rpartition("/")[2])
        return item and server.Reply({"metadata": {}, "items": [item]})

    api.intercept = answer
    connect()
    assert DEPLOYMENTS not in [request.path for request in api.requests]
    assert connect("--save", "a.json").returncode == 0
    assert [request.path for request in api.requests].count(DEPLOYMENTS) == 1
    assert bool(snoozes.until(Cluster(snapshots.load(str(tmp_path / "a.json")))).by_pod) is is_allowed


def test_naming_a_cluster_repeats_no_alert_and_two_names_share_no_memory(gpu_top):
    with server.running(receiver.Receiver()) as hook:
        for name in ("", "prod-eu", "prod-us", "prod-eu", "prod-us"):
            gpu_top("audit", "--demo", "--cluster-name", name, "--webhook", hook.url, "--state", "state.json")
    assert [body["cluster"] for body in hook.bodies] == [snapshots.demo().context, "prod-us"]
