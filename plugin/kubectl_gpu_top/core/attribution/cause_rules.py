"""Says which defects of a node explain others, so that every command gives one remedy for one cause.

A cause must be true now, and its remedy must be the right first step for its effects too. In doubt, faults stay apart:
a needless second remedy costs less than a hidden one.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model, node_status
from kubectl_gpu_top.core.attribution.checks import base, driver_errors, ecc, fabric, lost, node_down, nvlink, wear
from kubectl_gpu_top.core.facts import stacks, xids
from kubectl_gpu_top.core.facts.snapshot import Probe

# These are the cures for a card. Each also does the work of those before it.
_NO_CURE, _RESET, _REBOOT, _REPLACE = range(4)
_REBOOT_WORDS = "Drain and reboot the node."
# Of a card's faults with one cure and severity, the first of these leads. The others tell less about what broke.
_MOST_TELLING = ("wear", driver_errors.CODE, "gpu-lost", "ecc", "row-remap", "xid", "reset-required")
_AFTERMATH_XIDS = {"45", "63", "92", "94", "154"}  # These come with a graver error of the same card.
_POWER_XID = "54"  # A loose cable can be why a card was lost, and no reboot cures it.
_LINK_XIDS = {str(code) for code, entry in xids.CODES.items() if entry.action == xids.CHECK_LINK}
_MEMORY_FULL = "memory-full"
_MILD_CAUSES = (_MEMORY_FULL, "gpu-stack", "node-condition")  # These can explain other faults even as warnings.
_SYMPTOMS = ("count-mismatch", "refuses-pods")  # These say that a node's cards can't all be used, and not why.
_USE_OF_A_CARD = ("idle-grant", "unaccounted-memory")  # A card that can't work is not its holder's fault.


class Advised(NamedTuple):
    """A defect, with the remedy that it would have alone."""

    defect: base.Defect
    remedy: str

    @property
    def fault(self) -> model.Fault:
        return self.defect.fault


def for_node(probe: Probe | None) -> list[Callable[[Advised, Advised], bool]]:
    """Returns the rules. Each is given a cause and an effect, and the first that holds for an effect decides."""
    probe = probe or Probe()
    return [
        _same_cure,
        _confirmed,
        _lost_card,
        _node_down,
        _failing_stack,
        _withdrawn_card,
        functools.partial(_unread_driver, _has_failed_on_driver(probe)),
        _switches,
        functools.partial(_registration, _has_any_card_joined(probe)),
        _refusing_kubelet,
        _full_memory,
    ]


def may_explain(each: Advised) -> bool:
    """Picks the few defects that the rules are tried on, so that a tenant's or a fleet's many findings stay cheap."""
    is_of_a_kind = _cure(each) != _NO_CURE or each.fault.code in _MILD_CAUSES or each.fault.severity == "critical"
    is_about_use = isinstance(each.defect.where, model.Gpu) and each.fault.code != _MEMORY_FULL
    return each.fault.is_serious and is_of_a_kind and not is_about_use and not _is_history(each)


def precedence(each: Advised) -> tuple[int, int, bool, int]:
    """Returns a key that sorts first the fault with the most thorough cure, and then the gravest."""
    code = each.fault.code
    telling = _MOST_TELLING.index(code) if code in _MOST_TELLING else len(_MOST_TELLING)
    return -_cure(each), -base.SEVERITIES.index(each.fault.severity), _xid(each) in _AFTERMATH_XIDS, telling


def _same_cure(cause: Advised, effect: Advised) -> bool:
    """On one card, a replacement makes a reboot needless, and a reboot a reset. One reset is enough."""
    if _cure(cause) == _NO_CURE or not _on_one_card(cause, effect):
        return False
    if _cure(effect) != _NO_CURE:
        return precedence(cause) <= precedence(effect)
    is_moot = _cure(cause) == _REPLACE and effect.fault.code in ("ecc", "unaccounted-memory")
    return is_moot or _xid(effect) in _AFTERMATH_XIDS or effect.fault.code == "count-mismatch"


def _confirmed(cause: Advised, effect: Advised) -> bool:
    """The probe's own finding tells more than a Node's condition that reports the same fault."""
    return effect.defect.confirmed_by is cause.fault


def _lost_card(cause: Advised, effect: Advised) -> bool:
    """A card that is gone explains its own errors and links, and why its node counts too few."""
    if not _is_lost(cause):
        return False
    code = effect.fault.code
    if _on_one_card(cause, effect):
        return code in ("xid", "nvlink", "fabric", "pcie", *_USE_OF_A_CARD) and _xid(effect) != _POWER_XID
    return code == "peer-mismatch" or _is_symptom(cause, effect)


def _node_down(cause: Advised, effect: Advised) -> bool:
    """A node that is down can't be read or counted, and its pods fail. Only a missing driver may be a pod's doing."""
    if effect.fault == node_down.NO_DRIVER:
        return _failing_part(cause) == stacks.DRIVER or cause.fault == driver_errors.WONT_START
    if cause.fault.code != node_down.CODE:
        return False
    if part := _failing_part(effect):
        return part != stacks.DRIVER or cause.fault != node_down.NO_DRIVER
    return _is_unread(effect) or _is_symptom(cause, effect)


def _failing_stack(cause: Advised, effect: Advised) -> bool:
    """A failing part that the cards need explains why the node offers too few of them, or refuses pods.

    A failed change, which has no subject, or an optional part does so only if it is critical.
    """
    part = _failing_part(cause)
    is_optional = part in (stacks.MIG_MANAGER, stacks.HELPER) or cause.defect.subject is None
    if part is None or (is_optional and cause.fault.severity != "critical"):
        return False
    if part in (stacks.DRIVER, stacks.FABRIC_MANAGER) and _is_manager_missing(effect):  # It may run in either pod.
        return True
    return _is_symptom(cause, effect) and effect.fault != lost.WITHDRAWN


def _withdrawn_card(cause: Advised, effect: Advised) -> bool:
    """A device plugin withdraws a card that has errors. Restarting it would only offer that card again."""
    if cause.fault.code == "node-condition":  # Without a probe, only another monitor may know that a card is gone.
        return f"Xid {xids.OFF_THE_BUS}" in cause.fault.cause and _is_symptom(cause, effect)
    return effect.fault == lost.WITHDRAWN and _cure(cause) != _NO_CURE and _may_share_vendor(cause, effect)


def _unread_driver(has_failed_on_driver: bool, cause: Advised, effect: Advised) -> bool:
    """A probe needs the driver and, with a runtime class, the toolkit. It may also fail for reasons of its own."""
    is_needed = _failing_part(cause) in (stacks.DRIVER, stacks.TOOLKIT) or _is_lost(cause)
    return has_failed_on_driver and is_needed and _is_unread(effect)


def _switches(cause: Advised, effect: Advised) -> bool:
    """Without Fabric Manager, no card joins and no link comes up. A switch's fatal error breaks links too."""
    if _is_manager_missing(cause) or _failing_part(cause) == stacks.FABRIC_MANAGER:
        return effect.fault == fabric.NOT_JOINED or _has_no_link(effect)
    is_about_links = effect.fault.code in ("nvlink", "fabric") or _xid(effect) in _LINK_XIDS
    return cause.fault.code == "sxid" and is_about_links and not _is_manager_missing(effect)


