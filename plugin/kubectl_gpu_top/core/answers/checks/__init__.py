"""The checks that need the join, and the list of all checks.

To add one that only `audit` and its users show, write a file here with its rule, words and remedy, and list its
`Check` in `AFTER_JOIN`. A fault that every table should show belongs in `core/attribution/checks`.
"""

from typing import Any

from kubectl_gpu_top.core.answers.checks import counts, coverage, drift, expectations, holders, memory, processes
from kubectl_gpu_top.core.answers.checks.audited import AuditedNode
from kubectl_gpu_top.core.attribution import checks as before_join
from kubectl_gpu_top.core.attribution.checks import base, lost

AFTER_JOIN: tuple[base.Check[AuditedNode], ...] = (
    coverage.CHECK,
    counts.PROBED,
    counts.UNPROBED,
    drift.DRIVER,
    drift.VBIOS,
    processes.UNGRANTED_USE,
    processes.HOST_PROCESS,
    processes.LEFTOVER_PROCESS,
    processes.UNACCOUNTED_MEMORY,
    memory.CHECK,
    holders.SHARED,
    holders.IDLE,
)
_SHOWN_FIRST: tuple[base.Check[Any], ...] = (
    lost.LOST_CARDS,
    counts.PROBED,
    *before_join.HEALTH_READINGS,
    *before_join.KERNEL_LOG,
)
_IN_ORDER: tuple[base.Check[Any], ...] = (*_SHOWN_FIRST, *AFTER_JOIN, *before_join.ALL)
# This has every check by its name, in the order of `audit --checks`. Those of --expect are made for each run.
ALL = {check.name: check for check in _IN_ORDER}
CODES = sorted({expectations.CODE, *(check.code for check in ALL.values())})
