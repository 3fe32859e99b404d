"""Explains a pod that waits for a volume claim. No remedy deletes a claim, since its data may go with it."""

import re

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers import cause
from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.placement.placer import Placer
from kubectl_gpu_top.core.facts import objects, volumes

_ABOUT_A_CLAIM = re.compile("persistentvolumeclaim", re.IGNORECASE)
_ABOUT_NODES = re.compile(volumes.NODE_REFUSALS)


def explain(placer: Placer, pod: objects.Pod, scheduler_message: str) -> Cause | None:
    """Returns the cause if a claim can't be used anywhere, or if only the scheduler knows what a volume lacks."""
    claims = placer.volumes.claims(pod)
    blames_a_claim = bool(_ABOUT_A_CLAIM.search(scheduler_message))
    for claim in claims:
        if unusable := _explain_claim(claim, blames_a_claim and "unbound" in scheduler_message):
            return unusable
    # Where the nodes that reach the volume are full, that is the cause, whatever the scheduler says of the others.
    if not blames_a_claim and not (_ABOUT_NODES.search(scheduler_message) and placer.fit(pod).nodes):
        return None
    message = f"waits for a volume: the scheduler says {cause.quote(scheduler_message)}"
    if len(claims) < len(pod.volume_claims or ()):
        message += "; its claims were not read"
    elif unread := next((claim for claim in claims if claim.state == "bound" and claim.reach is None), None):
        message += f"; the volume {unread.volume} of its claim {unread.name} was not read"
    return Cause("volume", message, cause.see("kubectl describe pvc -n {}", pod.metadata.namespace))


def _explain_claim(claim: volumes.Claim, scheduler_says_unbound: bool) -> Cause | None:
    subject = f"its volume claim {claim.name}"
    describe = shell.command("kubectl describe pvc {} -n {}", claim.name, claim.namespace)
    match claim.state:
        case "missing":
            events = shell.command("kubectl get events -n {}", claim.namespace)
            remedy = f"Create the claim, or correct its name in the pod. If a controller should make it, see {events}."
            return Cause("volume", f"{subject} doesn't exist in {claim.namespace}", remedy, lasts=True)
        case "deleting":
            remedy = f"Mount another claim. The data may go once no pod uses this one, so save it first ({describe})."
            return Cause("volume", f"{subject} is being deleted", remedy, lasts=True)
        case "lost":
            remedy = f"Restore the PersistentVolume {claim.volume}, or mount another claim ({describe})."
            return Cause("volume", f"{subject} has lost its volume {claim.volume}", remedy, lasts=True)
        case "unbound" if claim.lacks_class:
            message = f"{subject} is not bound, and its StorageClass {claim.storage_class} doesn't exist"
            return Cause(
                "volume", message, "Create that class, or mount a new claim of one in kubectl get sc.", lasts=True
            )
        case "unbound" if claim.waits_for_pod is False or (claim.waits_for_pod is None and scheduler_says_unbound):
            return Cause("volume", f"{subject} is not bound{_binds_to(claim)}", f"See why in its events: {describe}.")
    return None


def _binds_to(claim: volumes.Claim) -> str:
    if claim.volume:
        return f" to the volume {claim.volume} that it names"
    if claim.storage_class:
        return f": StorageClass {claim.storage_class} has given it no volume"
    return ", and has no StorageClass"
