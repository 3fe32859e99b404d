"""Ready-made idle cards of common models."""

import hashlib
import uuid
from typing import Any

from tests.sim import hardware

# Each entry holds what differs from the default card, an H100.
MODELS: dict[str, dict[str, Any]] = {
    "H100": {},
    "A100": {
        "name": "NVIDIA A100-SXM4-40GB",
        "vbios": "92.00.45.00.03",
        "pci_device_id": 0x20B0,
        "memory_total_mib": 40960,
        "memory_reserved_mib": 518,
        "power_w": 50,
        "power_limit_w": 400,
        "gpm": False,
    },
    "L40S": {
        "name": "NVIDIA L40S",
        "vbios": "95.02.66.00.02",
        "pci_device_id": 0x26B9,
        "memory_total_mib": 46068,
        "memory_reserved_mib": 609,
        "power_w": 66,
        "power_limit_w": 350,
        "mig_mode": None,
        "gpm": False,
    },
    "T4": {
        "name": "Tesla T4",
        "vbios": "90.04.96.00.01",
        "pci_device_id": 0x1EB8,
        "memory_total_mib": 15360,
        "memory_reserved_mib": 448,
        "power_w": 34,
        "power_limit_w": 70,
        "mig_mode": None,
        "gpm": False,
        "remapped_rows": None,
        "retired_pages_pending": False,
    },
}


def cards(n: int, model: str = "H100", seed: int | str = 0) -> list[hardware.Card]:
    """Make one node's cards. The same arguments give the same identities; give each node its own seed."""
    return [_card(model, seed, index) for index in range(n)]


def _card(model: str, seed: int | str, index: int) -> hardware.Card:
    digest = hashlib.sha256(f"{model}/{seed}/{index}".encode()).digest()
    return hardware.Card(
        uuid=f"GPU-{uuid.UUID(bytes=digest[:16], version=4)}",
        serial=f"165{int.from_bytes(digest[16:], 'big') % 10**10:010d}",
        minor=index,
        bus_id=f"{index // 14:08X}:{0x18 + 0x10 * (index % 14):02X}:00.0",
        temperature_c=30 + digest[-1] % 8,
        **MODELS[model],
    )
