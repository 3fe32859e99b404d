"""Traces each defect of a node to its root cause, and picks the fault to deal with first. See `cause_rules.py`."""

from collections.abc import Sequence

from kubectl_gpu_top.core.attribution import cause_rules, checks, model
from kubectl_gpu_top.core.attribution.cause_rules import Advised
from kubectl_gpu_top.core.attribution.checks import base
from kubectl_gpu_top.core.facts.snapshot import Probe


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
    chains = zip(found, root_causes(found, Probe(report=node.report)), strict=True)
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
    names = {gpu.device, *cause_rules.card_names(gpu)}
    return defect.where is None or not names.isdisjoint(cause_rules.card_names(defect.where))


def root_causes(found: Sequence[Advised], probe: Probe | None) -> list[int | None]:
    """Returns, for each defect of one node, the index of the one that explains it in the end, or None if none does."""
    candidates = [index for index, each in enumerate(found) if cause_rules.may_explain(each)]
    candidates.sort(key=lambda index: cause_rules.precedence(found[index]))
    causes: dict[int, int] = {}

    def root(index: int) -> int:
        while index in causes:
            index = causes[index]
        return index

    for explains in cause_rules.for_node(probe):
        for cause in candidates:
            for effect, each in enumerate(found):
                if effect not in causes and root(cause) != effect and explains(found[cause], each):
                    causes[effect] = cause
    return [root(index) if index in causes else None for index in range(len(found))]
