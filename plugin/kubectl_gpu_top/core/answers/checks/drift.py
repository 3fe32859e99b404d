"""Finds nodes whose driver or firmware differs from the commonest in their pool."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from gpu_probe import wire
from kubectl_gpu_top.core.answers.checks.audited import AuditedFleet, AuditedNode
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, memo, peers
from kubectl_gpu_top.core.facts import nodes, objects
from kubectl_gpu_top.core.facts.cluster import Cluster, natural
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import plural

CODE = "version-drift"
_REMEDY = "Bring the pool's nodes to one version."
_TIED = "no version is the commonest"
_UNDECIDED = "the nodes that were not read decide which is usual"


class _Software(NamedTuple):
    name: str
    severity: model.Severity
    version: Callable[[wire.Device], str | None]
    differs_by_model: bool


class _Group(NamedTuple):
    """Nodes that should have one version. Those without a pool label are grouped by their model."""

    pool: str | None
    vendor: str
    model: str | None

    def __str__(self) -> str:
        return f"pool {self.pool}" if self.pool else f"the nodes with {self.model}"


class _Survey:
    """Compares one piece of software across all nodes, including those that the user did not select."""

    def __init__(self, snapshot: Snapshot, software: _Software) -> None:
        self._software = software
        self._ranks = 0
        self.defects: dict[str, list[base.Defect]] = defaultdict(list)
        self.results: dict[str, base.Result] = {}  # These say whether each node was compared, and have no defects.
        self.warnings: list[str] = []
        unread = Counter(nodes.pool(node) for node in snapshot.nodes if not _cards(snapshot, node))
        for group, versions in _group_by_version(snapshot, software).items():
            result = self._compare(group, versions, unread[group.pool])
            for name in set().union(*versions.values()):
                if name not in self.results or not self.results[name].checked:
                    self.results[name] = result

    def _compare(self, group: _Group, versions: dict[str, set[str]], unread: int) -> base.Result:
        """Blames the nodes that have an unusual version, and says whether all nodes of the group could be judged."""
        everyone = set().union(*versions.values())
        if len(everyone) == 1:
            return base.inapplicable("its pool has no other node to compare with")
        if len(versions) > 1 and all(names == everyone for names in versions.values()):  # A K80's two chips differ.
            return base.Result(f"every node in its pool has the same {self._software.name} versions")
        in_order = sorted(versions, key=natural)
        evidence = ", ".join(f"{version} on {plural(len(versions[version]), 'node')}" for version in in_order)
        usual = peers.commonest(version for version, names in versions.items() for _ in names)
        if usual is None:
            return self._blame_nobody(group, evidence, _TIED)
        result = base.Result(f"its {self._software.name} version is the usual one in its pool")
        for version in in_order:
            if version == usual.value:
                continue
            if len(versions[version]) + unread >= usual.votes:
                result = self._blame_nobody(group, evidence, _UNDECIDED)
            else:
                self._blame(group, version, versions[version], usual.value, evidence)
        return result

    def _blame_nobody(self, group: _Group, evidence: str, why: str) -> base.Result:
        self.warnings.append(f"{CODE} in {group} blames no node ({self._software.name} {evidence}): {why}")
        return base.unchecked(f"its pool's {self._software.name}s differ, and {why}")

    def _blame(self, group: _Group, version: str, names: set[str], usual: str, evidence: str) -> None:
        software = self._software.name
        fault = model.Fault(CODE, self._software.severity, f"{software} differs")
        message = f"{software} {version} differs from {usual} in {group}"
        subject = f"{software} {version} {group.model or ''}".strip()
        self._ranks += 1
        for name in names:
            defect = base.Defect(fault, None, message, evidence, subject=subject, pods=[], rank=self._ranks)
            self.defects[name].append(defect)


def _group_by_version(snapshot: Snapshot, software: _Software) -> dict[_Group, dict[str, set[str]]]:
    groups: dict[_Group, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for node in sorted(snapshot.nodes, key=lambda node: natural(node.metadata.name)):
        pool = nodes.pool(node)
        kinds = {(card.vendor, card.model, software.version(card)) for card in _cards(snapshot, node)}
        for vendor, card_model, version in sorted(kinds, key=str):
            if version:
                group = _Group(pool, vendor, card_model if software.differs_by_model or not pool else None)
                groups[group][version].add(node.metadata.name)
    return groups


def _cards(snapshot: Snapshot, node: objects.Node) -> list[wire.Device]:
    probe = snapshot.probes.get(node.metadata.name)
    return [device for device in probe.report.devices if device.parent_id is None] if probe and probe.report else []


@memo.once
def _survey_drivers(fleet: AuditedFleet) -> _Survey:
    return _Survey(fleet.cluster.unnarrowed, _Software("driver", "warning", lambda card: card.driver_version, False))


@memo.once
def _survey_vbios(fleet: AuditedFleet) -> _Survey:
    # Replacement cards come with whatever firmware is current, so a difference is only worth knowing.
    return _Survey(fleet.cluster.unnarrowed, _Software("VBIOS", "info", lambda card: card.vbios, True))


def _lacks_nodes(cluster: Cluster) -> bool:
    return bool(cluster.unnarrowed.node_scope) and cluster.unnarrowed.source == "probes"


def _run(node: AuditedNode, survey_nodes: Callable[[AuditedFleet], _Survey]) -> base.Result:
    if node.machine is None:
        return base.NOT_PROBED
    if _lacks_nodes(node.cluster):
        return base.unchecked("only some nodes were probed")
    survey, name = survey_nodes(node.fleet), node.joined.name
    result = survey.results.get(name) or base.unchecked("its driver's version is unknown")
    return base.Result(result.words, survey.defects.get(name, ()), result.checked, result.applies)


def warnings(fleet: AuditedFleet) -> list[str]:
    """Says which pools could not be judged, and why."""
    if _lacks_nodes(fleet.cluster):
        return [f"{CODE} was not checked, since only some nodes were probed ({fleet.cluster.unnarrowed.node_scope})"]
    return list(dict.fromkeys(_survey_drivers(fleet).warnings + _survey_vbios(fleet).warnings))


DRIVER: base.Check[AuditedNode] = base.Check(CODE, CODE, _REMEDY, lambda node: _run(node, _survey_drivers))
VBIOS: base.Check[AuditedNode] = base.Check(
    f"{CODE}-vbios", CODE, _REMEDY, lambda node: _run(node, _survey_vbios), has_row=False
)
