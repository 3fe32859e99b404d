"""Turns what `nvidia-smi -q` printed, as XML or text, into a description of a simulated driver."""

import dataclasses
import functools
import re
from collections.abc import Iterable
from pathlib import Path
from uuid import UUID
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tests.sim import nvml

# The text form's headings, where they differ from the XML form's tags by more than spelling.
_TAGS = {
    "serial_number": "serial",
    "gpu_uuid": "uuid",
    "bus_id": "pci_bus_id",
    "gpu_current_temp": "gpu_temp",
    "shared_fb_memory_usage": "fb_memory_usage",
    "process_id": "pid",
    "used_gpu_memory": "used_memory",
    "pending_page_blacklist": "pending_blacklist",
    "pcie_generation": "pcie_gen",
    "link_width": "link_widths",
    "replays_since_reset": "replay_counter",
    "image_version": "img_version",
    "bank_remap_availability_histogram": "row_remapper_histogram",
    "sram_uncorrectable_sec_ded": "sram_uncorrectable_secded",
    "cliqueid": "cliqueId",
    "clusteruuid": "clusterUuid",
}
# Words in the tags of clock reasons, in the order of their bits.
_REASONS = ("idle", "applications", "sw_power", "hw_slowdown", "sync", "sw_thermal", "hw_thermal", "brake", "display")
_FABRIC_STATES = {"Not Started": 1, "In Progress": 2, "Completed": 3}
_FABRIC_HEALTH = {"Healthy": 1, "Unhealthy": 2, "Limited Capacity": 3}
# The health mask's two-bit fields, in order, and the word for each one's trouble.
_FABRIC_FLAGS = {
    "bandwidth": "Degraded",
    "route_recovery_in_progress": "True",
    "route_unhealthy": "True",
    "access_timeout_recovery": "True",
}
_KINDS = {"C": "compute", "G": "graphics"}


def drivers(path: Path) -> dict[str, nvml.Driver]:
    """By section: a text capture has `idle` and `load`."""
    if path.suffix == ".xml":
        return {"xml": _driver(ElementTree.parse(path).getroot(), "", "")}
    sections = dict(re.findall(r"^# (\w+ :: \S+).*\n# \$.*\n#+\n((?:(?!####).*\n)*)", path.read_text(), re.MULTILINE))
    listing = sections["capabilities :: list"]
    found = {
        name: _driver(_tree(sections[f"{name} :: query"]), listing, sections[f"{name} :: pmon"])
        for name in ("idle", "load")
    }
    links = nvlinks(sections["capabilities :: nvlink"])
    for card in (card for driver in found.values() for card in driver.cards):
        card.nvlinks = links[card.uuid] or None
    return found


def nvlinks(text: str) -> dict[str, tuple[int, ...]]:
    """Each link's state by its card's UUID, from `nvidia-smi nvlink -s`. It lists none where all are down."""
    cards = re.findall(r"^GPU \d+: .*\(UUID: (\S+)\)\n((?:(?!GPU \d).*\n?)*)", text, re.MULTILINE)
    return {
        uuid: tuple(int("inactive" not in each) for each in re.findall(r"Link \d+: (.*)", rest)) for uuid, rest in cards
    }


