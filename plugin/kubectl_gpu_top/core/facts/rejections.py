"""Reads the scheduler's summary of why each node turned a pod down.

A node is counted under the first test that it fails. Taints come first, then selectors, then room, where every
resource that is short is counted, and then volumes and the rules about other pods. The patterns match phrases, and no
punctuation, so that they find the same in a redacted message.
"""

import re
from collections import Counter
from dataclasses import dataclass

from kubectl_gpu_top.core.facts import volumes

# --redact keeps these phrases, which name nothing of the site's.
PHRASES = (
    r"\b\d{1,6} Insufficient(?: (?:cpu|memory|ephemeral-storage|(?:nvidia|amd)\.com/gpu)\b)?",
    r"\b\d{1,6} (?:Too many pods|Preemption is not helpful)",
    r"(?i:gpu)(?=[^{}]{0,320}\})",  # This is in a taint's key or value.
    "had taint",
    "didn't have enough resources: GPU",
    "didn't satisfy existing pods anti-affinity rules",
    "didn't match node selector",
)
_SHORTAGE = re.compile(r"\b(\d{1,6}) (?:Insufficient ([\w./\[\]-]*[\w\]])|Too many (pods))")
_DEVICES = re.compile("cannot allocate all claims|didn't have enough resources: GPU")
_TAINT = re.compile(r"had (?:untolerated )?taint|were unschedulable")
_GPU_TAINT = re.compile(r"taint (?:\{([^{}]{0,320}gpu[^{}]{0,320})\}|(?:\[redacted\] )?gpu)", re.IGNORECASE)
_SELECTOR = re.compile(r"didn't match (?:Pod's node affinity|node selector)")
_VOLUME = re.compile(volumes.NODE_REFUSALS)
_OTHER_PODS = re.compile("affinity rules|topology spread constraints")
_NODES = re.compile(r"\b0/(\d{1,6}) nodes")
_NOT_HELPFUL = re.compile(r"\b(\d{1,6}) Preemption is not helpful")


@dataclass(frozen=True)
class Rejections:
    """Says which tests some node has failed."""

    short_of: Counter[str]  # It counts the nodes that have too little of each resource.
    devices: bool  # DRA or KAI found too few, and neither names a resource.
    taint: bool  # A cordon counts too.
    gpu_taint: str | None  # This taint has "gpu" in it. It is empty where the rest was redacted.
    selector: bool
    volume: bool
    other_pods: bool
    is_lasting: bool  # No node would take the pod even if other pods ended.


def parse(message: str) -> Rejections:
    summary, _, preemption = message.partition(" preemption:")
    short_of: Counter[str] = Counter()
    for count, resource, pods in _SHORTAGE.findall(summary):
        short_of[resource or pods] += int(count)
    gpu_taint, nodes, hopeless = _GPU_TAINT.search(summary), _NODES.search(summary), _NOT_HELPFUL.search(preemption)
    return Rejections(
        short_of=short_of,
        devices=bool(_DEVICES.search(summary)),
        taint=bool(_TAINT.search(summary)),
        gpu_taint=(gpu_taint[1] or "") if gpu_taint else None,
        selector=bool(_SELECTOR.search(summary)),
        volume=bool(_VOLUME.search(summary)),
        other_pods=bool(_OTHER_PODS.search(summary)),
        is_lasting=bool(nodes and hopeless and nodes[1] == hopeless[1]),
    )
