"""Finds what changed between two snapshots. A thing is new or gone only if the one that lacks it could have seen it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import audit, checklist, checks, findings, inventory
from kubectl_gpu_top.core.answers.checks import coverage, drift
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model, unreadable
from kubectl_gpu_top.core.attribution.checks import WHOLE_NODE
from kubectl_gpu_top.core.facts import xids
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot

CHANGES = ("removed", "added", "moved", "state", "holders", "driver", "vbios", "finding-new", "finding-resolved")
_GRADED_CODES = {check.code for check in checks.ALL.values() if check.is_graded}
# This is one card as the earlier and the later snapshot have it. Either may lack it.
Pair = tuple[inventory.Card | None, inventory.Card | None]
# This has the other snapshot's entry for each card, by the card's node and name.
_Counterparts = dict[tuple[str, str | None], inventory.Card | None]


class Change(msgspec.Struct, kw_only=True):
    change: str
    node: str  # This is the card's node in the later snapshot, if it is there.
    uuid: str | None
    before: str | list[str] | None
    after: str | list[str] | None
    device: str | None
    model: str | None = None
    serial: str | None = None
    code: str | None = None  # Only a finding's change has a code and a severity.
    severity: findings.Severity | None = None
    pods: list[str] = []


class NotCompared(msgspec.Struct):
    node: str
    reason: str


@dataclass
class Diff:
    changes: list[Change]
    nodes: list[model.NodeStatus]  # These are the nodes of both snapshots. Here `ok` means compared in full.
    not_compared: list[NotCompared]
    warnings: list[str]


class _Side:
    """One snapshot, and the limits of what it saw."""

    def __init__(self, label: str, snapshot: Snapshot) -> None:
        self.label, self.snapshot = label, snapshot
        self.cluster = Cluster(snapshot)
        result = audit.run(self.cluster)
        self.cards = result.inventory
        self.nodes = result.by_node
        self.findings = {
            traced.finding.identity: traced for traced in result.traced if traced.finding.code != coverage.CODE
        }
        self.statuses = {status.name: status for status in result.view.nodes}
        self.gpus = result.view.gpus
        self.gaps = [gap for gap in snapshot.gaps if gap.resource in ("pods", "resourceclaims", "resourceslices")]

    def why_unread(self, node: str) -> str | None:
        """Says why this snapshot does not know the node in full, or returns None if it does."""
        if status := self.statuses.get(node):
            reason = status.reason
            if status.status == "ok":
                reason = unreadable.why_unknown(self.cluster, self.cluster.nodes[node])
            return reason and f"in {self.label}, {reason}"
        if self.snapshot.source == "local":
            return f"{self.label} is of one other machine"
        return f"outside the scope of {self.label} ({self.snapshot.node_scope})" if self.snapshot.node_scope else None

    def why_no_holders(self) -> str | None:
        return f"holders: in {self.label}, {self.gaps[0].problem.reason}" if self.gaps else None

    def knows_holders(self, card: inventory.Card) -> bool:
        report = self.snapshot.probes[card.node].report
        has_no_kubelet = self.snapshot.source == "local" and card.state != "unknown"
        if self.gaps or not report or (report.sample.holdings is None and not has_no_kubelet):
            return False
        unplaced = any(gpu.kind == "unresolved" and gpu.grants for gpu in self.nodes[card.node].joined.gpus)
        return card.state != "unknown" and not (unplaced and card.state == "lost" and not card.holders)

    def has_fallen(self, card: inventory.Card) -> bool:
        """Tells whether the kernel log says that the card has fallen off the bus."""
        probe = self.snapshot.probes.get(card.node)
        logged = probe.report.xids if probe and probe.report else []
        return any(error.code == xids.OFF_THE_BUS and error.pci_address == card.pci_address for error in logged)

    def could_find(self, traced: checklist.TracedFinding, counterparts: _Counterparts) -> bool:
        """Tells whether this snapshot ran the check that made a finding of the other snapshot."""
        finding, check, _ = traced
        needs_no_card = check in WHOLE_NODE and finding.node in self.nodes
        if (self.why_unread(finding.node) and not needs_no_card) or (self.gaps and check.needs_all_pods):
            return False
        if (node := self.nodes.get(finding.node)) is None:  # A node that is not in the cluster has no findings.
            return True
        place = finding.node, findings.card_name(finding.device)
        if place not in counterparts:  # The finding is about the node or a port.
            return node.could_find(check.name, finding.device)
        if (card := counterparts[place]) is None:  # The card was added or removed, and its findings with it.
            return node.unchecked_places(check.name) is not None
        return node.could_find(check.name, card.device) and (card.device is not None or finding.code == "xid")

    def selected_pods(self, selection: Selection) -> Iterator[str]:
        for gpu in self.gpus:
            for grant in gpu.grants:
                if selection.wants_pod(self.cluster, grant.namespace, grant.pod_uid):
                    yield grant.holder
            for process in gpu.processes:
                if selection.wants_pod(self.cluster, process.namespace, process.pod_uid):
                    yield process.owner


def compare(
    earlier: Snapshot,
    later: Snapshot,
    selection: Selection = Selection(),  # noqa: B008 (frozen)
) -> Diff:
    _check_keys(earlier, later)
    a, b = _Side("A", earlier), _Side("B", later)
    unread = _unread_nodes(a, b)
    wanted = {node.metadata.name for node in (*earlier.nodes, *later.nodes) if selection.wants_node(node)}
    changes = _changes(a, b, wanted, unread)
    if selection.narrows_pods:
        pods = {*a.selected_pods(selection), *b.selected_pods(selection)}
        changes = [change for change in changes if pods.intersection(change.pods)]
    why_no_holders = a.why_no_holders() or b.why_no_holders()
    nodes = [_status(a, b, name, unread.get(name, why_no_holders)) for name in sorted(wanted)]
    skipped = [NotCompared(node.name, node.reason) for node in nodes if node.reason]
    return Diff(changes, nodes, skipped, list(_warnings(earlier, later)))


def _unread_nodes(a: _Side, b: _Side) -> dict[str, str]:
    """Returns the nodes that either snapshot does not know in full, each with the reason."""
    names = a.statuses.keys() | b.statuses.keys()
    reasons = {name: "; ".join(filter(None, (a.why_unread(name), b.why_unread(name)))) for name in names}
    return {name: reason for name, reason in reasons.items() if reason}


def _changes(a: _Side, b: _Side, wanted: set[str], unread: dict[str, str]) -> list[Change]:
    pairs, changes = _pair_cards(a, b), []
    for pair in pairs:
        if any(card and card.node in wanted for card in pair):
            changes += [_card_change(pair, *difference) for difference in _card_differences(a, b, pair, unread)]
    changes += (change for change in _finding_changes(a, b, pairs, unread) if change.node in wanted)
    return sorted(changes, key=lambda change: (change.node, CHANGES.index(change.change)))


def _check_keys(earlier: Snapshot, later: Snapshot) -> None:
    """Refuses snapshots that were not redacted with the same key, since their names could not be matched."""
    if earlier.redaction == later.redaction:
        return
    if earlier.redaction and later.redaction:
        raise errors.GpuTopError(
            "A and B were redacted with different keys, so their names can't be matched",
            "Redact both originals with the same GPU_TOP_REDACT_KEY.",
        )
    raise errors.GpuTopError(
        f"only {'A' if earlier.redaction else 'B'} is redacted, so the names can't be matched",
        "Pass --redact, with GPU_TOP_REDACT_KEY set to the key of that file.",
    )


def _warnings(earlier: Snapshot, later: Snapshot) -> Iterator[str]:
    if earlier.context != later.context:
        yield f"the contexts differ: A is of {earlier.context or 'none'}, and B of {later.context or 'none'}"
    elif earlier.cluster_name and later.cluster_name and earlier.cluster != later.cluster:
        yield f"the clusters differ: A is of {earlier.cluster}, and B of {later.cluster}"
    if later.taken_at.timestamp() < earlier.taken_at.timestamp():
        yield "B is older than A, so the changes read backwards"


def _status(a: _Side, b: _Side, name: str, reason: str | None) -> model.NodeStatus:
    if reason is None:
        return model.NodeStatus(name=name, status="ok")
    statuses = {side.statuses[name].status if name in side.statuses else "skipped" for side in (a, b)}
    worst: model.Status = "failed" if "failed" in statuses else "skipped" if "skipped" in statuses else "partial"
    return model.NodeStatus(name=name, status=worst, reason=reason)


def _pair_cards(a: _Side, b: _Side) -> list[Pair]:
    """Matches cards by the best identity that both have. A lost card may tell nothing but its index."""
    identities: tuple[Callable[[inventory.Card], object], ...] = (
        lambda card: card.uuid,
        lambda card: card.serial,
        lambda card: card.pci_address and (card.node, card.pci_address),
        lambda card: card.device and (card.node, card.device),
    )
    old, new = dict(enumerate(a.cards)), dict(enumerate(b.cards))
    pairs: list[Pair] = []
    for identity in identities:
        candidates = _unique(new, identity)
        for key, number in _unique(old, identity).items():
            if key in candidates and not _are_distinct(old[number], new[candidates[key]]):
                pairs.append((old.pop(number), new.pop(candidates[key])))
    pairs += _pair_nameless_cards(old, new)
    return [*pairs, *((card, None) for card in old.values()), *((None, card) for card in new.values())]


def _pair_nameless_cards(old: dict[int, inventory.Card], new: dict[int, inventory.Card]) -> list[Pair]:
    """Pairs each card that has no identity with one that is left over on its node, and removes both from the inputs."""
    nodes = {card.node for card in (*old.values(), *new.values()) if _is_nameless(card)}
    pairs: list[Pair] = []
    for number, card in list(old.items()):
        if card.node not in nodes:
            continue
        for other_number, other in new.items():
            if other.node == card.node and (_is_nameless(other) or _is_nameless(card)):
                pairs.append((old.pop(number), new.pop(other_number)))
                break
    return pairs


def _unique(cards: dict[int, inventory.Card], identity: Callable[[inventory.Card], object]) -> dict[object, int]:
    """Keeps the identities that only one card has. A board's GPUs share a serial, and some cards have a dummy."""
    numbers_by_key = defaultdict(list)
    for number, card in cards.items():
        numbers_by_key[identity(card)].append(number)
    return {key: numbers[0] for key, numbers in numbers_by_key.items() if key and len(numbers) == 1}


