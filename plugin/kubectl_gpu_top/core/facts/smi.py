"""Reads what `nvidia-smi -q -x` printed in a pod. A tenant chooses that program, so its output may be anything."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from gpu_probe import wire

COMMAND = ["nvidia-smi", "-q", "-x"]
MAX_BYTES = 8 << 20  # A card takes up to some 100 kB, mostly for its list of clocks.

_MAX_DEPTH, _MAX_ELEMENTS = 16, 200_000
_MAX_CARDS, _MAX_SLICES, _MAX_PROCESSES = 64, 16, 512  # The last two hold for one card.
_MAX_MEBIBYTES = 1 << 22
_THROTTLING = {
    "sw_power_cap": "sw_power_cap",
    "hw_slowdown": "hw_slowdown",
    "sw_thermal_slowdown": "sw_thermal",
    "hw_thermal_slowdown": "hw_thermal",
    "hw_power_brake_slowdown": "hw_power_brake",
}
# These give nvidia-smi's words, in lower case, the names and numbers that the probe has for them.
_RECOVERY_ACTIONS = {
    "none": "none",
    "reset": "reset_gpu",
    "gpu requires reset": "reset_gpu",
    "reboot": "reboot_node",
    "drain p2p": "drain_p2p",
    "drain and reset": "drain_and_reset",
}
_FABRIC_STATES = {"not started": "not_started", "in progress": "in_progress", "completed": "completed"}
_FABRIC_STATUSES = {"": None, "not supported": None, "success": 0, "nvml_success": 0, "insufficient resources": 23}
_UNKNOWN_ERROR = 999
_FABRIC_HEALTHS = {"healthy": "healthy", "unhealthy": "unhealthy", "limited capacity": "limited"}
_FABRIC_TROUBLES = {
    "degraded_bandwidth": ("bandwidth", "degraded"),
    "route_recovery": ("route_recovery_in_progress", "true"),
    "route_unhealthy": ("route_unhealthy", "true"),
    "access_timeout_recovery": ("access_timeout_recovery", "true"),
    "no_partition": ("partition_assigned", "false"),
}

DeviceReading = tuple[wire.Device, wire.Reading]
_Instance = tuple[int | None, int | None]  # A MIG slice's two numbers. A whole card has neither.


def parse(output: bytes, tag: str) -> list[DeviceReading]:
    """Returns each card, followed by its slices. Their IDs end in `tag`. Raises ValueError with words for the user."""
    root = _tree(output)
    if root.tag != "nvidia_smi_log":
        raise ValueError("it is some other XML")
    devices = []
    for gpu in _at_most(_MAX_CARDS, root, "gpu"):
        card, reading = _card(gpu, tag)
        card.driver_version = _driver_version(root)
        slices = [_slice(element, card) for element in _at_most(_MAX_SLICES, gpu, "mig_devices/mig_device")]
        _add_processes(gpu, slices if card.partitioned else [(card, reading)])
        devices += [(card, reading), *slices]
    if len({device.id for device, _ in devices}) < len(devices):
        raise ValueError("it lists a device twice")
    return devices


def _tree(output: bytes) -> Element:
    """Parses the XML within limits. It refuses a DTD's internal subset, the only place that can declare entities."""
    if output.count(b"=") > _MAX_ELEMENTS:  # expat builds all of a tag's attributes before we can object.
        raise ValueError("it has too many attributes")
    builder, parser = TreeBuilder(), expat.ParserCreate("utf-8")  # Any codec that the output names is ignored.
    depth = elements = 0

    def start(tag: str, _: object) -> None:
        nonlocal depth, elements
        depth, elements = depth + 1, elements + 1
        if depth > _MAX_DEPTH or elements > _MAX_ELEMENTS:
            raise ValueError("it is nested too deeply, or has too many elements")
        builder.start(tag, {})

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def doctype(name: str, system: str | None, public: str | None, has_internal_subset: int) -> None:
        if has_internal_subset:
            raise ValueError("it has a DTD of its own")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, doctype
    try:
        parser.Parse(output, True)
    except expat.ExpatError as error:
        raise ValueError("it is not well-formed XML") from error
    return builder.close()


def _driver_version(root: Element) -> str | None:
    """Driver 610 has a new tag for its version, and may follow the old one's with a note that it is deprecated."""
    version = (_text(root, "kmd_version", "driver_version") or "").partition(" ")[0]
    return version if re.fullmatch(r"[0-9.]{1,20}", version) else None


