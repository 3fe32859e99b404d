"""A probe is told to read only the memory that the user asked about."""

import pytest


def stack_flags(cluster):
    """Returns the flags for stacks that the probe of each node got."""
    specs = (pod["spec"] for pod in cluster.kubelets.arrivals)
    return {spec["nodeName"]: [word for word in spec["containers"][0]["args"] if "--stacks" in word] for spec in specs}


@pytest.mark.parametrize(("flags", "expected"), [([], []), (["--stacks"], ["--stacks"])])
def test_stacks_are_read_only_with_the_flag(cluster, run, flags, expected):
    nodes = cluster.add_nodes(2)
    run("jobs", *flags)
    assert stack_flags(cluster) == dict.fromkeys(nodes, expected)


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_named_jobs_neighbours_are_not_read(cluster, run, tmp_path, is_saved):
    nodes = cluster.add_nodes(2)
    saving = ["--save", str(tmp_path / "saved.json")] if is_saved else []
    [pod] = {rank["pod"] for rank in run("jobs", "train-00001", "--stacks", *saving).document["ranks"]}
    uid = cluster.objects.get("pods", "team-1", pod)["metadata"]["uid"]
    assert {node: flags for node, flags in stack_flags(cluster).items() if flags} == {
        nodes[1]: ["--stacks", f"--stacks-pod={uid}"]
    }
