"""A node that refuses GPU pods, or is broken in another way, is named, and its healthy look-alikes are not."""

from datetime import datetime, timedelta

import msgspec
import pytest

from kubectl_gpu_top.cli import main
from kubectl_gpu_top.core.answers import audit, capacity, describe, waste
from kubectl_gpu_top.core.facts import cluster
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.why import api
from tests.why.api import GPU, controller, gang, node, pod, why

SET = ("ReplicaSet", "acme-set")
LOST = "device plugin GetPreferredAllocation rpc failed with err: rpc error: code = Unknown desc = acme: GPU is lost"
AWAY = f"no healthy devices present; cannot allocate unhealthy devices {GPU}"
TOO_MANY = f"requested number of devices unavailable for {GPU}. Requested: 4, Available: 3"


def ago(seconds):
    return f"{datetime(2027, 1, 1) - timedelta(seconds=seconds):%FT%TZ}"


def refused(seconds=10, words=LOST, reason="UnexpectedAdmissionError", created=None, gpus=1, owner=SET, **status):
    message = f"Pod was rejected: Allocate failed due to {words}, which is unexpected"
    status |= {"phase": "Failed", "reason": reason, "message": message, "startTime": ago(seconds)}
    return pod(
        f"acme-r{seconds}", gpus, "acme-1", status=status, owner=owner, creationTimestamp=ago(created or seconds)
    )


def twice(**fields):
    return [refused(20, **fields), refused(10, **fields)]


def started(seconds, gpus=1, restarted=None, on="acme-1", **metadata):
    running = [{"name": "main", "state": {"running": {"startedAt": ago(restarted or seconds)}}}]
    status = {"startTime": ago(seconds), "containerStatuses": running}
    return pod(f"acme-s{seconds}", gpus, on, status=status, creationTimestamp=ago(seconds), **metadata)


def plain_and_redacted(*items):
    facts = api.facts(*items, pod("clock", 0, "cpu-only", creationTimestamp=ago(0)))
    redacted = redaction.redact(facts, pseudonyms.Pseudonyms(b"key"))
    assert b"acme" not in msgspec.json.encode(redacted)
    return facts, redacted


def codes(facts):
    return [finding.code for finding in audit.run(cluster.Cluster(facts)).findings]


REFUSING = {
    "one pod, for a lost card": [refused()],
    "half an hour ago": [refused(1800)],
    "while an older pod runs": [started(900), *twice()],
    "while a pod without GPUs starts": [started(900, 0), started(5, 0), *twice()],
    "for want of a plugin, again and again": twice(words=AWAY),
    "an AMD plugin's error": twice(words="rpc error: code = Unknown desc = unable to open /dev/kfd"),
}
HEALTHY = {
    "a pod has started since": [*twice(), started(5)],
    "long ago": [refused(7200)],
    "rebooted since": [*twice(), started(900, 0, restarted=5)],
    "old pods, judged again after a reboot": twice(words=AWAY, created=86400),
    "pods that had run": twice(containerStatuses=[{"name": "main", "restartCount": 1}]),
    "the plugin was away ten minutes ago": [refused(600, AWAY), refused(610, AWAY)],
    "the plugin restarted under one pod": [refused(words="rpc error: code = Unavailable desc = EOF")],
    "pinned, and more than is free": twice(words=TOO_MANY),
    "pinned, and more than there is": twice(gpus=8),
    "pinned past its scheduler": twice(words="rpc error: code = Unknown desc = no binding pod found on node acme-1"),
    "two replicas of a shared card": twice(words=f"rpc error: code = Unknown desc = request for '{GPU}: 2' too large"),
    "another device's plugin": twice(words=AWAY.replace(GPU, "rdma/hca")),
    "the CPU manager": twice(words="not enough cpus available to satisfy request"),
    "no GPU pod": twice(gpus=0),
    **{name: twice(reason=name) for name in ("OutOfcpu", f"OutOf{GPU}", "NodeAffinity", "TopologyAffinityError")},
}


@pytest.mark.parametrize("case", REFUSING)
def test_a_refusing_node_is_faulty_has_nothing_free_and_keeps_its_controller_waiting(case):
    for facts in plain_and_redacted(node(), controller(*SET, gpus=1), *REFUSING[case]):
        assert "refuses-pods" in codes(facts)
        assert [row.free for row in capacity.rows(cluster.Cluster(facts))] == [0]
        (row,) = why(facts)
        assert (row.reason, row.pods, row.blockers) == ("broken-node", 1, [])
        assert f"kubectl cordon {facts.nodes[0].metadata.name}" in row.remedy


@pytest.mark.parametrize("case", HEALTHY)
def test_refusals_that_are_over_or_a_tenants_doing_leave_the_node_healthy(case):
    for facts in plain_and_redacted(node(), *HEALTHY[case]):
        assert "refuses-pods" not in codes(facts)
        assert capacity.rows(cluster.Cluster(facts))[0].free
        assert why(facts) == []


@pytest.mark.parametrize(
    ("others", "reasons"),
    [
        ([], ["broken-node"]),
        ([pod(owner=SET)], ["broken-node"]),
        ([controller(*SET, status={"replicas": 1}), pod(on="acme-1", owner=SET)], ["broken-node"]),
        ([controller(*SET, status={"replicas": 1})], ["broken-node"]),
        ([controller(*SET, spec={"replicas": 0})], []),
        ([node("acme-2"), started(5, on="acme-2", owner=SET)], []),
    ],
    ids=[
        "controller not read",
        "next pod unbound",
        "next pod bound",
        "status lags",
        "scaled to zero",
        "runs elsewhere",
    ],
)
def test_a_refused_workload_waits_only_while_its_controller_tries(others, reasons):
    facts, _ = plain_and_redacted(node(), *twice(), *others)
    assert [row.reason for row in why(facts)] == reasons