def _card(gpu: Element, tag: str) -> DeviceReading:
    uuid = _matching(r"GPU-[0-9a-f-]{1,36}", gpu, "uuid")
    address = _matching(r"[0-9A-Fa-f]{4,8}(:[0-9A-Fa-f]{2}){2}\.[0-7]", gpu, "pci/pci_bus_id")
    address = address and address.lower()[-12:]
    if not (uuid or address):
        raise ValueError("a card has neither UUID nor address")

    def watts(*names: str) -> float | None:
        paths = (f"{group}/{name}" for group in ("gpu_power_readings", "power_readings") for name in names)
        return _number(10_000, gpu, *paths)

    card = wire.Device(
        id=f"{uuid or ''}@{address or ''}@{tag}",
        vendor="nvidia",
        uuid=uuid,
        model=_matching(r"\w[\w ()./+-]{0,63}", gpu, "product_name"),
        pci_address=address,
        driver="nvidia",
        power_limit_watts=watts("current_power_limit", "enforced_power_limit", "power_limit"),
        partitioned=_text(gpu, "mig_mode/current_mig") == "Enabled" or gpu.find("mig_devices/mig_device") is not None,
        health=_health(gpu),
        fabric=_fabric(gpu),
        wear=_wear(gpu),
    )
    reading = _memory(gpu, card)
    reading.utilization_percent = _number(100, gpu, "utilization/gpu_util")
    reading.encoder_percent = _number(100, gpu, "utilization/encoder_util")
    reading.decoder_percent = _number(100, gpu, "utilization/decoder_util")
    reading.temperature_celsius = _number(200, gpu, "temperature/gpu_temp")
    reading.power_watts = watts("power_draw", "average_power_draw", "instant_power_draw")
    return card, reading


def _slice(element: Element, card: wire.Device) -> DeviceReading:
    """Reads a MIG slice, for which the XML has neither a UUID nor a profile."""
    instance = _instance(element)
    if None in instance:
        raise ValueError("a MIG device has no number")
    device = wire.Device(
        f"{card.id}/{instance[0]}/{instance[1]}",
        card.vendor,
        parent_id=card.id,
        model=card.model,
        driver=card.driver,
        driver_version=card.driver_version,
        gpu_instance=instance[0],
        compute_instance=instance[1],
    )
    return device, _memory(element, device)


def _memory(element: Element, device: wire.Device) -> wire.Reading:
    """Sets the device's total memory, and returns a reading of what is used. More than the total is unknown."""
    device.memory_total_bytes = _bytes(element, "fb_memory_usage/total") or None
    used = _bytes(element, "fb_memory_usage/used")
    fits = used is not None and used <= (device.memory_total_bytes or used)
    return wire.Reading(device.id, memory_used_bytes=used if fits else None)


def _add_processes(gpu: Element, devices: list[DeviceReading]) -> None:
    """Gives each device its part of the card's list. Without a list, their processes stay unknown."""
    if gpu.find("processes") is None or (gpu.findtext("processes") or "").strip() not in ("", "None"):
        return
    by_instance: dict[_Instance, dict[int, wire.Process]] = defaultdict(dict)
    for entry in _at_most(_MAX_PROCESSES, gpu, "processes/process_info"):
        if pid := _integer(1 << 22, entry, "pid"):
            command = _text(entry, "process_name") or ""  # Its arguments may hold secrets, so they are cut off.
            name = "" if re.search("Not Found|Insufficient Perm", command) else command.partition(" ")[0]
            by_instance[_instance(entry)][pid] = wire.Process(
                pid,
                memory_used_bytes=_bytes(entry, "used_memory"),
                mps_client="M" in (_text(entry, "type") or "").split("+"),
                name=name.rpartition("/")[2][:64] or None,
            )
    for device, reading in devices:
        reading.processes = list(by_instance[device.gpu_instance, device.compute_instance].values())


def _health(gpu: Element) -> wire.Health:
    def errors(word: str, old_tag: str) -> int | None:
        paths = {part.tag for part in gpu.iterfind("ecc_errors/volatile/*") if re.fullmatch(word, part.tag)}
        counts = [_integer(1 << 48, gpu, f"ecc_errors/volatile/{path}") for path in (*paths, f"{old_tag}/total")]
        return sum(filter(None, counts)) if any(count is not None for count in counts) else None

    def throttles(word: str) -> bool:
        paths = (f"clocks_{part}_reasons/clocks_{part}_reason_{word}" for part in ("event", "throttle"))
        return _text(gpu, *paths) == "Active"

    return wire.Health(
        ecc_uncorrected=errors("[sd]ram_uncorrectable(_parity|_secded)?", "double_bit"),
        ecc_corrected=errors("[sd]ram_correctable", "single_bit"),
        remap_pending=_is_set(gpu, "remapped_rows/remapped_row_pending"),
        remap_failed=_is_set(gpu, "remapped_rows/remapped_row_failure"),
        retirement_pending=_is_set(gpu, "retired_pages/pending_retirement", "retired_pages/pending_blacklist"),
        throttle_reasons=[reason for word, reason in _THROTTLING.items() if throttles(word)],
        recovery_action=_recovery_action(gpu),
        vgpu_license=_vgpu_license(gpu),
    )


