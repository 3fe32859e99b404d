"""The client's side of the stock image: its ConfigMap, and the flag that it once needed."""

import json

import pytest

from tests.probing.fake import exchange


@pytest.fixture(autouse=True)
def stock(cluster, run, monkeypatch):
    cluster.add_nodes(2)
    monkeypatch.delenv("GPU_TOP_IMAGE")


def is_config_map(request):
    return request.creates and request.path.endswith("/configmaps")


@pytest.mark.parametrize(
    "change",
    [
        lambda taken: taken.update(binaryData={"gpu_probe.zip": "b3RoZXI="}),
        lambda taken: taken.update(immutable=False),
        lambda taken: taken["metadata"].pop("ownerReferences"),
    ],
    ids=["content", "mutable", "owner"],
)
def test_a_config_map_that_took_the_name_first_ends_the_run(cluster, run, change):
    def rule(request):
        if is_config_map(request):
            change(taken := json.loads(request.body))
            cluster.objects.create("configmaps", taken)

    cluster.rule = rule
    assert "is not the one that this run sent" in run(status=1).stderr
    assert not cluster.running()
    assert not cluster.ours("jobs.batch")


def test_our_own_config_map_is_used_when_only_its_answer_was_lost(cluster, run):
    def rule(request):
        if is_config_map(request) and request.forward().status == 201:
            raise exchange.CutError

    cluster.rule = rule
    assert set(run().outcomes.values()) == {"ok"}
