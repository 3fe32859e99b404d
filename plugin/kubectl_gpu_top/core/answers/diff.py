"""What changed between two snapshots. A thing is new or gone only if the one that lacks it could have seen it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import audit, findings, inventory
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import inspections, model, unreadable
from kubectl_gpu_top.core.facts import xids
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot

CHANGES = ("removed", "added", "moved", "state", "holders", "driver", "vbios", "finding-new", "finding-resolved")
_GRADED = ("xid", "sxid", "ecc", "row-remap", "throttled")  # another severity is another fault
_OF_PROCESSES = ("ungranted-use", "host-process", "leftover-process", "unaccounted-memory")
_OF_PODS = ("ungranted-use", "leftover-process", "shared-across-namespaces", "idle-grant")
_INSPECTED = {each.code for each in inspections.ALL}
Pair = tuple[inventory.Card | None, inventory.Card | None]


class Change(msgspec.Struct, kw_only=True):
    change: str
    node: str  # in the later snapshot, if the card is there
    uuid: str | None
    before: str | list[str] | None
    after: str | list[str] | None
    device: str | None
    model: str | None = None
    serial: str | None = None
    code: str | None = None  # of a finding
    severity: findings.Severity | None = None
    pods: list[str] = []


class NotCompared(msgspec.Struct):
    node: str
    reason: str


@dataclass
class Diff:
    changes: list[Change]
    nodes: list[model.NodeStatus]  # of both snapshots; `ok` means compared in full
    not_compared: list[NotCompared]
    warnings: list[str]


class _Side:
    """One snapshot, and the limits of what it saw."""

    def __init__(self, label: str, snapshot: Snapshot) -> None:
        self.label, self.snapshot = label, snapshot
        self.cluster = Cluster(snapshot)
        result = audit.run(self.cluster)
        self.cards = result.inventory
        self.findings = {each.identity: each for each in result.findings if each.code != "node-not-probed"}
        self.statuses = {each.name: each for each in result.view.nodes}
        self.gpus: dict[str, list[model.Gpu]] = defaultdict(list)
        for gpu in result.view.gpus:
            self.gpus[gpu.node].append(gpu)
        self.gaps = [gap for gap in snapshot.gaps if gap.resource in ("pods", "resourceclaims", "resourceslices")]
        self._unmeasured = {(r.node, f"{r.namespace}/{r.pod}") for r in result.waste if r.reason == "unmeasured"}
        self._unchecked = {(each.node, each.check) for each in result.checks if each.result == "unchecked"}
        self._drift_unchecked = bool(result.unchecked)
        self._no_kernel_log = {each.node for each in result.findings if each.subject == "kmsg"}

    def why_unread(self, node: str) -> str | None:
        if status := self.statuses.get(node):
            reason = (
                status.reason if status.status != "ok" else unreadable.doubt(self.cluster, self.cluster.nodes[node])
            )
            return reason and f"in {self.label}, {reason}"
        if self.snapshot.source == "local":
            return f"{self.label} is of one other machine"
        return f"outside the scope of {self.label} ({self.snapshot.node_scope})" if self.snapshot.node_scope else None

    def knows_holders(self, card: inventory.Card) -> bool:
        report = self.snapshot.probes[card.node].report
        has_no_kubelet = self.snapshot.source == "local" and card.state != "unknown"
        if self.gaps or not report or (report.sample.holdings is None and not has_no_kubelet):
            return False
        unplaced = any(gpu.kind == "unresolved" and gpu.grants for gpu in self.gpus[card.node])
        return card.state != "unknown" and not (unplaced and card.state == "lost" and not card.holders)

    def has_fallen(self, card: inventory.Card) -> bool:
        probe = self.snapshot.probes.get(card.node)
        logged = probe.report.xids if probe and probe.report else []
        return any(each.code == xids.OFF_THE_BUS and each.pci_address == card.pci_address for each in logged)

    def could_find(self, finding: findings.Finding, card: inventory.Card | None) -> bool:
        """`card` is this snapshot's entry for the card that the finding is about."""
        if self.why_unread(finding.node) or (self.gaps and finding.code in _OF_PODS):
            return False
        if finding.code == "version-drift" and self._drift_unchecked:
            return False
        if finding.code in _INSPECTED:
            return (finding.node, finding.check or finding.code) not in self._unchecked
        if finding.code in ("xid", "sxid"):
            return finding.node not in self._no_kernel_log
        if card and (card.state == "lost" or card.device is None):
            return False
        if finding.code in _OF_PROCESSES:
            same = (gpu for gpu in self.gpus[finding.node] if (gpu.uuid or gpu.device) == finding.identity[2])
            return all(gpu.processes_known and all(p.relation != "unknown" for p in gpu.processes) for gpu in same)
        return finding.code != "idle-grant" or (finding.node, finding.subject) not in self._unmeasured

    def chosen_pods(self, selection: Selection) -> Iterator[str]:
        for gpu in (gpu for gpus in self.gpus.values() for gpu in gpus):
            yield from (g.holder for g in gpu.grants if selection.wants_pod(self.cluster, g.namespace, g.pod_uid))
            yield from (p.owner for p in gpu.processes if selection.wants_pod(self.cluster, p.namespace, p.pod_uid))


