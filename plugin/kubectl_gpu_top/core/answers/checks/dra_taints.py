"""Cards that their DRA driver has tainted as unhealthy."""

from collections.abc import Iterator

from kubectl_gpu_top.core.answers import findings
from kubectl_gpu_top.core.attribution import dra_faults, model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.dra import published_devices

_REMEDY = "Read the log of the DRA driver's pod on this node, and the node's kernel log."


def check(
    cluster: Cluster, node: str, gpus: list[model.Gpu], known: list[findings.Finding]
) -> Iterator[findings.Finding]:
    """`known` is what has been found so far, where a probe may have seen the same fault."""
    if node not in cluster.claims.on_node:
        return
    offer = cluster.claims.offer(node)
    for card, reported in dra_faults.by_card(offer).items():
        own = [device for key, device in offer.devices.items() if offer.card(key) == card]
        readers = (
            published_devices.address,
            lambda each: each.attribute("uuid"),
            lambda each: each.attribute("parentUUID"),
        )
        names = {read(each) for each in own for read in readers} | {each.name for each in own}
        family = [g for g in gpus if names.intersection(filter(None, (g.uuid, g.parent_uuid, g.pci_address, g.device)))]
        at_risk = sorted({grant.holder for gpu in family for grant in gpu.grants})
        for fault, taint, key in reported:
            message = f"{fault.cause}: the DRA driver has tainted the GPU"
            finding = findings.new(
                fault.code,
                fault.severity,
                family[0] if family else model.Gpu(node=node, device=key[2]),
                message + (f"; {', '.join(at_risk)} at risk" if at_risk and fault.is_serious else ""),
                f"taint {taint.key}{taint.value and '='}{taint.value}:{taint.effect} on device {key[2]}",
                at_risk if fault.is_serious else [],
                str(dra_faults.xid(taint) or ""),
                None if fault.code == "gpu-lost" else _REMEDY,
                message,
            )
            if not findings.at_least([each for each in known if each.identity == finding.identity], fault.severity):
                yield finding
