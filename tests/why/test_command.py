"""The command: what it reads, and what it says when it may not."""

import json
import threading

import pytest
import yaml

from kubectl_gpu_top.cli import main
from tests.connection import server
from tests.why import api
from tests.why.api import condition, controller, node, pod, quota, workload

JOB = ("Job", "acme-job")
ITEMS = [
    node(),
    pod("holder", 4, "acme-1"),
    pod(),
    quota(4, 4),
    controller("ReplicaSet", "chat", status=condition("ReplicaFailure", "True", api.REFUSED)),
    controller(*JOB, spec={"suspend": True}),
    workload(JOB, condition("QuotaReserved", "False", "no quota")),
]
REASONS = {"acme-job": "queued", "acme-wait": "no-free-gpu", "chat": "quota"}
NEW_RIGHTS = ("resourcequotas", "events", "workloads")


@pytest.fixture
def cluster(tmp_path):
    def answer(request):
        version, _, plural = request.path.replace("/namespaces/acme", "").rpartition("/")
        if request.path == "/apis":
            group = {"name": "kueue.x-k8s.io", "preferredVersion": {"groupVersion": api.KUEUE}}
            return server.Reply({"groups": [group]})
        if refusal := running.before(plural):
            return refusal
        found = [
            each for each in ITEMS if plural == f"{each['kind'].lower()}s" and version.endswith(each["apiVersion"])
        ]
        if (on := request.query.get("fieldSelector", "")).startswith("spec.nodeName="):
            found = [each for each in found if on == f"spec.nodeName={each['spec']['nodeName'] or ''}"]
        return server.Reply({"metadata": {}, "items": found})

    with server.running(server.ApiServer()) as running:
        running.intercept, running.before = answer, lambda _: None
        (tmp_path / "config").write_text(yaml.safe_dump(server.kubeconfig(running.cluster)))
        running.flags = ("--kubeconfig", tmp_path / "config")
        yield running


@pytest.fixture
def run(capsys):
    def call(*arguments):
        return main.run(list(map(str, arguments))), *capsys.readouterr()

    return call


def reasons(outcome, expected_status=0):
    status, output, notes = outcome
    assert status == expected_status, notes
    return {row["name"]: row["reason"] for row in json.loads(output)["waiting"]}


def test_a_live_run_its_snapshot_and_a_dump_agree(cluster, run, tmp_path):
    saved, dump = tmp_path / "saved.json", tmp_path / "dump.yaml"
    dump.write_text(yaml.safe_dump(api.listed(*ITEMS)))
    assert reasons(run("why", *cluster.flags, "--save", saved, "-o", "json")) == REASONS
    assert [reasons(run("why", "--from", each, "-o", "json")) for each in (saved, dump)] == [REASONS] * 2
    assert list(reasons(run("why", "--from", saved, "--redact", "job/acme-job", "-o", "json")).values()) == ["queued"]


def test_the_further_lists_are_read_at_once_and_only_by_why(cluster, run):
    assert run("capacity", *cluster.flags)[0] == 0
    assert not [each.path for each in cluster.requests if each.path.endswith((*NEW_RIGHTS, "jobs"))]
    together = threading.Barrier(len(NEW_RIGHTS), timeout=30)
    cluster.before = lambda plural: together.wait() and None if plural in NEW_RIGHTS else None
    assert reasons(run("why", *cluster.flags, "-o", "json")) == REASONS


def test_refused_lists_give_a_partial_answer_that_names_them(cluster, run):
    cluster.before = lambda plural: (
        server.refusal(403, f'User "ada" cannot list resource "{plural}"') if plural in NEW_RIGHTS else None
    )
    outcome = run("why", *cluster.flags, "-o", "json")
    assert reasons(outcome, expected_status=3) == REASONS
    assert "you may not list resourcequotas, events, workloads.kueue.x-k8s.io" in outcome[2]


def test_a_name_that_does_not_wait_or_does_not_exist_says_so(cluster, run):
    status, output, notes = run("why", "holder", *cluster.flags)
    assert (status, output, "acme/holder is Running on acme-1" in notes) == (0, "", True)
    status, output, notes = run("why", "job/acme-jbo", *cluster.flags)
    assert (status, output, "Did you mean job/acme-job?" in notes) == (1, "", True)


def test_the_demo_has_an_idle_pod_in_the_way(run):
    status, output, notes = run("why", "--demo", "deploy/vision", "-o", "json")
    ((blocker,),) = (row["blockers"] for row in json.loads(output)["waiting"])
    assert (status, blocker["pod"], blocker["idle"], "warning" in notes) == (0, "jupyter-0", True, False)
    assert blocker["hourly_cost"] > 0
