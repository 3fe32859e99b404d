"""A stalled, a slow and a healthy job, each with four ranks on two nodes."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.e2e import steps
from tests.lab import training
from tests.sim import nvml

NODES = ("gpu-1", "gpu-2")
SECRET = "hf_kept_beside_the_rank"
WINDOW = ("--duration", "10s", "--interval", "1s")
JOBS = {
    "hung": {"idle_rank": 2},
    "slow": {"labels": {"jobset.sigs.k8s.io/jobset-name": "slow-set"}},
    "fine": {},
}


def plant(lab):
    """Returns the ranks of each job."""
    by_node = steps.equip(lab, *NODES, count=6)
    cards = {card.uuid: card for node in NODES for card in by_node[node]}

    def start(name):
        return training.start(lab, f"ml/{name}", NODES, 2, env={"RANK_TOKEN": SECRET}, **JOBS[name])

    with ThreadPoolExecutor() as pool:
        hung, slow, fine = pool.map(start, JOBS)
    for rank in slow + fine:
        training.work(cards[rank.uuid])
    training.overheat(cards[slow[1].uuid])
    for rank in hung[:2] + hung[3:]:
        training.spin(cards[rank.uuid])
    hung[2].stop()
    for node in NODES:
        lab.node(node).install_driver(nvml.Driver(cards=by_node[node]))
    return hung, slow


def place(rank):
    return rank.number, rank.node.name, rank.pod, rank.uuid


def test_the_rank_that_holds_up_a_job_is_named_and_its_environment_stays_on_the_node(lab, tmp_path):
    hung, slow = plant(lab)
    saved = tmp_path / "window.json"

    wasting = steps.start(lab, "waste", *WINDOW, "-o", "json", "--save", tmp_path / "waste.json")
    live = lab.gpu_top("jobs", *WINDOW, "--fail-on", "stalled", "--save", saved, "-o", "json")
    waste, waste_notes = wasting.communicate(timeout=60)

    assert (live.returncode, wasting.returncode) == (4, 0), live.stderr + waste_notes
    jobs = json.loads(live.stdout)["jobs"]
    assert [(job["name"], job["verdict"], job["gpus"]) for job in jobs] == [
        ("hung", "stalled", 4),
        ("slow-set", "straggler", 4),
        ("fine", "working", 4),
    ]
    suspects = [[(each["rank"], each["node"], each["pod"], each["uuid"]) for each in job["suspects"]] for job in jobs]
    assert suspects == [[place(hung[2])], [place(slow[1])], []]
    assert "stopped" in jobs[0]["suspects"][0]["evidence"]
    wasted = steps.document(lab, "waste", "--from", steps.aged(tmp_path / "waste.json"))["rows"]
    assert {row["uuid"]: row["reason"] for row in wasted} == {
        rank.uuid: "compute-idle" if rank is hung[2] else "spinning" for rank in hung
    }
    assert SECRET not in live.stdout + live.stderr + waste + waste_notes + saved.read_text()
    steps.assert_nothing_is_left(lab)


def test_by_default_a_hang_is_watched_for_two_minutes_and_a_pause_is_no_stall(lab):
    cards = steps.equip(lab, *NODES, count=2)
    for name, node in zip(("hung", "paused"), NODES, strict=True):
        training.start(lab, f"ml/{name}", [node], 2)
        for card in cards[node]:
            training.spin(card)
        lab.node(node).install_driver(nvml.Driver(cards=cards[node]))

    locally = (sys.executable, "-m", "kubectl_gpu_top", "jobs", "--local", "-o", "json")
    runs = [steps.start(lab, "jobs", "-o", "json"), *(lab.node(node).popen(*locally) for node in NODES)]
    for run in runs:
        assert any("may be stalled, or only pausing" in line for line in run.stderr)
    for card in cards["gpu-2"]:
        training.work(card)
    lab.node("gpu-2").install_driver(nvml.Driver(cards=cards["gpu-2"]))
    [hung, paused], [hung_locally], [paused_locally] = (
        json.loads(run.communicate(timeout=180)[0])["jobs"] for run in runs
    )

    for job in (hung, hung_locally):
        assert (job["verdict"], round(job["window_seconds"], -1)) == ("stalled", 120)
    assert (hung["name"], paused["name"]) == ("hung", "paused")
    assert "stalled" not in (paused["verdict"], paused_locally["verdict"])
    assert paused_locally["window_seconds"] < 60
    steps.assert_nothing_is_left(lab)
