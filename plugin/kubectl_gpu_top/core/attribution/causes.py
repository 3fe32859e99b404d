"""Decides which defects of a node explain others, so that every command gives one remedy for one cause.

A cause must be true now, and its remedy must be the right first step for its effects too. In doubt, faults stay apart:
a needless second remedy costs less than a hidden one.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import checks, model
from kubectl_gpu_top.core.attribution.checks import base, ecc, fabric, lost, node_down, nvlink, wear
from kubectl_gpu_top.core.facts import xids

# These are the cures for a card. Each also does the work of those before it.
_NO_CURE, _RESET, _REBOOT, _REPLACE = range(4)
_REBOOT_WORDS = "Drain and reboot the node."
# Of a card's faults with one cure and severity, the first of these leads. The others tell less about what broke.
_MOST_TELLING = ("wear", "driver-error", "gpu-lost", "ecc", "row-remap", "xid", "reset-required")
_AFTERMATH_XIDS = {"45", "63", "92", "94", "154", "171", "172"}  # These come with a graver error of the same card.
_POWER_XID = "54"  # A loose cable can be why a card was lost, and no reboot cures it.
_LINK_XIDS = {str(code) for code, entry in xids.CODES.items() if entry.action == xids.CHECK_LINK}
# These say that a node's cards can't all be used, and not why.
_SYMPTOMS = ("count-mismatch", "refuses-pods")


class Advised(NamedTuple):
    """A defect, with the remedy that it would have alone."""

    defect: base.Defect
    remedy: str

    @property
    def fault(self) -> model.Fault:
        return self.defect.fault


def leading(node: model.JoinedNode, gpu: model.Gpu | None = None) -> Advised | None:
    """Returns the serious fault to deal with first, of a whole node or of one of its devices. None means no fault.

    For a device, that may be a fault of its node. Only the checks that run before the join are asked.
    """
    found = [
        Advised(defect, defect.remedy or check.remedy)
        for check in checks.ALL
        for defect in node.results.get(check.name, base.PASSED).defects
        if defect.fault.is_serious
    ]
    chains = zip(found, root_causes(found, node.report), strict=True)
    relevant = [(each, root) for each, root in chains if gpu is None or _concerns(each.defect, gpu)]
    if not relevant:
        return None
    worst, root = max(relevant, key=lambda chain: base.SEVERITIES.index(chain[0].fault.severity))
    return worst if root is None else found[root]


def _concerns(defect: base.Defect, gpu: model.Gpu) -> bool:
    if isinstance(defect.where, base.Part):
        return defect.where.vendor in (None, gpu.vendor)
    if defect.gpu_instance is not None and gpu.parent_id and defect.fault not in gpu.faults:
        return False
    return defect.where is None or not _card_names(defect.where).isdisjoint({gpu.device, *_card_names(gpu)})


def root_causes(found: Sequence[Advised], report: wire.Report | None) -> list[int | None]:
    """Returns, for each defect of one node, the index of the one that explains it in the end, or None if none does."""
    candidates = [index for index, each in enumerate(found) if _may_explain(each)]
    candidates.sort(key=lambda index: _precedence(found[index]))
    rules = (_same_cure, _lost_card, _confirmed, _node_down, _failing_stack, _switches, _registration(report))
    causes: dict[int, int] = {}

    def root(index: int) -> int:
        return root(causes[index]) if index in causes else index

    for rule in rules:
        for cause in candidates:
            for effect, each in enumerate(found):
                if effect not in causes and root(cause) != effect and rule(found[cause], each):
                    causes[effect] = cause
    return [root(index) if index in causes else None for index in range(len(found))]


def _may_explain(each: Advised) -> bool:
    """What a pod does explains nothing. A tenant can make any number of such findings, and they stay cheap."""
    is_about_use = isinstance(each.defect.where, model.Gpu) and _cure(each) == _NO_CURE
    return each.fault.is_serious and not is_about_use and not _is_history(each)


def _precedence(each: Advised) -> tuple[int, int, int]:
    """Returns a key that sorts first the fault with the most thorough cure, and then the gravest."""
    code = each.fault.code
    telling = _MOST_TELLING.index(code) if code in _MOST_TELLING else len(_MOST_TELLING)
    return -_cure(each), -base.SEVERITIES.index(each.fault.severity), telling


def _cure(each: Advised) -> int:
    if each.fault in (wear.WORN_OUT, ecc.REMAP_FAILED):
        return _REPLACE
    if _REBOOT_WORDS in each.remedy:
        return _REBOOT
    return _RESET if xids.DRAIN_AND_RESET in each.remedy else _NO_CURE


def _card_names(place: base.Place) -> set[str | None]:
    """Returns all that identifies the card at a place. A place that is no card has no names."""
    match place:
        case wire.Device():
            return {place.id, place.uuid, place.pci_address} - {None}
        case model.Gpu():
            return {place.parent_id or place.id, place.parent_uuid or place.uuid, place.pci_address} - {None}
        case base.MissingCard():
            return {place.uuid, place.pci_address} - {None}
        case base.PublishedCard():
            return set(place.aliases)
    return set()


def _on_one_card(one: Advised, other: Advised) -> bool:
    return not _card_names(one.defect.where).isdisjoint(_card_names(other.defect.where))


def _xid(each: Advised) -> str | None:
    return each.defect.subject if each.fault.code == "xid" else None


def _is_history(each: Advised) -> bool:
    """Tells whether this is a logged error that may have been cured since. That of a card that is gone was not."""
    is_logged = each.fault.code in ("xid", "sxid", "driver-error")
    return is_logged and each.fault.severity != "critical" and not isinstance(each.defect.where, base.MissingCard)


def _same_cure(cause: Advised, effect: Advised) -> bool:
    """On one card, a replacement makes a reboot needless, and a reboot a reset. One reset is enough."""
    if _cure(cause) == _NO_CURE or not _on_one_card(cause, effect):
        return False
    if _cure(effect) == _NO_CURE:
        return _xid(effect) in _AFTERMATH_XIDS or (effect.fault.code == "ecc" and _cure(cause) == _REPLACE)
    return _precedence(cause) <= _precedence(effect)


def _lost_card(cause: Advised, effect: Advised) -> bool:
    """A card that is gone explains its own errors and links, and why its node counts too few."""
    if not _is_lost(cause):
        return False
    code = effect.fault.code
    if _on_one_card(cause, effect):
        return code in ("xid", "nvlink", "fabric", "pcie", *_SYMPTOMS) and _xid(effect) != _POWER_XID
    if _card_names(effect.defect.where) or effect.fault == lost.UNLISTED:  # That is about another card.
        return False
    return code in (*_SYMPTOMS, "peer-mismatch") and _may_share_vendor(cause, effect)


def _is_lost(each: Advised) -> bool:
    if each.fault in (lost.LOST, lost.LOST_UNTIL_RESET, lost.UNLISTED):
        return True
    is_unlisted = isinstance(each.defect.where, base.MissingCard) and _cure(each) != _NO_CURE
    return is_unlisted or (_xid(each) == str(xids.OFF_THE_BUS))


def _may_share_vendor(cause: Advised, effect: Advised) -> bool:
    """Keeps the counts of one vendor's cards apart from a fault of another's."""
    place, counted = cause.defect.where, effect.defect.subject
    vendor = place.vendor if isinstance(place, wire.Device | base.MissingCard | base.Part) else None
    return effect.fault.code != "count-mismatch" or not (vendor and counted) or vendor == counted


def _confirmed(cause: Advised, effect: Advised) -> bool:
    """The probe's own finding tells more than a Node's condition that reports the same fault."""
    return effect.defect.confirmed_by is cause.fault


def _node_down(cause: Advised, effect: Advised) -> bool:
    """A node that is down can't be read or counted, and its pods fail. Only a missing driver may be a pod's doing."""
    if effect.fault.code == "gpu-stack":
        return cause.fault in (node_down.NOT_READY, node_down.MISMATCH)
    if effect.fault == node_down.NO_DRIVER:
        return cause.fault.code == "gpu-stack"
    return cause.fault.code == node_down.CODE and effect.fault.code in (*_SYMPTOMS, "node-not-probed")


def _failing_stack(cause: Advised, effect: Advised) -> bool:
    """A failing driver, toolkit or device plugin explains why the node offers too few cards, or refuses pods."""
    if cause.fault.code != "gpu-stack" or effect.fault == lost.UNLISTED or _card_names(effect.defect.where):
        return False
    return effect.fault.code in _SYMPTOMS and _may_share_vendor(cause, effect)


def _switches(cause: Advised, effect: Advised) -> bool:
    """Without Fabric Manager, no card joins and no link comes up. A switch's fatal error breaks links too."""
    if cause.fault.code == "fabric" and isinstance(cause.defect.where, base.Part):
        return effect.fault == fabric.NOT_JOINED or _has_no_link(effect)
    is_about_links = effect.fault.code in ("nvlink", "fabric") or _xid(effect) in _LINK_XIDS
    return cause.fault.code == "sxid" and is_about_links and bool(_card_names(effect.defect.where))


def _has_no_link(each: Advised) -> bool:
    """Tells whether all of a card's links are down. If only some are, its hardware is at fault."""
    card = each.defect.where
    return each.fault == nvlink.DOWN and isinstance(card, wire.Device) and not nvlink.working_links(card)


def _registration(report: wire.Report | None) -> Callable[[Advised, Advised], bool]:
    """If no card has joined the fabric, that is why links are down. If others have, a card's links keep it out."""
    fabrics = [card.fabric for card in report.devices if card.fabric] if report else []
    has_any_joined = any(each.state == "completed" and not each.status for each in fabrics)

    def explains(cause: Advised, effect: Advised) -> bool:
        if has_any_joined:
            return cause.fault == nvlink.DOWN and effect.fault.code == "fabric" and _on_one_card(cause, effect)
        return cause.fault == fabric.NOT_JOINED and _has_no_link(effect) and _on_one_card(cause, effect)

    return explains