def as_reported(card: nvml.Card) -> dict[str, object]:
    """What the probe must report of a card that is described so, by the path of the field in `wire.Device`."""
    is_joined, in_domain = card.fabric_state == 3, card.fabric_state == 3 and int(card.fabric_cluster, 16)
    pcie = ("width", "max_width", "generation", "max_generation")
    sram = zip(("parity", "secded", "exceeded"), card.sram_errors or [None] * 3, strict=True)
    return {
        "fabric.state": ("unsupported", "not_started", "in_progress", "completed")[card.fabric_state],
        "fabric.health": (None, "healthy", "unhealthy", "limited")[card.fabric_summary] if is_joined else None,
        "fabric.clique": card.fabric_clique if in_domain else None,
        "fabric.cluster_uuid": str(UUID(card.fabric_cluster)) if in_domain else None,
        **{f"pcie.{name}": getattr(card, f"pcie_{name}") for name in pcie},
        "pcie.replays.total": card.pcie_replays,
        "settings.ecc": card.ecc_mode,
        "settings.ecc_pending": card.ecc_mode_pending,
        "settings.power_default_watts": card.default_power_limit_w,
        "settings.clocks_mhz": card.clocks and list(card.clocks),
        "settings.max_clocks_mhz": card.max_clocks and list(card.max_clocks),
        "settings.application_clocks_mhz": card.application_clocks and list(card.application_clocks),
        "settings.default_clocks_mhz": card.default_application_clocks and list(card.default_application_clocks),
        "settings.persistence": card.persistence,
        "settings.part_number": card.part_number,
        "settings.in_vm": None if card.virtualization is None else bool(card.virtualization),
        "inforom.version": card.inforom_version,
        "wear.spare_banks": card.spare_rows and list(card.spare_rows),
        **{f"wear.sram_{name}": value for name, value in sram},
        "wear.repair_pending": card.repair_pending and any(card.repair_pending),
        "wear.unrepairable": card.unrepairable,
    }


def field(device: object, path: str) -> object:
    return functools.reduce(lambda record, name: getattr(record, name, None), path.split("."), device)


def _tree(text: str) -> Element:
    stack = [(-1, root := Element("log"))]
    for line in filter(str.strip, text.splitlines()):
        depth, (heading, _, value) = len(line) - len(line.lstrip()), line.strip().partition(" : ")
        tag = "gpu" if line.startswith("GPU 0") else re.sub(r"\W+", "_", heading.strip().lower())
        while stack[-1][0] >= depth:
            stack.pop()
        stack.append((depth, ElementTree.SubElement(stack[-1][1], _TAGS.get(tag, tag))))
        stack[-1][1].text = value.strip()
    for listed in root.iterfind("gpu/processes"):  # the text has no heading for each process
        fields, listed[:] = list(listed.iter())[1:], []
        for field in fields:
            if field.tag == "gpu_instance_id":
                ElementTree.SubElement(listed, "process_info")
            listed[-1].append(field)
    return root


def _driver(root: Element, listing: str, pmon: str) -> nvml.Driver:
    cards = [_card(gpu, listing, pmon) for gpu in root.iterfind("gpu")]
    for index, card in enumerate(cards):  # placeholders can repeat
        if card.uuid in [each.uuid for each in cards[:index]]:
            card.uuid = f"{card.uuid[:-4]}{index:04x}"
    old = root.find("gpu/fb_memory_usage/reserved") is None
    faults = {"nvmlDeviceGetMemoryInfo_v2": 13} if old else {}
    return nvml.Driver(_text(root, "driver_version"), cards=cards, discover=False, faults=faults)


def _card(gpu: Element, listing: str, pmon: str) -> nvml.Card:
    mig = _text(gpu, "mig_mode/current_mig", "mig_mode/current")
    power = [f"{group}/" for group in ("gpu_power_readings", "power_readings")]
    draws = ("power_draw", "average_power_draw", "instant_power_draw")
    limits = ("current_power_limit", "enforced_power_limit", "power_limit")
    pending = _text(gpu, "remapped_rows/remapped_row_pending", "remapped_rows/pending")
    failed = _text(gpu, "remapped_rows/remapped_row_failure", "remapped_rows/remapping_failure_occurred")
    retiring = _text(gpu, "retired_pages/pending_retirement", "retired_pages/pending_blacklist")
    return nvml.Card(
        uuid=_text(gpu, "uuid"),
        name=_text(gpu, "product_name"),
        serial=_text(gpu, "serial"),
        vbios=_text(gpu, "vbios_version"),
        minor=_number(gpu, "minor_number"),
        bus_id=_text(gpu, "pci/pci_bus_id"),
        **_memory(gpu),
        utilization=_number(gpu, "utilization/gpu_util", "utilization/gpu"),
        encoder=_number(gpu, "utilization/encoder_util", "utilization/encoder"),
        decoder=_number(gpu, "utilization/decoder_util", "utilization/decoder"),
        temperature_c=_number(gpu, "temperature/gpu_temp"),
        power_w=_number(gpu, *(group + name for group in power for name in draws)),
        power_limit_w=_number(gpu, *(group + name for group in power for name in limits)),
        exact=True,
        processes=_processes(gpu, (None, None), pmon),
        mig_mode=mig and mig == "Enabled",
        slices=[_slice(gpu, each, listing) for each in gpu.iter("mig_device")],
        gpm=False,  # nvidia-smi prints nothing of it
        ecc_corrected=_ecc(gpu, "_correctable", "single_bit"),
        ecc_uncorrected=_ecc(gpu, "_uncorrectable", "double_bit"),
        remapped_rows=pending and (0, 0, pending == "Yes", failed == "Yes"),
        retired_pages_pending=retiring and retiring == "Yes",
        clock_reasons=_reasons(gpu),
        recovery_action={None: None, "None": 0}[_text(gpu, "gpu_recovery_action")],
        nvlinks=None,  # -q prints nothing of them
        **details(gpu),
    )


