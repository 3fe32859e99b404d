"""What a check that runs after the join is given."""

import functools
from collections import defaultdict
from dataclasses import dataclass, field

from kubectl_gpu_top.core.answers import waste
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, memo
from kubectl_gpu_top.core.facts.cluster import Cluster


@dataclass
class AuditedFleet:
    """What the checks of all nodes share."""

    cluster: Cluster
    waste_rows: list[waste.Row]
    answers: memo.Answers = field(default_factory=dict)

    @functools.cached_property
    def waste_by_node(self) -> defaultdict[str, list[tuple[int, waste.Row]]]:
        """Lists each node's rows of waste, each after its position among all rows."""
        by_node = defaultdict(list)
        for position, row in enumerate(self.waste_rows):
            by_node[row.node].append((position, row))
        return by_node


class AuditedNode:
    """One node after the join, with what the earlier checks were given."""

    def __init__(self, fleet: AuditedFleet, joined: model.JoinedNode, facts: base.NodeFacts) -> None:
        self.fleet, self.cluster, self.joined = fleet, fleet.cluster, joined
        self.node, self.machine = facts.node, facts.machine
        self.probe = self.cluster.snapshot.probes.get(joined.name)
        self.answers: memo.Answers = {}
        report = joined.report
        saw_a_gpu = report and (report.devices or report.pci or report.xids or report.sxids)
        self.sample = facts.sample if saw_a_gpu and not joined.status.read_by_exec else None

    def conclude(self, defects: list[base.Defect], unknowns: list[base.Unknown], if_checked: str) -> base.Result:
        """Makes a check's result. A node on which no card was read passes nothing, though it may have defects."""
        if self.machine is None:
            return base.Result(defects=defects, checked=False)
        return base.conclude([*defects, *unknowns], if_checked)
