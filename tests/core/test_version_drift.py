"""Nodes that have several versions of one firmware."""

import pytest

from tests.core import racks


@pytest.mark.parametrize(("nodes", "verdict"), [(1, "unchecked"), (3, "passed")])
def test_a_board_whose_two_chips_differ_on_every_node_has_not_drifted(nodes, verdict):
    facts = racks.rack(nodes, cards=2)
    for node in range(nodes):
        for card in racks.report(facts, node).devices:
            card.vbios = f"80.21.1B.00.0{card.index + 1}"
    result = racks.audited(facts)
    assert ([finding for finding in result.findings if finding.code == "version-drift"], result.unchecked) == ([], [])
    assert racks.results(result, "version-drift") == [verdict] * nodes