def details(gpu: Element) -> dict:
    """A card's fabric, PCIe link, settings and wear."""
    return _fabric(gpu) | _pcie(gpu) | _settings(gpu) | _wear(gpu)


def _fabric(gpu: Element) -> dict:
    flags = [(_text(gpu, f"fabric/health/{tag}"), bad) for tag, bad in _FABRIC_FLAGS.items()]
    return {
        "fabric_state": _FABRIC_STATES.get(_text(gpu, "fabric/state"), 0),
        "fabric_status": 0 if _text(gpu, "fabric/status") in (None, "Success") else 999,
        "fabric_summary": _FABRIC_HEALTH.get(_text(gpu, "fabric/health/summary"), 0),
        "fabric_mask": sum((1 if said == bad else 2) << 2 * n for n, (said, bad) in enumerate(flags) if said),
        "fabric_cluster": (_text(gpu, "fabric/clusterUuid") or "0" * 32).replace("-", ""),
        "fabric_clique": _number(gpu, "fabric/cliqueId") or 0,
    }


def _pcie(gpu: Element) -> dict:
    width, generation = ".//link_widths/", ".//pcie_gen/"
    return {
        "pcie_width": _number(gpu, f"{width}current_link_width", f"{width}current"),
        "pcie_max_width": _number(gpu, f"{width}max_link_width", f"{width}max"),
        "pcie_generation": _number(gpu, f"{generation}current_link_gen", f"{generation}current"),
        "pcie_max_generation": _number(gpu, f"{generation}max_link_gen", f"{generation}max"),
        "pcie_card_generation": _number(gpu, f"{generation}max_device_link_gen", f"{generation}device_max"),
        "pcie_replays": _number(gpu, "pci/replay_counter"),
    }


def _settings(gpu: Element) -> dict:
    def clocks(group: str) -> tuple | None:
        names = (("graphics_clock", "graphics"), ("mem_clock", "memory"))
        return _all(_number(gpu, *(f"{group}/{name}" for name in either)) for either in names)

    mode = _text(gpu, "gpu_virtualization_mode/virtualization_mode")
    return {
        "ecc_mode": _flag(gpu, "ecc_mode/current_ecc", "ecc_mode/current"),
        "ecc_mode_pending": _flag(gpu, "ecc_mode/pending_ecc", "ecc_mode/pending"),
        "ecc_mode_default": None,  # not printed
        "default_power_limit_w": _number(gpu, *(f"{each}power_readings/default_power_limit" for each in ("gpu_", ""))),
        "clocks": clocks("clocks"),
        "max_clocks": clocks("max_clocks"),
        "application_clocks": clocks("applications_clocks"),
        "default_application_clocks": clocks("default_applications_clocks"),
        "persistence": _flag(gpu, "persistence_mode"),
        "gsp": _text(gpu, "gsp_firmware_version") and True,
        "part_number": _text(gpu, "board_part_number"),
        "inforom_version": _text(gpu, "inforom_version/img_version"),
        "virtualization": mode and {"Pass-Through": 1, "VGPU": 2}.get(mode, 0),
    }


