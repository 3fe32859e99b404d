"""However the client ends, nothing stays. Ctrl-C comes at the moments when it could do most harm."""

import signal
import threading
from concurrent import futures

import pytest

from kubectl_gpu_top.probing import thread_pools
from tests.lab import fleet_answers
from tests.probing import steps
from tests.probing.fake import words


@pytest.fixture
def press_ctrl_c(monkeypatch):
    """Once, just `before` or `after` the named task is handed to a thread. A signal hits that only by chance."""
    submit = futures.ThreadPoolExecutor.submit

    def arm(when, task):
        def interrupted(pool, function, *arguments):
            if function.__name__ != task or threading.current_thread() is not threading.main_thread():
                return submit(pool, function, *arguments)
            monkeypatch.setattr(futures.ThreadPoolExecutor, "submit", submit)
            if when == "before":
                signal.raise_signal(signal.SIGINT)
            future = submit(pool, function, *arguments)
            if when == "after":
                futures.wait([future], 0.2)  # time for its request; it may need a lock of ours to end
                signal.raise_signal(signal.SIGINT)
            return future

        monkeypatch.setattr(futures.ThreadPoolExecutor, "submit", interrupted)

    return arm


@pytest.mark.parametrize(("when", "task"), [("after", "_create_owner_job"), ("before", "_delete_all")])
def test_ctrl_c_while_a_job_is_created_or_deleted_leaves_nothing(cluster, run, press_ctrl_c, when, task):
    cluster.add_node()
    press_ctrl_c(when, task)
    run(status=128 + signal.SIGINT)
    steps.assert_nothing_is_left(cluster)


def test_ctrl_c_as_a_read_begins_does_not_lose_that_node(cluster, run, press_ctrl_c):
    nodes = cluster.add_nodes(thread_pools.MAX_FOLLOWED + 1)
    press_ctrl_c("before", "_read")
    fleet_answers.check_waste(run(*steps.window(2), status=3).document, len(nodes))
    steps.assert_nothing_is_left(cluster)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_each_signal_that_ends_a_run_removes_its_probes(cluster, run, number):
    cluster.add_node(hung=True)
    cluster.clock.when(cluster.running, lambda: run.interrupt(number))
    run(status=128 + number)
    steps.assert_nothing_is_left(cluster)


def test_under_nohup_a_run_outlasts_its_terminal(cluster, run, request):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, before))
    node = cluster.add_node()
    cluster.clock.when(cluster.running, lambda: run.interrupt(signal.SIGHUP))
    assert run().nodes_read == [node]


@pytest.mark.parametrize("launcher", ["jobs", "pods"])
def test_a_client_killed_after_any_write_leaves_only_what_expires(cluster, run, monkeypatch, launcher):
    """The stock image adds a ConfigMap. It never starts here, so the client goes straight on to deleting."""
    for _ in range(2):
        cluster.add_node(cannot_pull=words.PULL_FAILED)
    monkeypatch.delenv("GPU_TOP_IMAGE")
    jobs, writes, one_at_a_time = [], [], threading.Lock()
    cluster.objects.on_creation["jobs.batch"].append(jobs.append)

    def rule(request):
        if not (request.creates or request.method == "DELETE"):
            return None
        with one_at_a_time:
            reply = request.forward()
            writes.append(request.method)
            steps.assert_all_would_expire(jobs, cluster.ours("pods", "configmaps"))
        return reply

    cluster.rule = rule
    run("--launcher", launcher, status=1)
    assert writes == ["POST", "POST", "POST", "DELETE", "DELETE"]
    steps.assert_nothing_is_left(cluster)
