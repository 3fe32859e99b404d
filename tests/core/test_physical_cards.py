"""However a node's allocators mix, no answer has more cards than the node, and no tenant can change the node's."""

import json

from hypothesis import given
from hypothesis import strategies as st

from kubectl_gpu_top.core.answers import audit, capacity, summaries
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.core import build
from tests.core.mixed_nodes import STRANGE, VGPU, sites
from tests.core.test_redaction import answers
from tests.fuzz.seeded import seeded_with

seeded = seeded_with(examples_in_ci=200)


@seeded
@given(sites())
def test_cards_free_held_and_priced_never_exceed_the_nodes(site):
    whole, cards = cluster.Cluster(site.snapshot()), len(site.uuids)
    result, rows = audit.run(whole), capacity.rows(whole)
    gpus, [node] = result.view.gpus, summaries.nodes(whole, result.view)
    assert node.gpus in (cards, None)
    assert sum(gpu.kind == "card" for gpu in gpus) <= cards
    assert (node.allocated or 0) + (node.free or 0) <= cards
    assert sum(grant.card_fraction or 0 for gpu in gpus for grant in gpu.grants) <= cards + 1e-6
    assert sum(row.card_fraction or 0 for row in result.waste) <= cards + 1e-6
    as_cards = {"gpu": 1, "slice": 3 / 7}
    free = sum((row.free or 0) * as_cards.get(row.unit, cards / max(1, row.capacity)) for row in rows)
    assert free + sum(row.reserved or 0 for row in rows if row.unit == "gpu") <= cards + 1e-6


@seeded
@given(sites())
def test_a_figure_that_is_unknown_has_a_warning_that_names_its_node(site):
    rows, [status] = capacity.count(cluster.Cluster(site.snapshot()))
    assert rows or status.warnings
    assert status.warnings or all(row.free is not None for row in rows)


@seeded
@given(sites())
def test_beside_a_resource_that_is_not_understood_no_card_is_free_and_its_holder_is_not_accused(site):
    site.offers[STRANGE], site.intruded = "100", 0
    whole = cluster.Cluster(site.snapshot([build.pod("dev/stray", {STRANGE: "30"})]))
    result = audit.run(whole)
    assert not any(row.free for row in capacity.rows(whole))
    assert "free" not in {gpu.state for gpu in result.view.gpus}
    assert "ungranted-use" not in {each.code for each in result.findings}
    assert any(STRANGE in warning for warning in result.view.nodes[0].warnings)


@seeded
@given(sites(), st.data())
def test_nothing_that_a_tenant_writes_on_a_pod_blanks_a_node_or_hides_a_finding(site, data):
    site.intruded = len(site.uuids) - 1
    target = data.draw(st.sampled_from([site.uuids[-1], "nonsense"]))
    record = f"{target},NVIDIA,80000,100:;"
    annotations = {
        "hami.io/vgpu-devices-allocated": record,
        "volcano.sh/vgpu-ids-new": record,
        "scheduling.koordinator.sh/device-allocated": json.dumps({"gpu": [{"minor": site.intruded, "id": target}]}),
        "ALIYUN_COM_GPU_MEM_IDX": str(site.intruded),
        "run.ai/reserve_for_gpu_index": target,
        "gpu-fraction": "0.5",
        "kubernetes.io/config.hash": "uid-ml/pod-0",
    }
    names = [
        "nvidia.com/gpumem",
        "nvidia.com/A100",
        "amd.com/gpu",
        VGPU,
        "koordinator.sh/gpu",
        "aliyun.com/gpu-mem",
        STRANGE,
    ]
    # The kubelet admits a pod that asks for what the node lacks. To ask for what it has is to hold some.
    limits = dict.fromkeys(data.draw(st.sets(st.sampled_from([n for n in names if n not in site.offers]))), "1000")
    written = {"annotations": annotations, "labels": {"runai-gpu-group": "g"}}
    forged = [build.pod("dev/stray", limits, **written), build.pod("dev/gpu-reservation-x", **written)]

    def verdicts(pods):
        whole = cluster.Cluster(site.snapshot(pods))
        result = audit.run(whole)
        return (
            [(gpu.id, gpu.state) for gpu in result.view.gpus if gpu.kind != "unresolved"],
            [(row.resource, row.free) for row in capacity.rows(whole) if row.capacity],
            [each.identity for each in result.findings if each.severity != "info"],
            [(row.pod, row.hourly_cost) for row in result.waste if row.namespace == "ml"],
            result.view.nodes[0].warnings,
        )

    honest = verdicts([build.pod("dev/stray")])
    assert not site.probed or any(each[0] == "ungranted-use" for each in honest[2])
    assert verdicts(forged) == honest


@seeded_with(examples_in_ci=60)
@given(sites())
def test_redaction_changes_no_verdict(site):
    facts = site.snapshot()
    assert answers(redaction.redact(facts, pseudonyms.Pseudonyms(b"key"))) == answers(facts)


@seeded
@given(sites())
def test_top_calls_no_more_cards_free_than_capacity_does_without_saying_why(site):
    whole = cluster.Cluster(site.snapshot())
    view, rows = join.view(whole), capacity.rows(whole)
    free = sum(gpu.state == "free" for gpu in view.gpus if gpu.kind == "card")
    assert view.nodes[0].warnings or free <= sum(row.free for row in rows)
