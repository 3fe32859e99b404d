"""Finds PCIe links that are too narrow, too slow or losing packets, and traffic to adapters that takes a detour."""

import math
from collections.abc import Hashable, Iterator

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, memo, pcie_links
from kubectl_gpu_top.core.attribution.checks.machines import Machine
from kubectl_gpu_top.core.attribution.checks.pcie_links import Link
from kubectl_gpu_top.core.attribution.checks.peers import TOO_FEW, Peers, Winner, majority, who_has

NARROW = model.Fault("pcie", "warning", "narrow PCIe link")
SLOW = model.Fault("pcie", "warning", "slow PCIe link")
_GROWING_ERRORS = model.Fault("pcie", "warning", "PCIe errors")
_EARLIER_ERRORS = model.Fault("pcie", "info", "earlier PCIe errors")
_REMEDY = "Drain the node and reseat the card. If that doesn't help, have the card, its riser or the board replaced."
_SLOW_REMEDY = "Check the slot's PCIe generation in the BIOS. If that is right, drain the node and reseat the card."
_IDLE_GENERATION = 2  # No recent card stays this low under load.
_GIGATRANSFERS = {1: 2.5, 2: 5, 3: 8, 4: 16, 5: 32, 6: 64}
# PCIe's bit error rate allows this many replays a minute for each GT/s and lane. DCGM uses the same limit.
_REPLAYS_ALLOWED = 0.06


class _Figure:
    """Compares one field of `Link`, such as the width, among a node's cards and its peers' cards."""

    def __init__(self, name: str, machine: Machine, peers: Peers) -> None:
        self._name, self._links = name, pcie_links.links(machine)
        self._among_peers = peers.usual_by_topic(f"PCIe {name}", self._votes)

    def _votes(self, machine: Machine) -> Iterator[tuple[Hashable, int | None]]:
        for link in pcie_links.links(machine):
            value = getattr(link, self._name) or None
            yield link.card.model, value
            if link.card.pci_address:
                yield link.card.pci_address, value

    def in_same_slot(self, link: Link) -> Winner[int] | None:
        return self._among_peers.get(link.card.pci_address) if link.card.pci_address else None

    def usual(self, link: Link) -> int | None:
        """Returns the usual value. The peers' same slot comes first, since a machine's slots may differ by design."""
        winner = self.in_same_slot(link) or self._among_peers.get(link.card.model) or majority(self._siblings(link))
        return winner.value if winner else None

    def who_has(self, link: Link, value: int) -> str:
        siblings, same_model = self._siblings(link).count(value), self._among_peers.get(link.card.model)
        if same_model and same_model.value == value:
            peer_cards = same_model.votes - siblings
        else:
            peer_cards = in_slot.votes if (in_slot := self.in_same_slot(link)) else 0
        return who_has(siblings, peer_cards)

    def _siblings(self, link: Link) -> list[int | None]:
        return [getattr(other, self._name) for other in self._links if other.card.model == link.card.model]


def _check_links(machine: Machine, peers: Peers) -> base.Result:
    links = pcie_links.links(machine)
    if machine.report.pcie is None and not any(card.pcie for card in machine.cards):
        return base.unchecked(base.NOT_READ)
    widths, best_generations = _Figure("width", machine, peers), _Figure("max_generation", machine, peers)
    observations = []
    for link in links:
        observations.append(_judge_width(link, widths))
        observations.append(_find_slow_slot(link, best_generations) or _judge_speed_under_load(link, machine, peers))
    observations.append(_find_acs(machine, peers))
    return base.conclude(filter(None, observations), lambda: _describe_links(links))


def _describe_links(links: list[Link]) -> str:
    widths = ", ".join(f"x{width}" for width in sorted({link.width for link in links if link.width}))
    idle = sum(link.generation is None for link in links)
    return f"every card has {widths}" + (f"; the speed of {idle} shows only under load" if idle else "")


def _judge_width(link: Link, widths: _Figure) -> base.Defect | base.Unknown | None:
    if link.width is None:
        reason = "a sleeping card is not woken for its link" if link.path.is_asleep else base.NOT_READ
        return base.Unknown(reason, link.card.id)
    usual = widths.usual(link)
    is_its_best = link.slot_width is not None and link.width >= link.slot_width
    if usual is None and not is_its_best:
        return base.Unknown(f"x{link.width} of x{link.slot_width or '?'} may be by design: {TOO_FEW}", link.card.id)
    if usual is None or link.width >= usual or (is_its_best and not widths.in_same_slot(link)):
        return None
    where = f" at the bridge {link.bridge} above it" if link.bridge else ""
    evidence = f"x{link.width}{where}; {widths.who_has(link, usual)} x{usual}"
    return base.Defect(NARROW, link.card, f"the PCIe link has {link.width} of {usual} lanes", evidence)


def _find_slow_slot(link: Link, best_generations: _Figure) -> base.Defect | None:
    best, usual = link.max_generation, best_generations.usual(link)
    if best and usual and best < usual:
        return _slow_link(link, f"generation {best} at most; {best_generations.who_has(link, usual)} {usual}")
    return None


