"""Reads the labels by which NVIDIA's operator announces work that a probe would block by holding the driver open.

https://github.com/NVIDIA/k8s-driver-manager and https://github.com/NVIDIA/mig-parted
"""

from collections.abc import Mapping

from kubectl_gpu_top.core import errors

CODE = "driver-work"
_UPGRADE, _MIG = "a driver upgrade", "a MIG change"
_DEPLOY = "nvidia.com/gpu.deploy."
# `upgrade-required` only means queued.
_STEPS = ("cordon", "wait-for-jobs", "pod-deletion", "drain", "pod-restart", "validation", "uncordon")
_STATES = {
    "nvidia.com/gpu-driver-upgrade-state": (_UPGRADE, tuple(f"{step}-required" for step in _STEPS)),
    "nvidia.com/mig.config.state": (_MIG, ("pending", "rebooting")),
}


def reason_to_pause(labels: Mapping[str, str]) -> errors.Problem | None:
    """Returns the reason to pause probes, if a node's labels show a driver upgrade or a MIG change."""
    signs = [(key, work) for key, (work, values) in _STATES.items() if labels.get(key) in values]
    signs += sorted(
        (key, _MIG if "paused-for-mig" in value else _UPGRADE)
        for key, value in labels.items()
        if key.startswith(_DEPLOY) and "paused-for-" in value
    )
    if not signs:
        return None
    key, work = signs[0]
    remedy = f"A probe would block that work. Probing resumes once the node's label {key} shows that it is over."
    return errors.Problem(f"paused for {work}", remedy, CODE)