def _wear(gpu: Element) -> dict:
    errors = [_number(gpu, f"ecc_errors/aggregate/sram_uncorrectable_{kind}") for kind in ("parity", "secded")]
    return {
        "spare_rows": _all(_number(each, ".") for each in gpu.iterfind(".//row_remapper_histogram/*")),
        "sram_errors": _all([*errors, _flag(gpu, "ecc_errors/aggregate/sram_threshold_exceeded")]),
        "repair_pending": _all(_flag(gpu, f"ecc_errors/{part}_repair_pending") for part in ("channel", "tpc")),
        "unrepairable": _flag(gpu, "ecc_errors/unrepairable_memory"),
    }


def _all(values: Iterable) -> tuple | None:
    listed = tuple(values)
    return listed if listed and None not in listed else None


def _flag(element: Element, *paths: str) -> bool | None:
    return {"Enabled": True, "Yes": True, "Disabled": False, "No": False}.get(_text(element, *paths))


def _slice(gpu: Element, device: Element, listing: str) -> nvml.Slice:
    index, instance = _number(device, "index"), _instance(device)
    piece = nvml.Slice(f"MIG-{index}", *instance, index=index, utilization=None, **_memory(device))
    piece.processes = _processes(gpu, instance, "")
    if named := re.search(rf"MIG (\S+) +Device +{index}: \(UUID: (\S+)\)", listing):
        return dataclasses.replace(piece, profile=named[1], uuid=named[2])
    # The XML has neither name nor UUID. An A100 has 14 multiprocessors in each compute slice.
    size = _number(device, ".//multiprocessor_count") // 14
    return dataclasses.replace(piece, profile=f"{size}g.{round(piece.memory_total_mib / 1000)}gb")


def _processes(gpu: Element, instance: tuple, pmon: str) -> list[nvml.Process]:
    rows = [line.replace("-", "0").split() for line in pmon.splitlines() if re.match(r" +\d+ +\d+ ", line)]
    load = {int(row[1]): (int(row[3]), int(row[5]), int(row[6])) for row in rows}
    return [
        nvml.Process(
            pid := _number(each, "pid"),
            _number(each, "used_memory"),
            *load.get(pid, (0, 0, 0)),
            kinds=[_KINDS[kind] for kind in _text(each, "type").split("+")],
        )
        for each in gpu.iterfind("processes/process_info")
        if _instance(each) == instance
    ]


def _instance(element: Element) -> tuple:
    return _number(element, "gpu_instance_id"), _number(element, "compute_instance_id")


def _memory(element: Element) -> dict:
    total, reserved, used = (_number(element, f"fb_memory_usage/{name}") for name in ("total", "reserved", "used"))
    return {"memory_total_mib": total, "memory_reserved_mib": reserved or 0, "memory_used_mib": used}


def _ecc(gpu: Element, word: str, old_tag: str) -> int | None:
    counts = [_number(each, ".") for each in gpu.iterfind("ecc_errors/volatile/*") if word in each.tag]
    known = [each for each in (*counts, _number(gpu, f"ecc_errors/volatile/{old_tag}/total")) if each is not None]
    return sum(known) if known else None


def _reasons(gpu: Element) -> int | None:
    groups = (each for each in gpu if each.tag in ("clocks_event_reasons", "clocks_throttle_reasons"))
    states = {each.tag: each.text for group in groups for each in group.iter() if "Active" in (each.text or "")}
    active = " ".join(tag for tag, state in states.items() if state == "Active")
    return sum(1 << bit for bit, word in enumerate(_REASONS) if word in active) if states else None


def _text(element: Element, *paths: str) -> str | None:
    texts = ((element.findtext(path) or "").strip() for path in paths)
    return next((text for text in texts if text not in ("", "N/A")), None)


def _number(element: Element, *paths: str) -> float | None:
    for path in paths:
        if number := re.match(r"\d+(\.\d+)?", _text(element, path) or ""):
            return float(number[0]) if number[1] else int(number[0])
    return None
