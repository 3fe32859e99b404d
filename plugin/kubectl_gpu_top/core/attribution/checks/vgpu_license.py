"""Finds vGPUs without a licence. The driver slows them down or refuses CUDA, while every reading looks normal."""

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, by_card, by_container
from kubectl_gpu_top.core.attribution.checks.machines import Machine
from kubectl_gpu_top.core.attribution.checks.peers import Peers

_CODE = "vgpu-license"
_UNLICENSED = model.Fault(_CODE, "critical", "unlicensed vGPU")
_NOT_YET = model.Fault(_CODE, "info", "vGPU not yet licensed")
_GRACE_SECONDS = 1200  # A guest runs at full speed for this long after it starts.
_NOT_NEEDED = base.Result("the card needs no licence")
_REMEDY = (
    "Read nvidia-gridd's log, on the node or in the driver's pod. Check its token, the node's clock, and that the "
    "licence server is reachable and has a licence left."
)


def _check(machine: Machine, peers: Peers) -> base.Result:
    return by_card.judge_nvidia_cards(machine, lambda card: _judge(machine, card), lambda card: "licensed")


def _judge(machine: Machine, card: wire.Device) -> base.Result:
    state = card.health.vgpu_license if card.health else None
    if state == "not_needed" or (state is None and card.settings and card.settings.in_vm is False):
        return _NOT_NEEDED
    if state is None:
        return by_card.unread(machine, card)
    if state == "licensed":
        return base.PASSED
    if state == "grace" or machine.started_within(_GRACE_SECONDS):
        fault, message = _NOT_YET, "the vGPU has no licence yet, and will be slowed down unless it gets one"
    else:
        fault, message = _UNLICENSED, "the vGPU has no licence, so the driver slows it down or refuses CUDA"
    return base.failed(by_card.health_defect(fault, card, message, "licence status: unlicensed"))


CHECK = base.Check(_CODE, _CODE, _REMEDY, by_container.also_with_exec(_check), is_graded=True)
