"""Turns what `nvidia-smi -q` printed, as XML or text, into a description of a simulated driver."""

import dataclasses
import re
from pathlib import Path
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
}
# Words in the tags of clock reasons, in the order of their bits.
_REASONS = ("idle", "applications", "sw_power", "hw_slowdown", "sync", "sw_thermal", "hw_thermal", "brake", "display")
_KINDS = {"C": "compute", "G": "graphics"}


def drivers(path: Path) -> dict[str, nvml.Driver]:
    """By section: a text capture has `idle` and `load`."""
    if path.suffix == ".xml":
        return {"xml": _driver(ElementTree.parse(path).getroot(), "", "")}
    sections = dict(re.findall(r"^# (\w+ :: \S+).*\n# \$.*\n#+\n((?:(?!####).*\n)*)", path.read_text(), re.MULTILINE))
    listing = sections["capabilities :: list"]
    return {
        name: _driver(_tree(sections[f"{name} :: query"]), listing, sections[f"{name} :: pmon"])
        for name in ("idle", "load")
    }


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
    )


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
