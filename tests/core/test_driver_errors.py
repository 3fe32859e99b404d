"""The kernel log's errors that have no Xid, and the Xid whose line names a recovery."""

import dataclasses

import pytest

from gpu_probe import wire
from gpu_probe.kmsg import xids as kmsg
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.core import build, racks

ADDRESS = "0000:88:00.0"  # This is the last card of a node.
WONT_START = f"NVRM: GPU {ADDRESS}: RmInitAdapter failed! (0x23:0x65:1426)"


def with_log(*lines, age=60, priority=4):
    facts = racks.rack(1)
    tally = kmsg.tally(f"{priority},1,0,-;{line}" for line in lines)
    report = racks.report(facts)
    report.xids, report.driver_errors = tally.report(age), tally.report_driver_errors(age)
    return facts


def found(facts, code="driver-error"):
    """Returns the findings of one code, whose severities and remedies must survive --redact."""
    plain, redacted = (
        [finding for finding in racks.audited(each).findings if finding.code == code]
        for each in (facts, redaction.redact(facts, pseudonyms.Pseudonyms(b"key")))
    )
    assert [(each.severity, each.remedy) for each in plain] == [(each.severity, each.remedy) for each in redacted]
    return plain


def test_a_card_that_the_driver_cannot_start_is_critical_with_its_line():
    facts = with_log(WONT_START, WONT_START)
    del racks.report(facts).devices[-1]
    [finding] = found(facts)
    assert (finding.severity, finding.device) == ("critical", ADDRESS)
    assert finding.evidence.startswith("2 times")
    assert finding.evidence.endswith("RmInitAdapter failed! (0x23:0x65:1426)")
    assert "power-cycle" in finding.remedy
    assert {each.remedy for each in racks.audited(facts).findings if each.severity == "critical"} == {finding.remedy}


def test_a_card_that_has_started_since_is_not_faulty():
    assert [each.severity for each in found(with_log(WONT_START))] == ["info"]


@pytest.mark.parametrize(("age", "severity"), [(5, "critical"), (86400, "info")])
def test_while_the_driver_is_away_only_a_fresh_failure_counts(age, severity):
    facts = with_log(WONT_START, age=age)
    racks.report(facts).devices, racks.report(facts).sources = [], [wire.Source("nvml", "failed")]
    assert [each.severity for each in found(facts)] == [severity]


@pytest.mark.parametrize(
    ("text", "age", "severities"),
    [
        ("{3}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!", 60, ["critical"]),
        ("amdgpu: {1}socket: 0, die: 2, 1 new uncorrectable hardware errors detected in umc block", 60, ["critical"]),
        ("amdgpu: 2 uncorrectable hardware errors detected in gfx block", 8 * 86400, ["warning"]),
        ("amdgpu: 0 uncorrectable hardware errors detected in umc block", 60, []),
        ("amdgpu: 5 correctable hardware errors detected in umc block", 60, []),
        ("amdgpu: for process uncorrectable hardware error", 60, []),
    ],
)
def test_only_amds_uncorrectable_errors_are_faults(text, age, severities):
    facts = with_log(f"amdgpu {ADDRESS}: {text}", age=age)
    assert [each.severity for each in found(facts)] == severities


def test_a_line_from_user_space_is_no_driver_error():
    assert found(with_log(WONT_START, priority=12)) == []


def test_a_window_keeps_an_error_when_a_later_read_of_the_log_fails():
    probe = build.window(racks.report(with_log(WONT_START)), racks.report(racks.rack(1)))
    assert [error.kind for error in probe.report.driver_errors] == ["init-failed"]


def advice(before, after, padding=""):
    return f"NVRM: Xid (PCI:{ADDRESS}): 154, {padding}GPU recovery action changed from {before} to {after}"


NONE, RESET, REBOOT = "0x0 (None)", "0x1 (GPU Reset Required)", "0x2 (Node Reboot Required)"


@pytest.mark.parametrize(
    ("lines", "action_now", "severity", "remedy"),
    [
        ([advice(NONE, RESET)], None, "critical", "Drain the node, then reset"),
        ([advice(RESET, REBOOT, "x " * 200)], None, "critical", "Drain and reboot"),
        ([advice(NONE, RESET), advice(RESET, NONE)], None, "info", "Nothing"),
        ([advice(NONE, RESET)], "none", "info", "Nothing"),
    ],
)
def test_xid_154_follows_its_latest_line_unless_the_driver_says_otherwise(lines, action_now, severity, remedy):
    facts = with_log(*lines)
    devices = racks.report(facts).devices
    devices[-1] = dataclasses.replace(devices[-1], health=wire.Health(recovery_action=action_now))
    [finding] = found(facts, "xid")
    assert (finding.severity, finding.remedy[: len(remedy)]) == (severity, remedy)


@pytest.mark.parametrize(("code", "severity"), [(175, "critical"), (163, "warning"), (162, "info"), (171, "info")])
def test_the_newest_xids_have_their_own_severities(code, severity):
    assert [each.severity for each in found(with_log(f"NVRM: Xid (PCI:{ADDRESS}): {code}, x"), "xid")] == [severity]
