"""Asking for ranks breaks no earlier probe, and the policy allows it."""

import dataclasses
import re

import pytest

from gpu_probe import options, wire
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
    return chosen.ranks, not chosen.thorough, NO_PROXY in pod["metadata"]["annotations"]


def test_todays_policy_allows_every_flag_of_such_a_run(cluster, run):
    cluster.add_node()
    assert (run().stderr, launched(cluster)) == ("", (True, True, True))
    [pod] = cluster.kubelets.arrivals
    assert all(re.match(policy._ARGUMENT, each) for each in pod["spec"]["containers"][0]["args"])


@pytest.mark.parametrize("flags", [(), ("--redact",)])
@pytest.mark.parametrize("ignored", ["--ranks", "--quick --ranks"])
def test_an_earlier_image_gets_one_warning_and_its_nodes_count_as_read(cluster, run, ignored, flags):
    for _ in range(2):
        cluster.add_node(sources=[wire.Source("options", "failed", f"probe 0.1.0 ignored {ignored}")])
    result = run(*flags)
    assert list(result.statuses.values()) == ["ok", "ok"]
    assert result.stderr.count("the probe image is older") == result.stderr.count("Build the image") == 1


@pytest.mark.parametrize("flags", [(), ("--redact",)])
def test_another_ignored_flag_still_makes_a_node_partial(cluster, run, flags):
    cluster.add_node(sources=[wire.Source("options", "failed", "probe 0.1.0 ignored --cmdline --quick --ranks")])
    assert list(run(*flags, status=3).statuses.values()) == ["partial"]
