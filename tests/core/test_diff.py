import msgspec
import pytest

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import diff, selection
from kubectl_gpu_top.core.answers.alerts import places
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts import snapshot
from tests.core import build
from tests.core.build import GPU, A, B, card, facts, holding, node, pod, process, reading, report

SLOT_1, SLOT_2 = "0000:18:00.0", "0000:28:00.0"
FAILED = snapshot.Probe(problem=errors.Problem("timed out"))


def first(**fields):
    return card(A, 0, **{"pci_address": SLOT_1} | fields)


def second(**fields):
    return card(B, 1, **{"pci_address": SLOT_2} | fields)


def held_by(key, **fields):
    working = [reading(A, process(key, busy=90), busy=90)]
    return facts(report([first()], working, **{"holdings": [holding(key, A)]} | fields), [pod(key, {GPU: "1"})])


def changes(*arguments):
    return [(each.change, each.uuid, each.before, each.after) for each in diff.compare(*arguments).changes]


def two_nodes(one, other):
    return facts({"node-1": one, "node-2": other}, nodes=[node(), node("node-2")])


def test_a_card_swapped_in_its_slot_is_one_removed_and_one_added():
    before, after = facts(report([first()])), facts(report([second(pci_address=SLOT_1)]))
    assert [each[:2] for each in changes(before, after)] == [("removed", A), ("added", B)]


def test_a_card_is_followed_to_another_node_by_uuid_or_else_by_serial():
    for moved in (second(), wire.Device(SLOT_2, "amd", 0, serial="77", pci_address=SLOT_2)):
        stays = card("GPU-3", 3)
        before = two_nodes(report([first(), moved]), report([stays]))
        after = two_nodes(report([first()]), report([stays, moved]))
        found = changes(before, after)
        assert ("moved", moved.uuid, f"node-1 {SLOT_2}", f"node-2 {SLOT_2}") in found
        assert not {"added", "removed"} & {each[0] for each in found}


def test_holders_drivers_and_firmware_show_both_values():
    assert changes(held_by("ml/a"), held_by("ml/b")) == [("holders", A, ["ml/a"], ["ml/b"])]
    before, after = facts(report([first(vbios="1")])), facts(report([first(vbios="2", driver_version="580.1")]))
    assert changes(before, after) == [("driver", A, "570.148.08", "580.1"), ("vbios", A, "1", "2")]


def test_a_finding_is_new_one_way_and_resolved_the_other():
    well, ill, unread = (facts(report([first(health=wire.Health(ecc_uncorrected=count))])) for count in (0, 2, None))
    assert changes(unread, ill) + changes(ill, unread) == []
    assert [each[0] for each in changes(well, ill) + changes(ill, well)] == ["finding-new", "finding-resolved"]


@pytest.mark.parametrize(
    "unread",
    [
        facts(FAILED),
        facts(),
        facts(report([second()], sources=[wire.Source("nvml", "timeout", "no answer")])),
        facts(nodes=[node("node-2")], node_scope="--node node-2"),
    ],
    ids=["failed", "api-only", "partial", "out of scope"],
)
def test_a_node_that_was_not_read_is_not_compared(unread):
    read = facts(report([first(health=wire.Health(ecc_uncorrected=2)), second()]))
    for pair in ((read, unread), (unread, read)):
        result = diff.compare(*pair)
        assert not result.changes
        assert "node-1" in [each.node for each in result.not_compared]


def test_holders_that_could_not_be_read_have_not_changed():
    assert changes(held_by("ml/a"), held_by("ml/a", holdings=None)) == []


def test_a_node_that_left_the_api_has_its_cards_removed():
    result = diff.compare(two_nodes(report([first()]), report([second()])), facts(report([first()])))
    assert [(each.change, each.uuid) for each in result.changes] == [("removed", B)]
    assert not result.not_compared


def test_a_lost_card_is_not_removed_and_its_faults_are_not_resolved():
    lost = wire.Device("nvidia-1", "nvidia", 1, lost=True, error="GPU is lost")
    before = facts(report([first(), second(health=wire.Health(ecc_uncorrected=2))]))
    found = changes(before, facts(report([first(), lost])))
    assert found[0] == ("state", B, "free", "lost")
    assert [each[0] for each in found[1:]] == ["finding-new"]


def test_an_xid_is_not_resolved_by_an_unread_kernel_log():
    before = facts(report([first()], xids=[wire.Xid(SLOT_1, 48)]))
    assert changes(before, facts(report([first()], sources=[wire.Source("kmsg", "failed", "denied")]))) == []


def test_a_namespace_selects_changes_of_earlier_and_later_holders():
    for namespace, count in (("ml", 1), ("web", 1), ("other", 0)):
        assert len(changes(held_by("ml/a"), held_by("web/b"), selection.Selection(namespace))) == count


def test_a_finding_is_not_resolved_by_a_pod_that_could_not_be_decoded():
    intruded = build.report([build.card()], [build.reading(build.A, build.process("dev/x"))])
    earlier = build.facts(intruded, [build.pod("dev/x")], [build.node(offers={build.GPU: "1"})])
    damage = snapshot.Unreadable("Pod", "dev", "x", "node-1", ["spec"], matters=True)
    later = msgspec.structs.replace(earlier, unreadable=[damage])
    result = diff.compare(earlier, later)
    assert (result.changes, [each.node for each in result.not_compared]) == ([], ["node-1"])
    assert not places.Sight(later, [model.NodeStatus(name="node-1", status="ok")], {}).covers(places.of_node("node-1"))
