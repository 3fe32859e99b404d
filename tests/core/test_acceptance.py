"""A node is compared with its peers and with what was ordered, and every check says whether it ran."""

import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import audit, diff, selection, summaries
from kubectl_gpu_top.core.answers.checks import CODES, expectations
from kubectl_gpu_top.core.attribution.checks import peers
from kubectl_gpu_top.core.facts import cluster, snapshot
from kubectl_gpu_top.render import top
from tests.core import racks

FAILED = snapshot.Probe(problem=errors.Problem("timed out"))


@pytest.mark.parametrize(
    ("votes", "winner"),
    [
        ([8, 8, 7], 8),
        ([8, 8, 7, 7], None),
        ([8, 8, None, None], None),
        ([8, 8, 7, None, None, None], 8),
        ([8, 7, 6], None),
    ],
)
def test_unknown_is_no_vote_and_a_tie_has_no_winner(votes, winner):
    assert getattr(peers.majority(votes), "value", None) == winner


def test_a_node_with_seven_of_eight_cards_is_faulty_in_every_command():
    facts = racks.rack()
    racks.remove_cards(facts, 1, 1)
    result, whole = racks.audited(facts), cluster.Cluster(facts)
    assert racks.serious(result) == [("peer-mismatch", "critical", "node-1", "node")]
    assert (result.findings[0].evidence, result.findings[0].pods) == (
        "7 cards; 3 nodes of its type have 8",
        ["ml/train-1"],
    )
    assert racks.results(result, "peer-mismatch") == ["passed", "failed", "passed", "passed"]
    assert {row["node"] for row in top.build(result.view).rows if "faulty" in str(row["notes"])} == {"node-1"}
    assert [each.name for each in summaries.nodes(whole, result.view) if each.faulty] == ["node-1"]
    narrowed = selection.Selection(namespace="ml").narrow_view(whole, result.view)
    assert [each.pod for each in summaries.pods(whole, narrowed) if each.faults] == ["train-1"]
    assert [c.code for c in diff.compare(racks.rack(), facts).changes if c.change == "finding-new"] == ["peer-mismatch"]


def test_a_chosen_node_keeps_its_peers():
    facts, chosen = racks.rack(), selection.Selection(node=("node-1",))
    racks.remove_cards(facts, 1, 1)
    assert racks.results(audit.run(cluster.Cluster(chosen.narrow_snapshot(facts), facts)), "peer-mismatch") == [
        "failed"
    ]


@pytest.mark.parametrize(("nodes", "labels", "missing"), [(2, None, 1), (4, {}, 4)])
def test_without_enough_evidence_of_what_is_usual_the_count_is_unchecked(nodes, labels, missing):
    facts = racks.rack(nodes, labels=labels)
    racks.remove_cards(facts, 0, missing)
    result = racks.audited(facts)
    assert (racks.serious(result), racks.results(result, "peer-mismatch")[0]) == ([], "unchecked")


def test_another_instance_type_is_no_peer():
    facts = racks.rack(labels={"node.kubernetes.io/instance-type": "big"})
    facts.nodes[0].metadata.labels = {"node.kubernetes.io/instance-type": "small"}
    racks.remove_cards(facts, 0, 4)
    assert racks.serious(racks.audited(facts)) == []


def test_a_finding_is_not_resolved_by_the_loss_of_its_peers():
    earlier, later = racks.rack(3), racks.rack(3)
    for facts in (earlier, later):
        racks.remove_cards(facts, 0, 1)
    later.probes["node-2"] = FAILED
    assert diff.compare(earlier, later).changes == []


def test_every_finding_has_a_check_and_an_unread_node_passes_none_of_its_cards():
    facts = racks.rack(2)
    facts.probes["node-1"] = FAILED
    checks = racks.audited(facts).checks
    assert {each.code for each in checks} == set(CODES) - {"node-not-probed", "expectation"}
    from_api = ("node-down", "node-condition", "refuses-pods", "gpu-stack")
    of_cards = [each for each in checks if each.node == "node-1" and each.code not in from_api]
    assert {(each.result, each.reason) for each in of_cards} == {("unchecked", "timed out")}


@pytest.mark.parametrize(
    ("text", "result"),
    [
        *((each, "passed") for each in ("gpus=8", "model=h100 80gb", "driver=570", "driver=570.148.08")),
        *((each, "failed") for each in ("gpus=4", "gpus=9", "model=H10", "driver=57", "driver=580")),
    ],
)
def test_an_expectation_that_fails_or_cannot_be_checked_is_critical(text, result):
    facts = racks.rack(2)
    facts.probes["node-1"] = FAILED
    audited = racks.audited(facts, expected=[expectations.parse(text)])
    assert racks.results(audited, f"expectation {text}") == [result, "unchecked"]
    critical = [(each.code, each.node) for each in audited.findings if each.severity == "critical"]
    assert critical == [("expectation", "node-0")] * (result == "failed") + [("expectation", "node-1")]


@pytest.mark.parametrize("text", ["gpus", "gpu=8", "gpus=eight", "gpus=-1", "model=", "driver=latest"])
def test_a_mistyped_expectation_says_what_to_write(text):
    with pytest.raises(ValueError, match=r"write it like|one of the keys"):
        expectations.parse(text)
