"""Only a command that says whether a pod is idle contacts inference servers."""

import pytest

from tests.pod_ports import server
from tests.probing import steps
from tests.probing.fake import exchange
from tests.why import api


@pytest.fixture
def contacted(cluster):
    """Puts a server on each of two nodes, and has the names of those that got a request."""
    for name, node in zip(("a", "b"), cluster.add_nodes(2), strict=True):
        cluster.objects.create("pods", server.pod(name, "default", node))
    seen = set()

    def rule(request):
        if "/proxy/" not in request.path:
            return None
        seen.add(request.path.partition("/pods/")[2].partition(":")[0])
        return exchange.Reply([server.METRICS])

    cluster.rule = rule
    return seen


@pytest.mark.parametrize(
    "command",
    ["top", "nodes", "capacity", "pods", "jobs", "audit", "why", "waste --api-only", "waste --duration 0s"],
)
def test_a_command_without_a_verdict_on_idleness_contacts_no_server(contacted, run, command):
    run(*command.split())
    assert not contacted


@pytest.mark.parametrize(
    ("command", "servers"),
    [
        ("waste --duration 10s", "ab"),
        ("pods --group-by namespace --duration 10s", "ab"),
        ("audit --duration 10s", "ab"),
        ("report --duration 10s", "ab"),
        ("describe pod b -n default", "b"),
    ],
)
def test_a_command_that_judges_idleness_reads_the_selected_servers(contacted, run, command, servers):
    run(*command.split())
    assert contacted == set(servers)


def test_describe_node_reads_only_that_nodes_servers(cluster, contacted, run):
    run("describe", "node", cluster.objects.list("nodes")[0]["metadata"]["name"], "--duration", "10s")
    assert contacted == {"a"}


def test_why_reads_the_servers_in_the_way_whatever_their_namespace(cluster, contacted, run):
    cluster.add_namespace(api.NAMESPACE)
    first = cluster.objects.list("nodes")[0]
    spec = {"tolerations": [{"operator": "Exists"}], "nodeSelector": {"wanted": "yes"}}
    first["metadata"]["labels"]["wanted"] = "yes"
    cluster.objects.create("pods", api.pod(gpus=first["status"]["allocatable"][api.GPU], spec=spec))
    run("why", "--ephemeral", "-n", api.NAMESPACE)
    assert contacted == {"a"}


def test_without_the_right_waste_gives_its_rows_and_no_warning(cluster, contacted, run):
    cluster.rest.grant("jo", None, {"nodes,pods,replicasets.apps,jobs.batch": "list,watch"})
    cluster.rest.grant("jo", "gpu-top", steps.JOBS_ONLY)
    result = run("waste", "--duration", "10s", "--as", "jo")
    assert not contacted
    assert result.document["rows"]
    assert "server" not in result.stderr
