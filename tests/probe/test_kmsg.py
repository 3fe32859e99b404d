"""Xid errors in the kernel log."""

import pytest

from gpu_probe import wire
from gpu_probe.kmsg import xids

CARD = "0000:8f:00.0"
UUID = "GPU-aaaaaaaa-0000-4000-8000-000000000001"


def found(*lines):
    return xids.tally(lines).report(1000)


def test_the_probe_reports_each_code_once_with_its_latest_line_and_does_not_count_it_again(node):
    lines = [
        f"4,1,1000000,-;NVRM: GPU at PCI:0000:8F:00: {UUID}",
        "4,2,2000000,-;NVRM: Xid (PCI:0000:8f:00): 48, pid=7, name=secret, first",
        " SUBSYSTEM=pci",
        "[  400.000000] NVRM: Xid (PCI:0000:8f:00): 48, pid=7, name=a, secret, An ECC error",
    ]
    node.write("dev/kmsg", "\n".join(lines))
    node.write("proc/uptime", "1000.00 5000.00\n")
    first, *_, last = node.follow("--duration=0.2", "--interval=0.1")
    assert first.xids == last.xids == [wire.Xid(CARD, 48, 2, 600, "An ECC error", UUID)]


@pytest.mark.parametrize(
    "line",
    [
        "12,1,1,-;NVRM: Xid (PCI:0000:8f:00): 79, written from user space",
        "6,1,1,-;audit: comm=NVRM: Xid (PCI:0000:8f:00): 79, quoted",
        "4,1,1,-;nvidia-nvswitch1: SXid (PCI:0000:8f:00.0): 20034, Fatal",
    ],
)
def test_only_the_gpu_drivers_own_lines_count(line):
    assert found(line) == []


@pytest.mark.parametrize(
    "texts",
    [
        ["GPU 0000:8f:00.0: GPU has fallen off the bus."],
        [r"The NVIDIA GPU 0000:8f:00.0\x0aNVRM: (PCI ID: 10de:2330) installed has\x0aNVRM: fallen off the bus"],
        ["Xid (0000:8f:00): 79, GPU has fallen off the bus.", "GPU 0000:8f:00.0: GPU has fallen off the bus."],
    ],
)
def test_falling_off_the_bus_is_one_xid_79(texts):
    [xid] = found(*(f"4,1,1,-;NVRM: {text}" for text in texts))
    assert (xid.pci_address, xid.code, xid.count) == (CARD, 79, 1)


def test_a_flood_leaves_a_bounded_report_of_the_newest():
    errors = found(*(f"NVRM: Xid (PCI:0000:8f:00): {code}, {'x' * 900}" for code in range(1000)))
    assert (len(errors), errors[-1].code, len(errors[-1].text)) == (xids.MAX_XIDS, 999, xids.MAX_TEXT)


def test_the_probe_keeps_slices_fatal_lines_and_switches_apart(node):
    lines = [
        "4,1,1,-;NVRM: Xid (PCI:0000:8f:00 GPU-I:13 GPU-CI:01): 31, MMU fault",
        "4,2,2,-;NVRM: Xid (PCI:0000:8f:00): 145, RLW Fatal",
        "4,3,3,-;NVRM: Xid (PCI:0000:8f:00): 145, RLW Nonfatal",
        "3,4,4,-;nvidia-nvswitch2: SXid (PCI:0000:c1:00.0): 24007, Fatal, Link 9",
        "3,5,5,-;nvidia-nvswitch2: SXid (PCI:0000:c1:00.0): 24007, Severity 1 Engine instance 09",
        "11,6,6,-;nvidia-nvswitch2: SXid (PCI:0000:c1:00.0): 23001, Fatal, from user space",
    ]
    node.write("dev/kmsg", "\n".join(lines))
    report = node.probe()
    assert [(x.code, x.gpu_instance, x.is_fatal) for x in report.xids] == [
        (31, 13, None),
        (145, None, True),
        (145, None, False),
    ]
    assert [(x.pci_address, x.code, x.count, x.text) for x in report.sxids] == [
        ("0000:c1:00.0", 24007, 1, "Fatal, Link 9")
    ]


def test_the_probe_reports_the_errors_that_have_no_xid(node):
    lines = [
        f"4,1,1,-;NVRM: GPU {CARD}: RmInitAdapter failed! (0x23:0x65:1426)",
        f"4,2,2,-;NVRM: GPU {CARD}: rm_init_adapter failed, device minor number 0",
        "[ 3.0] amdgpu 0000:05:00.0: amdgpu: 1 uncorrectable hardware errors detected in umc block",
    ]
    node.write("dev/kmsg", "\n".join(lines))
    errors = [(error.pci_address, error.kind, error.count) for error in node.probe().driver_errors]
    assert errors == [(CARD, "init-failed", 1), ("0000:05:00.0", "uncorrectable", 1)]
