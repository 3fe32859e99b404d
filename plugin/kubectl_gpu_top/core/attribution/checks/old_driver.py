"""Finds a driver whose branch gets no more fixes, as of the day on which the snapshot was taken."""

from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, by_card

_TABLE_DATE = "2026-12-26"
# This is each branch's last month of support. R610 is left out because the sources disagree.
# https://docs.nvidia.com/datacenter/tesla/drivers/ and https://endoflife.date/nvidia
_LAST_MONTH = {
    "470": "2024-07",
    "525": "2023-12",
    "535": "2026-06",
    "550": "2025-04",
    "560": "2025-08",
    "565": "2025-10",
    "570": "2026-01",
    "575": "2026-06",
    "580": "2028-06",
    "590": "2026-12",
    "595": "2027-03",
    "620": "2029-09",
}
_OLD = model.Fault("old-driver", "info", "old driver")


def _run(facts: base.NodeFacts) -> base.Result:
    if not (facts.machine and facts.peers):
        return base.NOT_PROBED
    cards = facts.machine.nvidia_cards
    version = next((card.driver_version for card in cards if card.driver_version), None)
    if version is None:
        return base.unchecked("its driver's version is unknown") if cards else by_card.ONLY_NVIDIA
    branch, table = version.partition(".")[0], f"gpu-top's list of {_TABLE_DATE}"
    if (last_month := _LAST_MONTH.get(branch)) is None:
        return base.unchecked(f"branch R{branch} is not in {table}")
    if facts.cluster.snapshot.taken_at.isoformat()[:7] <= last_month:
        return base.Result(lambda: f"R{branch} is supported through {last_month}, according to {table}")
    evidence = f"version {version}: NVIDIA's support for R{branch} ended in {last_month}, according to {table}"
    return base.failed(base.Defect(_OLD, base.Part("driver"), "the driver's branch gets no more fixes", evidence))


CHECK = base.Check("old-driver", "old-driver", "Move to a driver branch that NVIDIA still supports.", _run)
