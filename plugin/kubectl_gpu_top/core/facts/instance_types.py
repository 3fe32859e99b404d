"""Knows how many GPUs the clouds' instance types have. On some node groups, the type is the only sign of one."""

import functools
import re

_AWS_G = {r"([248]|16)?xlarge": 1, r"(12|24)xlarge": 4, "48xlarge": 8}
# This gives the count for each size, by vendor and family. A count of 0 means that the size's name holds the number.
_FAMILIES: dict[tuple[str, str], dict[str, int]] = {
    ("nvidia", r"(g5|g6|g6e)\."): _AWS_G,
    ("nvidia", r"gr6\."): {"[48]xlarge": 1},
    ("nvidia", r"g4dn\."): {r"([248]|16)?xlarge": 1, "12xlarge": 4, "metal": 8},
    ("nvidia", r"g5g\."): {"[248]?xlarge": 1, "16xlarge|metal": 2},
    ("nvidia", r"p3\."): {"2xlarge": 1, "8xlarge": 4, "16xlarge": 8},
    ("nvidia", r"(p3dn|p4de?)\."): {"24xlarge": 8},
    ("nvidia", r"(p5|p5en?|p6-b[23]00)\."): {"4xlarge": 1, "48xlarge": 8},
    ("amd", r"g4ad\."): {"[24]?xlarge": 1, "8xlarge": 2, "16xlarge": 4},
    ("nvidia", r"a[234]x?-(high|mega|ultra|edge)gpu-"): {r"(?P<count>\d{1,2})g": 0},
    ("nvidia", "g2-standard-"): {"4|8|12|16|32": 1, "24": 2, "48": 4, "96": 8},
    ("nvidia", "standard_nc"): {
        "(4|8|16)as_t4_v3|24ads_a100_v4|40ads_h100_v5|6s_v3": 1,
        "48ads_a100_v4|80adis_h100_v5|12s_v3": 2,
        "64as_t4_v3|96ads_a100_v4|24r?s_v3": 4,
    },
    ("nvidia", "standard_nd"): {"40rs_v2|96asr_v4|96amsr_a100_v4|96isr_h[12]00_v5": 8},
    ("amd", "standard_nd"): {"96isr?_mi300x_v5": 8},
    ("nvidia", r"(bm|vm)\.gpu\.(a10|a100-v2|h100|h200|b200|l40s)\."): {r"(?P<count>\d)": 0},
    ("amd", r"bm\.gpu\.mi300x\."): {"8": 8},
}


@functools.lru_cache(maxsize=256)
def cards(instance_type: str) -> tuple[str, int] | None:
    """Returns the vendor and the count of an instance type's cards, or None if the type is not known."""
    for (vendor, family), sizes in _FAMILIES.items():
        for size, count in sizes.items():
            if match := re.fullmatch(f"{family}(?:{size})", instance_type.lower()):
                return vendor, count or int(match["count"])
    return None