def _registration(has_any_card_joined: bool, cause: Advised, effect: Advised) -> bool:
    """If no card has joined the fabric, that is why links are down. If others have, a card's links keep it out."""
    if has_any_card_joined:
        return cause.fault == nvlink.DOWN and effect.fault.code == "fabric" and _on_one_card(cause, effect)
    return cause.fault == fabric.NOT_JOINED and _has_no_link(effect) and _on_one_card(cause, effect)


def _refusing_kubelet(cause: Advised, effect: Advised) -> bool:
    """If nothing tells why a node refuses pods and counts too few cards, the refusal's remedy covers both."""
    is_plain_count = effect.fault.code == "count-mismatch" and effect.fault != lost.WITHDRAWN
    return cause.fault.code == "refuses-pods" and is_plain_count and _is_symptom(cause, effect)


def _full_memory(cause: Advised, effect: Advised) -> bool:
    """A pod that is crowded out of a shared device does no work. Its own remedy then only refers to that finding."""
    is_victim = effect.fault.code == "idle-grant" and _MEMORY_FULL in effect.remedy
    return cause.fault.code == _MEMORY_FULL and is_victim and _shares_a_pod(cause, effect)


def _shares_a_pod(one: Advised, other: Advised) -> bool:
    return not set(one.defect.pods or ()).isdisjoint(other.defect.pods or ())