def _recovery_action(gpu: Element) -> str | None:
    """Before driver 570, nvidia-smi has two flags in place of the action."""
    if _is_set(gpu, "gpu_reset_status/reset_required"):
        return "reset_gpu"
    if _is_set(gpu, "gpu_reset_status/drain_and_reset_recommended"):
        return "drain_and_reset"
    return _RECOVERY_ACTIONS.get(_words(gpu, "gpu_recovery_action"))


def _vgpu_license(gpu: Element) -> str | None:
    if _words(gpu, "gpu_virtualization_mode/virtualization_mode") != "vgpu":
        return None
    statuses = [_words(product, "license_status") for product in gpu.iterfind("vgpu_software_licensed_product")]
    if any(status.startswith("licensed") for status in statuses):  # Its expiry may follow.
        return "licensed"
    if "unlicensed (unrestricted)" in statuses:
        return "grace"
    return "unlicensed" if any(status.startswith("unlicensed") for status in statuses) else None


def _fabric(gpu: Element) -> wire.Fabric | None:
    if (state := _FABRIC_STATES.get(_words(gpu, "fabric/state"))) is None:
        return None
    fabric = wire.Fabric(state)
    if state == "completed":
        fabric.status = _FABRIC_STATUSES.get(_words(gpu, "fabric/status"), _UNKNOWN_ERROR)
        fabric.health = _FABRIC_HEALTHS.get(_words(gpu, "fabric/health/summary"))
        fabric.troubles = [
            name for name, (tag, bad) in _FABRIC_TROUBLES.items() if _words(gpu, f"fabric/health/{tag}") == bad
        ]
        if _words(gpu, "fabric/health/incorrect_configuration") not in ("", "none", "not supported"):
            fabric.troubles.append("misconfigured")
    return fabric


def _wear(gpu: Element) -> wire.Wear:
    """Reads the driver's own verdicts on the memory. The counts behind them are left out."""
    repairs = [_is_set(gpu, f"ecc_errors/{part}_repair_pending") for part in ("channel", "tpc")]
    return wire.Wear(
        sram_exceeded=_is_set(gpu, "ecc_errors/aggregate/sram_threshold_exceeded"),
        repair_pending=None if repairs == [None, None] else any(repairs),
        unrepairable=_is_set(gpu, "ecc_errors/unrepairable_memory"),
        incomplete=True,
    )


def _at_most(count: int, element: Element, path: str) -> list[Element]:
    """Returns the elements at the path, and raises if there are more than `count`."""
    if len(matches := element.findall(path)) > count:
        raise ValueError(f"it has more than {count} of {path}")
    return matches


def _instance(element: Element) -> _Instance:
    return _integer(999, element, "gpu_instance_id"), _integer(999, element, "compute_instance_id")


def _text(element: Element, *paths: str) -> str | None:
    """Returns the text at the first of the paths that has a value."""
    texts = ((element.findtext(path) or "").strip() for path in paths)
    return next((text for text in texts if text not in ("", "N/A")), None)


def _words(element: Element, path: str) -> str:
    return (_text(element, path) or "").lower()


def _is_set(element: Element, *paths: str) -> bool | None:
    return {"Yes": True, "No": False}.get(_text(element, *paths) or "")


def _matching(pattern: str, element: Element, path: str) -> str | None:
    text = _text(element, path)
    return text if text and re.fullmatch(pattern, text, re.ASCII) else None


def _number(most: float, element: Element, *paths: str) -> float | None:
    """Returns the number at the first of the paths that has one. Above `most`, it is unknown."""
    for path in paths:
        if text := _matching(r"\d{1,15}(\.\d{1,6})?( (%|C|W|MiB))?", element, path):
            return value if (value := float(text.partition(" ")[0])) <= most else None
    return None


def _integer(most: int, element: Element, path: str) -> int | None:
    return None if (value := _number(most, element, path)) is None else int(value)


def _bytes(element: Element, path: str) -> int | None:
    return None if (mebibytes := _integer(_MAX_MEBIBYTES, element, path)) is None else mebibytes << 20
