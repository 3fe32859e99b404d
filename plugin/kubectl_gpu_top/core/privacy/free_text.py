"""Redacts free text. It may quote anything, so only phrases that are known to name nothing are kept."""

import re

from gpu_probe import wire
from kubectl_gpu_top.core.facts import node_conditions, rejections, volumes

MARK = "[redacted]"
REASONS = (
    "ContainerCreating|PodInitializing|Completed|Error|OOMKilled|CrashLoopBackOff|ErrImagePull|ImagePullBackOff"
    "|ErrImageNeverPull|InvalidImageName|CreateContainerConfigError|CreateContainerError|RunContainerError|StartError"
    "|ContainerStatusUnknown|ContainerCannotRun|Evicted|UnexpectedAdmissionError|OutOfpods|DeadlineExceeded|NodeLost"
)
CONDITIONS = "PodScheduled"
WAITS = "|Unschedulable|SchedulingGated|SchedulerError|Schedulable"
_PHRASES = (
    # The driver and the node write these. Findings depend on the first three.
    "(?:GPU requires )?reset",
    "(?:Driver/library )?version mismatch",
    wire.XID_MARKS.pattern,
    "GPU is lost",
    "RmInitAdapter failed",
    "uncorrectable hardware errors?",
    "(?:GPU has )?fallen off the bus",
    "NVML is unavailable",
    "Driver Not Loaded",
    "the kernel module is not loaded",
    node_conditions.XID_MENTION.pattern,
    "Insufficient Permissions",
    "Unknown Error",
    "Permission denied",
    "Operation not permitted",
    "No such file or directory",
    "nothing listens there",
    "no card is bound to its driver",
    r"no libnvidia-ml\.so\.1(?: and no NVIDIA kernel module)?",
    r"no answer within [\d.]{1,6}s",
    "timed out",
    # The scheduler writes these.
    *rejections.PHRASES,
    r"\b0/\d{1,6} nodes are (?:un)?available",
    r"Insufficient (?:cpu|memory|ephemeral-storage|(?:nvidia|amd)\.com/gpu)\b",
    "preemption:",
    "Too many pods",
    "had untolerated taint",
    "were unschedulable",
    "didn't match (?:Pod's node affinity/selector|pod (?:anti-)?affinity rules|pod topology spread constraints)",
    "didn't have free ports",
    "unbound immediate PersistentVolumeClaims",
    volumes.NODE_REFUSALS,
    "cannot allocate all claims",
    "persistentvolumeclaim|PersistentVolumeClaim",
    # Quotas, queues and autoscalers write these.
    "(?:exceeded|failed) quota",
    "insufficient unused quota",
    "queue resource quota insufficient",
    "tasks in gang unschedulable",
    "pod (?:didn't trigger|triggered) scale-up",
    "max node group size reached",
    "exceed limits for nodepool",
    rf"\b(?:{REASONS})\b",
)
_KNOWN = re.compile(f"({'|'.join(_PHRASES)})")


def scrub(text: str) -> str:
    """Keeps the known phrases, and puts a mark in place of everything between them."""
    parts = _KNOWN.split(text)
    kept = (part if index % 2 else MARK for index, part in enumerate(parts) if part.strip(" .,:;()"))
    return " ".join(kept) or (text and MARK)
