"""`jobs`, as a user runs it."""

import json

import pytest

from kubectl_gpu_top.cli import main
from kubectl_gpu_top.collect import feeds
from kubectl_gpu_top.core.answers import names, selection
from kubectl_gpu_top.core.facts import selectors
from kubectl_gpu_top.files import snapshots
from kubectl_gpu_top.tui import frames, tabs
from tests.alerts.conftest import hook  # noqa: F401
from tests.core import build
from tests.core.training import IDLE, WORK, job, one_odd


@pytest.fixture
def jobs(tmp_path, capsys):
    def run(*arguments, doings=None, status=0):
        snapshots.save(job(doings or one_odd(IDLE)), str(path := tmp_path / "job.json"))
        assert main.run(["jobs", "--from", str(path), *map(str, arguments)]) == status
        return capsys.readouterr()

    return run


def test_a_row_for_each_job_and_with_a_name_for_each_rank(jobs):
    shown = jobs()
    assert " ".join(shown.out.splitlines()[1].split()).startswith(
        "ml train Job 2 8 88% 17% 100% $55.04 stalled rank 5 on node-1/1 15s 7 of 8 GPUs spin"
    )
    assert "--duration 5m" in shown.err
    assert [line.split()[0] for line in jobs("train").out.splitlines() if " yes " in line] == ["5"]
    document = json.loads(jobs("train", "-o", "json").out)
    assert (len(document["ranks"]), document["jobs"][0]["verdict"]) == (8, "stalled")


def test_a_name_that_matches_nothing_suggests_the_nearest(jobs):
    assert "Did you mean train?" in jobs("trian", status=1).err


@pytest.mark.parametrize(("least", "status"), [("stalled", 0), ("straggler", 4), ("idle", 4)])
def test_fail_on_takes_a_verdict_or_a_worse_one(jobs, least, status):
    assert "straggler" in jobs("--fail-on", least, doings=one_odd(WORK.but(clock=900), WORK), status=status).out


def test_a_stall_is_posted_once_though_it_pauses(jobs, hook, tmp_path):  # noqa: F811
    flags = ("--webhook", hook.url, "--state", tmp_path / "state")
    said = [
        jobs(*flags, doings=doings).err for doings in (None, one_odd(IDLE.but(written=1e9)), None, [WORK] * 8, None)
    ]
    assert ["Alert posted" in each for each in said] == [True, False, False, False, False]


def test_only_the_nodes_of_the_chosen_job_are_probed():
    facts = job([WORK] * 8)
    facts.nodes.append(build.node("other"))
    facts.pods.append(build.pod("ml/other", {build.GPU: 1}, "other"))
    facts.pods[0].metadata.labels["role"] = "first"
    for chosen in ({"job": (names.parse("train"),)}, {"selector": selectors.Selector("role=first")}):
        kept = selection.Selection(whole_jobs=True, **chosen).narrow_to_used_nodes(facts)
        assert [node.metadata.name for node in kept.nodes] == ["node-0", "node-1"]


def test_the_live_view_gathers_a_window_from_its_frames():
    feed, builder = feeds.Replay(job(one_odd(IDLE), seconds=40)), frames.Builder(selection.Selection())
    [*_, last] = (builder.build(feed.latest()) for _ in range(9))
    assert {"stalled", "2m", "rank 5 on node-1/1"} <= set(last.page(tabs.JOBS).lines()[0].cells)


@pytest.mark.parametrize(("odd", "verdict"), [(IDLE, "unknown"), (IDLE.but(state="stopped"), "stalled")])
def test_the_live_view_says_stalled_before_two_minutes_only_for_a_hard_fault(odd, verdict):
    feed, builder = feeds.Replay(job(one_odd(odd), seconds=30)), frames.Builder(selection.Selection())
    [*_, last] = (builder.build(feed.latest()) for _ in range(9))
    assert verdict in last.page(tabs.JOBS).lines()[0].cells
