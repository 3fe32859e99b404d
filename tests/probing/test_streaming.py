"""The probes behind the live views."""

import signal
import threading

import pytest

from kubectl_gpu_top.collect import streaming
from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.probing import thread_pools
from tests.probing import steps


def open_feed(cluster):
    feed = streaming.Streaming(steps.connect(cluster), selection.Selection(), steps.OPTIONS, 1, life_seconds=16)
    assert cluster.clock.until(lambda: feed.settled, 5)
    return feed


def test_a_probe_is_reused_and_renewed_without_a_gap_while_nodes_join_and_leave(cluster):
    staying, leaving = cluster.add_nodes(2)
    feed = open_feed(cluster)
    joining = cluster.add_node()
    no_gpus = {"metadata": {"labels": None}, "status": {"capacity": None, "allocatable": None}}
    cluster.objects.patch("nodes", cluster.objects.get("nodes", None, leaving), no_gpus)
    times = []
    for _ in range(22):
        times.append(feed.latest().probes[staying].report.sample.taken_at)
        assert cluster.clock.now() - times[-1] < 1.5
        cluster.clock.sleep(1)

    assert times[-1] - times[0] > 16  # longer than one probe lives
    assert 2 <= sum(pod["spec"]["nodeName"] == staying for pod in cluster.kubelets.arrivals) <= 4
    assert [name for name, probe in feed.latest().probes.items() if probe.report] == [staying, joining]
    assert feed.close() == []
    steps.assert_nothing_is_left(cluster)


def test_too_many_nodes_to_follow_are_polled_less_often_through_a_renewal(cluster, monkeypatch):
    monkeypatch.setattr(thread_pools, "MAX_FOLLOWED", 2)
    monkeypatch.setattr(streaming, "_POLLS_PER_SECOND", 1)
    nodes, logs = cluster.add_nodes(3), []
    cluster.rule = lambda request: None if request.log_of is None else logs.append(request.query)
    feed = open_feed(cluster)
    for _ in range(25):
        facts = feed.latest()
        assert all(cluster.clock.now() - facts.probes[name].report.sample.taken_at < 7 for name in nodes)
        cluster.clock.sleep(1)

    assert len(cluster.kubelets.arrivals) >= 6
    assert "only every 3s" in facts.notices[0].reason
    assert not any("follow" in each for each in logs)
    assert len(logs) / 2 < sum(int(each.get("sinceSeconds", 99)) <= 6 for each in logs) < 40
    assert feed.close() == []
    steps.assert_nothing_is_left(cluster)


def test_pods_are_not_listed_again_and_again_for_a_process_whose_pod_is_gone(cluster):
    cluster.add_node()
    feed, lists = open_feed(cluster), []
    cluster.rule = lambda each: lists.append(each) if each.path == "/api/v1/pods" else None
    cluster.objects.delete("pods", cluster.objects.get("pods", "team-0", "notebook-00000"))
    cluster.clock.sleep(30)
    early = len(lists)
    cluster.clock.sleep(30)
    assert (early > 2, len(lists) - early) == (True, 2)  # only the lists of everything, every 15 s
    feed.close()


@pytest.fixture
def press_during_the_clean_up(cluster):
    """Presses Ctrl-C so many times while the server is slow to delete."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)

    def arm(presses):
        def rule(request):
            for _ in range(presses if request.method == "DELETE" else 0):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                cluster.clock.sleep(1)

        cluster.rule = rule

    cluster.add_node()
    yield arm
    signal.signal(signal.SIGINT, before)


def close(feed):
    try:
        return feed.close()
    except KeyboardInterrupt:
        return "cut short"


def test_a_first_ctrl_c_lets_the_closing_clean_up_finish(cluster, press_during_the_clean_up):
    feed = open_feed(cluster)
    press_during_the_clean_up(1)
    assert close(feed) == []
    assert not cluster.ours("jobs.batch")


def test_a_second_ctrl_c_cuts_the_closing_clean_up_short(cluster, press_during_the_clean_up):
    feed = open_feed(cluster)
    press_during_the_clean_up(2)
    assert close(feed) == "cut short"


def test_the_ctrl_c_that_closes_the_view_counts_as_the_first(cluster, press_during_the_clean_up):
    feed = open_feed(cluster)
    press_during_the_clean_up(1)
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        assert close(feed) == "cut short"