def compare(
    earlier: Snapshot,
    later: Snapshot,
    selection: Selection = Selection(),  # noqa: B008 (frozen)
) -> Diff:
    _check_keys(earlier, later)
    a, b = _Side("A", earlier), _Side("B", later)
    everywhere = sorted(a.statuses.keys() | b.statuses.keys())
    unread = {
        name: why for name in everywhere if (why := "; ".join(filter(None, (s.why_unread(name) for s in (a, b)))))
    }
    wanted = {node.metadata.name for node in (*earlier.nodes, *later.nodes) if selection.wants_node(node)}
    pairs = _pairs(a, b)
    changes = [
        change
        for pair in pairs
        if any(card and card.node in wanted for card in pair)
        for change in _of_card(a, b, pair, unread)
    ]
    changes += (change for change in _of_findings(a, b, pairs, unread) if change.node in wanted)
    if selection.narrows_pods:
        pods = {*a.chosen_pods(selection), *b.chosen_pods(selection)}
        changes = [change for change in changes if pods.intersection(change.pods)]
    changes.sort(key=lambda change: (change.node, CHANGES.index(change.change)))
    for side in (a, b):
        for name in everywhere if side.gaps else ():
            unread.setdefault(name, f"holders: in {side.label}, {side.gaps[0].problem.reason}")
    nodes = [_status(a, b, name, unread.get(name)) for name in sorted(wanted)]
    skipped = [NotCompared(node.name, node.reason) for node in nodes if node.reason]
    return Diff(changes, nodes, skipped, list(_warnings(earlier, later)))


def _check_keys(earlier: Snapshot, later: Snapshot) -> None:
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
    if later.taken_at.timestamp() < earlier.taken_at.timestamp():
        yield "B is older than A, so the changes read backwards"


def _status(a: _Side, b: _Side, name: str, reason: str | None) -> model.NodeStatus:
    if reason is None:
        return model.NodeStatus(name=name, status="ok")
    found = {side.statuses[name].status if name in side.statuses else "skipped" for side in (a, b)}
    worst: model.Status = "failed" if "failed" in found else "skipped" if "skipped" in found else "partial"
    return model.NodeStatus(name=name, status=worst, reason=reason)


def _pairs(a: _Side, b: _Side) -> list[Pair]:
    """Matches by the best identity that both have. A lost card may tell nothing but its index."""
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
    nameless = {card.node for card in (*old.values(), *new.values()) if _is_nameless(card)}
    for number, card in [each for each in old.items() if each[1].node in nameless]:
        alike = (n for n, each in new.items() if each.node == card.node and (_is_nameless(each) or _is_nameless(card)))
        if (other := next(alike, None)) is not None:
            pairs.append((old.pop(number), new.pop(other)))
    return [*pairs, *((card, None) for card in old.values()), *((None, card) for card in new.values())]


def _unique(cards: dict[int, inventory.Card], identity: Callable[[inventory.Card], object]) -> dict[object, int]:
    """The GPUs of one board share a serial, and some cards have a dummy."""
    found = defaultdict(list)
    for number, card in cards.items():
        found[identity(card)].append(number)
    return {key: numbers[0] for key, numbers in found.items() if key and len(numbers) == 1}


