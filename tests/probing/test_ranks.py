"""The policy allows a probe that is asked for ranks."""

import dataclasses
import re

import pytest

from gpu_probe import options
from kubectl_gpu_top.cli import sources
from kubectl_gpu_top.probing import policy

NO_PROXY = "kubernetes.azure.com/no-http-proxy-vars"


@pytest.fixture(autouse=True)
def _every_command_asks_for_ranks(monkeypatch):
    usual = sources.Source.probing.fget
    monkeypatch.setattr(sources.Source, "probing", property(lambda self: dataclasses.replace(usual(self), ranks=True)))


def launched(cluster):
    """Whether the one probe had ranks, the quick mode and the annotation."""
    [pod] = cluster.kubelets.arrivals
    chosen = options.parse(pod["spec"]["containers"][0]["args"])
    return chosen.ranks, not chosen.slow_readings, NO_PROXY in pod["metadata"]["annotations"]


def test_todays_policy_allows_every_flag_of_such_a_run(cluster, run):
    cluster.add_node()
    assert (run().stderr, launched(cluster)) == ("", (True, True, True))
    [pod] = cluster.kubelets.arrivals
    assert all(re.match(policy._ARGUMENT, each) for each in pod["spec"]["containers"][0]["args"])
