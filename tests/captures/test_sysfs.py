"""AMD and Intel captures are read to the values in them."""

import json
import re
from collections import defaultdict

import pytest

from gpu_probe.gpus.drm import fdinfo
from tests.captures import recordings
from tests.probe.node import Node

pytestmark = recordings.needed

KIB = 1 << 10
_PLACES = {"card": "class/drm", "kfd/": "class/kfd", "node": "class/kfd/kfd/topology"}


def tree(name):
    files = json.loads((recordings.ROOT / name).read_text())
    return {f"{_PLACES[key[:4]]}/{key}": text for key, text in files.items() if key[:4] in _PLACES}


def probe(tmp_path, files):
    node = Node(tmp_path)
    node.set_sysfs(files)
    return node.probe()


@pytest.mark.parametrize(
    ("name", "identity", "memory", "figures"),
    [
        ("amd/sysfs-rx6900xt", ("AMD 1002:73bf", "0000:0c:00.0"), (668274688, 17163091968), (3, 56, 36, 289)),
        ("amd/sysfs-rx7900xtx", ("AMD 1002:744c", "0000:03:00.0"), (None, None), (3, 53, 68, 290)),
        ("amd/sysfs-strixpoint", ("AMD 1002:150e", "0000:c1:00.0"), (514580480, 536870912), (3, 38, 9.087, None)),
        ("amd/sysfs-vega-procfs", ("AMD 1002:687f", "0000:09:00.0"), (1490378752, 8573157376), (4, None, None, None)),
        # An energy counter that stands still gives no power.
        ("intel/sysfs-a380-i915", ("Intel 8086:56a5", "0000:0b:00.0"), (None, None), (0, 55, None, 55)),
        ("intel/sysfs-a380-xe", ("Intel 8086:56a5", "0000:08:00.0"), (None, None), (0, 56, None, 55)),
        ("intel/sysfs-b580-6.16", ("Intel 8086:e20b", "0000:0b:00.0"), (None, None), (0, 46, None, None)),
        ("intel/sysfs-tigerlake", ("Intel 8086:9a49", "0000:00:02.0"), (None, None), (0, None, None, None)),
    ],
)
def test_a_card_is_read_to_the_values_in_its_capture(tmp_path, name, identity, memory, figures):
    files = tree(f"{name}.json")
    report = probe(tmp_path, files)
    [card], [reading] = report.devices, report.sample.readings
    assert (card.model, card.pci_address, card.error) == (*identity, None)
    for value, file in ((card.uuid, "unique_id"), (card.vbios, "vbios_version")):
        assert value == (files.get(f"class/drm/{card.aliases[0]}/device/{file}", "").strip() or None)
    assert (reading.memory_used_bytes, card.memory_total_bytes) == memory
    busy = reading.utilization_percent or 0  # an Intel card's is unknown if this user can't see all processes
    assert (busy, reading.temperature_celsius, reading.power_watts, card.power_limit_watts) == figures


@pytest.mark.parametrize(
    ("name", "mode", "counts", "fractions"),
    [("mi210", "", [0] * 8, set()), ("mi300x-cpx", "CPX", [7] + [8] * 7, {1 / 8}), ("mi308x", "CPX", [4] * 8, {1 / 4})],
)
def test_a_kfd_topology_gives_each_card_its_partitions(tmp_path, name, mode, counts, fractions):
    """The captures have KFD's side only, so each card's DRM node is made from its first agent."""
    files, minors = tree(f"amd/kfd-topology-{name}.json"), defaultdict(set)
    for text in [text for key, text in files.items() if re.search(r"nodes/\d+/properties", key)]:
        agent = {key: int(value) for key, value in map(str.split, text.splitlines())}
        if agent["simd_count"]:
            address = f"{agent['domain']:04x}:{agent['location_id'] >> 8:02x}:00.0"
            minors[address].add(f"renderD{agent['drm_render_minor']}")
            if agent["location_id"] % 8 == 0:
                base = f"class/drm/renderD{agent['drm_render_minor']}/device"
                files[f"{base}/uevent"] = f"DRIVER=amdgpu\nPCI_ID=1002:{agent['device_id']:X}\nPCI_SLOT_NAME={address}"
                files |= {f"{base}/vendor": "0x1002", f"{base}/current_compute_partition": mode}
    devices = probe(tmp_path, files).devices
    slices = {card.id: [d for d in devices if d.parent_id == card.id] for card in devices if not card.parent_id}
    assert sorted(map(len, slices.values())) == counts
    assert {each.fraction for each in devices if each.parent_id} == fractions
    assert {each.model for each in devices} == {f"AMD Instinct {name.partition('-')[0].upper()}"}
    assert all({each.aliases[-1] for each in own} == minors[card] for card, own in slices.items() if own)


@pytest.mark.parametrize(
    ("name", "expected", "engine"),
    [
        ("amd/fdinfo-amdgpu", (1203108, "0000:83:00.0", 76 * KIB, []), None),
        ("intel/fdinfo-i915-dg2", (1261, "0000:0a:00.0", 19848 * KIB, [1, 1, 2, 2, 1]), (371387589, None)),
        ("intel/fdinfo-xe", (3, "0000:03:00.0", 23992 * KIB, [1, 1, 2, 2, 4]), (28257900, 7655183225)),
    ],
)
def test_fdinfo_is_read_to_the_values_in_its_capture(name, expected, engine):
    client = fdinfo.parse((recordings.ROOT / f"{name}.txt").read_text())
    engines = list(client.engines.values())
    assert (client.id, client.pci_address, client.memory_bytes, [each.capacity for each in engines]) == expected
    assert next(((each.busy, each.clock) for each in engines), None) == engine