def _is_nameless(card: inventory.Card) -> bool:
    return not (card.uuid or card.serial or card.pci_address)


def _are_distinct(one: inventory.Card, other: inventory.Card) -> bool:
    """Tells whether the best identity that both cards have shows them to be different cards."""
    known = ((one.uuid, other.uuid), (one.serial, other.serial), (one.pci_address, other.pci_address))
    return next((mine != theirs for mine, theirs in known if mine and theirs), False)


def _location(card: inventory.Card) -> str:
    return " ".join(filter(None, (card.node, card.pci_address, card.slot and f"slot {card.slot}")))


# This is the kind of a change, the value before it, and the value after it.
_Difference = tuple[str, str | list[str] | None, str | list[str] | None]


def _card_change(pair: Pair, kind: str, before: str | list[str] | None, after: str | list[str] | None) -> Change:
    newest_first = [card for card in reversed(pair) if card]
    newest = newest_first[0]
    named = next((card for card in newest_first if card.uuid or card.serial), newest)
    return Change(
        change=kind,
        node=newest.node,
        uuid=named.uuid,
        before=before,
        after=after,
        device=newest.device or newest.pci_address,
        model=named.model,
        serial=named.serial,
        pods=sorted({holder for card in newest_first for holder in card.holders}),
    )


