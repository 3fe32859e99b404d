"""A probe is asked for stacks only where the chosen pods are, in words that the policy admits."""

import re

import pytest

from gpu_probe import options
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.probing import policy, preflight, probe_spec

UIDS = ["0a1b2c3d-0000-4000-8000-00000000000a", "0a1b2c3d-0000-4000-8000-00000000000b"]


def asked_on_two_nodes(**chosen):
    run = preflight.new_run("gpu-top", ["gpu-1", "gpu-2"], settings.Options(**chosen), settings.Window())
    arguments = [probe_spec.pod(run, number, "uid")["spec"]["containers"][0]["args"] for number in range(2)]
    assert all(re.match(policy._ARGUMENT, argument) for of_node in arguments for argument in of_node)
    return [(flags.stacks, flags.stacks_pod) for flags in map(options.parse, arguments)]


def test_a_node_without_any_of_the_named_pods_reads_no_memory():
    assert asked_on_two_nodes(stacks=True, stack_pods={"gpu-2": UIDS}) == [(False, None), (True, UIDS)]


def test_without_named_pods_the_flag_alone_decides():
    assert asked_on_two_nodes(stacks=True) == [(True, None)] * 2
    assert asked_on_two_nodes(stack_pods={"gpu-1": UIDS}) == [(False, None)] * 2


@pytest.mark.parametrize("argument", ["--stacks=1", "--stacks-pod", "--stacks-pod=1", "--stacks-pod=../../proc/1"])
def test_the_policy_admits_nothing_but_a_uid_as_a_pod(argument):
    assert not re.match(policy._ARGUMENT, argument)
