"""Says how completely each node was read, and what to try where it wasn't."""

import re

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts import nodes, objects, vendors
from kubectl_gpu_top.core.facts.snapshot import Snapshot

NO_GPU = errors.Problem("no GPU was found on the node", "Check its driver, or remove its GPU labels if it has no GPUs.")
# These sources say why the probe never ran.
NEVER_RAN = ("image", "code")
REBOOT_AFTER_UPGRADE = "The driver was upgraded under a loaded module: reboot the node."
LOAD_DRIVER = "Look in the kernel log and in the driver installer's log for why the module did not load."
NOT_LOADED = re.compile("the kernel module is not loaded|Driver Not Loaded")
_HUNG_DRIVER = "Look for Xid errors in the node's kernel log; a hung driver usually needs a reboot."
_CHECK_CARD = "Check the card with its vendor's tool on the node, and look at the kernel log."
_SOURCES = {
    "nvml": (
        "NVIDIA driver",
        "Check nvidia-smi on the node. For a driver in an unusual place, pass --driver-root or --runtime-class.",
    ),
    "kubelet": ("holders are unknown", "Pass the kubelet's --root-dir as --kubelet-root."),
    "procs": ("processes are unidentified", "Look for processes stuck in the kernel (state D) on the node."),
    "image": (
        "the stock image can't run the probe",
        "Name an image with Python 3.10 or later and glibc (not Alpine) as --stock-image.",
    ),
    "code": (
        "the probe's ConfigMap was not run",
        "Something replaced or changed it. Find out who may write ConfigMaps in the probes' namespace, or pass a built "
        "probe image as --image.",
    ),
}
# These serve only some checks and verdicts, which say themselves what they lack. Only stored snapshots have `options`.
_OPTIONAL_SOURCES = frozenset(
    {
        "kmsg",
        "pcie",
        "rdma",
        "options",
        wire.NVML_DETAILS,
        wire.NVML_EFFORT,
        wire.AMD_EFFORT,
        wire.PROGRESS,
        wire.STACKS,
    }
)


def status(snapshot: Snapshot, node: objects.Node) -> model.NodeStatus:
    """Returns how completely the node's probe read it."""
    name = node.metadata.name
    probe = snapshot.probes.get(name)
    if probe is None:
        return model.NodeStatus(
            name=name, status="skipped", reason="not probed: only the API was read", code="api-only"
        )
    problems = [probe.problem] if probe.problem else []
    if probe.report:
        problems += _problems(probe.report, node, local=snapshot.source == "local")
    elif not problems:
        problems.append(errors.Problem("the probe gave no report"))
    if not problems:
        return model.NodeStatus(name=name, status="ok")
    if probe.skipped:
        return _with_problems(name, "skipped", problems)
    report = probe.report
    read_any_device = report and (report.sample.readings or any(not device.error for device in report.devices))
    return _with_problems(name, "partial" if read_any_device else "failed", problems)


def after_exec(node: objects.Node, problems: list[errors.Problem], gpus: list[model.Gpu]) -> model.NodeStatus:
    """Returns a node's status under --exec, where it is read in full once the pods that were asked for are."""
    if_troubled: model.Status = "partial" if any(gpu.id for gpu in gpus) else "failed"
    node_status = _with_problems(node.metadata.name, if_troubled if problems else "ok", problems)
    node_status.code = "exec"
    return node_status


def _with_problems(name: str, state: model.Status, problems: list[errors.Problem]) -> model.NodeStatus:
    return model.NodeStatus(
        name=name,
        status=state,
        reason="; ".join(problem.reason for problem in problems) or None,
        remedy=" ".join(dict.fromkeys(problem.remedy for problem in problems if problem.remedy)) or None,
    )


def is_complete(node: model.NodeStatus) -> bool:
    """Tells whether all that was asked for was read. Under --api-only, that is just the API."""
    return node.status == "ok" or node.code == "api-only"


def faulty_sources(report: wire.Report, node: objects.Node, local: bool = False) -> list[wire.Source]:
    """Returns the probe's sources whose failure leaves the node read only in part."""
    return [source for source in report.sources if _is_a_fault(source, report, node, local)]


def kernel_log_failure(report: wire.Report) -> wire.Source | None:
    return next((source for source in report.sources if source.name == "kmsg" and source.status != "ok"), None)


def explain(source: wire.Source) -> errors.Problem:
    """Turns a failed source into a reason and a remedy."""
    subject, remedy = _SOURCES.get(source.name, (source.name, "Look at the node's kernel log."))
    if source.status == "timeout":
        return errors.Problem(
            f"{subject}: timed out, {source.detail}", _HUNG_DRIVER if source.name == "nvml" else remedy
        )
    if "version mismatch" in (source.detail or ""):
        remedy = REBOOT_AFTER_UPGRADE
    elif NOT_LOADED.search(source.detail or ""):
        remedy = LOAD_DRIVER
    return errors.Problem(f"{subject}: {source.detail}", remedy)


def _problems(report: wire.Report, node: objects.Node, local: bool) -> list[errors.Problem]:
    problems = [explain(source) for source in faulty_sources(report, node, local)]
    if not problems:
        unread = [device for device in report.devices if device.error and not device.lost]
        problems = [errors.Problem(f"{card.vendor} GPU {card.index}: {card.error}", _CHECK_CARD) for card in unread]
    if not problems and not report.devices and _expected_vendors(node):
        problems.append(NO_GPU)
    return problems


def _is_a_fault(source: wire.Source, report: wire.Report, node: objects.Node, local: bool) -> bool:
    if source.status == "ok" or source.name in _OPTIONAL_SOURCES:
        return False
    vendor = vendors.BY_SOURCE.get(source.name)
    cards = [card for card in report.pci if card.vendor == vendor]
    if cards and all(card.driver == "vfio-pci" for card in cards):  # They belong to VMs, so no driver is needed.
        return False
    if source.status != "absent":
        return True
    if source.name == "kubelet":
        return not local
    return vendor in _expected_vendors(node) or (vendor == "nvidia" and bool(cards))


def _expected_vendors(node: objects.Node) -> set[str]:
    """Returns the vendors whose cards should be there. A resource stays at 0 long after its cards were removed."""
    offered = {name: value for name, value in node.status.capacity.items() if value not in ("0", 0)}
    return nodes.gpu_vendors(objects.Node(node.metadata, status=objects.NodeStatus(capacity=offered)))
