"""Works out which check an entry of a stored alert state came from, if the entry does not say so itself.

Such an entry has only a hash of its finding's identity. So the identities that the node could have had are listed, to
be hashed and compared. These tables describe the release that wrote those states, and need no additions.
"""

from collections.abc import Iterator

from kubectl_gpu_top.core.answers import checklist
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import rdma_ports

# Each check has the code of its findings, and then their subjects.
_SUBJECTS = {
    **{code: (code, [""]) for code in ("gpu-lost", "reset-required", "ecc", "row-remap", "throttled", "sxid")},
    **{code: (code, [""]) for code in ("unaccounted-memory", "shared-across-namespaces")},
    "xid": ("xid", [str(code) for code in range(180)]),
    "node-not-probed": ("node-not-probed", ["", "kmsg"]),
    "count-mismatch": ("count-mismatch", ["nvidia", "amd", "intel"]),
    "peer-mismatch": ("peer-mismatch", ["fewer cards than its peers"]),
    "nvlink": ("nvlink", ["NVLink down"]),
    "nvlink-errors": ("nvlink", ["NVLink errors", "earlier NVLink errors"]),
    "fabric": ("fabric", ["not in the fabric", "fabric unhealthy", "fabric degraded", "in another clique"]),
    "fabric-manager": ("fabric", ["no Fabric Manager"]),
    "pcie": ("pcie", ["narrow PCIe link", "slow PCIe link", "PCIe ACS is on"]),
    "pcie-errors": ("pcie", ["PCIe errors", "earlier PCIe errors"]),
    "rdma": ("rdma", ["RDMA port down", "RDMA port missing", "slow RDMA port", "no GPUDirect module"]),
    "rdma-errors": ("rdma", ["RDMA errors"]),
    "gpu-config": (
        "gpu-config",
        ["ECC change pending", "ECC off", "low power limit", "low application clock", "low memory clock", "clock held"],
    ),
    "gpu-config-inforom": ("gpu-config", ["InfoROM corrupt"]),
    "gpu-config-drift": ("gpu-config", ["persistence mode differs", "GSP firmware differs", "InfoROM version differs"]),
    "wear": ("wear", ["to be replaced", "a bank without spares", "repair pending"]),
    "old-driver": ("old-driver", ["old driver"]),
}
_PARTS = ("", "node", "nvswitch", "pcie-switch", "gpudirect", "driver", "infiniband", "roce", "rdma")
_USUAL_ADAPTERS = [f"mlx5_{number}" for number in range(20)]  # These stand in for ports that were not read.


def candidates(node: model.JoinedNode) -> Iterator[tuple[tuple[str, str, str, str], str, str | None]]:
    """Yields each identity that a finding on the node could have had, with its check's name and its device's."""
    subjects = [(check, code, subject) for check, (code, listed) in _SUBJECTS.items() for subject in listed]
    subjects += [("idle-grant", "idle-grant", grant.holder) for gpu in node.gpus for grant in gpu.grants]
    for place, device in _places(node).items():
        for check, code, subject in subjects:
            yield (code, node.name, place, subject), check, device
    for check, subject in _versions(node):
        yield ("version-drift", node.name, "", subject), check, None


def _places(node: model.JoinedNode) -> dict[str, str | None]:
    """Maps each name that an identity could have for a place to that place's name in tables."""
    names = [*_PARTS, *_USUAL_ADAPTERS]
    if node.report:
        names += [card.address for card in node.report.pci]
        names += map(rdma_ports.name, node.report.rdma.ports if node.report.rdma else ())
    places: dict[str, str | None] = {name: name for name in names}
    return places | {gpu.uuid or gpu.device or "": gpu.device for gpu in node.gpus}


def _versions(node: model.JoinedNode) -> Iterator[tuple[str, str]]:
    for card in node.cards:
        yield "version-drift", f"driver {card.device.driver_version}"
        yield "version-drift", f"driver {card.device.driver_version} {card.device.model}"
        yield "version-drift-vbios", f"VBIOS {card.device.vbios} {card.device.model}"


def may_hide_a_finding(node: checklist.CheckedNode) -> bool:
    """Tells whether a source failed whose findings can't be guessed, as they may name what is gone by now."""
    sources = node.joined.report.sources if node.joined.report else []
    is_log_unread = any(source.name == "kmsg" and source.status != "ok" for source in sources)
    return is_log_unread or (bool(node.joined.cards) and not node.results["host-process"].checked)
