"""More nodes than Jobs or connections suit."""

import signal

import pytest

from kubectl_gpu_top.probing import preflight, thread_pools
from tests.lab import fleet_answers
from tests.probing import steps

MANY = preflight.MAX_JOBS + 1
CROWD = thread_pools.MAX_FOLLOWED + 16


@pytest.mark.parametrize(("nodes", "expected"), [(MANY, 1), (MANY - 1, MANY - 1)])
def test_auto_creates_pods_directly_above_a_dozen_nodes(cluster, run, nodes, expected):
    names, jobs = cluster.add_nodes(MANY), []
    cluster.clock.when(
        lambda: len(cluster.ours("pods")) == nodes, lambda: (jobs.extend(cluster.ours("jobs.batch")), run.interrupt())
    )
    chosen = f"kubernetes.io/hostname in ({','.join(names[:nodes])})"
    run(*steps.window(3600), "--node-selector", chosen, status=128 + signal.SIGINT)
    assert len(jobs) == expected
    steps.assert_nothing_is_left(cluster)


def test_auto_falls_back_to_jobs_for_a_user_who_may_not_create_pods(cluster, run):
    cluster.add_nodes(MANY)
    cluster.rest.grant("joan", None, {"nodes,pods": "list"})
    cluster.rest.grant("joan", "gpu-top", steps.JOBS_ONLY)
    fleet_answers.check_top(run("--as", "joan").document, MANY)
    steps.assert_nothing_is_left(cluster)


def test_finished_probes_are_deleted_while_the_run_waits_for_another(cluster, run):
    owner_job, *_ = cluster.add_nodes(CROWD)
    straggler = cluster.add_node(stopped=True)

    def only_the_owner_job_and_the_straggler_are_left():
        nodes = {pod["spec"]["nodeName"] for pod in cluster.ours("pods")}
        return len(cluster.kubelets.arrivals) == CROWD + 1 and nodes == {owner_job, straggler}

    cluster.clock.when(only_the_owner_job_and_the_straggler_are_left, run.interrupt)
    run(status=128 + signal.SIGINT)
    steps.assert_nothing_is_left(cluster)


def test_a_window_on_more_nodes_than_connections_is_complete_and_keeps_to_the_limit(cluster, run):
    cluster.add_nodes(CROWD)
    cluster.kubelets.log_delay_seconds = 0.5
    fleet_answers.check_waste(run(*steps.window(1)).document, CROWD)
    assert thread_pools.READERS // 2 < cluster.kubelets.most_log_streams <= thread_pools.READERS
    steps.assert_nothing_is_left(cluster)


def test_an_interrupted_window_on_more_nodes_than_connections_still_reports_every_node(cluster, run):
    cluster.add_nodes(CROWD)
    cluster.clock.after(2, run.interrupt)  # every probe has its second sample
    result = run(*steps.window(30), status=3)
    assert all("of the 30s window is missing: sampling was interrupted" in each for each in result.outcomes.values())
    assert "sampling was interrupted" in result.stderr
    fleet_answers.check_waste(result.document, CROWD)
    steps.assert_nothing_is_left(cluster)


def test_an_interruption_while_a_window_is_being_read_loses_no_node(cluster, run):
    cluster.add_nodes(CROWD)
    cluster.kubelets.log_delay_seconds = 0.5
    cluster.clock.when(lambda: cluster.kubelets.log_streams > thread_pools.READERS // 2, run.interrupt)
    fleet_answers.check_waste(run(*steps.window(1), status=3).document, CROWD)
    steps.assert_nothing_is_left(cluster)


def noting(cluster, method):
    noted = []
    cluster.rule = lambda request: noted.append(request) if request.method == method else None
    return noted


def test_a_large_run_deletes_in_batches_and_keeps_its_connections(cluster, run):
    cluster.add_nodes(CROWD)
    deletions = noting(cluster, "DELETE")
    fleet_answers.check_top(run().document, CROWD)
    assert len(deletions) <= CROWD / 10
    assert cluster.connections_opened < CROWD
    steps.assert_nothing_is_left(cluster)


def test_a_large_run_whose_batches_are_refused_deletes_one_by_one(cluster, run):
    cluster.add_nodes(CROWD)
    steps.grant_released_roles(cluster, "olga")
    deletions = noting(cluster, "DELETE")
    assert run("--as", "olga").stderr == ""
    assert len([each for each in deletions if "/pods/" in each.path]) == CROWD - 1
    steps.assert_nothing_is_left(cluster)
