import pytest

from kubectl_gpu_top.core.facts import smi
from tests.captures import recordings
from tests.captures import smi as oracle
from tests.sim.smi import card, log, process

MIB = 1 << 20


@pytest.mark.parametrize(
    ("printed", "why"),
    [
        ("", "well-formed"),
        (log(card())[:-30], "well-formed"),
        ('<?xml version="1.0" encoding="nope"?><a/>', "other XML"),
        ("<html/>", "other XML"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><nvidia_smi_log>&b;</nvidia_smi_log>', "DTD"),
        (log("<a>" * 5000 + "</a>" * 5000), "nested"),
        (log("<a/>" * 200_001), "too many"),
        (log("<a " + " ".join(f"a{number}=''" for number in range(200_001)) + "/>"), "too many attributes"),
        (log(*map(card, range(65))), "more than 64"),
        (log(card(processes=[process(1)] * 513)), "more than 512"),
        (log(card(), card()), "twice"),
        (log("<gpu/>"), "neither UUID nor address"),
    ],
    ids=lambda value: value[:20],
)
def test_output_that_no_nvidia_smi_prints_is_refused(printed, why):
    with pytest.raises(ValueError, match=why):
        smi.parse(printed.encode(), "x")


@pytest.mark.parametrize("number", ["N/A", "-1", "nan", "inf", "1e9", "9" * 5000, "90000", "٣"], ids=lambda n: n[:5])
def test_an_impossible_number_is_unknown(number):
    [(_, reading)] = smi.parse(log(card(0, number, number, [])).encode(), "x")
    assert (reading.utilization_percent, reading.memory_used_bytes, reading.power_watts) == (None, None, 120.5)


@recordings.needed
@pytest.mark.parametrize("path", sorted(recordings.ROOT.glob("nvidia/*.xml")), ids=lambda path: path.name)
def test_recordings_of_real_cards_are_read_as_printed(path):
    printed, seen = oracle.drivers(path)["xml"], smi.parse(path.read_bytes(), "x")
    expected = [each for one in printed.cards for each in (one, *one.slices)]
    for (device, reading), each in zip(seen, expected, strict=True):
        assert (device.driver_version, reading.utilization_percent) == (printed.version, each.utilization)
        assert device.memory_total_bytes == each.memory_total_mib * MIB
        assert reading.memory_used_bytes == each.memory_used_mib * MIB
        assert [(p.pid, p.memory_used_bytes) for p in reading.processes or ()] == [
            (p.pid, p.memory_mib * MIB) for p in each.processes
        ]
        if device.parent_id is None:
            assert (device.model, device.pci_address) == (each.name, each.bus_id[4:].lower())
            assert (reading.temperature_celsius, reading.power_watts) == (each.temperature_c, each.power_w)
            assert (device.power_limit_watts, device.health.ecc_uncorrected) == (
                each.power_limit_w,
                each.ecc_uncorrected,
            )
            assert device.uuid
