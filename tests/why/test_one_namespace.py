"""`why` for a user who has rights in one namespace, and from the dump that she can make."""

import json

import pytest
import yaml

from kubectl_gpu_top.cli import main
from tests.connection import server
from tests.why import api
from tests.why.api import GPU, condition, controller, node, pod, quota, workload

NO_GPU = f"2 Insufficient {GPU}"
MASTER = "1 node(s) had untolerated taint {node-role.kubernetes.io/control-plane: }"
MISMATCH = "2 node(s) didn't match Pod's node affinity/selector"
HOPELESS = ". preemption: 0/3 nodes are available: 3 Preemption is not helpful for scheduling"
JOB = ("Job", "acme-job")


def said(clauses):
    return f"0/3 nodes are available: {clauses}."


HERS = [
    pod("notebook", 4, "acme-1"),
    pod(said=said(f"{MASTER}, {NO_GPU}")),
    quota(4, 4),
    controller("ReplicaSet", "chat", status=condition("ReplicaFailure", "True", api.REFUSED)),
    controller(*JOB, spec={"suspend": True}),
    workload(JOB, condition("QuotaReserved", "False", "no quota")),
]
REASONS = {"acme-job": "queued", "acme-wait": "no-free-gpu", "chat": "quota"}


@pytest.fixture
def run(capsys):
    return lambda *arguments: (main.run(list(map(str, arguments))), *capsys.readouterr())


def review_access(handler):
    asked = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))["spec"]["resourceAttributes"]
    handler.reply(server.Reply({"status": {"allowed": asked["namespace"] == "acme"}}))


@pytest.fixture
def cluster(tmp_path):
    def answer(request):
        if request.path == "/apis":
            group = {"name": "kueue.x-k8s.io", "preferredVersion": {"groupVersion": api.KUEUE}}
            return server.Reply({"groups": [group]})
        plural = request.path.rpartition("/")[2]
        if "/namespaces/acme/" not in request.path and plural not in running.cluster_wide:
            return server.refusal(403, f'{plural} is forbidden: User "ada" cannot list resource "{plural}"')
        items = [item for item in running.items if plural == f"{item['kind'].lower()}s"]
        if request.query.get("fieldSelector") == "spec.nodeName=":
            items = [item for item in items if not item["spec"]["nodeName"]]
        return server.Reply({"metadata": {}, "items": items})

    def flags(namespace="acme"):
        config = server.kubeconfig(running.cluster)
        config["contexts"][0]["context"]["namespace"] = namespace
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        return "--kubeconfig", tmp_path / "config"

    with server.running(server.ApiServer()) as running:
        running.intercept, running.flags, running.items, running.cluster_wide = answer, flags, [node(), *HERS], ()
        running.RequestHandlerClass = type("Reviewer", (running.RequestHandlerClass,), {"do_POST": review_access})
        yield running


