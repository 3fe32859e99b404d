"""Says what NVIDIA's error codes mean, and what to do first: Xids of a GPU, and SXids of an NVSwitch.

The actions follow https://docs.nvidia.com/deploy/xid-errors/analyzing-xid-catalog.html as of 2025-10-29.
Where it names none, they follow what driver 595 does.
"""

import re
from dataclasses import dataclass
from typing import Literal

from gpu_probe import wire


@dataclass(frozen=True)
class Action:
    severity: Literal["info", "warning", "critical"]
    remedy: str
    depends_on_line: bool = False  # If the logged line says "fatal" or "non-fatal", that overrules the action.


@dataclass(frozen=True)
class Entry:
    action: Action
    meaning: str


_REPORT = "send nvidia-bug-report.sh's output to the supplier"
_CLOSE_VIEWS = "Close any tui or --watch first: a running probe blocks a reset."
DRAIN_AND_RESET = f"Drain the node, then reset the GPU (nvidia-smi -r) or reboot. {_CLOSE_VIEWS}"
REBOOT = Action("critical", "Drain and reboot the node. If it happens again, have the card reseated or replaced.")
RESET = Action("critical", f"{DRAIN_AND_RESET} If the error returns, {_REPORT}.")
RESTART_VM = Action("critical", "Restart the virtual machine that has the GPU.")
CHECK_POWER = Action("warning", "Have the card's power cables and its seating checked.")
CHECK_COOLING = Action("warning", "Check the node's cooling.")
PLAN_REPAIR = Action("warning", "The GPU still works. If the site needs power smoothing, plan to replace the card.")
UPDATE = Action("warning", "Update the driver or the firmware, so that host and guest have compatible versions.")
CHECK_UVM = Action("warning", f"Look for nvidia-uvm errors in the kernel log. If there are none, {_REPORT}.")
CHECK_LINK = Action("warning", f"Look at the links (nvidia-smi nvlink -e). If their errors grow, {_REPORT}.", True)
SUPPORT = Action("warning", f"Look the code up in NVIDIA's catalogue. If it returns, {_REPORT}.", True)
RESTART_VICTIM = Action("warning", "Restart the workload that ran then. Others are unharmed.")
RESTART_APPLICATION = Action(
    "info", "Restart the workload that ran then, and debug it. Suspect the card only if different workloads fail on it."
)
SEE_OTHERS = Action("info", "See this GPU's other findings.")
NOTHING = Action("info", "Nothing needs doing, unless it keeps returning or comes with other findings.")
RESET_FABRIC = Action(
    "critical",
    f"Drain the node, then reset all its GPUs and switches (nvidia-smi -r) or reboot. {_CLOSE_VIEWS} "
    f"If it returns, {_REPORT}.",
)
REBOOT_FABRIC = Action("critical", f"Drain and reboot the node. If it returns, {_REPORT}.")

