"""`servers` launches probes only where they tell something about a server."""

import pytest

from tests.pod_ports import server
from tests.probing.fake import exchange


@pytest.fixture
def probed(cluster):
    """Has the manifest of each probe that was launched."""
    jobs = []
    cluster.objects.admission.append(lambda kind, given: jobs.append(given) if kind == "jobs.batch" else None)
    return jobs


def test_only_the_nodes_with_a_server_are_probed_unless_the_run_is_saved(cluster, run, tmp_path):
    first, second = cluster.add_nodes(2)
    cluster.objects.create("pods", server.pod("a", "default", second))
    seen = set()

    def rule(request):
        seen.update(cluster.running())
        return exchange.Reply([server.METRICS]) if "/proxy/" in request.path else None

    cluster.rule = rule
    run("servers")
    assert seen == {second}
    run("servers", "--save", tmp_path / "saved.json")
    assert seen == {first, second}


def test_without_a_server_nothing_is_launched_or_waited_for(cluster, probed, run):
    cluster.add_nodes(2)
    assert (run("servers", within=10).document["servers"], probed) == ([], [])


@pytest.mark.parametrize("is_a_pod", [False, True])
def test_a_name_that_is_no_servers_costs_no_run(cluster, probed, run, is_a_pod):
    node = cluster.add_node()
    if is_a_pod:
        cluster.objects.create("pods", server.pod("train", "default", node, "pytorch", ("python", "train.py")))
    assert "no running inference server is named 'train'" in run("servers", "train", status=1, within=10).stderr
    assert not probed
