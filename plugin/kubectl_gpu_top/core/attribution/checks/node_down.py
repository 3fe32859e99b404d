"""Finds GPU nodes on which no GPU pod can start, because the node is not Ready or its driver does not work."""

from gpu_probe import wire
from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.attribution import model, node_sample, node_status
from kubectl_gpu_top.core.attribution.checks import base, gpu_stack, node_conditions
from kubectl_gpu_top.core.facts import lifecycle, nodes, stack_containers, stacks, vendors

CODE = "node-down"
NOT_READY = model.Fault(CODE, "critical", "node is not Ready")
MISMATCH = model.Fault(CODE, "critical", "driver/library mismatch")
NO_DRIVER = model.Fault(CODE, "critical", "no driver is loaded")
_CHECK_KUBELET = "Check that the machine runs, and read its kubelet's log."
_INSTALLING = "the driver is being installed"
_UNFIT_DRIVERS = (None, "nouveau")


def _check_readiness(facts: base.NodeFacts) -> base.Result:
    ready = lifecycle.ready_condition(facts.node)
    if ready is None:
        return base.inapplicable("no Node says whether the machine is Ready")
    if ready.status == "True":
        return base.Result("the node is Ready")
    if not _is_gpu_node(facts):
        return base.inapplicable("the node has no sign of a GPU")
    evidence = node_conditions.quote(ready, facts.cluster.snapshot.taken_at)
    remedy = f"{_CHECK_KUBELET} See {shell.command('kubectl describe node {}', facts.node.metadata.name)}"
    return _unless_planned(facts, base.Defect(NOT_READY, None, "the node is not Ready", evidence, remedy))


def _is_gpu_node(facts: base.NodeFacts) -> bool:
    node, cluster = facts.node, facts.cluster
    has_known_gpus = nodes.gpu_vendors(node) or any(map(cluster.is_gpu, node.status.capacity))
    return bool(has_known_gpus or cluster.claims.vendors_on(node.metadata.name) or cluster.unknown_resources(node))


def _check_driver(facts: base.NodeFacts) -> base.Result:
    """Judges only what the driver or the bus answered. A probe may also fail for reasons of its own."""
    sample = facts.sample
    if sample is None or facts.cluster.snapshot.read_by_exec:
        return base.NOT_PROBED
    failures = [source for source in node_status.faulty_sources(sample.report, facts.node) if _vendor(source)]
    for source in failures:
        if defect := _driver_defect(sample, source):
            return base.unchecked(_INSTALLING) if _is_installing_driver(facts) else _unless_planned(facts, defect)
    return base.NOT_PROBED if failures else base.PASSED


def _is_installing_driver(facts: base.NodeFacts) -> bool:
    """Tells whether a driver's pod is not up yet, and the check of the GPU stack still gives it time."""
    if any(defect.fault.is_serious for defect in facts.results[gpu_stack.CHECK.name].defects):
        return False
    containers = stack_containers.in_order(facts.cluster.pods_on.get(facts.node.metadata.name, ()))
    return any(container.part == stacks.DRIVER and not container.is_up for container in containers)


def _vendor(source: wire.Source) -> str | None:
    return vendors.BY_SOURCE.get(source.name)


def _driver_defect(sample: node_sample.NodeSample, source: wire.Source) -> base.Defect | None:
    if "version mismatch" in (source.detail or ""):
        message = "no GPU pod can start: the driver's library and its kernel module differ in version"
        return base.Defect(MISMATCH, None, message, source.detail or "", node_status.REBOOT_AFTER_UPGRADE)
    if _lacks_driver(sample, source):
        return base.Defect(NO_DRIVER, None, "no GPU pod can start: no driver is loaded", source.detail or "")
    return None


def _lacks_driver(sample: node_sample.NodeSample, source: wire.Source) -> bool:
    """Tells whether the node is meant to offer the source's cards, and no driver has any of them."""
    vendor = _vendor(source) or ""
    if sample.cluster.snapshot.source == "local" or vendor not in sample.expected_vendors() or sample.cards_of(vendor):
        return False
    drivers = [card.driver for card in sample.report.pci if card.vendor == vendor]
    if any(driver not in _UNFIT_DRIVERS for driver in drivers):
        return False
    return bool(node_status.NOT_LOADED.search(source.detail or "")) or (source.status == "absent" and bool(drivers))


def _unless_planned(facts: base.NodeFacts, defect: base.Defect) -> base.Result:
    change = lifecycle.planned_change(facts.node, facts.cluster.snapshot.taken_at)
    return base.unchecked(change) if change else base.failed(defect)


READINESS = base.Check(CODE, CODE, _CHECK_KUBELET, _check_readiness)
DRIVER = base.Check(f"{CODE}-driver", CODE, node_status.LOAD_DRIVER, _check_driver, has_row=False)
