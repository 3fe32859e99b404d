"""How much of its spare memory a card has used up."""

import pynvml

from gpu_probe import wire
from gpu_probe.gpus.nvidia import calls


def read(ask: calls.DeviceQuery) -> wire.Wear:
    found = wire.Wear(unrepairable=ask.flag("UnrepairableMemoryFlag_v1"))
    if rows := ask("RemappedRows"):
        found.rows_corrected, found.rows_uncorrected = rows[:2]
    if banks := ask("RowRemapperHistogram"):
        found.spare_banks = [banks.max, banks.high, banks.partial, banks.low, banks.none]
    if sram := ask.fill("SramEccErrorStatus", pynvml.c_nvmlEccSramErrorStatus_v1_t()):
        found.sram_parity, found.sram_secded = sram.aggregateUncParity, sram.aggregateUncSecDed
        found.sram_exceeded = bool(sram.bThresholdExceeded)
    if repairs := ask("RepairStatus"):
        found.repair_pending = any(repairs)
    found.incomplete = ask.failed
    return found
