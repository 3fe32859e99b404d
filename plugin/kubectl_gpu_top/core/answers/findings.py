"""Turns what a check found into a finding, which also names the device and the pods concerned."""

from typing import Any

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base

Severity = model.Severity
SEVERITIES = base.SEVERITIES
# Findings of one severity are shown in this order. A code that is not listed here comes last.
_MOST_URGENT_FIRST = (
    *("expectation", "node-down", "gpu-lost", "driver-error", "reset-required", "ecc", "row-remap", "xid", "sxid"),
    *("gpu-stack", "refuses-pods", "count-mismatch", "device-access", "vgpu-license", "node-condition"),
    *("peer-mismatch", "wedged", "wear", "nvlink", "fabric", "gpu-config", "pcie", "peer-to-peer", "rdma", "throttled"),
    *("ungranted-use", "host-process", "leftover-process", "unaccounted-memory", "memory-full"),
    *("version-drift", "old-driver", "node-not-probed", "shared-across-namespaces", "idle-grant"),
)
_URGENCY = {code: position for position, code in enumerate(_MOST_URGENT_FIRST)}


class Finding(msgspec.Struct, kw_only=True, gc=False):
    code: str
    severity: Severity
    node: str
    uuid: str | None = None
    namespace: str | None = None  # With `pod`, this names the pod at fault, or else the first one at risk.
    pod: str | None = None
    message: str
    evidence: str
    remedy: str
    device: str | None = None
    pods: list[str] = []  # These are all pods concerned, as namespace/name.
    subject: str = ""  # This tells findings of one code on one device apart, and stays the same from run to run.
    check: str | None = None  # This is its row in `audit --checks`, where that is not named for its code.
    title: str = ""  # This is what like findings have in common: the message without its names and figures.
    caused_by: str | None = None  # This is the code of the finding that explains it, and whose remedy it then has.
    incident: str | None = None  # A cause and all its effects share this ID.

    @property
    def identity(self) -> tuple[str, str, str, str]:
        """Identifies the finding across runs. Alert states store a hash of it, so it must never change."""
        return self.code, self.node, self.uuid or self.device or "", self.subject


def from_defect(check: base.Check[Any], defect: base.Defect, node: model.JoinedNode) -> Finding | None:
    """Returns None for a defect on a card that the node's view leaves out, as --exec does with other pods' cards."""
    located = _locate(defect, node)
    if located is None:
        return None
    (uuid, device), affected = located
    fault, message, pods = defect.fault, defect.message, defect.pods
    if pods is None:
        pods = sorted({grant.holder for gpu in affected for grant in gpu.grants})
        if pods and fault.is_serious:
            message += f"; {text.some(pods, 1)} at risk"
    namespace, _, pod = pods[0].partition("/") if pods else ("", "", "")
    return Finding(
        code=fault.code,
        severity=fault.severity,
        node=node.name,
        uuid=uuid,
        device=device,
        namespace=namespace or None,
        pod=pod or None,
        message=message,
        evidence=defect.evidence,
        remedy=defect.remedy or check.remedy,
        pods=list(dict.fromkeys([*pods, *defect.bystanders])),
        subject=fault.cause if defect.subject is None else defect.subject,
        check=check.name if check.has_row and check.name != check.code else None,
        title=defect.title or fault.cause,
    )


_Located = tuple[tuple[str | None, str | None], list[model.Gpu]]


def _locate(defect: base.Defect, node: model.JoinedNode) -> _Located | None:
    """Returns the UUID and the name of the defect's place, and then the devices that it puts at risk."""
    match place := defect.where:
        case model.Gpu():
            return (place.uuid, place.device), [place]
        case wire.Device():
            return _locate_on_card(place, defect.gpu_instance, node)
        case base.MissingCard():
            return (place.uuid, place.pci_address), []
        case base.PublishedCard():
            gpus = [
                gpu for gpu in node.gpus if place.aliases & {gpu.uuid, gpu.parent_uuid, gpu.pci_address, gpu.device}
            ]
            return ((gpus[0].uuid, gpus[0].device) if gpus else (None, place.name)), gpus
        case base.Part():
            dependants = [gpu for gpu in node.gpus if place.vendor in (None, gpu.vendor)]
            return (None, place.name if place.is_named_in_finding else None), dependants
    return (None, None), node.gpus


def _locate_on_card(device: wire.Device, instance: int | None, node: model.JoinedNode) -> _Located | None:
    card = next((card for card in node.cards if card.device.id == device.id), None)
    if card is None:
        return None
    affected = card.with_slices
    if instance is not None:
        affected = [gpu for gpu in card.slices if node.devices[gpu.id or ""].gpu_instance == instance]
    named = affected[0] if affected else card.gpu
    return (named.uuid, named.device), affected


def card_name(device: str | None) -> str:
    """Returns the name of the card that a device is on, such as 0 for the slice 0/gi5. Other names stay as they are."""
    return (device or "").partition("/")[0]


def urgency(finding: Finding) -> tuple[int, int]:
    """Returns a key that sorts the worst findings first."""
    return -SEVERITIES.index(finding.severity), _URGENCY.get(finding.code, len(_URGENCY))


def at_least(findings: list[Finding], severity: Severity) -> list[Finding]:
    return [finding for finding in findings if SEVERITIES.index(finding.severity) >= SEVERITIES.index(severity)]


def mebibytes(value: int | None) -> str:
    return "an unknown amount" if value is None else f"{round(value / 2**20)} MiB"
