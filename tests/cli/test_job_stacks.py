"""`jobs --stacks`, as a user runs it."""

import json

import pytest

from kubectl_gpu_top.cli import main
from kubectl_gpu_top.files import snapshots
from tests.core import stacked, training
from tests.core.stacked import BARRIER, STARVES, UNREAD, WAITS
from tests.core.training import IDLE, SPIN, WORK, one_odd


@pytest.fixture
def run(tmp_path, capsys):
    def run(facts, *arguments, status=0):
        snapshots.save(facts, str(path := tmp_path / "job.json"))
        assert main.run(["jobs", "--from", str(path), *arguments]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def judge(run):
    return lambda facts, *more: json.loads(run(facts, "--stacks", "-o", "json", *more).out)["jobs"][0]


def job(places, doings=None, **shape):
    return stacked.add(training.job(doings or [SPIN] * len(places), **shape), places)


def suspects(judged):
    return [suspect["rank"] for suspect in judged["suspects"]]


def test_ranks_are_grouped_by_place_and_a_loader_shows_the_real_line(judge):
    judged = judge(job(one_odd(STARVES, WAITS, 17, 64), one_odd(IDLE, SPIN, 17, 64)))
    assert judged["evidence"].endswith(
        "63 ranks at train.py:146 backward; rank 17 at train.py:139 __next__; "
        "rank 17 at data.py:30 __getitem__, in its loader"
    )
    assert [(group["role"], group["count"]) for group in judged["stacks"]] == [
        *(("main", 63), ("main", 1), ("loader", 63), ("loader", 1))
    ]
    loader = judged["stacks"][-1]
    assert (loader["ranks"], loader["pods"], loader["moving"]) == ([17], ["train-4"], False)
    assert loader["frames"][0] == {"file": "/app/data.py", "function": "__getitem__", "line": 30}


def test_stacks_name_the_odd_rank_where_every_card_spins(judge):
    judged = judge(job(one_odd(BARRIER, WAITS)))
    assert (judged["verdict"], suspects(judged)) == ("stalled", [5])
    assert "train.py:155 barrier" in judged["suspects"][0]["evidence"]
    assert "loader" not in judged["evidence"]


def test_the_odd_rank_is_found_among_pipeline_stages(judge):
    stages = [WAITS.but(main=stacked.calling(200 + number // 8)) for number in range(32)]
    stages[20] = BARRIER
    assert suspects(judge(job(stages))) == [20]


@pytest.mark.parametrize(
    "places",
    [
        pytest.param([BARRIER] * 8 + [WAITS] * 56, id="one stage differs"),
        pytest.param([BARRIER, *[WAITS] * 6, STARVES], id="the first and the last stage differ"),
        pytest.param([BARRIER, WAITS], id="there is no majority"),
        pytest.param([BARRIER, UNREAD, *[WAITS] * 6], id="a rank was not read"),
        pytest.param(one_odd(BARRIER, WAITS.but(moving=True)), id="the others move"),
        pytest.param([WAITS] * 8, id="all are at one place"),
    ],
)
def test_no_rank_is_named_without_good_reason(judge, places):
    judged = judge(job(places))
    assert (judged["verdict"], suspects(judged)) == ("stalled", [])


def test_stacks_do_not_overrule_the_cards(judge):
    assert suspects(judge(job(one_odd(BARRIER, WAITS, at=1), one_odd(IDLE, at=5)))) == [5]


@pytest.mark.parametrize(("doings", "verdict"), [([WORK] * 8, "working"), (one_odd(IDLE.but(written=1e9)), "unknown")])
def test_stacks_never_make_a_job_stalled(judge, doings, verdict):
    judged = judge(job(one_odd(BARRIER, WAITS), doings))
    assert (judged["verdict"], suspects(judged)) == (verdict, [])


def test_one_line_with_two_innermost_calls_is_two_places_that_read_differently(judge):
    hooked = WAITS.but(main=[stacked.library("hooks.py", "reduce", 7), *WAITS.main])
    assert "rank 5 at train.py:146 backward (hooks.py:7 reduce)" in judge(job(one_odd(hooked, WAITS)))["evidence"]


def test_unknown_ranks_have_their_reason(judge, run):
    facts = job(one_odd(UNREAD, WAITS, at=1))
    facts.probes["node-1"].report.stacks = None
    unknown = {group["reason"]: group["ranks"] for group in judge(facts)["stacks"] if not group["frames"]}
    assert unknown == {"it is not Python": [1], "its stack was not read": [4, 5, 6, 7]}
    assert "unknown: it is not Python" in run(facts, "--stacks").out


def test_redaction_replaces_the_names_and_keeps_the_groups(judge):
    facts = job(one_odd(STARVES, WAITS))
    real, redacted = judge(facts), judge(facts, "--redact")
    assert [group["ranks"] for group in redacted["stacks"]] == [group["ranks"] for group in real["stacks"]]
    assert suspects(redacted) == suspects(real) == [5]
    assert not [word for word in ("train.py", "data.py", "backward", "/app") if word in json.dumps(redacted)]


def test_the_table_has_whole_stacks_only_with_a_name_or_wide(run):
    facts = job(one_odd(STARVES, WAITS))
    short = " ".join(run(facts, "--stacks").out.split())
    assert "0-4,6-7 main no train.py:146 backward" in short
    assert "<module>" not in short
    assert all("<module>" in run(facts, "--stacks", *more).out for more in (["train"], ["-o", "wide"]))
    assert len(json.loads(run(facts, "train", "--stacks", "-o", "json").out)["ranks"]) == 8


def test_a_stalled_jobs_remedy_has_the_command_until_it_was_run(run):
    facts = job(one_odd(STARVES, WAITS), one_odd(IDLE))
    before, after = run(facts).err, run(facts, "--stacks").err
    assert "kubectl gpu-top jobs train -n ml --stacks" in before
    assert "--stacks" not in after


def test_a_snapshot_without_stacks_is_refused(run):
    assert "this snapshot has no stacks" in run(training.job([SPIN] * 4), "--stacks", status=1).err


@pytest.mark.parametrize("source", ["--exec", "--api-only"])
def test_a_source_without_probes_is_refused(source, capsys):
    assert main.run(["jobs", "--stacks", source]) == 2
    assert "--stacks needs a probe" in capsys.readouterr().err