def _cure(each: Advised) -> int:
    if each.fault in (wear.WORN_OUT, ecc.REMAP_FAILED):
        return _REPLACE
    if not each.fault.is_serious:
        return _NO_CURE
    if _REBOOT_WORDS in each.remedy or each.fault.code == driver_errors.CODE:
        return _REBOOT
    return _RESET if xids.DRAIN_AND_RESET in each.remedy else _NO_CURE


def card_names(place: base.Place) -> set[str | None]:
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
    return not card_names(one.defect.where).isdisjoint(card_names(other.defect.where))


def _xid(each: Advised) -> str | None:
    return each.defect.subject if each.fault.code == "xid" else None


def _is_history(each: Advised) -> bool:
    """Tells whether this is a logged error that may have been cured since. That of a card that is gone was not."""
    is_logged = each.fault.code in ("xid", "sxid", driver_errors.CODE)
    return is_logged and each.fault.severity != "critical" and not isinstance(each.defect.where, base.MissingCard)


def _is_lost(each: Advised) -> bool:
    if each.fault in (lost.LOST, lost.LOST_UNTIL_RESET, lost.UNLISTED, driver_errors.WONT_START):
        return True
    is_unlisted = isinstance(each.defect.where, base.MissingCard) and _cure(each) != _NO_CURE
    return is_unlisted or _xid(each) == str(xids.OFF_THE_BUS)


def _is_symptom(cause: Advised, effect: Advised) -> bool:
    """Tells whether the effect says only that the node lacks GPUs, and nothing about a particular card."""
    names_a_card = effect.fault == lost.UNLISTED or card_names(effect.defect.where)
    return effect.fault.code in _SYMPTOMS and not names_a_card and _may_share_vendor(cause, effect)


def _may_share_vendor(cause: Advised, effect: Advised) -> bool:
    """Keeps the counts of one vendor's cards apart from a fault of another's."""
    place, counted = cause.defect.where, effect.defect.subject
    vendor = place.vendor if isinstance(place, wire.Device | base.MissingCard | base.Part) else None
    return effect.fault.code != "count-mismatch" or not (vendor and counted) or vendor == counted


def _failing_part(each: Advised) -> str | None:
    """Names the part of the GPU stack that a defect is about. A failed change of partitions is the MIG manager's."""
    if each.fault.code != "gpu-stack":
        return None
    return next((part for part in stacks.ORDER if each.fault.cause.startswith(part)), stacks.MIG_MANAGER)


def _is_unread(each: Advised) -> bool:
    return each.fault.code == "node-not-probed" and each.fault.is_serious


def _has_failed_on_driver(probe: Probe) -> bool:
    if probe.report is None:
        return probe.problem is not None and probe.problem.code == "start-failed"
    devices, sources = probe.report.devices, probe.report.sources
    never_ran = any(source.name in node_status.NEVER_RAN and source.status != "ok" for source in sources)
    return not never_ran and (not devices or any(device.error and not device.lost for device in devices))


def _is_manager_missing(each: Advised) -> bool:
    return each.fault.code == "fabric" and isinstance(each.defect.where, base.Part)


def _has_no_link(each: Advised) -> bool:
    """Tells whether all of a card's links are down. If only some are, its hardware is at fault."""
    card = each.defect.where
    return each.fault == nvlink.DOWN and isinstance(card, wire.Device) and not nvlink.working_links(card)


def _has_any_card_joined(probe: Probe) -> bool:
    cards = probe.report.devices if probe.report else []
    return any(card.fabric and card.fabric.state == "completed" and not card.fabric.status for card in cards)
