"""Nodes that should be alike, and have different drivers or firmware."""

from collections import defaultdict
from collections.abc import Iterator

from kubectl_gpu_top.core.answers import findings, inventory
from kubectl_gpu_top.core.facts import cluster, objects

_POOL_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "nodepool",
    "pool",
)
# Replacement cards come with whatever firmware is current, so that difference is only worth knowing.
_VERSIONS: tuple[tuple[str, str, findings.Severity], ...] = (
    ("driver_version", "driver", "warning"),
    ("vbios", "VBIOS", "info"),
)


def check(whole: cluster.Cluster, cards: list[inventory.Card]) -> Iterator[findings.Finding]:
    """A pool is what a provider's label says; without one, all nodes with the same model of card."""
    for field, name, severity in _VERSIONS:
        pools: dict[tuple[str | None, ...], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for card in cards:
            if version := getattr(card, field):
                pool = _pool(whole.nodes[card.node])
                pools[pool, card.vendor, None if pool and name == "driver" else card.model][version].add(card.node)
        for (pool, _, model), versions in pools.items():
            usual = max(versions, key=lambda version: (len(versions[version]), version))
            peers = f"pool {pool}" if pool else f"the nodes with {model}"
            evidence = ", ".join(f"{version} on {len(names)}" for version, names in sorted(versions.items())) + " nodes"
            for version in sorted(versions.keys() - {usual}):
                for node in sorted(versions[version]):
                    message = f"{name} {version} differs from {usual} in {peers}"
                    yield findings.new(
                        "version-drift",
                        severity,
                        node,
                        message,
                        evidence,
                        subject=f"{name} {version} {model or ''}".strip(),
                    )


def _pool(node: objects.Node) -> str | None:
    return next(filter(None, map(node.metadata.labels.get, _POOL_LABELS)), None)
