"""On a real GPU, links, settings and wear agree with nvidia-smi. Run with `-s` to see both sides' figures.

What a card doesn't support must be missing on both sides. Nothing here needs more than one card.
"""

import json
import re
import subprocess
from xml.etree import ElementTree

import msgspec
import pytest

from gpu_probe import wire
from tests.captures import smi
from tests.hardware.test_nvidia_smi import gpu_top, run
from tests.sim import nvml

pytestmark = pytest.mark.hardware

# These follow the load, and waking the driver is load enough. Only whether they are known is compared.
MOVING = ("settings.clocks_mhz", "pcie.generation")
ERROR_WORDS = {"replay": "Replay Errors", "recovery": "Recovery Errors|Total link recovery events", "crc": "CRC Errors"}
ERROR_WORDS |= {"symbol": "Symbol Errors", "effective": "Effective Errors"}


def optional(*arguments):
    """nvidia-smi may fail where the card has no such thing."""
    result = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, timeout=120, check=False)
    return result.stdout


def total(text, words, unit=1):
    counts = re.findall(rf"Link \d+: (?:{words}): *(\d+)", text, re.IGNORECASE)
    return unit * sum(map(int, counts)) if counts else None


def nvidia_smi():
    """By UUID, then by the path of our field."""
    cards = {}
    for gpu in ElementTree.fromstring(run("nvidia-smi", "-q", "-x")).iter("gpu"):
        uuid = gpu.findtext("uuid")
        own = cards[uuid] = smi.as_reported(nvml.Card(**smi.details(gpu)))
        for ours, tag in (("corrected", "corr"), ("uncorrected", "unc")):
            rows = gpu.findtext(f"remapped_rows/remapped_row_{tag}") or ""
            own[f"wear.rows_{ours}"] = int(rows) if rows.isdecimal() else None
        queried = optional("-i", uuid, "--query-gpu=gsp.mode.current", "--format=csv,noheader,nounits")
        own["settings.gsp"] = {"Enabled": True, "Disabled": False}.get(queried.strip())
        checksum = optional("-i", uuid, "--query-gpu=inforom.checksum_validation", "--format=csv,noheader").strip()
        if checksum in ("valid", "invalid"):
            own["inforom.state"] = checksum.replace("invalid", "corrupt")
        if gpu.findtext("mig_mode/current_mig") != "Enabled":
            own |= links(uuid)
    return cards


def links(uuid):
    status, errors, traffic = (optional("nvlink", *flags, "-i", uuid) for flags in (["-s"], ["-e"], ["-gt", "d"]))
    found = {"nvlinks.working": sum(smi.nvlinks(status).get(uuid, ()))}
    counters = {f"nvlink_counters.{kind}": total(errors, words) for kind, words in ERROR_WORDS.items()}
    counters["nvlink_counters.sent_bytes.total"] = total(traffic, "Data Tx", 1024)
    return found | {name: count for name, count in counters.items() if count is not None}


def ours(device, path):
    record, _, name = path.partition(".")
    if path == "nvlinks.working":
        return device.nvlinks and device.nvlinks.up + device.nvlinks.asleep
    if record == "nvlink_counters" and name in ERROR_WORDS:
        return smi.field(device.nvlink_counters and device.nvlink_counters.errors.get(name), "total")
    return smi.field(device, path)


def agrees(path, value, before, after):
    if path in MOVING or None in (value, before, after):
        return (value is None) in (before is None, after is None)
    is_counter = path.startswith("nvlink_counters") or path.endswith(".total")
    return before <= value <= after if is_counter else value in (before, after)


def test_links_settings_and_wear_match(tmp_path):
    path, before = tmp_path / "snapshot.json", nvidia_smi()
    gpu_top("--save", str(path))
    after, [probe] = nvidia_smi(), json.loads(path.read_text())["probes"].values()
    report, wrong = msgspec.convert(probe["report"], wire.Report), []
    print("\nsources:", report.sources, report.switches)
    for device in (each for each in report.devices if each.uuid in before):
        print(f"\n{device.uuid}\n{'':40}{'gpu-top':40}{'nvidia-smi before':40}nvidia-smi after")
        for name, first in before[device.uuid].items():
            values = ours(device, name), first, after[device.uuid].get(name)
            wrong += [] if (same := agrees(name, *values)) else [f"{name} of {device.uuid}"]
            print(f"{name:40}" + "".join(f"{value!s:40}" for value in values) + ("" if same else "DIFFERS"))
        print(
            device.nvlinks,
            device.nvlink_counters,
            device.fabric,
            device.settings,
            device.inforom,
            device.wear,
            sep="\n",
        )
        print(optional("nvlink", "-s", "-i", device.uuid), optional("nvlink", "-e", "-i", device.uuid)[:1000])
    assert before.keys() <= {each.uuid for each in report.devices}
    assert wire.Source(wire.NVML_DETAILS, "ok") in report.sources
    assert wrong == []


def test_a_healthy_card_fails_no_check_of_links_settings_or_wear():
    checks = json.loads(gpu_top("audit", "--checks", "--duration", "3s", "-o", "json"))["checks"]
    own = [each for each in checks if each["code"] in ("nvlink", "fabric", "pcie", "gpu-config", "wear", "old-driver")]
    print(*(f"\n{each['check']:22}{each['result']:11}{each['reason']}" for each in own))
    assert "passed" in {each["result"] for each in own}
    assert [each for each in own if each["result"] == "failed"] == []