def test_a_drain_promises_no_room_on_a_refusing_node():
    facts, _ = plain_and_redacted(node(), node("acme-2"), *twice(), started(900, on="acme-2"))
    (ending,) = describe.node_page(cluster.Cluster(facts), "acme-2", waste.Rules()).drain.ends
    assert ending.fits_elsewhere is None
    assert "refuses GPU pods" in ending.notes[-1]


def withholding(allocatable, name="acme-1", **fields):
    found = node(name, **fields)
    found["status"]["allocatable"] = found["status"]["allocatable"] | {GPU: str(allocatable)}
    return found


def bare(age=86400, **fields):
    found = node(gpus=0, labels={"nvidia.com/gpu.present": "true"}, **fields)
    found["metadata"]["creationTimestamp"] = ago(age)
    return found


def with_xid(**fields):
    found = node(**fields)
    found["status"]["conditions"] = [*found["status"]["conditions"], {"type": "XidCriticalError", "status": "True"}]
    return found


def unstarted():
    return pod(on="acme-1", status={"phase": "Pending"})


OWN_TAINT = {"key": "acme", "effect": "NoSchedule"}
LEAVING = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
WAITS = {
    "a card is withheld": ([withholding(3), pod(gpus=4)], "broken-node"),
    "a card is gone": ([node(gpus=3, labels={"nvidia.com/gpu.count": "4"}), pod(gpus=4)], "broken-node"),
    "no GPU is offered": ([bare(), pod()], "broken-node"),
    "the healthy node is full": ([withholding(0), node("acme-2"), started(9, 4, on="acme-2"), pod()], "broken-node"),
    "a gang needs the node": ([withholding(0), node("acme-2"), *gang(api.VOLCANO, 2, 4, {})], "broken-node"),
    "a gang needs more still": ([withholding(0), node("acme-2"), *gang(api.VOLCANO, 3, 4, {})], "no-free-gpu"),
    "too large even then": ([withholding(3), pod(gpus=8)], "too-large"),
    "full even then": ([withholding(3), started(9, 3), pod(gpus=2)], "no-free-gpu"),
    "not selected": ([withholding(0), pod(spec={"nodeSelector": {"pool": "acme"}})], "selector"),
    "kept for others": ([node(taints=[OWN_TAINT]), pod()], "taint"),
    "closed for its fault": ([withholding(0, taints=[OWN_TAINT]), pod()], "broken-node"),
    "closed, and offers nothing": ([bare(taints=[OWN_TAINT]), pod()], "broken-node"),
    "closed for a condition": ([with_xid(taints=[OWN_TAINT]), pod()], "broken-node"),
    "bound to a node that is down": ([node(ready="Unknown"), unstarted()], "broken-node"),
    "cordoned for an upgrade": ([withholding(0, unschedulable=True), pod()], "taint"),
    "scaling down": ([withholding(0, ready="Unknown", taints=[LEAVING]), pod()], "taint"),
    "still starting": ([bare(60), pod()], "no-such-resource"),
    "another vendor": ([bare(), pod(gpus=0, limits={"amd.com/gpu": 1})], "no-such-resource"),
}


@pytest.mark.parametrize("case", WAITS)
def test_a_node_is_blamed_only_if_its_repair_would_let_the_work_start(case):
    items, reason = WAITS[case]
    for facts in plain_and_redacted(*items):
        assert [row.reason for row in why(facts)] == [reason]


@pytest.mark.parametrize("host", [node(), withholding(3), with_xid(), node(ready="Unknown", taints=[LEAVING])])
def test_a_pod_that_is_starting_does_not_wait_for_a_node_that_may_work(host):
    for facts in plain_and_redacted(host, unstarted()):
        assert why(facts) == []


@pytest.mark.parametrize(("words", "restarts_plugin"), [(LOST, False), (AWAY, True)])
def test_a_refusing_node_that_counts_too_few_gets_one_remedy_that_fits_the_kubelets_words(words, restarts_plugin):
    for facts in plain_and_redacted(withholding(3), *twice(words=words)):
        cause, effect = [each for each in audit.run(cluster.Cluster(facts)).findings if each.severity != "info"]
        assert (effect.code, effect.caused_by, effect.remedy) == ("count-mismatch", "refuses-pods", cause.remedy)
        assert ("restart the plugin" in cause.remedy) == restarts_plugin


def test_work_whose_pods_are_refused_is_counted_and_has_waited_since_the_first_refusal():
    for facts in plain_and_redacted(node(), *twice(gpus=2)):
        (row,) = why(facts)
        assert (row.pods, row.gpus, row.age_seconds) == (1, 2, 20)


def shown(tmp_path, capsys, items, *arguments):
    dump = tmp_path / "dump.json"
    dump.write_bytes(msgspec.json.encode(api.listed(*items, pod("clock", 0, "cpu-only", creationTimestamp=ago(0)))))
    main.run([*arguments, "--from", str(dump)])
    return "".join(capsys.readouterr())


@pytest.mark.parametrize("command", ["top", "capacity"])
def test_a_row_says_once_that_its_node_refuses_pods(command, tmp_path, capsys):
    output = shown(tmp_path, capsys, [node(gpus=1), *twice()], command)
    assert output.count("refuses GPU pods") == 1
    assert "admission" not in output


def test_a_pod_that_is_about_to_be_refused_was_not_given_gpus(tmp_path, capsys):
    assert "Given GPUs" not in shown(tmp_path, capsys, [node(), *twice(), unstarted()], "why")
    assert "Given GPUs" in shown(tmp_path, capsys, [node(), unstarted()], "why")
