import itertools
import json
import re
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import findings
from kubectl_gpu_top.core.answers.alerts import memory, state
from kubectl_gpu_top.core.facts import snapshot
from kubectl_gpu_top.files import snapshots
from tests.core import build

VERSION_1 = Path(__file__).parents[1] / "data" / "alert-state-v1.json"


@pytest.fixture
def audit(gpu_top, hook, tmp_path):
    """Audits one node every other day, and gives the codes that were posted as news."""
    times = (build.NOW + timedelta(days=days) for days in itertools.count(step=2))

    def run(reported, *arguments, **fields):
        snapshots.save(build.facts(reported, taken_at=next(times), **fields), str(tmp_path / "now.json"))
        hook.bodies.clear()
        done = gpu_top("audit", "--from", "now.json", "--webhook", hook.url, "--state", "state.json", *arguments)
        assert "lert posted" in done.stderr
        return [each["code"] for body in hook.bodies for each in body["findings"]]

    return run


def intruded(mib=1000):
    return build.report([build.card(), build.card(build.B, 1)], [build.reading(build.A, build.process(None, mib))])


def test_a_finding_is_posted_again_only_after_it_was_seen_to_be_resolved(audit):
    assert audit(intruded()) == ["host-process"]
    assert audit(snapshot.Probe(problem=errors.Problem("timed out"))) == ["node-not-probed"]
    assert audit(intruded(2000)) == []
    assert audit(build.report([build.card(), build.card(build.B, 1)])) == []
    assert audit(intruded()) == ["host-process"]


def test_what_slack_has_no_room_for_is_posted_by_the_next_run(gpu_top, hook, tmp_path):
    cards = [build.card(f"GPU-{index}", index) for index in range(30)]
    readings = [build.reading(card.id, build.process(None, 1000)) for card in cards]
    snapshots.save(build.facts(build.report(cards, readings)), str(tmp_path / "now.json"))
    arguments = ("--webhook", hook.url, "--webhook-format", "slack", "--state", "state.json")
    for _ in range(3):
        gpu_top("audit", "--from", "now.json", *arguments)
    devices = [re.findall(r"host-process on node-1, device (\d+)", json.dumps(body)) for body in hook.bodies]
    assert len(devices) == 2
    assert sorted(map(int, devices[0] + devices[1])) == list(range(30))


def test_contexts_and_selections_are_kept_apart(audit):
    assert audit(intruded(), context="a") == audit(intruded(), context="b") == ["host-process"]
    assert audit(intruded(), "-n", "ml", context="a") == []
    assert audit(intruded(), context="a") == []


def with_health(*healths, kmsg="ok", logged=(), processes=()):
    """A node with a card for each health reading. `logged` are Xids on the first card, and `processes` run there."""
    cards = [build.card(f"GPU-{index}", index) for index in range(len(healths))]
    for card, health in zip(cards, healths, strict=True):
        card.health, card.pci_address = health, f"0000:0{card.index}:00.0"
    reading = build.reading("GPU-0", *processes or ())
    reading.processes = None if processes is None else reading.processes
    report = build.report(cards, [reading], xids=[wire.Xid(cards[0].pci_address, code) for code in logged])
    report.sources.append(wire.Source("kmsg", kmsg))
    return report


GOOD, BAD = wire.Health(ecc_uncorrected=0), wire.Health(ecc_uncorrected=2)
# Each code has a node with the finding, and one on which its check can't run.
BLIND_RUNS = {
    "xid": (with_health(GOOD, logged=[79]), with_health(GOOD, kmsg="timeout")),
    "ecc": (with_health(BAD), with_health(None)),
    "host-process": (with_health(GOOD, processes=[build.process(None)]), with_health(GOOD, processes=None)),
}


def as_released(path):
    """Rewrites a state as the release wrote it, with only a severity for each finding."""
    [(scope, remembered)] = state.decode(path.read_bytes(), "state").items()
    [(identity, record)] = remembered.records.items()
    [level] = [memory.digest(each) for each in findings.SEVERITIES if memory.grade(each) in record.posted]
    scopes = {scope: {memory.digest("node-1"): {identity: level}}}
    path.write_text(json.dumps({"format": state.FORMAT, "version": 1, "scopes": scopes}))


