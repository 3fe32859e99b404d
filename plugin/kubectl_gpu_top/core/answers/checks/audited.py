"""What a check that runs after the join is given."""

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kubectl_gpu_top.core.answers import waste
from kubectl_gpu_top.core.attribution import model, node_sample
from kubectl_gpu_top.core.attribution.checks import base
from kubectl_gpu_top.core.facts.cluster import Cluster

T = TypeVar("T")


@dataclass
class AuditedFleet:
    """What the checks of all nodes share."""

    cluster: Cluster
    waste_rows: list[waste.Row]
    _answers: dict[Callable[..., Any], Any] = field(default_factory=dict)

    def once(self, work_out: Callable[[Cluster], T]) -> T:
        """Calls a function with the cluster, and keeps its answer for the next node that asks."""
        if work_out not in self._answers:
            self._answers[work_out] = work_out(self.cluster)
        answer: T = self._answers[work_out]
        return answer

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
        self.node, self.machine, self._sample = facts.node, facts.machine, facts.sample
        self.probe = self.cluster.snapshot.probes.get(joined.name)
        self._answers: dict[Callable[..., Any], Any] = {}

    def once(self, work_out: Callable[["AuditedNode"], T]) -> T:
        """Calls a function with this node, and keeps its answer for the next check that asks."""
        if work_out not in self._answers:
            self._answers[work_out] = work_out(self)
        answer: T = self._answers[work_out]
        return answer

    @property
    def sample(self) -> node_sample.NodeSample | None:
        """Returns the last sample, if a probe saw any sign of a GPU. With --exec there is none."""
        report = self.joined.report
        if self.joined.status.from_pods or not (
            report and (report.devices or report.pci or report.xids or report.sxids)
        ):
            return None
        return self._sample

    def conclude(self, defects: list[base.Defect], unknowns: list[base.Unknown], if_checked: str) -> base.Result:
        """Makes a check's result. A node on which no card was read passes nothing, though it may have defects."""
        if self.machine is None:
            return base.Result(defects=defects, checked=False)
        return base.conclude([*defects, *unknowns], if_checked)
