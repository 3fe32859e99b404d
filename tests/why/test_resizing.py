"""A pod's CPU and memory are counted as the scheduler counts them, also while it is resized in place."""

import msgspec
import pytest

from kubectl_gpu_top.core.answers.placement import free_resources
from kubectl_gpu_top.core.facts import cluster
from tests.why import api

INFEASIBLE, DEFERRED = (
    {"conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}]}
    for reason in ("Infeasible", "Deferred")
)


def container(name, cpu, **fields):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **fields}


def holds(allocated, applied, **fields):
    return {"allocatedResources": {"cpu": allocated}, "resources": {"requests": {"cpu": applied}}, **fields}


def main(wants, allocated, applied, **status):
    return {"containers": [container("a", wants)]}, {
        "containerStatuses": [holds(allocated, applied, name="a")]
    } | status


SIDECAR, SMALL = container("side", "1", restartPolicy="Always"), {"containers": [container("a", "1")]}
POD_LEVEL = SMALL | {"resources": {"requests": {"cpu": "6"}}}
MILLICORES = {
    "not resized": (*main("2", "2", "2"), 2000),
    "infeasible": (*main("100", "2", "2", **INFEASIBLE), 2000),
    "deferred": (*main("6", "2", "2", **DEFERRED), 6000),
    "a shrink that is not granted": (*main("500m", "4", "4"), 4000),
    "a shrink that is not applied": (*main("900m", "900m", "3"), 3000),
    "a sidecar's shrink": (
        SMALL | {"initContainers": [SIDECAR]},
        {"initContainerStatuses": [holds("3", "3", name="side")]},
        4000,
    ),
    "an init container after a sidecar": (SMALL | {"initContainers": [SIDECAR, container("init", "4")]}, {}, 5000),
    "an init container before a sidecar": (SMALL | {"initContainers": [container("init", "4"), SIDECAR]}, {}, 4000),
    "the pod's own request, and overhead": (POD_LEVEL | {"overhead": {"cpu": "250m"}}, {}, 6250),
    "the pod's own request is infeasible": (POD_LEVEL, holds("2", "2") | INFEASIBLE, 2000),
    "the pod's own request shrinks": (POD_LEVEL, holds("6", "7"), 7000),
}


def running(name, spec, status):
    return api.thing("v1", "Pod", name, spec | {"nodeName": "acme-1"}, {"phase": "Running"} | status)


def cpu_requested(snapshot):
    free = free_resources.FreeResources(cluster.Cluster(snapshot))
    cpu, index = free.availability(free_resources.Resource("other", "cpu")), free.node_indexes["acme-1"]
    return cpu.total.at(index) - cpu.free.at(index)


@pytest.mark.parametrize("case", MILLICORES)
def test_a_pod_takes_what_the_scheduler_counts(case):
    spec, status, millicores = MILLICORES[case]
    snapshot = api.facts(api.node(offers={"cpu": "64"}), running("acme-a", spec, status))
    assert cpu_requested(snapshot) == millicores
    assert b"allocatedResources" not in msgspec.json.encode(snapshot)


def test_replicas_with_one_spec_are_counted_by_their_own_statuses():
    replicas = running("acme-a", *main("1", "1", "1")), running("acme-b", *main("1", "1", "5"))
    assert cpu_requested(api.facts(api.node(offers={"cpu": "64"}), *replicas)) == 6000


def test_a_resize_leaves_the_gpus_and_counts_memory():
    status = {"containerStatuses": [{"name": "main", "allocatedResources": {"memory": "30Gi"}}]}
    shrinking = api.pod("acme-a", 1, "acme-1", limits={"memory": "1Gi"}, status=status)
    (row,) = api.why(api.facts(api.node(), shrinking, api.pod(limits={"memory": "8Gi"})))
    assert (row.reason, [blocker.gpus for blocker in row.blockers]) == ("cpu-or-memory", [1])
