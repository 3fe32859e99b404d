"""Nodes that should be alike, and have different drivers or firmware."""

from collections import Counter, defaultdict

from gpu_probe import wire
from kubectl_gpu_top.core.answers import findings
from kubectl_gpu_top.core.facts import nodes, objects
from kubectl_gpu_top.core.facts.cluster import Cluster, natural
from kubectl_gpu_top.core.facts.snapshot import Snapshot

CODE = "version-drift"
NO_PEER = "it has no peer"
# Replacement cards come with whatever firmware is current, so that difference is only worth knowing.
_VERSIONS: tuple[tuple[str, str, findings.Severity], ...] = (
    ("driver_version", "driver", "warning"),
    ("vbios", "VBIOS", "info"),
)


def check(cluster: Cluster) -> tuple[list[findings.Finding], list[str]]:
    """The findings on the chosen nodes, and what could not be judged. Nodes are compared with all of their peers."""
    snapshot = cluster.unnarrowed
    if snapshot.node_scope and snapshot.source == "probes":
        return [], [f"{CODE} was not checked, since only some nodes were probed ({snapshot.node_scope})"]
    found, unchecked = [], []
    unread = Counter(nodes.pool(node) for node in snapshot.nodes if not _cards(snapshot, node))
    for field, name, severity in _VERSIONS:
        for (pool, _, model), versions in _versions(snapshot, field).items():
            usual, in_order = _usual(versions), sorted(versions, key=natural)
            peers = f"pool {pool}" if pool else f"the nodes with {model}"
            evidence = ", ".join(f"{version} on {len(versions[version])}" for version in in_order) + " nodes"
            if usual is None:
                unchecked.append(f"{CODE} in {peers} blames no node ({name} {evidence}): no version is the commonest")
                continue
            for version in sorted(versions.keys() - {usual}, key=natural):
                if _is_undecided(len(versions[version]), versions, unread[pool]):
                    why = "the nodes that were not read decide which is usual"
                    unchecked.append(f"{CODE} in {peers} blames no node ({name} {evidence}): {why}")
                    continue
                message, subject = (
                    f"{name} {version} differs from {usual} in {peers}",
                    f"{name} {version} {model or ''}",
                )
                found += [
                    findings.new(
                        CODE, severity, node, message, evidence, subject=subject.strip(), title=f"{name} differs"
                    )
                    for node in sorted(versions[version] & cluster.nodes.keys())
                ]
    return found, list(dict.fromkeys(unchecked))


def uncompared(cluster: Cluster) -> dict[str, str]:
    """By node, why its driver was compared with no other's."""
    snapshot = cluster.unnarrowed
    if snapshot.node_scope and snapshot.source == "probes":
        return dict.fromkeys(cluster.nodes, "only some nodes were probed")
    found = dict.fromkeys(cluster.nodes, "its driver's version is unknown")
    unread = Counter(nodes.pool(node) for node in snapshot.nodes if not _cards(snapshot, node))
    for (pool, _, _), versions in _versions(snapshot, "driver_version").items():
        names = set().union(*versions.values())
        for name in names & found.keys():
            if len(names) == 1:
                found[name] = NO_PEER
            elif _usual(versions) is None:
                found[name] = "its pool's drivers differ, and none is the commonest"
            elif len(versions) > 1 and _is_undecided(min(map(len, versions.values())), versions, unread[pool]):
                found[name] = "its pool's drivers differ, and the nodes that were not read decide which is usual"
            else:
                del found[name]
    return found


def _usual(versions: dict[str, set[str]]) -> str | None:
    """The commonest version. A tie has no winner."""
    most = max(map(len, versions.values()))
    commonest = [version for version, names in versions.items() if len(names) == most]
    return commonest[0] if len(commonest) == 1 else None


def _is_undecided(nodes_with_it: int, versions: dict[str, set[str]], unread: int) -> bool:
    return unread > 0 and nodes_with_it + unread >= max(map(len, versions.values()))


def _versions(snapshot: Snapshot, field: str) -> dict[tuple[str | None, ...], dict[str, set[str]]]:
    """Nodes by pool and version. A pool is what a provider's label says; without one, all nodes with one model."""
    pools: dict[tuple[str | None, ...], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for node in sorted(snapshot.nodes, key=lambda each: natural(each.metadata.name)):
        pool = nodes.pool(node)
        for card in _cards(snapshot, node):
            if version := getattr(card, field):
                model = None if pool and field == "driver_version" else card.model
                pools[pool, card.vendor, model][version].add(node.metadata.name)
    return pools


def _cards(snapshot: Snapshot, node: objects.Node) -> list[wire.Device]:
    probe = snapshot.probes.get(node.metadata.name)
    return [each for each in probe.report.devices if each.parent_id is None] if probe and probe.report else []
