"""Names that the API server doesn't validate are validated as objects are read."""

import msgspec
import pytest

from kubectl_gpu_top.core.attribution import backlog_trimming, trimming
from kubectl_gpu_top.core.facts import backlog_objects, objects, snapshot
from tests.core import build

HOSTILE = ["$(touch x)", "x; touch RAN #", "--all", "a b", "a\n", "\x1b[2J", "a/b", "x" * 254, "é"]


def owner(**fields):
    return msgspec.json.decode(msgspec.json.encode(fields), type=objects.OwnerReference)


def trimmed_pod(**fields):
    return trimming.trim(msgspec.convert(fields, objects.Pod))


@pytest.mark.parametrize("text", HOSTILE)
def test_an_owner_that_no_object_could_be_gets_a_short_plain_name(text):
    read = owner(kind=text, name=text, uid=text)
    assert (read.kind[:-10], read.name[:-10], read.uid[:-10]) == ("InvalidKind-", "invalid-name-", "invalid-name-")
    assert read == owner(kind=read.kind, name=read.name, uid=read.uid)


def test_invalid_names_stay_apart():
    assert len({owner(name=text).name for text in HOSTILE}) == len(HOSTILE)


@pytest.mark.parametrize("name", ["train-0", "ip-10-0-0-1.ec2.internal", "system:node", "x" * 253, ""])
def test_a_real_name_is_kept(name):
    assert owner(kind="PyTorchJob", name=name) == objects.OwnerReference("PyTorchJob", name)
    assert owner(name=name).name == name


def test_a_pods_scheduler_and_group_are_validated():
    pod = trimmed_pod(
        metadata={"annotations": {"pod-group-name": "$(x)"}},
        spec={"schedulerName": "$(x)", "containers": [{"resources": {"limits": {"nvidia.com/gpu": 1}}}]},
    )
    assert pod.spec.scheduler_name == pod.metadata.annotations["pod-group-name"] == owner(name="$(x)").name


def test_a_queues_name_and_resources_are_validated():
    group = {
        "metadata": {"name": "group", "namespace": "team"},
        "spec": {"queue": "$(x)", "minResources": {"nvidia.com/$(x)": 1}},
        "status": {"phase": "Pending"},
    }
    [volcano] = [kind for kind in backlog_objects.KINDS if kind.group == backlog_objects.VOLCANO]
    gatherer, saved = backlog_trimming.Gatherer(), snapshot.new(build.NOW, "api")
    gatherer.add(volcano, msgspec.convert(group, backlog_objects.PodGroup))
    gatherer.finish(saved)
    assert len(saved.backlog.queue_entries) == 1
    assert b"$(" not in msgspec.json.encode(saved)


@pytest.mark.parametrize(
    ("spec", "has_access"),
    [
        ({"containers": [{"securityContext": {"privileged": True}}]}, True),
        ({"initContainers": [{"securityContext": {"privileged": True}}]}, True),
        ({"volumes": [{"hostPath": {"path": "/dev"}}]}, True),
        ({"hostPID": True}, True),
        ({"containers": [{"securityContext": {"privileged": False}}], "volumes": [{"emptyDir": {}}]}, False),
    ],
)
def test_trimming_remembers_whether_a_pod_reaches_into_its_node(spec, has_access):
    assert trimming.trim(trimmed_pod(spec=spec)).host_access is has_access
