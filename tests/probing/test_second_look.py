"""By default, `jobs` watches on where a job seems stalled, and says the word only after two minutes."""

import json
import math

import pytest

from gpu_probe import options, wire
from kubectl_gpu_top.cli import main
from tests.lab import fleet_objects
from tests.probing import steps

JOB = "train-00001"
TRAINING = fleet_objects.HOLDERS["train"]
ODD_RANK = 2


@pytest.fixture
def hang(cluster):
    """Adds three nodes. On the second, three ranks spin and one is idle, except `during` some seconds of the clock."""

    def plant(during=(0, 0), state="sleeping", **odd_rank_then):
        started = cluster.clock.now()

        def alter(report):
            is_then = during[0] <= report.sample.taken_at - started < during[1]
            if is_then and not odd_rank_then:
                return
            for number in TRAINING:
                reading, is_odd = report.sample.readings[number], number == ODD_RANK
                [process] = reading.processes
                reading.utilization_percent = process.utilization_percent = 0 if is_odd else 100
                reading.power_watts, reading.effort = 120, wire.Effort(0, 1980, [], 0, 20e6)
                process.rank = wire.Rank(number, number, len(TRAINING))
                process.progress = wire.Progress(state if is_odd else "running", 0, 0, 0 if is_odd else 100, 0)
                for name, value in odd_rank_then.items() if is_then and is_odd else ():
                    setattr(process.progress, name, value)

        return [cluster.add_node(), cluster.add_node(alter=alter), cluster.add_node()][1]

    return plant


def rows(result):
    return {job["name"]: (job["verdict"], job["window_seconds"]) for job in result.document["jobs"]}


def probed(cluster):
    return sorted(pod["spec"]["nodeName"] for pod in cluster.kubelets.arrivals)


def replayed(capsys, *arguments):
    status = main.run([*map(str, arguments), "-o", "json"])
    return status, json.loads(capsys.readouterr().out)


def test_a_stall_is_watched_for_two_minutes_on_its_nodes_only(cluster, run, hang):
    node = hang()
    result = run("jobs", "--fail-on", "stalled", status=4, within=140)
    found = rows(result)
    assert found.pop(JOB) == ("stalled", 120)
    assert (found["serve-00001"], {seconds for _, seconds in found.values()}) == (("working", 15), {15})
    assert probed(cluster) == sorted([*cluster.kubelets.by_node, node])
    assert f"team-1/{JOB} may be stalled, or only pausing. Watching 1 node for up to 105s more" in result.stderr
    steps.assert_nothing_is_left(cluster)


def test_a_job_that_goes_on_ends_the_wait_early(cluster, run, hang):
    hang(during=(25, math.inf))
    verdict, seconds = rows(run("jobs", "--fail-on", "stalled", within=50))[JOB]
    assert verdict != "stalled"
    assert 15 < seconds < 50
    steps.assert_nothing_is_left(cluster)


@pytest.mark.parametrize("at", [40, 117])
def test_a_movement_that_the_mean_would_hide_is_no_stall(run, hang, at):
    hang(during=(at, at + 4), written_bytes_per_second=500e3)
    [job] = run("jobs", JOB, "--fail-on", "stalled", within=140).document["jobs"]
    assert (job["verdict"], job["suspects"]) == ("unknown", [])
    assert "writing" in job["evidence"]


@pytest.mark.parametrize(("state", "flags"), [("stopped", ()), ("sleeping", ("--duration", "15s"))])
def test_a_hard_fault_or_a_typed_duration_gets_no_second_look(cluster, run, hang, state, flags):
    hang(state=state)
    assert rows(run("jobs", *flags))[JOB] == ("stalled", 15)
    assert probed(cluster) == sorted(cluster.kubelets.by_node)


def test_a_job_that_was_not_selected_is_not_watched_and_not_stalled_in_the_file(run, hang, tmp_path, capsys):
    hang()
    run("jobs", "-n", "team-0", "--save", saved := tmp_path / "saved.json")
    [job] = replayed(capsys, "jobs", JOB, "--from", saved)[1]["jobs"]
    assert job["verdict"] == "unknown"
    assert "watched for only 15s of 2m" in job["evidence"]


@pytest.mark.parametrize("flags", [(), ("--redact",)])
@pytest.mark.parametrize("during", [(0, 0), (60, math.inf)])
def test_a_saved_file_gives_the_same_answer_also_in_waste(run, hang, tmp_path, capsys, during, flags):
    node = hang(during)
    live = run("jobs", "--save", saved := tmp_path / "saved.json", *flags, within=140)
    assert replayed(capsys, "jobs", "--from", saved)[1]["jobs"] == live.document["jobs"]
    reasons = {row["reason"] for row in replayed(capsys, "waste", "--from", saved)[1]["rows"]}
    assert ("spinning" in reasons) == (live.document["jobs"][0]["verdict"] == "stalled") == (during == (0, 0))
    assert (node in saved.read_text() + live.stderr, JOB in live.stderr) == (not flags, not flags)


@pytest.mark.parametrize(("during", "is_waste"), [((0, 0), True), ((80, math.inf), False)])
def test_waste_also_waits_before_it_counts_a_spinning_job(run, hang, during, is_waste):
    hang(during)
    assert ("spinning" in {row["reason"] for row in run("waste", within=140).document["rows"]}) == is_waste


def test_a_file_that_is_cut_down_loses_the_second_look_at_other_nodes(run, hang, tmp_path, capsys):
    node = hang()
    run("jobs", "--save", saved := tmp_path / "saved.json", within=140)
    replayed(capsys, "jobs", "--from", saved, "--node", "sim-00000", "--save", part := tmp_path / "part.json")
    assert node not in part.read_text()


@pytest.mark.parametrize("failure", ["refused", "killed", "never started"])
def test_a_second_look_that_fails_leaves_the_job_unknown(cluster, run, hang, tmp_path, capsys, failure):
    node = hang()
    at, fail = {
        "refused": (10, lambda: cluster.refuse("jobs.batch", "no more")),
        "killed": (60, lambda: cluster.kubelets.kill(cluster.running()[node])),
        "never started": (10, lambda: setattr(cluster.kubelets.by_node[node], "full", True)),
    }[failure]
    cluster.clock.after(at, fail)
    result = run("jobs", "--fail-on", "stalled", "--save", saved := tmp_path / "saved.json", status=3, within=140)
    assert (rows(result)[JOB][0], rows(result)["train-00000"]) == ("unknown", ("working", 15))
    assert f"the second look at {node} is incomplete" in result.stderr
    status, document = replayed(capsys, "jobs", "--from", saved)
    assert (status, document["jobs"]) == (3, result.document["jobs"])
    steps.assert_nothing_is_left(cluster)


@pytest.mark.parametrize("at", [14, 16.5, 50])
def test_ctrl_c_in_either_look_shows_what_is_known_and_leaves_nothing(cluster, run, hang, at):
    hang()
    cluster.clock.after(at, run.interrupt)
    result = run("jobs", "--fail-on", "stalled", status=3, within=at + 5)
    assert (rows(result)[JOB][0], rows(result)["train-00000"][0]) == ("unknown", "working")
    steps.assert_nothing_is_left(cluster)


def test_the_second_look_reads_stacks_if_the_first_does(cluster, run, hang):
    hang()
    assert rows(run("jobs", JOB, "--stacks", within=140)) == {JOB: ("stalled", 120)}
    first, second = (options.parse(pod["spec"]["containers"][0]["args"]) for pod in cluster.kubelets.arrivals)
    assert (second.stacks, second.stacks_pod, second.duration) == (True, first.stacks_pod, 105)
