"""What changes in the cluster during a window."""

import pytest

from tests.probing import steps
from tests.probing.fake import exchange
from tests.why import api

WHY = ("why", "--ephemeral", "--duration", "20s")


@pytest.fixture
def waiting(cluster):
    """A pod that needs every card of the only node."""
    cluster.add_node()
    cluster.add_namespace(api.NAMESPACE)
    cards = cluster.objects.list("nodes")[0]["status"]["allocatable"][api.GPU]
    return cluster.objects.create("pods", api.pod(gpus=cards, spec={"tolerations": [{"operator": "Exists"}]}))


def meanwhile(cluster, change):
    cluster.clock.when(cluster.running, lambda: cluster.clock.after(5, change))


def test_work_that_still_waits_has_its_blockers(waiting, run):
    [row] = run(*WHY).document["waiting"]
    assert row["blockers"]


@pytest.mark.parametrize("change", ["deleted", "started on a new node"])
def test_work_that_no_longer_waits_gets_no_advice(cluster, waiting, run, change):
    def start():
        cluster.objects.create("nodes", api.node("new", 8))
        cluster.objects.patch("pods", waiting, {"spec": {"nodeName": "new"}})

    meanwhile(cluster, (lambda: cluster.objects.delete("pods", waiting)) if change == "deleted" else start)
    assert run(*WHY).document["waiting"] == []


def test_nobody_is_in_the_way_once_a_new_node_has_room(cluster, waiting, run):
    meanwhile(cluster, lambda: cluster.objects.create("nodes", api.node("new", 8)))
    [row] = run(*WHY).document["waiting"]
    assert not row["blockers"]


def test_a_workload_that_began_to_wait_is_seen(cluster, waiting, run):
    late = api.controller("ReplicaSet", "late", status=api.condition("ReplicaFailure", "True", api.REFUSED))
    meanwhile(cluster, lambda: cluster.objects.create("replicasets.apps", late))
    assert "late" in [row["name"] for row in run(*WHY).document["waiting"]]


def test_a_second_look_that_fails_withholds_advice_and_keeps_readings(cluster, waiting, run):
    def refuse_nodes():
        cluster.rule = lambda request: exchange.refusal(400, "no more") if request.path == "/api/v1/nodes" else None

    meanwhile(cluster, refuse_nodes)
    assert not run(*WHY, status=1).stdout
    cluster.rule = lambda _: None
    meanwhile(cluster, refuse_nodes)
    assert "no more" in run(*steps.window(20), status=3).stderr
