"""Inference servers are read while the probes sample."""

import pytest

from tests.pod_ports import server
from tests.probing.fake import exchange


@pytest.fixture
def contacts(cluster):
    """Adds a server. For each request to it, this has whether a probe was running then."""
    cluster.objects.create("pods", server.pod("a", "default", cluster.add_node()))
    seen = []

    def rule(request):
        if "/proxy/" not in request.path:
            return None
        seen.append(bool(cluster.running()))
        return exchange.Reply([server.METRICS])

    cluster.rule = rule
    return seen


def test_servers_are_read_during_the_probes_window_and_not_after_it(contacts, run):
    result = run("servers", "--duration", "30s", within=45)
    assert len(contacts) == 7
    assert all(contacts[:-1])
    assert [each["requests_running"] for each in result.document["servers"]] == [3]


def test_a_dry_run_contacts_no_server(contacts, run):
    assert run("servers", "--dry-run").document["items"]
    assert not contacts
