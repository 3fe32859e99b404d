"""What is said of a job beside its verdict, and of which jobs it must not be said."""

import pytest

from tests.core.training import IDLE, SPIN, WORK, job, judged, one_odd

STARVED = WORK.but(busy=22, watts=200)
OVER_PCIE = WORK.but(nvlink=0, pcie=2.9e9)


def processes(facts, node=None):
    for name, probe in facts.probes.items():
        for sample in (*probe.earlier, probe.report.sample) if node in (None, name) else ():
            yield from (process for reading in sample.readings for process in reading.processes)


def with_progress(facts, node=None, **figures):
    for process in processes(facts, node):
        for name, value in figures.items():
            setattr(process.progress, name, value)
    return facts


def with_silences(facts, *by_node):
    for number, seconds in enumerate(by_node):
        for process in processes(facts, f"node-{number}"):
            process.silent_seconds = seconds
    return facts


@pytest.mark.parametrize(("rate", "verdict"), [(2e7, "unknown"), (1e5, "stalled")])
def test_an_idle_rank_is_excused_by_an_upload_from_its_pod(rate, verdict):
    facts = with_progress(
        job(one_odd(IDLE)), "node-1", network_bytes_per_second=rate, network_packets_per_second=rate / 1500
    )
    [found] = judged(facts)
    assert found.verdict == verdict
    assert "network was not seen" not in found.evidence


def test_a_still_rank_whose_network_is_the_nodes_is_blamed_with_a_caveat():
    assert "its network was not seen" in judged(job(one_odd(IDLE)))[0].evidence


@pytest.mark.parametrize(
    ("silences", "expected"), [((900, 720), 720), ((9000, 720), 720), ((900, None), None), ((9000, 9000), None)]
)
def test_a_job_is_silent_since_its_latest_line_if_every_log_is_seen_and_any_is_used(silences, expected):
    [found] = judged(with_silences(job([SPIN] * 8), *silences))
    assert found.silent_seconds == expected
    assert ("no rank has logged for 12m" in found.evidence) == bool(expected)


def test_the_suspect_comes_with_its_pid_in_the_container_and_a_command():
    facts = job(one_odd(IDLE.but(state="stopped")))
    for process in processes(facts):
        process.container_pid = process.pid - 90
    [found] = judged(facts)
    assert found.suspects[0].container_pid == 11
    assert "kubectl exec train-1 -n ml -c main -- py-spy dump --pid 11" in found.remedy


@pytest.mark.parametrize(
    ("figures", "evidence", "remedy"),
    [
        ({}, "every GPU waits 78% of the time", "Profile"),
        ({"busiest_child_cpu_percent": 99}, "loaders run at full CPU under rank 0 and 3 more", "more loader workers"),
        ({"busiest_child_cpu_percent": 99, "throttled_percent": 80}, "CPU limit in 80% of periods", "Raise its CPU"),
    ],
)
def test_a_job_that_mostly_waits_is_noted_with_what_points_at_its_input(figures, evidence, remedy):
    [found] = judged(with_progress(job([STARVED] * 4), **figures))
    assert found.verdict == "working"
    assert evidence in found.evidence
    assert remedy in found.remedy


def test_ranks_on_one_node_that_leave_their_nvlinks_unused_are_noted():
    [found] = judged(job([OVER_PCIE] * 4))
    assert found.verdict == "working"
    assert "on node-0, its GPUs don't use their NVLinks, and each moves 2.9 GB/s over PCIe" in found.evidence
    assert "NCCL_P2P_DISABLE" in found.remedy


def named(facts, name):
    for process in processes(facts):
        process.name = name
    return facts


UNREMARKABLE = {
    "a server with few requests": named(job([STARVED] * 4), "VLLM::Worker_TP0"),
    "busy loaders that keep up": with_progress(job([WORK] * 4), busiest_child_cpu_percent=100, throttled_percent=90),
    "one busy stage": job(one_odd(WORK, STARVED)),
    "warming up": job([STARVED] * 4, age=200),
    "a lone light process": job([STARVED]),
    "a rank on each node": job([OVER_PCIE] * 4, per_pod=1),
    "cards without NVLinks": job([OVER_PCIE.but(nvlink=None)] * 4),
    "ranks that hardly talk": job([OVER_PCIE.but(pcie=2e8)] * 4),
    "a quiet log": with_silences(job([WORK] * 4), 900),
}


@pytest.mark.parametrize("facts", UNREMARKABLE.values(), ids=UNREMARKABLE)
def test_a_look_alike_gets_no_note(facts):
    [found] = judged(facts)
    assert (found.verdict, found.remedy) == ("working", None)
    assert ";" not in found.evidence