def _card_differences(a: _Side, b: _Side, pair: Pair, unread: dict[str, str]) -> Iterator[_Difference]:
    old, new = pair
    if old and new:
        yield from _differences_in_place_and_use(old, new, a.knows_holders(old) and b.knows_holders(new))
        yield from _differences_in_software(old, new)
    elif old and b.has_fallen(old):
        if old.state != "lost":
            yield "state", old.state, "lost"
    elif new and a.has_fallen(new):
        if new.state != "lost":
            yield "state", "lost", new.state
    elif old and old.node not in unread:
        yield "removed", _location(old), None
    elif new and new.node not in unread:
        yield "added", None, _location(new)


def _differences_in_place_and_use(
    old: inventory.Card, new: inventory.Card, are_holders_known: bool
) -> Iterator[_Difference]:
    places = ((old.node, new.node), (old.pci_address, new.pci_address), (old.slot, new.slot))
    if any(before and after and before != after for before, after in places):
        yield "moved", _location(old), _location(new)
    if old.state != new.state and (are_holders_known or "lost" in (old.state, new.state)):
        yield "state", old.state, new.state
    if old.holders != new.holders and are_holders_known:
        yield "holders", old.holders, new.holders


def _differences_in_software(old: inventory.Card, new: inventory.Card) -> Iterator[_Difference]:
    if old.driver and new.driver and old.driver != new.driver:
        yield "driver", _driver(old), _driver(new)
    elif old.driver_version and new.driver_version and old.driver_version != new.driver_version:
        yield "driver", old.driver_version, new.driver_version
    if old.vbios and new.vbios and old.vbios != new.vbios:
        yield "vbios", old.vbios, new.vbios


