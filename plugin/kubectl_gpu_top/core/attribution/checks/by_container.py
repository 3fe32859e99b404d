"""Runs a rule about a node's cards on what each container said of its own, under --exec."""

from collections.abc import Callable

from kubectl_gpu_top.core.attribution.checks import base
from kubectl_gpu_top.core.attribution.checks.machines import Machine
from kubectl_gpu_top.core.attribution.checks.peers import Peers


def also_with_exec(rule: Callable[[Machine, Peers], base.Result]) -> Callable[[base.NodeFacts], base.Result]:
    """Makes a check's `run`. Each container is judged alone, so that what one prints can't mark another's cards."""
    with_probe = base.with_peers(rule)

    def run(facts: base.NodeFacts) -> base.Result:
        if not (facts.cluster.snapshot.read_by_exec and facts.sample):
            return with_probe(facts)
        defects: list[base.Defect] = []
        for _, grant in facts.cluster.execs_on[facts.node.metadata.name]:
            seen = (facts.sample.by_id.get(name) for name in grant.device_ids)
            if cards := [device for device in seen if device and device.parent_id is None]:
                defects += rule(Machine(facts.sample.report, cards, cards), Peers(False)).defects
        return base.Result(defects=defects, checked=False)

    return run
