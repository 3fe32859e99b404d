"""Jobs that have lost a rank in a way that is easy to miss, and healthy jobs that look like them."""

from datetime import timedelta

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.core.answers.jobs import lasting, ranks, rows
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster, snapshot
from tests.core.test_job_causes import row, under, with_ended_pod, with_node_down
from tests.core.training import IDLE, SPIN, WORK, job, one_odd


def slurm(doings):
    return job(doings, 4, under("StatefulSet"), lambda number, size, local: wire.Rank(number, local, size, 7))


def slurm_row(facts):
    whole = cluster.Cluster(facts)
    [found] = [each for each in rows.judge(whole, join.view(whole)) if each.group.kind == "SlurmJob"]
    return rows.job(found, prices.Table())


@pytest.mark.parametrize("index", [0, 1])
def test_a_slurm_jobs_missing_ranks_are_on_the_node_that_went_down(index):
    found = slurm_row(with_node_down(slurm([SPIN] * 8), index))
    assert (found.verdict, [each.node for each in found.suspects]) == ("stalled", [f"node-{index}"])
    assert f"kubectl describe node node-{index}" in found.remedy


def test_a_dead_node_is_no_suspect_while_a_slurm_jobs_ranks_may_be_on_an_unread_one():
    facts = with_node_down(slurm([SPIN] * 12))
    facts.probes["node-2"] = snapshot.Probe()
    assert slurm_row(facts).verdict == "unknown"


def test_a_node_that_was_down_before_a_slurm_job_began_is_no_suspect():
    facts = with_node_down(slurm([SPIN] * 8))
    for condition in facts.nodes[1].status.conditions:
        condition.last_transition_time = facts.taken_at - timedelta(days=2)
    assert slurm_row(facts).suspects == []


@pytest.mark.parametrize(("later", "verdict"), [(SPIN, "stalled"), (WORK, "unknown")])
def test_a_job_that_may_be_finishing_is_stalled_if_it_goes_on_spinning(later, verdict):
    first = cluster.Cluster(facts := with_ended_pod("Succeeded", "Completed", 5))
    jobs = rows.judge(first, join.view(first))
    assert lasting.doubted(jobs) == jobs
    then = ranks.windows(cluster.Cluster(with_ended_pod("Succeeded", "Completed", 5, [later] * 3)))
    windows = {node: [*samples, *then[node][1:] * 7] for node, samples in ranks.windows(first).items()}
    [settled] = lasting.settle(jobs, facts, windows)
    assert rows.job(settled, prices.Table()).verdict == verdict


@pytest.mark.parametrize("code", [13, 31, 43])
def test_the_xid_that_ended_the_run_before_stalls_no_job_that_is_starting(code):
    facts = job(one_odd(IDLE), age=40)
    facts.probes["node-1"].report.xids = [wire.Xid("0000:02:00.0", code, age_seconds=90)]
    assert row(facts).verdict == "starting"


def test_a_dead_node_leads_the_remedy_since_resuming_another_rank_would_not_help():
    found = row(with_node_down(job(one_odd(IDLE.but(state="stopped"), at=1))))
    assert {each.node for each in found.suspects} == {"node-0", "node-1"}
    assert found.remedy.startswith("Unless the node comes back")


def test_idle_ranks_in_several_pods_are_named_though_none_is_blamed():
    found = row(job([SPIN] * 6 + [IDLE] * 2, per_pod=1))
    assert (found.suspects, "rank 6" in found.evidence) == ([], True)


def test_a_job_with_one_gpu_is_not_sent_to_look_at_its_network():
    found = row(job([SPIN], per_pod=1))
    assert (found.evidence, "network" in found.remedy) == ("the GPU spins", False)
