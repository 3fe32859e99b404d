"""What is posted as troubles come, last, flap and go."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers.alerts import memory, state
from tests.alerts import due
from tests.alerts.scenes import cool, hot, idle, stalled, unread, well
from tests.core import build
from tests.core.training import IDLE, WORK, job

DATA = Path(__file__).parents[1] / "data"
DAY = 24 * 60
RATE = ("--hourly-rate", "2")
TROUBLES = [("report", stalled), ("jobs", stalled), ("waste", idle), ("audit", hot)]


def very_hot():
    return hot("hw_thermal")


def test_a_report_posts_an_item_once_it_has_lasted_half_an_hour_and_once_it_is_resolved(clock):
    told = [clock.told("report", minute, idle()) for minute in (0, 29, 30, 60)]
    told += [clock.told("report", minute, well()) for minute in (70, 90, 120)]
    assert told == [[], [], ["+Job ml/train (waste)"], [], [], ["-Job ml/train (waste)"], []]


@pytest.mark.parametrize(("command", "trouble"), TROUBLES)
def test_what_is_urgent_and_what_the_other_commands_find_is_posted_at_once(clock, command, trouble):
    assert clock.story(command, [trouble, trouble, cool, cool]) == ["+", "", "-", ""]


def test_without_a_state_everything_is_posted_and_nothing_has_a_past(clock, hook):
    assert clock.told("report", 0, idle(), keeps=False) == ["+Job ml/train (waste)"]
    assert hook.bodies[0]["entries"][0]["first_seen"] is hook.bodies[0]["items"][0]["first_seen"] is None


@pytest.mark.parametrize(
    ("command", "trouble", "every", "posts"),
    [
        ("report", hot, 10, ""),
        ("report", hot, 60, ""),
        ("audit", hot, 10, "+"),
        ("audit", hot, 60, "+-"),
        ("waste", idle, 360, "+-"),
        ("report", stalled, 10, "+"),
        ("report", stalled, 60, "+-+"),
        ("audit", very_hot, 360, "+-+"),
    ],
)
def test_what_flaps_falls_quiet(clock, command, trouble, every, posts):
    assert "".join(clock.story(command, [trouble, cool] * 5, every=every)) == posts


def test_what_flapped_is_posted_when_it_stays_and_resolved_after_a_day(clock):
    assert clock.story("audit", [hot, cool, hot, hot, cool]) == ["+", "-", "", "+", ""]
    assert clock.told("audit", DAY + 180, cool()) == ["-throttled on node-0, device 0"]
    assert clock.told("audit", DAY + 190, hot()) == ["+throttled on node-0, device 0"]


def test_a_severity_that_goes_back_and_forth_is_posted_once_each(clock):
    assert clock.story("audit", [hot, very_hot] * 2) == ["+", "+", "", ""]


def test_an_item_that_was_never_posted_is_not_resolved(clock):
    assert clock.story("report", [idle, well, well]) == ["", "", ""]


@pytest.mark.parametrize(("command", "trouble"), TROUBLES)
def test_nothing_is_resolved_on_nodes_that_were_not_read(clock, command, trouble):
    flags = ("--ignore", "node-not-probed") if command == "audit" else ()
    assert clock.story(command, [trouble, unread, unread, trouble, cool], *flags) == ["+", "", "", "", "-"]


def test_a_report_resolves_no_fault_whose_check_could_not_run(clock):
    def faulty(health):
        facts = well()
        facts.probes["node-0"].report.devices[0].health = health
        return lambda: facts

    healths = [wire.Health(ecc_uncorrected=2), None, wire.Health(ecc_uncorrected=0)]
    assert clock.story("report", map(faulty, healths)) == ["+", "", "-"]


def test_one_reading_resolves_neither_waste_nor_a_stall(clock):
    def glance():
        facts = idle()
        for probe in facts.probes.values():
            probe.earlier = []
        return facts

    assert clock.story("report", [idle, idle, glance, stalled, glance, well]) == ["", "+", "", "+", "", "--"]


def test_a_failed_post_loses_neither_the_time_nor_the_alert_nor_the_resolution(clock, hook):
    for minute, scene, title in ((0, stalled, "+Job ml/train (stalled)"), (60, well, "-Job ml/train (stalled)")):
        hook.replies = [(403, {})]
        clock.run("report", minute, scene())
        assert clock.status == 5
        assert clock.told("report", minute + 5, scene()) == [title]
    assert hook.bodies[0]["resolved"][0]["first_seen"] == build.NOW.isoformat().replace("+00:00", "Z")


def test_an_item_says_since_when_it_is_there_and_what_it_has_cost_without_a_webhook(clock):
    def past(minute, facts):
        [item] = clock.run("report", minute, facts, *RATE, posts=False)["items"]
        since = (clock.run("report", minute, facts, *RATE, posts=False)["items"][0]["first_seen"] or "")[:16]
        return since, item["cost_so_far"], item["monthly_cost"]

    start, later = (f"{build.NOW + timedelta(minutes=minute):%Y-%m-%dT%H:%M}" for minute in (0, DAY + 120))
    assert past(0, idle()) == (start, None, None)
    assert past(90, idle()) == (start, 24, None)
    assert past(DAY, idle()) == (start, 16 * 24, 16 * 720)
    clock.run("report", DAY + 60, well(), *RATE, posts=False)
    assert past(DAY + 120, idle()) == (later, None, None)


def test_a_time_that_nobody_saw_costs_nothing(clock):
    for minute, scene in ((0, idle), (60, idle), (120, unread), (180, idle)):
        items = clock.run("report", minute, scene(), *RATE, posts=False)["items"]
    assert items[0]["cost_so_far"] == 16


def test_a_new_webhook_starts_from_what_was_seen_without_one(clock):
    clock.run("report", 0, idle(), posts=False)
    assert clock.told("report", 30, idle()) == ["+Job ml/train (waste)"]


def test_a_snapshot_from_the_future_holds_back_no_later_alert_and_adds_no_cost(clock):
    in_a_century = 36_500 * DAY
    assert clock.told("report", in_a_century, idle(), *RATE) == []
    [item] = clock.run("report", 0, idle(), *RATE)["items"]
    assert item["cost_so_far"] is None
    assert clock.told("report", 30, idle(), *RATE) == ["+Job ml/train (waste)"]
    assert clock.told("report", 60, well(), *RATE) == ["-Job ml/train (waste)"]


def test_an_older_or_repeated_snapshot_changes_nothing(clock):
    assert clock.story("report", [stalled, stalled]) == ["+", ""]
    stored = clock.state.read_text()
    assert clock.told("report", 60, stalled()) == clock.told("report", -600, well()) == []
    assert "a later run" in clock.said.err
    assert clock.state.read_text() == stored
    assert clock.told("report", 120, well()) == ["-Job ml/train (stalled)"]
    assert clock.told("report", 60, stalled()) == []


@pytest.mark.parametrize(
    ("command", "trouble", "flags", "first"),
    [
        ("waste", idle, (), "kubectl gpu-top describe pod -n ml train-0"),
        ("audit", idle, ("--alert-on", "info"), "kubectl gpu-top describe pod -n ml train-0"),
        ("jobs", stalled, (), "kubectl gpu-top jobs train -n ml"),
        ("report", stalled, (), "kubectl"),
    ],
)
def test_an_entry_is_a_workload_with_its_owner_and_first_command(clock, hook, command, trouble, flags, first):
    facts = trouble()
    facts.pods[0].metadata.labels["team"] = "vision"
    clock.run(command, 0, facts, "--owner-label", "team", *flags, keeps=False)
    [entry] = [each for each in hook.bodies[0]["entries"] if "ml/train" in each["title"]]
    assert (entry["owner"], entry["command"][: len(first)]) == ("vision", first)
    assert len(entry["indexes"]) == (8 if trouble is idle else 1)
    clock.run(command, 0, facts, "--owner-label", "team", "--webhook-format", "slack", *flags, keeps=False)
    assert json.dumps(hook.bodies).count(f"Owner: vision.\\nRun: {entry['command']}") == 1


def test_a_new_pod_of_a_workload_is_no_news_but_twice_the_waste_is(clock):
    def renewed():
        return job([IDLE] * 8, per_pod=2)

    def smaller():
        return job([IDLE] * 2)

    assert clock.story("waste", [smaller, idle, renewed, smaller]) == ["+", "+", "", ""]


@pytest.mark.parametrize(("command", "trouble"), [("report", idle), ("waste", idle), ("audit", hot), ("report", hot)])
def test_a_snoozed_item_is_posted_when_the_snooze_ends(clock, command, trouble):
    def snoozed():
        facts = trouble()
        for each in facts.pods if trouble is idle else facts.nodes:
            each.metadata.annotations["gpu-top/snooze-until"] = build.at(90 * 60)
        return facts

    assert clock.story(command, [snoozed] * 4) == ["", "", "+", ""]


def test_slack_names_what_is_resolved_and_the_next_run_names_the_rest(clock, hook):
    def all_cards(reasons):
        facts = job([WORK] * 24)
        for probe in facts.probes.values():
            for card in probe.report.devices:
                card.health = wire.Health(throttle_reasons=reasons)
        return facts

    named = []
    for minute, reasons in ((0, ["sw_thermal"]), (1, ["sw_thermal"]), (60, []), (61, []), (62, [])):
        clock.run("audit", minute, all_cards(reasons), "--webhook-format", "slack", "--cluster-name", "east")
        named.append(json.dumps(hook.bodies).count("Resolved: throttled on node-"))
        assert all("on east" in body["text"] for body in hook.bodies)
    assert named == [0, 0, 20, 4, 0]


def test_a_redacted_state_and_its_resolutions_name_nobody(clock, hook, monkeypatch):
    monkeypatch.setenv("GPU_TOP_REDACT_KEY", "k" * 32)
    [posted] = clock.told("report", 0, stalled(), "--redact")
    stored = clock.state.read_text()
    assert clock.told("report", 60, well(), "--redact") == ["-" + posted[1:]]
    assert "train" not in stored + json.dumps(hook.bodies)


def test_a_faults_owner_is_found_by_its_nodes_label_under_redaction(clock, hook):
    facts = hot()
    facts.nodes[0].metadata.labels["rack-team"] = "infra"
    clock.run("audit", 0, facts, "--redact", "--owner-label", "rack-team", keeps=False)
    assert hook.bodies[0]["entries"][0]["owner"] not in (None, "infra")


def test_namesakes_have_an_entry_and_a_record_each():
    run = due.run([memory.Notice(identity="0" * 16, grades=["stalled"]) for _ in range(3)])
    assert len(run.news(waits=False)) == len(run.memory.records) == 3


def test_the_state_forgets_what_is_over_and_questions_that_nobody_asks(clock):
    clock.story("jobs", [stalled])
    clock.story("report", [stalled, well])
    clock.run("report", 61 * DAY, well())
    [remembered] = state.decode(clock.state.read_bytes(), "state").values()
    assert remembered.records == {}


@pytest.mark.parametrize("name", ["alert-state-v1-of-three-commands.json", "alert-state-v2.json"])
def test_a_stored_state_repeats_nothing_and_resolves_by_name(clock, name):
    shutil.copy(DATA / name, clock.state)
    for command, trouble in TROUBLES[1:]:
        assert clock.story(command, [trouble, trouble, cool]) == ["", "", "-"]
        assert clock.hook.bodies[0]["resolved"][0]["title"] in ("Job ml/train", "throttled on node-0, device 0")


def test_what_version_1_posted_and_is_gone_has_no_name_to_be_resolved_by(clock):
    shutil.copy(DATA / "alert-state-v1-of-three-commands.json", clock.state)
    assert clock.story("waste", [well, well, idle]) == ["", "", "+"]
