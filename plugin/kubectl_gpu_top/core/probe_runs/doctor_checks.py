"""Turns settings and probes' reports into the rows that `doctor` prints."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution import node_status
from kubectl_gpu_top.core.facts import nodes, objects, resources
from kubectl_gpu_top.core.facts.snapshot import Probe
from kubectl_gpu_top.core.probe_runs import namespace_defaults, settings

CHECKS = ("connection", "settings", "rights", "nodes", "admission", "image", "driver", "socket")


class Check(msgspec.Struct, kw_only=True):
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    node: str | None = None
    detail: str
    remedy: str | None = None
    setting: str | None = None  # These three are for the check `settings`.
    value: str | None = None
    origin: settings.Origin | None = None


def passed(name: str, detail: str, node: str | None = None) -> Check:
    return Check(check=name, status="ok", node=node, detail=detail)


def failed(name: str, problem: errors.Problem, node: str | None = None, fatal: bool = True) -> Check:
    return Check(
        check=name, status="failed" if fatal else "warning", node=node, detail=problem.reason, remedy=problem.remedy
    )


def check_settings(options: settings.Options) -> Iterator[Check]:
    """Yields the value of each setting that the cluster could decide, and where it came from."""
    image = "image" if options.image else "stock_image"
    for field in ("probe_namespace", image, "image_pull_secret", "runtime_class"):
        given, name = getattr(options, field), field.replace("_", "-")
        value = (",".join(given) if isinstance(given, tuple) else given) or None
        origin = options.origins.get(field, "executable" if field == "image" else "default")
        annotation = namespace_defaults.ANNOTATIONS.get(field)
        source = {
            "flag": f"the flag --{name}",
            "variable": f"the variable GPU_TOP_{field.upper()}",
            "namespace": f"the annotation {annotation} of namespace {options.probe_namespace}",
        }.get(origin, f"the {origin}")
        detail = f"{name}: {value or 'none'}, from {source}"
        yield Check(check="settings", status="ok", detail=detail, setting=name, value=value, origin=origin)
    if options.namespace_unread:
        reason = f"you may not get namespace {options.probe_namespace}, so any settings that it records are not used"
        problem = errors.Problem(reason, "Ask for the roles that kubectl gpu-top manifests prints.")
        yield failed("settings", problem, fatal=False)


def one_of_each_kind(candidates: list[objects.Node]) -> list[objects.Node]:
    """Picks one node of each kind. Nodes with the same GPUs, system and kubelet have the same layout, as a rule."""
    kinds: dict[object, objects.Node] = {}
    for node in candidates:
        offered = frozenset((name, nodes.model(node, name)) for name in resources.counts(node.status.capacity))
        kinds.setdefault(
            (offered, frozenset(nodes.gpu_vendors(node)), msgspec.structs.astuple(node.status.node_info)), node
        )
    return list(kinds.values())


def check_probe(node: objects.Node, probe: Probe) -> Iterator[Check]:
    """Yields whether the image ran on this node and, if it did, whether it reached the driver and the kubelet."""
    name, report = node.metadata.name, probe.report
    sources = node_status.faulty_sources(report, node) if report else []
    faults = {source.name: node_status.explain(source) for source in sources}
    never_ran = next((faults[source] for source in node_status.NEVER_RAN if source in faults), None)
    if problem := probe.problem or never_ran:
        yield failed("image", problem, name)
    elif report:
        yield passed("image", f"probe {report.probe_version} ran", name)
    if report is None or never_ran:
        return
    socket_fault = faults.pop("kubelet", None)
    yield _check_driver(name, report, next(iter(faults.values()), None))
    if socket_fault:
        yield failed("socket", socket_fault, name)
    else:
        yield passed("socket", f"the kubelet answers; holders: {len(report.sample.holdings or ())}", name)


def _check_driver(node: str, report: wire.Report, fault: errors.Problem | None) -> Check:
    cards = [device for device in report.devices if device.parent_id is None]
    if fault or not cards:
        return failed("driver", fault or node_status.NO_GPU, node)
    drivers = sorted({f"{card.driver or card.vendor} {card.driver_version or ''}".strip() for card in cards})
    return passed("driver", f"{', '.join(drivers)}; cards: {len(cards)}", node)