def _is_nameless(card: inventory.Card) -> bool:
    return not (card.uuid or card.serial or card.pci_address)


def _are_distinct(one: inventory.Card, other: inventory.Card) -> bool:
    known = ((one.uuid, other.uuid), (one.serial, other.serial), (one.pci_address, other.pci_address))
    return next((mine != theirs for mine, theirs in known if mine and theirs), False)


def _place(card: inventory.Card) -> str:
    return " ".join(filter(None, (card.node, card.pci_address, card.slot and f"slot {card.slot}")))


def _of_card(a: _Side, b: _Side, pair: Pair, unread: dict[str, str]) -> Iterator[Change]:
    old, new = pair
    known = [card for card in (new, old) if card]

    def change(kind: str, before: str | list[str] | None, after: str | list[str] | None) -> Change:
        named = next((card for card in known if card.uuid or card.serial), known[0])
        return Change(
            change=kind,
            node=known[0].node,
            uuid=named.uuid,
            before=before,
            after=after,
            device=known[0].device or known[0].pci_address,
            model=named.model,
            serial=named.serial,
            pods=sorted({holder for card in known for holder in card.holders}),
        )

    if old is None or new is None:
        if old and b.has_fallen(old):
            yield from [change("state", old.state, "lost")] if old.state != "lost" else []
        elif new and a.has_fallen(new):
            yield from [change("state", "lost", new.state)] if new.state != "lost" else []
        elif known[0].node not in unread:
            yield change("removed" if old else "added", _place(old) if old else None, _place(new) if new else None)
        return
    places = ((old.node, new.node), (old.pci_address, new.pci_address), (old.slot, new.slot))
    if any(before and after and before != after for before, after in places):
        yield change("moved", _place(old), _place(new))
    holders_known = a.knows_holders(old) and b.knows_holders(new)
    if old.state != new.state and (holders_known or "lost" in (old.state, new.state)):
        yield change("state", old.state, new.state)
    if old.holders != new.holders and holders_known:
        yield change("holders", old.holders, new.holders)
    if old.driver and new.driver and old.driver != new.driver:
        yield change("driver", _driver(old), _driver(new))
    elif old.driver_version and new.driver_version and old.driver_version != new.driver_version:
        yield change("driver", old.driver_version, new.driver_version)
    if old.vbios and new.vbios and old.vbios != new.vbios:
        yield change("vbios", old.vbios, new.vbios)


def _driver(card: inventory.Card) -> str:
    return " ".join(filter(None, (card.driver, card.driver_version)))


def _of_findings(a: _Side, b: _Side, pairs: list[Pair], unread: dict[str, str]) -> Iterator[Change]:
    for has, lacks, matched in ((b, a, [pair[::-1] for pair in pairs]), (a, b, pairs)):
        twins = {(own.node, own.device): twin for own, twin in matched if own}
        for identity, finding in has.findings.items():
            twin = twins.get((finding.node, (finding.device or "").partition("/")[0]))
            if _stands_for(lacks.findings.get(identity), finding, has is b) or not lacks.could_find(finding, twin):
                continue
            if has is a and finding.node in unread:
                continue
            if finding.code == "version-drift" and unread and not _versions_changed(finding.node, pairs):
                continue  # the peers that it differs from may be the ones that weren't read
            yield Change(
                change="finding-new" if has is b else "finding-resolved",
                node=finding.node,
                uuid=finding.uuid,
                before=None if has is b else finding.message,
                after=finding.message if has is b else None,
                device=finding.device,
                code=finding.code,
                severity=finding.severity,
                pods=finding.pods,
            )


def _stands_for(other: findings.Finding | None, finding: findings.Finding, is_later: bool) -> bool:
    """A fault is new if it was milder before, and resolved if only an `info` is left. Age alone makes a `warning`."""
    if other is None or finding.code not in _GRADED:
        return other is not None
    return bool(findings.at_least([other], finding.severity)) or (not is_later and other.severity != "info")


def _versions_changed(node: str, pairs: list[Pair]) -> bool:
    return any(
        (old.driver_version, old.vbios) != (new.driver_version, new.vbios)
        for old, new in pairs
        if old and new and new.node == node
    )
