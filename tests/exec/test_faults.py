"""The faults that nvidia-smi's own output states reach the pod's row."""

import pytest

from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import smi
from tests.exec.test_rows import pods, wasted
from tests.sim.smi import card, log


def nested(path, text):
    for tag in reversed(path.split("/")):
        text = f"<{tag}>{text}</{tag}>"
    return text


def fabric(state="Completed", status="Success", **health):
    parts = "".join(nested(tag, text) for tag, text in health.items())
    return nested("fabric", nested("state", state) + nested("status", status) + nested("health", parts))


def vgpu(status, mode="VGPU"):
    licence = nested("vgpu_software_licensed_product/license_status", status)
    return nested("gpu_virtualization_mode/virtualization_mode", mode) + licence


RESET = nested("gpu_recovery_action", "Reset")


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        (RESET, "needs a reset"),
        (fabric(status="Insufficient Resources"), "not in the fabric"),
        (fabric(route_unhealthy="True"), "fabric unhealthy"),
        (fabric(bandwidth="Degraded"), "fabric degraded"),
        (vgpu("Unlicensed"), "unlicensed vGPU"),
        (vgpu("Unlicensed (Restricted)"), "unlicensed vGPU"),
        (nested("clocks_event_reasons/clocks_event_reason_hw_power_brake_slowdown", "Active"), "power brake"),
    ],
    ids=lambda value: value[:25],
)
def test_a_stated_fault_marks_only_its_own_pod_and_does_not_point_to_audit(ml, read, stated, cause):
    ml.add("a", log(card(0, extra=stated)))
    ml.add("b", log(card(0)))
    whole = read()
    rows = pods(whole)
    assert cause in str(rows["a"].notes)
    assert not rows["b"].notes
    assert "audit" not in str([rows["a"].notes, *(gpu.notes for gpu in join.view(whole).gpus)])


@pytest.mark.parametrize(
    ("stated", "codes"),
    [
        (nested("ecc_errors/aggregate/sram_threshold_exceeded", "Yes"), ["wear"]),
        (nested("ecc_errors/channel_repair_pending", "No"), []),
        (nested("gpu_recovery_action", "None"), []),
        (nested("gpu_reset_status/reset_required", "Yes"), ["reset-required"]),
        (nested("gpu_reset_status/drain_and_reset_recommended", "Yes"), ["reset-required"]),
        (nested("gpu_reset_status/reset_required", "No"), []),
        (nested("gpu_reset_status/reset_required", "Requested functionality has been deprecated"), []),
        (fabric(summary="Healthy", bandwidth="Full", incorrect_configuration="N/A"), []),
        (fabric("N/A", "N/A"), []),
        (fabric("In Progress", "N/A"), []),  # A lone card may need no fabric.
        (vgpu("Licensed (Expiry: 2027-1-1 0:0:0 GMT)"), []),
        (vgpu("Unlicensed (Unrestricted)"), []),
        (vgpu("Unlicensed", mode="Pass-Through"), []),
    ],
)
def test_a_healthy_card_is_told_from_a_faulty_one(ml, read, stated, codes):
    ml.add("a", log(card(0, extra=stated)))
    [gpu] = join.view(read()).gpus
    assert [fault.code for fault in gpu.serious_faults] == codes


def test_waste_does_not_say_that_a_card_works_which_needs_a_reset(ml, read):
    ml.add("a", log(card(0, 93, extra=RESET)))
    assert wasted(read())["a"].detail == "its device is faulty: needs a reset"


@pytest.mark.parametrize(
    "stated", [nested("kmd_version", "610.43"), nested("driver_version", "610.43 [Deprecated; will be removed]")]
)
def test_the_version_of_driver_610_is_read(stated):
    [(device, _)] = smi.parse(nested("nvidia_smi_log", stated + card()).encode(), "x")
    assert device.driver_version == "610.43"