def _driver(card: inventory.Card) -> str:
    return " ".join(filter(None, (card.driver, card.driver_version)))


def _finding_changes(a: _Side, b: _Side, pairs: list[Pair], unread: dict[str, str]) -> Iterator[Change]:
    def is_certain(finding: findings.Finding) -> bool:
        # A node may seem to start or stop drifting only because the peers that it differs from were not read.
        return finding.code != drift.CODE or not unread or _versions_changed(finding.node, pairs)

    for finding in _findings_only_in(b, a, [(new, old) for old, new in pairs], is_later=True):
        if is_certain(finding):
            yield _finding_change("finding-new", finding, None, finding.message)
    for finding in _findings_only_in(a, b, pairs, is_later=False):
        if is_certain(finding) and (finding.node not in unread or a.findings[finding.identity].check in WHOLE_NODE):
            yield _finding_change("finding-resolved", finding, finding.message, None)


def _findings_only_in(side: _Side, other: _Side, pairs: list[Pair], is_later: bool) -> Iterator[findings.Finding]:
    """Yields the findings of one side that the other looked for and lacks. Each pair has `side`'s card first."""
    counterparts = {(card.node, card.device): counterpart for card, counterpart in pairs if card}
    for identity, traced in side.findings.items():
        finding, match = traced.finding, other.findings.get(identity)
        if match and _is_same_fault(match.finding, finding, is_later):
            continue
        if other.could_find(traced, counterparts):
            yield finding


def _finding_change(kind: str, finding: findings.Finding, before: str | None, after: str | None) -> Change:
    return Change(
        change=kind,
        node=finding.node,
        uuid=finding.uuid,
        before=before,
        after=after,
        device=finding.device,
        code=finding.code,
        severity=finding.severity,
        pods=finding.pods,
    )


def _is_same_fault(other: findings.Finding, finding: findings.Finding, is_later: bool) -> bool:
    """Compares two findings of one identity, for the codes whose severity tells faults apart.

    A fault is new if it was milder before. It is resolved only if just an `info` is left, since age alone makes a
    critical one a `warning`.
    """
    if finding.code not in _GRADED_CODES:
        return True
    return bool(findings.at_least([other], finding.severity)) or (not is_later and other.severity != "info")


def _versions_changed(node: str, pairs: list[Pair]) -> bool:
    return any(
        (old.driver_version, old.vbios) != (new.driver_version, new.vbios)
        for old, new in pairs
        if old and new and new.node == node
    )
