"""The hardware of one node, as its probe reported it."""

from dataclasses import dataclass, field

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.checks import memo
from kubectl_gpu_top.core.facts import nodes, objects, vendors
from kubectl_gpu_top.core.facts.snapshot import Probe


@dataclass
class Machine:
    """A node whose probe listed cards."""

    report: wire.Report
    cards: list[wire.Device]  # This leaves out slices, display cards, and the graphics of the processor or board.
    nvidia_cards: list[wire.Device]
    answers: memo.Answers = field(default_factory=dict, compare=False)

    def started_within(self, seconds: float) -> bool:
        uptime = self.report.switches.uptime_seconds if self.report.switches else None
        return uptime is not None and uptime < seconds


def from_probe(node: objects.Node, probe: Probe | None) -> Machine | None:
    """Returns the node's hardware, or None if no card was read on it."""
    if not (probe and probe.report):
        return None
    cards = [device for device in probe.report.devices if device.parent_id is None]
    cards = [card for card in cards if not vendors.is_for_display(card)]
    cards.sort(key=node_sample.device_order)  # No result may depend on the order in which the probe lists them.
    if len({card.vendor for card in cards}) > 1:
        offered_vendors = nodes.gpu_vendors(node) or {"nvidia"}
        cards = [card for card in cards if card.vendor in offered_vendors] or cards
    return Machine(probe.report, cards, [card for card in cards if card.vendor == "nvidia"]) if cards else None