@pytest.mark.parametrize(
    ("code", "is_stored"), [*((code, False) for code in BLIND_RUNS), ("xid", True), ("host-process", True)]
)
def test_a_check_that_could_not_run_resolves_no_alert(audit, tmp_path, code, is_stored):
    faulty, blind = BLIND_RUNS[code]
    assert audit(faulty) == [code]
    if is_stored:
        as_released(tmp_path / "state.json")
    assert audit(blind) == audit(faulty) == audit(with_health(GOOD)) == []
    assert audit(faulty) == [code]


def test_a_stored_entry_gets_its_check_when_its_finding_is_next_seen(audit, tmp_path):
    faulty, blind = BLIND_RUNS["ecc"]
    assert audit(faulty) == ["ecc"]
    as_released(tmp_path / "state.json")
    assert audit(faulty) == audit(blind) == audit(faulty) == []


def test_other_cards_and_checks_that_could_not_run_keep_no_alert(audit):
    assert audit(with_health(BAD, None)) == ["ecc"]
    assert audit(with_health(GOOD, None, kmsg="timeout")) == []
    assert audit(with_health(BAD, None)) == ["ecc"]


def test_a_change_of_severity_is_news(audit):
    warm, hot = (with_health(wire.Health(throttle_reasons=[reason])) for reason in ("sw_thermal", "hw_thermal"))
    assert (audit(warm), audit(hot), audit(hot)) == (["throttled"], ["throttled"], [])


def test_a_state_of_version_1_is_still_understood(audit, tmp_path):
    shutil.copy(VERSION_1, tmp_path / "state.json")
    assert audit(intruded()) == []


@pytest.mark.parametrize(
    "content", ['{"a": 1}', '{"format": "gpu-top-alert-st', json.dumps({"format": state.FORMAT, "version": 3})]
)
def test_a_foreign_damaged_or_newer_state_is_an_error_that_overwrites_nothing(gpu_top, hook, tmp_path, content):
    (tmp_path / "state.json").write_text(content)
    done = gpu_top("audit", "--demo", "--webhook", hook.url, "--state", "state.json")
    assert (done.returncode, hook.bodies, (tmp_path / "state.json").read_text()) == (1, [], content)
    assert "alert state" in done.stderr


def test_a_state_with_redaction_needs_a_fixed_key(gpu_top, hook):
    done = gpu_top("audit", "--demo", "--redact", "--webhook", hook.url, "--state", "state.json")
    assert done.returncode == 2
    assert "GPU_TOP_REDACT_KEY" in done.stderr


def test_a_state_that_knew_no_webhooks_repeats_nothing(gpu_top, hook, tmp_path):
    shutil.copy(VERSION_1.with_name("alert-state-v1-without-webhooks.json"), tmp_path / "state.json")
    flags = ("--from", VERSION_1.with_name("snapshot-v1.json"), "--webhook", hook.url, "--state", "state.json")
    for command in ["audit --expect gpus=8 --alert-on critical", "waste --util-threshold 100"] * 2:
        assert "No alert posted" in gpu_top(*command.split(), *flags).stderr
    assert "3 unchanged" in gpu_top("audit", "--expect=gpus=8", "--alert-on=critical", *flags).stderr


def test_a_finding_of_an_inherited_state_alerts_again_when_it_returns(audit, tmp_path):
    shutil.copy(VERSION_1, tmp_path / "state.json")
    clean = build.report([build.card(), build.card(build.B, 1)])
    assert audit(clean) == audit(clean) == []
    assert audit(intruded()) == ["host-process"]


def test_webhooks_that_share_a_state_each_get_their_alert(audit, hook):
    other = ("--webhook", hook.url + "/other")
    assert audit(intruded()) == audit(intruded(), *other) == ["host-process"]
    assert audit(intruded()) == audit(intruded(), *other) == []


def test_a_run_without_expectations_does_not_resolve_them(audit):
    assert "expectation" in audit(intruded(), "--expect", "gpus=8")
    audit(intruded())
    assert audit(intruded(), "--expect", "gpus=8") == []


def test_a_named_job_is_posted_once(gpu_top, hook):
    for _ in range(2):
        assert gpu_top("jobs", "distill", "--demo", "--webhook", hook.url, "--state", "state.json").returncode == 0
    assert [job["name"] for body in hook.bodies for job in body["jobs"]] == ["distill"]


def test_exporting_the_inventory_posts_nothing(gpu_top, hook):
    done = gpu_top("audit", "--demo", "--inventory", "-o", "csv", env={"GPU_TOP_WEBHOOK": hook.url})
    assert (done.returncode, hook.bodies) == (0, [])
