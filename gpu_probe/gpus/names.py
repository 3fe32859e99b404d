"""Names vendors and models, for cards whose driver gives no name."""

import re

from gpu_probe import host

VENDORS = {"10de": "nvidia", "1002": "amd", "8086": "intel"}

_BRANDS = {"10de": "NVIDIA", "1002": "AMD", "8086": "Intel"}
_DATABASES = ("/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids", "/usr/share/pci.ids")
_MODELS = {
    "10de:1db1": "Tesla V100-SXM2-16GB",
    "10de:1db5": "Tesla V100-SXM2-32GB",
    "10de:1eb8": "Tesla T4",
    "10de:20b0": "NVIDIA A100-SXM4-40GB",
    "10de:20b2": "NVIDIA A100-SXM4-80GB",
    "10de:20b5": "NVIDIA A100 80GB PCIe",
    "10de:20b7": "NVIDIA A30",
    "10de:20f1": "NVIDIA A100-PCIE-40GB",
    "10de:2235": "NVIDIA A40",
    "10de:2236": "NVIDIA A10",
    "10de:2237": "NVIDIA A10G",
    "10de:2321": "NVIDIA H100 NVL",
    "10de:2330": "NVIDIA H100 80GB HBM3",
    "10de:2331": "NVIDIA H100 PCIe",
    "10de:2335": "NVIDIA H200",
    "10de:25b6": "NVIDIA A16",
    "10de:26b5": "NVIDIA L40",
    "10de:26b9": "NVIDIA L40S",
    "10de:27b8": "NVIDIA L4",
    "10de:2901": "NVIDIA B200",
    "1002:738c": "AMD Instinct MI100",
    "1002:7408": "AMD Instinct MI250X",
    "1002:740c": "AMD Instinct MI250X/MI250",
    "1002:740f": "AMD Instinct MI210",
    "1002:74a0": "AMD Instinct MI300A",
    "1002:74a1": "AMD Instinct MI300X",
    "1002:74a2": "AMD Instinct MI308X",
    "1002:74a5": "AMD Instinct MI325X",
    "1002:74b5": "AMD Instinct MI300X VF",
    "8086:0bd5": "Intel Data Center GPU Max 1550",
    "8086:0bda": "Intel Data Center GPU Max 1100",
    "8086:56c0": "Intel Data Center GPU Flex 170",
    "8086:56c1": "Intel Data Center GPU Flex 140",
}


def model(vendor_id: str, device_id: str) -> str:
    key = f"{vendor_id}:{device_id}"
    return _MODELS.get(key) or f"{_BRANDS[vendor_id]} {key}"


def look_up(node: host.Host, vendor_id: str, device_id: str) -> str:
    """Returns a model's name from our table, which spells it as the driver does, or else from the node's pci.ids."""
    if f"{vendor_id}:{device_id}" not in _MODELS:
        for database in _DATABASES:
            text = host.read_text(node.path(database)) or ""
            block = re.search(rf"^{vendor_id}  .*\n((?:[\t#].*\n?)*)", text, re.MULTILINE)
            if block and (entry := re.search(rf"^\t{re.escape(device_id)}  (.+)", block[1], re.MULTILINE)):
                product = re.search(r"\[(.+)\]", entry[1])  # "GA102GL [A10]"
                name = product[1] if product else entry[1]
                return name if name.startswith(_BRANDS[vendor_id]) else f"{_BRANDS[vendor_id]} {name}"
    return model(vendor_id, device_id)
