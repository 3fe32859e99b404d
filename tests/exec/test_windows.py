"""Each container's own schedule, and what becomes of a command that hangs."""

import itertools
import threading

from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.files import hung_commands
from tests.connection import server as http
from tests.exec import server
from tests.exec.test_rows import BUSY, load, pods, wasted
from tests.sim.smi import card, log

IDLE = log(card(1, 0, 20000))


def sampled(collector, steps):
    return cluster.Cluster(collector().over(settings.Window(steps / 10, 0.1), lambda _: None))


def test_a_pod_gives_all_its_samples_while_forty_that_are_listed_first_hang(ml, collector):
    done, loads = threading.Event(), iter([0, 90, 90, 0])

    def hang(_):
        done.wait(60)
        return server.fails("exit code 1")

    def work(_):
        percent = next(loads)
        if sum("works" in request.path for request in ml.execs) == 4:
            done.set()
        return log(card(0, percent, 30000))

    for number in range(40):
        ml.add(f"hung-{number}", hang)
    ml.add("works", work, spec={"nodeName": "gpu-2"})
    whole = sampled(collector, 3)
    assert {node.name: node.status for node in join.view(whole).nodes} == {"gpu-1": "failed", "gpu-2": "ok"}
    assert "works" not in wasted(whole)


def test_a_gap_is_not_counted_and_a_pod_that_is_mostly_gap_is_unmeasured(ml, collector):
    failure = server.fails("exit code 1")
    some, most = iter([IDLE, IDLE, failure, IDLE, IDLE]), itertools.chain([IDLE, IDLE], itertools.repeat(failure))
    ml.add("some", lambda _: next(some))
    ml.add("most", lambda _: next(most), spec={"nodeName": "gpu-2"})
    rows = wasted(sampled(collector, 4))
    assert rows["some"].window_seconds == 0.3
    assert rows["most"].reason == "unmeasured"
    assert "3 of 5 samples are missing" in rows["most"].detail


def test_pods_are_listed_again_after_a_window(ml, collector):
    def be_replaced(_):
        ml.pods.clear()
        ml.add("new", IDLE)
        return IDLE

    ml.add("old", be_replaced)
    assert {name: row.reason for name, row in wasted(sampled(collector, 1)).items()} == {"new": "unmeasured"}


def test_only_a_command_that_ctrl_c_does_not_end_keeps_later_runs_away(ml, read):
    ml.add("ends", server.HANGS_UNTIL_CTRL_C)
    ml.add("stays", [])
    read(timeout=1)
    assert "could not be ended" in pods(read(timeout=1))["stays"].notes[0]
    assert sorted(request.path.split("/")[-2] for request in ml.execs) == ["ends", "ends", "stays"]
    ml.pods[1]["status"]["containerStatuses"][0]["containerID"] = "containerd://restarted"
    ml.scripts = dict.fromkeys(ml.scripts, BUSY)
    assert [held.problem for held in read().snapshot.execs] == [None, None]


def test_a_container_rests_for_as_long_as_it_has_hung():
    record = hung_commands.Record("container")
    record.note(1000)
    assert record.rest_left(1100) == 200
    record.note(5000)
    assert record.rest_left(5000) == 4000
    record.forget()
    assert record.rest_left(5000) == 0


def test_a_live_view_goes_on_while_a_pod_hangs_and_asks_it_only_once(ml, collector):
    ml.add("hung", server.HANGS_UNTIL_CTRL_C)
    ml.add("works", BUSY)
    live = collector()
    frames = [pods(cluster.Cluster(live.latest())) for _ in range(2)]
    live.close()
    assert [(load(frame["works"]), frame["hung"].notes) for frame in frames] == [
        ((90, 30000), ["it has not answered yet"])
    ] * 2
    assert sum("hung" in request.path for request in ml.execs) == 1


def test_a_policy_may_forbid_a_terminal(ml, read):
    ml.add("a", BUSY)
    ml.intercept = lambda request: http.refusal(400, "denied: interactive") if "tty" in request.query else None
    assert load(pods(read())["a"]) == (90, 30000)


def test_what_a_terminal_mixes_in_around_the_output_is_ignored(ml, read):
    ml.add("a", f"[Msg] starting <1>\n{BUSY}[Msg] leaving\n".replace("\n", "\r\n"))
    assert load(pods(read())["a"]) == (90, 30000)
