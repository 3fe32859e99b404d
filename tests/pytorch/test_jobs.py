"""What `jobs` says of real PyTorch jobs, from their cards and processes and from their stacks."""

import re

import pytest

from tests.pytorch import scenarios as planted
from tests.pytorch.harness import RANKS, Place

pytestmark = [pytest.mark.build, pytest.mark.xdist_group("pytorch"), pytest.mark.timeout(900)]

QUIET_HANGS = (planted.LOCK, planted.LOADER, planted.RETRY, planted.STOPPED, planted.LOGGER)
MISMATCHES = (planted.FEWER_BATCHES, planted.SKIPPED)
DOING = {
    planted.POLL: "computing",
    planted.REREAD: "reading",
    planted.CHECKPOINT: "writing",
    planted.UPLOAD: "transferring",
    planted.MAPPED: "reading",
    planted.CARD_EVALUATION: "computing",
    planted.CPU_EVALUATION: "computing",
}
with_and_without_stacks = pytest.mark.parametrize("stacks", [False, True], ids=["plain", "stacks"])


def for_each(*scenarios):
    return pytest.mark.parametrize("scenario", scenarios, ids=lambda scenario: scenario.name)


def suspects(job, *fields):
    return [tuple(suspect[field] for field in fields) for suspect in job["suspects"]]


def main_stacks(job):
    return {rank: stack for stack in job["stacks"] if stack["role"] == "main" for rank in stack["ranks"]}


@with_and_without_stacks
@for_each(*QUIET_HANGS, planted.TORCHRUN)
def test_a_rank_that_hangs_is_the_only_suspect_of_a_stalled_job(look_at, scenario, stacks):
    look = look_at(scenario, stacks)
    assert look.later["verdict"] == "stalled", look.later["evidence"]
    assert suspects(look.later, "rank", "uuid") == [(2, look.ranks[2].uuid)]


@with_and_without_stacks
@for_each(*planted.LAUNCHES)
def test_the_suspect_is_found_with_its_own_pid_however_the_ranks_were_launched(look_at, scenario, stacks):
    look = look_at(scenario, stacks)
    culprit = look.ranks[2]
    assert look.later["verdict"] == "stalled", look.later["evidence"]
    assert suspects(look.later, "uuid", "container_pid") == [(culprit.uuid, culprit.container_pid)]


@with_and_without_stacks
def test_a_servers_retitled_workers_are_one_job_that_its_cards_do_not_make_stalled(look_at, stacks):
    job = look_at(planted.SERVER, stacks).later
    assert (job["gpus"], job["suspects"]) == (RANKS, [])
    assert job["verdict"] in ("idle", "unknown"), job["evidence"]


def test_a_stopped_rank_stalls_even_a_young_job(look_at):
    job = look_at(planted.STOPPED).live
    assert (job["verdict"], suspects(job, "rank")) == ("stalled", [(2,)])
    assert "stopped" in job["evidence"]


@for_each(*MISMATCHES)
def test_only_stacks_name_the_rank_whose_collectives_differ(look_at, scenario):
    plain, with_stacks = look_at(scenario).later, look_at(scenario, stacks=True).later
    assert (plain["verdict"], suspects(plain, "rank")) == ("stalled", [])
    assert "--stacks" in plain["remedy"]
    assert (with_stacks["verdict"], suspects(with_stacks, "rank")) == ("stalled", [(2,)])


@with_and_without_stacks
@for_each(*DOING)
def test_a_rank_that_gets_on_is_waited_for_and_raises_no_alarm(look_at, scenario, stacks):
    look = look_at(scenario, stacks)
    assert look.later["verdict"] == "unknown", look.later["evidence"]
    assert f"waiting for rank {scenario.odd_rank}," in look.later["evidence"]
    assert DOING[scenario] in look.later["evidence"]
    assert look.live["verdict"] in ("starting", "unknown")


@with_and_without_stacks
def test_training_is_working(look_at, stacks):
    look = look_at(planted.TRAINING, stacks)
    assert (look.live["verdict"], look.later["verdict"], look.later["suspects"]) == ("working", "working", [])


@for_each(*QUIET_HANGS, *MISMATCHES, *DOING, planted.TORCHRUN)
def test_stacks_show_the_odd_rank_at_its_line_and_the_others_together_at_theirs(look_at, scenario):
    stacks = main_stacks(look_at(scenario, stacks=True).live)
    others = [rank for rank in range(RANKS) if rank != scenario.odd_rank]
    odd, waiting = stacks[scenario.odd_rank], stacks[others[0]]
    assert (odd["ranks"], waiting["ranks"]) == ([scenario.odd_rank], others)
    assert scenario.place.is_in(odd["frames"]), odd
    assert scenario.others.is_in(waiting["frames"]), waiting
    assert waiting["moving"] is False


@for_each(planted.LOCK, *planted.LAUNCHES)
def test_a_hung_rank_has_the_stack_that_its_own_interpreter_gives(look_at, scenario):
    look = look_at(scenario, stacks=True)
    [stack] = [each for each in look.live["stacks"] if each["role"] == "main" and scenario.place.is_in(each["frames"])]
    shown = [{field: frame[field] for field in ("file", "function", "line")} for frame in stack["frames"]]
    assert (shown, stack["moving"]) == (look.ranks[2].frames, False)


def test_the_evidence_names_the_collective_and_not_its_decorator(look_at):
    assert re.search(r"rank 2 at train.py:\d+ barrier", look_at(planted.FEWER_BATCHES, stacks=True).later["evidence"])
    assert re.search(r"3 ranks at train.py:\d+ all_reduce", look_at(planted.SKIPPED, stacks=True).later["evidence"])


def test_a_blocked_loader_is_shown_at_the_line_that_blocks_it(look_at):
    loaders = [stack for stack in look_at(planted.LOADER, stacks=True).live["stacks"] if stack["role"] == "loader"]
    blocked = [(stack["ranks"], stack["moving"]) for stack in loaders if Place("shard").is_in(stack["frames"])]
    assert blocked == [([2], False)]


@for_each(planted.TRAINING, planted.CPU_EVALUATION)
def test_the_stack_of_a_rank_at_work_moves(look_at, scenario):
    assert main_stacks(look_at(scenario, stacks=True).live)[0]["moving"] is True
