"""The results of `doctor`, and its reading of a probe's report."""

from collections.abc import Iterator
from typing import Literal

import msgspec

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
    setting: str | None = None  # these three are for the check `settings`
    value: str | None = None
    origin: settings.Origin | None = None


def passed(name: str, detail: str, node: str | None = None) -> Check:
    return Check(check=name, status="ok", node=node, detail=detail)


def failed(name: str, problem: errors.Problem, node: str | None = None, fatal: bool = True) -> Check:
    return Check(
        check=name, status="failed" if fatal else "warning", node=node, detail=problem.reason, remedy=problem.remedy
    )


def of_settings(options: settings.Options) -> Iterator[Check]:
    """What each setting that the cluster could decide is, and where that came from."""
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
    """Nodes of one kind have the same GPUs, system and kubelet, and so as a rule the same layout."""
    kinds: dict[object, objects.Node] = {}
    for node in candidates:
        offered = frozenset((name, nodes.model(node, name)) for name in resources.counts(node.status.capacity))
        kinds.setdefault(
            (offered, frozenset(nodes.gpu_vendors(node)), msgspec.structs.astuple(node.status.node_info)), node
        )
    return list(kinds.values())


def of_probe(node: objects.Node, probe: Probe) -> Iterator[Check]:
    name, report = node.metadata.name, probe.report
    faults = (
        {each.name: node_status.explain(each) for each in node_status.faulty_sources(report, node)} if report else {}
    )
    never_ran = next((faults[source] for source in node_status.NEVER_RAN if source in faults), None)
    if problem := probe.problem or never_ran:
        yield failed("image", problem, name)
    elif report:
        yield passed("image", f"probe {report.probe_version} ran", name)
    if report is None or never_ran:
        return
    socket = faults.pop("kubelet", None)
    cards = [device for device in report.devices if device.parent_id is None]
    if problem := next(iter(faults.values()), None) or (None if cards else node_status.NO_GPU):
        yield failed("driver", problem, name)
    else:
        drivers = sorted({f"{card.driver or card.vendor} {card.driver_version or ''}".strip() for card in cards})
        yield passed("driver", f"{', '.join(drivers)}; cards: {len(cards)}", name)
    holders = len(report.sample.holdings or ())
    yield (
        failed("socket", socket, name) if socket else passed("socket", f"the kubelet answers; holders: {holders}", name)
    )