def _judge_speed_under_load(link: Link, machine: Machine, peers: Peers) -> base.Defect | base.Unknown | None:
    best, now = link.max_generation, link.generation
    if not (best and now and now < best):
        return None
    generations = _Figure("generation", machine, peers)
    if usual := generations.usual(link):
        if now >= usual:
            return None
        return _slow_link(link, f"generation {now} under load; {generations.who_has(link, usual)} {usual}")
    if now <= _IDLE_GENERATION:
        return _slow_link(link, f"generation {now} under load; the card and its slot can do {best}")
    return base.Unknown(f"generation {now} of {best} under load may be by design: {TOO_FEW}", link.card.id)


def _slow_link(link: Link, evidence: str) -> base.Defect:
    return base.Defect(SLOW, link.card, "the PCIe link is slower than it should be", evidence, _SLOW_REMEDY)


@memo.once
def _links_between_cards_and_adapters(machine: Machine) -> list[wire.PcieLink]:
    """Lists the links on the way from each card to each adapter that is under the same switch."""
    paths = machine.report.pcie or []
    card_addresses = {card.pci_address for card in machine.cards if card.driver != "vfio-pci"}
    adapters = [(path, {link.address for link in path.links}) for path in paths if path.is_adapter]
    between: list[wire.PcieLink] = []
    for card in (path for path in paths if path.address in card_addresses):
        above_card = {link.address for link in card.links}
        for adapter, above_adapter in adapters:
            if shared := above_card & above_adapter:
                between += [link for link in (*card.links, *adapter.links) if link.address not in shared]
    return between


def _has_acs(machine: Machine) -> bool | None:
    redirects = {link.redirects for link in _links_between_cards_and_adapters(machine)}
    if True in redirects:
        return True
    return False if redirects == {False} else None


def _find_acs(machine: Machine, peers: Peers) -> base.Defect | None:
    if not _has_acs(machine):
        return None
    devices = sorted({link.address for link in _links_between_cards_and_adapters(machine) if link.redirects})
    usual = peers.usual("ACS", _has_acs)
    peers_differ = f"; its {usual.votes} peers have it off" if usual and not usual.value else ""
    return base.Defect(
        model.Fault("pcie", "warning" if peers_differ else "info", "PCIe ACS is on"),
        base.Part("pcie-switch"),
        "ACS sends the traffic between GPUs and their adapters through the processor",
        f"redirect is on at the ports above {', '.join(devices)}{peers_differ}",
        "Turn ACS off in the BIOS, unless the node runs virtual machines, which need it.",
    )


def _check_errors(machine: Machine, peers: Peers) -> base.Result:
    """Judges errors by their growth, since healthy links collect some over time."""
    links = pcie_links.links(machine)

    def describe() -> str:
        seconds = min((counter.seconds for link in links for _, _, counter in _counters(link)), default=0)
        return f"no unusual growth in {seconds:.0f}s"

    return base.conclude((observation for link in links for observation in _judge_errors(link)), describe)


def _counters(link: Link) -> list[tuple[str, str, wire.Counter]]:
    """Lists each error counter on the card's way, after its kind and the address of the device that has it."""
    counters = [("replays", "", link.card.pcie.replays)] if link.card.pcie and link.card.pcie.replays else []
    return counters + [(kind, hop.address, counter) for hop in link.path.links for kind, counter in hop.errors.items()]


def _counter_name(link: Link, kind: str, address: str) -> str:
    if kind == "replays":
        return kind
    return f"{kind} AER errors" if address == link.path.address else f"{kind} AER errors at the bridge {address}"


def _judge_errors(link: Link) -> Iterator[base.Defect | base.Unknown]:
    counters = _counters(link)
    if not counters:
        yield base.Unknown("no error counter was read: the driver and the firmware show none", link.card.id)
    for kind, address, counter in counters:
        if counter.growth is None:
            was_reset = f"the count of {_counter_name(link, kind, address)} was reset"
            yield base.Unknown(was_reset if counter.seconds else base.NO_WINDOW, link.card.id)
            break
    if defect := _find_errors(link, counters):
        yield defect


def _find_errors(link: Link, counters: list[tuple[str, str, wire.Counter]]) -> base.Defect | None:
    grown, earlier = [], []
    for kind, address, counter in counters:
        if not (counter.total or counter.growth):
            continue
        name, growth = _counter_name(link, kind, address), counter.growth or 0
        if kind in ("replays", "correctable"):
            gigatransfers = _GIGATRANSFERS.get(link.max_generation or 0, 32)
            allowed = math.ceil(_REPLAYS_ALLOWED * gigatransfers * (link.width or 16))
            if growth > max(1, allowed * counter.seconds / 60):
                grown.append(f"{growth} {name} in {counter.seconds:.0f}s, where {allowed} a minute are normal")
        elif growth > (0 if kind == "fatal" else 1):
            grown.append(f"{growth} {name} in {counter.seconds:.0f}s")
        elif counter.total:
            earlier.append(f"{counter.total} {name} since boot")
    if grown:
        return base.Defect(_GROWING_ERRORS, link.card, "errors are growing on the PCIe link", "; ".join(grown))
    if earlier:
        return base.Defect(_EARLIER_ERRORS, link.card, "the PCIe link has had errors", "; ".join(earlier))
    return None


LINKS = base.Check("pcie", "pcie", _REMEDY, base.with_peers(_check_links))
ERRORS = base.Check("pcie-errors", "pcie", _REMEDY, base.with_peers(_check_errors))