OFF_THE_BUS, RECOVERY_ADVICE = 79, 154
_CATALOGUE = (
    (REBOOT, "the GPU has fallen off the bus", [OFF_THE_BUS]),
    (RESET, "a double-bit ECC error", [48]),
    (RESET, "row remapping failed", [64]),
    (RESET, "an uncontained memory error", [95]),
    (RESET, "a context switch timed out", [109]),
    (RESET, "a GSP firmware error", [119, 120]),
    (RESET, "the GSP firmware timed out after a memory fault", [175]),
    (RESET, "a fatal PCIe timeout", [167]),
    (RESET, "a fatal failure of the link to the processor (C2C)", [173]),
    (RESET, "an unrecovered ECC error", [140]),
    (RESET, "a fault that only a reset clears", [46, 62, 110, 136, 143, 155, 156, 158]),
    (RESTART_VM, "a fault that only a restart of the VM clears", [151]),
    (CHECK_POWER, "auxiliary power is not connected", [54]),
    (UPDATE, "a vGPU failed to start", [78]),
    (CHECK_UVM, "an error that may come from unified memory", [159]),
    (CHECK_LINK, "an NVLink error", [74, *range(144, 151)]),
    (SUPPORT, "an error for NVIDIA's support", [142]),
    (SUPPORT, "an event for which NVIDIA names no action", [166, 168, 169, 170]),
    (CHECK_COOLING, "power smoothing was switched off by heat", [163]),
    (PLAN_REPAIR, "the power smoothing circuit is nearly worn out", [164]),
    (PLAN_REPAIR, "the power smoothing circuit is worn out", [165]),
    (RESTART_VICTIM, "a contained memory error", [94]),
    (RESTART_APPLICATION, "an application error", [8, 11, 13, 25, 31, 32, 68, 69]),
    (RESTART_APPLICATION, "a copy engine error", [39, 40, 41, 70, 71, 72, 75, 76, 77, 85]),
    (
        RESTART_APPLICATION,
        "an error that ends only the application",
        [60, 80, 82, 83, 84, 86, 88, 89, *range(96, 106), *range(126, 136), 139],
    ),
    (SEE_OTHERS, "clean-up after another error", [45]),
    (SEE_OTHERS, "the driver changed its recovery advice", [RECOVERY_ADVICE]),
    (SEE_OTHERS, "the double-bit ECC error (Xid 48) was in DRAM", [171]),
    (SEE_OTHERS, "the double-bit ECC error (Xid 48) was in SRAM", [172]),
    (NOTHING, "power smoothing works again", [162]),
    (NOTHING, "an application stopped on an error of its own", [43]),
    (NOTHING, "a memory row was marked for remapping", [63]),
    (NOTHING, "many single-bit ECC errors were corrected", [92]),
    (NOTHING, "an event that leaves the GPU usable", [37, 38, 44, 66, 67, 93, 106, 107, 121, 137, 141]),
    (NOTHING, "an event that leaves the GPU usable", [152, 153, 157, 160, 161]),
)
CODES = {code: Entry(action, meaning) for action, meaning, codes in _CATALOGUE for code in codes}
_UNKNOWN = Entry(SUPPORT, "an error of unknown cause")
_NO_RECOVERY = Entry(NOTHING, "the driver no longer asks for a recovery")
_ASKS_FOR_REBOOT = Entry(REBOOT_FABRIC, "the driver asks for a reboot")
_ASKS_FOR_RESET = Entry(RESET, "the driver asks for a reset")
# Xid 154 gives one of these numbers, which are NVML's too.
_RECOVERIES = {
    0: _NO_RECOVERY,
    1: _ASKS_FOR_RESET,
    2: _ASKS_FOR_REBOOT,
    3: Entry(RESET, "the driver asks that all work between the cards stops"),
    4: Entry(RESET, "the driver asks for a drain and a reset"),
    6: _ASKS_FOR_RESET,
    7: _ASKS_FOR_REBOOT,
}
# These are from https://docs.nvidia.com/datacenter/tesla/pdf/fabric-manager-user-guide.pdf
_FATAL_TO_THE_FABRIC = (12020, 22003, 22011, *range(23001, 23018))


def for_gpu(error: wire.Xid, health: wire.Health | None = None) -> Entry:
    """Returns what an Xid means, and what to do about it. `health` is its card's, as it is now."""
    if error.code == RECOVERY_ADVICE:
        return _recovery_advice(error, health.recovery_action if health else None)
    entry = CODES.get(error.code, _UNKNOWN)
    if entry.action == RESTART_VICTIM and error.asks_for_reset:
        return Entry(RESET, f"{entry.meaning}, after which the driver asks for a reset")
    return _by_line(error, entry, RESET)


def _recovery_advice(error: wire.Xid, action_now: str | None) -> Entry:
    """Follows the logged line, unless the driver could be asked: its answer is newer, and has a finding of its own."""
    if action_now == "none":
        return _NO_RECOVERY
    logged = re.findall(wire.XID_RECOVERY, error.text)
    if action_now or not logged:
        return CODES[RECOVERY_ADVICE]
    return _RECOVERIES.get(int(logged[-1].removeprefix("to "), 16), Entry(SUPPORT, "the driver asks for a recovery"))


def for_switch(error: wire.Xid) -> Entry:
    """Returns what an SXid means, and what to do about it."""
    if error.code in _FATAL_TO_THE_FABRIC:
        return Entry(REBOOT_FABRIC, "an NVSwitch error that breaks the whole fabric")
    return _by_line(error, Entry(CHECK_LINK, "an NVSwitch error"), RESET_FABRIC)


def _by_line(error: wire.Xid, entry: Entry, if_fatal: Action) -> Entry:
    """Lets the logged line decide, for the codes that can be either fatal or not."""
    if not entry.action.depends_on_line or error.is_fatal is None:
        return entry
    if error.is_fatal:
        return Entry(if_fatal, f"{entry.meaning} (fatal)")
    return Entry(NOTHING, f"{entry.meaning} (not fatal)")