@pytest.fixture
def from_dump(run, tmp_path):
    def explain(*items, flags=()):
        (tmp_path / "dump.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        return rows(run("why", "--from", tmp_path / "dump.json", "-o", "json", *flags))

    return explain


def rows(outcome):
    status, output, notes = outcome
    assert status == 3, notes
    return json.loads(output)["waiting"]


def reasons(found):
    return {row["name"]: row["reason"] for row in found}


@pytest.mark.parametrize("cluster_wide", [(), ("nodes",), ("pods",)])
def test_she_gets_every_reason_and_hears_of_her_own_pod(cluster, run, cluster_wide):
    cluster.cluster_wide = cluster_wide
    found = rows(run("why", *cluster.flags(), "-o", "json"))
    assert reasons(found) == REASONS
    assert "held by acme/notebook" in found[1]["message"]
    assert found[1]["blockers"] == []


def test_a_saved_run_a_redacted_one_and_her_dump_agree(cluster, run, from_dump, tmp_path):
    saved = tmp_path / "saved.json"
    live = rows(run("why", *cluster.flags("default"), "-n", "acme", "--save", saved, "-o", "json"))
    assert reasons(live) == reasons(rows(run("why", "--from", saved, "-o", "json"))) == REASONS
    assert reasons(from_dump(*HERS)) == REASONS
    redacted = run("why", "pod/acme-wait", *cluster.flags(), "--redact", "-o", "json")
    assert [row["reason"] for row in rows(redacted)] == ["no-free-gpu"]
    assert "acme" not in redacted[1] + redacted[2]
    status, _, notes = run("audit", "--from", saved)
    assert (status, "has no nodes" in notes) == (1, True)


def test_an_empty_answer_says_how_little_was_seen(cluster, run):
    cluster.items = HERS[:1]
    status, _, notes = run("why", *cluster.flags())
    assert (status, "No GPU work waits" in notes) == (3, False)
    assert "Only the pods of acme were seen" in notes
    assert "you may not list nodes" in notes
    assert "acme/notebook is Running on acme-1" in run("why", "notebook", *cluster.flags())[2]


@pytest.mark.parametrize(("context", "flags"), [("default", ()), ("acme", ("-n", "theirs"))])
def test_a_namespace_that_is_not_hers_is_an_error(cluster, run, context, flags):
    status, output, notes = run("why", *cluster.flags(context), *flags)
    assert (status, output, "Name a namespace of yours with -n" in notes) == (1, "", True)


def test_asking_for_probes_costs_her_only_a_warning(cluster, run):
    outcome = run("why", *cluster.flags(), "--ephemeral", "-o", "json")
    assert reasons(rows(outcome)) == REASONS
    assert "none was probed" in outcome[2]


@pytest.mark.parametrize(
    ("clauses", "reason", "advice"),
    [
        (f"{MASTER}, {NO_GPU}", "no-free-gpu", "can spare"),
        (f"{MASTER}, {NO_GPU}{HOPELESS}", "no-free-gpu", "name and amount"),
        ("3 Insufficient nvidia.com/mig-1g.5gb", "no-free-gpu", "administrator"),
        (f"1 Insufficient cpu, {NO_GPU}", "no-free-gpu", "can spare"),
        (f"3 Insufficient memory, {NO_GPU}", "cpu-or-memory", "less memory"),
        ("1 Insufficient cpu, 2 cannot allocate all claims", "no-free-gpu", "can spare"),
        (f"{MASTER}, 2 Too many pods", "cpu-or-memory", "maxPods"),
        (f"1 node(s) had untolerated taint {{{GPU}: present}}, {NO_GPU}", "taint", f"{GPU}: present"),
        (f"1 node(s) had untolerated taint {{acme: gpu-pool}}, {MISMATCH}", "taint", "acme: gpu-pool"),
        (f"{MASTER}, 2 node(s) were unschedulable", "taint", "administrator"),
        (f"{MASTER}, {MISMATCH}", "selector", "nodeSelector"),
        (f"1 node(s) had volume node affinity conflict, {NO_GPU}", "volume", "pvc"),
        (f"1 node(s) didn't match pod anti-affinity rules, {NO_GPU}", "other", "anti-affinity"),
        ("3 node(s) said something new", "other", "describe pod"),
    ],
)
def test_the_schedulers_message_gives_the_reason_even_when_redacted(from_dump, clauses, reason, advice):
    tolerant = pod("notebook", 4, "acme-1", spec={"tolerations": [{"key": GPU, "operator": "Exists"}]})
    items = tolerant, pod(said=said(clauses))
    (row,), (redacted,) = from_dump(*items), from_dump(*items, flags=["--redact"])
    assert (row["reason"], redacted["reason"]) == (reason, reason)
    assert advice in row["remedy"]
    assert ("notebook" in row["message"]) == ("can spare" in row["remedy"])


@pytest.mark.parametrize("limits", [{GPU: 64}, {"nvidia.com/gpus": 1}, {"amd.com/gpu": 1}])
def test_nothing_is_concluded_from_nodes_that_were_not_seen(from_dump, limits):
    assert [row["reason"] for row in from_dump(pod(gpus=0, limits=limits))] == ["other"]


def test_she_is_never_told_to_end_a_pod_of_the_same_job(from_dump):
    (row,) = from_dump(pod("master", 4, "acme-1", owner=JOB), pod(said=said(NO_GPU), owner=JOB))
    assert "its own workload holds GPUs in acme/master" in row["message"]
    assert row["remedy"].startswith("Run it with fewer")


def test_an_update_that_waits_for_its_old_pod_is_told_its_strategy(from_dump):
    def replica(revision, **more):
        owner = ("ReplicaSet", f"chat-{revision}")
        return pod(f"chat-{revision}-x", owner=owner, labels={"pod-template-hash": revision}, **more)

    (row,) = from_dump(replica("old", on="acme-1"), replica("new", said=said(NO_GPU)))
    assert (row["reason"], "maxSurge" in row["remedy"]) == ("own-pods", True)


def test_limits_that_she_may_not_change_are_left_to_an_administrator(from_dump):
    full = 'Failed to schedule pod, all available instance types exceed limits for nodepool "gpu"'
    event = api.event(("Pod", "acme-wait"), "FailedScheduling", full, source={"component": "karpenter"})
    remedies = {row["name"]: row["remedy"].lower() for row in from_dump(*HERS, event)}
    assert "have an administrator raise the limit" in remedies["acme-wait"]
    assert "have an administrator raise requests" in remedies["chat"]


def test_a_taint_is_not_blamed_if_a_pod_like_hers_runs_on_gpus(from_dump):
    (row,) = from_dump(HERS[0], pod(said=said(f"1 node(s) had untolerated taint {{acme: gpu-pool}}, {NO_GPU}")))
    assert row["reason"] == "no-free-gpu"


def test_a_pod_on_another_kind_of_node_is_not_pointed_out(from_dump):
    holder = pod("notebook", 4, "acme-1", spec={"nodeSelector": {"model": "t4"}})
    (row,) = from_dump(holder, pod(said=said(NO_GPU), spec={"nodeSelector": {"model": "h100"}}))
    assert "notebook" not in row["message"]
