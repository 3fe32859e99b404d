"""Redacts free text. It may quote anything, so only phrases that are known to name nothing are kept."""

import re

from gpu_probe import wire

MARK = "[redacted]"
REASONS = (
    "ContainerCreating|PodInitializing|Completed|Error|OOMKilled|CrashLoopBackOff|ErrImagePull|ImagePullBackOff"
    "|ErrImageNeverPull|InvalidImageName|CreateContainerConfigError|CreateContainerError|RunContainerError|StartError"
    "|ContainerStatusUnknown|ContainerCannotRun|Evicted|UnexpectedAdmissionError|OutOfpods|DeadlineExceeded|NodeLost"
)
CONDITIONS = "PodScheduled"
WAITS = "|Unschedulable|SchedulingGated|SchedulerError|Schedulable"
_PHRASES = (
    # Findings depend on the first three.
    "(?:GPU requires )?reset",
    "(?:Driver/library )?version mismatch",
    wire.XID_MARKS.pattern,
    "GPU is lost",
    "(?:GPU has )?fallen off the bus",
    "NVML is unavailable",
    "Driver Not Loaded",
    "Insufficient Permissions",
    "Unknown Error",
    "Permission denied",
    "Operation not permitted",
    "No such file or directory",
    "nothing listens there",
    "no card is bound to its driver",
    r"no libnvidia-ml\.so\.1(?: and no NVIDIA kernel module)?",
    r"no answer within [\d.]{1,6}s",
    "timed out(?: waiting for)?",
    "the node is not Ready, so no probe was started",
    "the node has no free pod slot",
    "the cluster refuses the probe",
    "the probe runs only on Linux",
    "the probe ran out of memory",
    r"the probe ended with status \d{1,3}",
    "the probe's container can't start",
    "the probe's pod was deleted before it had finished",
    "interrupted before the probe had reported",
    "can't read the probe's log",
    "sampling was interrupted",
    "paused for a (?:driver upgrade|MIG change)",
    r"[\d.]{1,9}s of the [\d.]{1,9}s window is missing",
    "the probe's log was rotated before it was read",
    "(?:not probed: )?this machine allows too few open files",
    r"(?:could not delete|still removing) \d{1,6} probes?",
    "can't pull",
    "no nvidia-smi in the container",
    r"nvidia-smi(?: failed| gave| printed more than \d MiB|'s output is not usable)",
    "you may not exec into it",
    "exec was refused",
    "only NVIDIA's resources are read with --exec",
    "its container is not running",
    "its ResourceClaims can't be read",
    "it holds several kinds of GPU",
    r"\d{1,6} of \d{1,6} samples are missing",
    "(?:you may not|can't) list (?:pods|resourceclaims|resourceslices|virtualmachineinstances)(?: in the cluster)?",
    "(?:you may not|can't) list (?:deviceclasses|devicetaintrules)",
    # The scheduler's.
    r"\b0/\d{1,6} nodes are (?:un)?available",
    r"Insufficient (?:cpu|memory|ephemeral-storage|(?:nvidia|amd)\.com/gpu)\b",
    "preemption:",
    "Too many pods",
    "had untolerated taint",
    "were unschedulable",
    "didn't match (?:Pod's node affinity/selector|pod (?:anti-)?affinity rules|pod topology spread constraints)",
    "didn't have free ports",
    "unbound immediate PersistentVolumeClaims",
    "volume node affinity conflict",
    "cannot allocate all claims",
    "persistentvolumeclaim",
    # Of quotas, queues and autoscalers.
    "(?:exceeded|failed) quota",
    "insufficient unused quota",
    "queue resource quota insufficient",
    "tasks in gang unschedulable",
    "pod (?:didn't trigger|triggered) scale-up",
    "max node group size reached",
    "(?:you may not|can't) list (?:replicasets|statefulsets|jobs|resourcequotas|events|workloads|podgroups)",
    "work (?:that has no pod yet|that a quota refuses|in a queue) may be missing",
    rf"\b(?:{REASONS})\b",
)
_KNOWN = re.compile(f"({'|'.join(_PHRASES)})")


def scrub(text: str) -> str:
    parts = _KNOWN.split(text)
    kept = (part if place % 2 else MARK for place, part in enumerate(parts) if part.strip(" .,:;()"))
    return " ".join(kept) or (text and MARK)
