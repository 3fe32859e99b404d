"""From a distant laptop: how many round trips a command makes in series, with TCP's and TLS's."""

import contextlib
import json
import types

import pytest

from tests.connection import server
from tests.lab import relay as relays
from tests.probing import steps
from tests.probing.fake import clock as clocks
from tests.probing.fake import exchange

ROUND_TRIP_SECONDS = 2  # beside which the time that a probe takes is a fraction
OWNERS = {"ReplicaSet": "replicasets.apps", "StatefulSet": "statefulsets.apps", "Job": "jobs.batch"}
DRA = "resource.k8s.io"


@pytest.fixture
def relay(cluster):
    """Three GPU nodes, and work with owners of every kind in six namespaces."""
    cluster.add_nodes(3)
    for number in range(6):
        kind, namespace = list(OWNERS)[number % 3], f"team-{number}"
        cluster.add_namespace(namespace)
        above = [{"kind": "Pipeline", "name": f"pipeline-{number}", "uid": f"pipeline-{number}", "controller": True}]
        metadata = {"name": f"owner-{number}", "namespace": namespace, "ownerReferences": above}
        owner = cluster.objects.create(OWNERS[kind], {"metadata": metadata, "spec": {"suspend": True}})["metadata"]
        reference = {"kind": kind, "name": owner["name"], "uid": owner["uid"], "controller": True}
        waiting = {"name": f"waits-{number}", "uid": f"waits-{number}", "namespace": namespace}
        spec = {"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]}
        manifest = {"metadata": waiting | {"ownerReferences": [reference]}, "spec": spec}
        cluster.objects.create("pods", manifest | {"status": {"phase": "Pending"}})

    def sleep(seconds):
        with contextlib.suppress(clocks.EndedError):
            cluster.clock.sleep(seconds)

    clock = types.SimpleNamespace(monotonic=cluster.clock.monotonic, sleep=sleep)
    with relays.Relay(cluster.server_address, clock) as running:
        cluster.kubeconfig.write_text(json.dumps(server.kubeconfig(cluster.cluster | {"server": running.url})))
        running.round_trip_seconds = ROUND_TRIP_SECONDS
        yield running


def trips(result):
    return result.seconds // ROUND_TRIP_SECONDS


def add_plain_nodes(cluster, count):
    for number in range(count):
        cluster.objects.create("nodes", server.node(f"plain-{number}", gpus=0))


def serve_dra(cluster, node="sim-00000"):
    spec = {"driver": "gpu.nvidia.com", "nodeName": node, "pool": {"name": "pool"}}
    cluster.objects.create(f"resourceslices.{DRA}", {"metadata": {"name": "slice"}, "spec": spec})
    groups = {"groups": [{"name": DRA, "preferredVersion": {"groupVersion": f"{DRA}/v1"}}]}
    cluster.rule = lambda request: exchange.document(groups) if request.path == "/apis" else None


@pytest.mark.parametrize(
    ("arguments", "most"),
    [
        ("top", 10),
        ("pods -n team-1", 10),  # its pods and their claims say where probes go
        ("top --api-only", 8),
        ("capacity", 7),
        ("why", 7),
    ],
)
def test_a_command_makes_few_round_trips(cluster, relay, run, arguments, most):
    serve_dra(cluster)
    assert trips(run(*arguments.split())) <= most
    steps.assert_nothing_is_left(cluster)


def test_the_stock_image_makes_few_round_trips_too(cluster, relay, run, monkeypatch):
    monkeypatch.delenv("GPU_TOP_IMAGE")
    assert trips(run("top")) <= 10


@pytest.mark.parametrize(("command", "most"), [("top", 10), ("capacity", 7)])
def test_round_trips_stay_few_where_the_gpu_nodes_are_a_small_part_of_the_cluster(cluster, relay, run, command, most):
    add_plain_nodes(cluster, 20)
    assert trips(run(command)) <= most


@pytest.mark.parametrize(("plain_nodes", "lists"), [(0, 3), (20, 6)])
def test_owners_are_listed_by_namespace_only_in_a_large_cluster(cluster, relay, run, plain_nodes, lists):
    add_plain_nodes(cluster, plain_nodes)
    asked = []
    cluster.rule = lambda request: asked.append(request.path)
    run("top", "--api-only")
    assert sum(path.startswith(("/apis/apps/", "/apis/batch/")) for path in asked) == lists


def test_owners_are_found_by_a_user_who_may_list_them_only_in_their_namespaces(cluster, relay, run, tmp_path):
    cluster.rest.grant("joan", None, {"nodes,pods": "list"})
    for number in range(6):
        cluster.rest.grant("joan", f"team-{number}", {",".join(OWNERS.values()): "list"})
    run("top", "--api-only", "--as", "joan", "--save", saved := tmp_path / "saved.json")
    assert len(json.loads(saved.read_text())["owners"]) == 6


def test_a_node_that_only_a_slice_marks_is_probed_too_after_one_check(cluster, run):
    cluster.add_node("a-labelled")
    bare = cluster.objects.get("nodes", None, cluster.add_node("b-bare"))
    bare["metadata"]["labels"], bare["status"]["capacity"], bare["status"]["allocatable"] = {}, {}, {}
    add_plain_nodes(cluster, 20)
    serve_dra(cluster, "b-bare")
    discovery, tries = cluster.rule, []
    cluster.rule = lambda request: tries.append("dryRun" in request.query) or discovery(request)
    document = run("top").document
    assert {gpu["node"] for gpu in document["gpus"] for each in gpu["processes"] if each["pod"]} == {
        "a-labelled",
        "b-bare",
    }
    assert sum(tries) == 2  # a Job and a pod
