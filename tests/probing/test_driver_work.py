"""A probe gets out of the way of a driver upgrade or a MIG change, and comes back."""

import dataclasses

import pytest

from kubectl_gpu_top.collect import streaming
from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.core.facts import driver_work
from tests.probing import steps

UPGRADE = "nvidia.com/gpu-driver-upgrade-state"
MIG = "nvidia.com/mig.config.state"
PLUGIN = "nvidia.com/gpu.deploy.device-plugin"
OTHER = "nvidia.com/gpu.deploy.nvsm"


def label(cluster, node, labels):
    cluster.objects.patch("nodes", cluster.objects.get("nodes", None, node), {"metadata": {"labels": labels}})


def probed(cluster):
    return {pod["spec"]["nodeName"] for pod in cluster.ours("pods")}


@pytest.mark.parametrize(
    ("labels", "work"),
    [
        ({UPGRADE: "cordon-required"}, "a driver upgrade"),
        ({UPGRADE: "uncordon-required"}, "a driver upgrade"),
        ({PLUGIN: "paused-for-driver-upgrade"}, "a driver upgrade"),
        ({OTHER: "custom_paused-for-driver-upgrade"}, "a driver upgrade"),
        ({OTHER: "paused-for-mig-change"}, "a MIG change"),
        ({MIG: "pending"}, "a MIG change"),
        ({MIG: "rebooting"}, "a MIG change"),
        ({UPGRADE: "upgrade-required", MIG: "success", PLUGIN: "true", OTHER: "custom"}, None),
        ({UPGRADE: "upgrade-failed", MIG: "failed", "example.com/note": "paused-for-lunch"}, None),
    ],
)
def test_only_the_labels_of_work_in_progress_pause_a_node(labels, work):
    problem = driver_work.reason_to_pause(labels)
    assert (problem and problem.reason) == (work and f"paused for {work}")


def test_a_single_run_and_doctor_start_no_probe_there_and_redaction_keeps_the_reason(cluster, run):
    busy, free = cluster.add_nodes(2)
    label(cluster, busy, {MIG: "pending"})
    result = run(status=3)
    assert result.statuses == {busy: "skipped", free: "ok"}
    assert result.outcomes[busy].startswith("paused for a MIG change | ")
    assert "paused for a driver upgrade or a MIG change | None" in run("--redact", status=3).outcomes.values()
    assert "paused for a MIG change" in run("doctor").stdout
    assert {pod["spec"]["nodeName"] for pod in cluster.kubelets.arrivals} == {free}


@pytest.mark.parametrize(("launcher", "place", "user"), [("jobs", 1, ()), ("pods", 0, ("--as", "olga"))])
def test_a_window_lets_go_within_five_seconds_resumes_and_says_what_it_missed(cluster, run, launcher, place, user):
    nodes = cluster.add_nodes(2)
    busy, free, seen = nodes[place], nodes[1 - place], []
    steps.grant_released_roles(cluster, "olga")
    cluster.rest.grant("olga", None, {"nodes": "watch"})
    cluster.clock.after(3, lambda: label(cluster, busy, {PLUGIN: "paused-for-driver-upgrade"}))
    cluster.clock.after(8, lambda: label(cluster, busy, {PLUGIN: "true"}))
    for second in (2, 6, 7.9, 12):
        cluster.clock.after(second, lambda: seen.append(probed(cluster)))

    result = run(*steps.window(14), "--launcher", launcher, *user, status=3, within=17)

    assert seen == [{busy, free}, {free}, {free}, {busy, free}]
    assert result.statuses == {busy: "partial", free: "ok"}
    (sampled,) = (row["window_seconds"] for row in result.document["rows"] if row["node"] == busy)
    assert 5 < sampled < 10
    assert f"{busy}: {14 - sampled:.0f}s of the 14s window is missing: paused for a driver upgrade" in result.stderr
    steps.assert_nothing_is_left(cluster)


def test_a_window_on_a_node_that_stays_paused_ends_with_the_reason(cluster, run):
    label(cluster, node := cluster.add_node(), {MIG: "rebooting"})
    assert run(*steps.window(5), status=1, within=5).outcomes[node].startswith("paused for a MIG change")
    assert not cluster.kubelets.arrivals


@pytest.mark.parametrize("others", [0, 1])
def test_a_node_joins_a_window_when_the_work_that_it_began_with_is_over(cluster, run, others):
    busy, *_ = cluster.add_nodes(1 + others)
    label(cluster, busy, {UPGRADE: "drain-required"})
    cluster.clock.after(2.9, lambda: label(cluster, busy, {UPGRADE: "upgrade-done"}))
    result = run("audit", "--duration", "6s", "--interval", "1s", "--redact", status=3)
    said = "3s of the 6s window is missing: paused for a driver upgrade or a MIG change | None"
    assert said in result.outcomes.values()


@pytest.mark.parametrize("rights", ["all", "jobs only"])
def test_an_anchor_whose_pod_comes_late_or_may_not_be_deleted_lets_go_too(cluster, run, rights):
    busy, _ = cluster.add_nodes(2)
    cluster.rest.grant("joan", None, {"nodes": "list,watch", "pods": "list"})
    cluster.rest.grant("joan", "gpu-top", steps.JOBS_ONLY)
    cluster.jobs.delay_seconds, seen = 2, []
    cluster.clock.after(1, lambda: label(cluster, busy, {MIG: "pending"}))
    cluster.clock.after(3, lambda: seen.extend(probed(cluster)))
    result = run(*steps.window(3), *(() if rights == "all" else ("--as", "joan")), status=3)
    assert len(seen) == 1
    assert busy not in seen
    assert result.statuses == {busy: "skipped", seen[0]: "ok"}


def test_a_live_view_lets_go_of_the_anchors_node_and_keeps_the_others(cluster):
    owner_job, other = cluster.add_nodes(2)
    options = dataclasses.replace(steps.OPTIONS, launcher="pods")
    feed = streaming.Streaming(steps.connect(cluster), selection.Selection(), options, 1, life_seconds=8)
    assert cluster.clock.until(lambda: feed.settled, 5)

    label(cluster, owner_job, {UPGRADE: "pod-deletion-required"})
    assert cluster.clock.until(lambda: probed(cluster) == {other}, 1)
    for _ in range(6):  # past a renewal
        probes = feed.latest().probes
        assert (probes[owner_job].report, probes[owner_job].problem.reason) == (None, "paused for a driver upgrade")
        assert probes[other].report
        assert not cluster.clock.until(lambda: owner_job in probed(cluster), 1)
    label(cluster, owner_job, {UPGRADE: "upgrade-done"})

    assert cluster.clock.until(lambda: feed.latest().probes[owner_job].report, 3)
    assert feed.close() == []
    steps.assert_nothing_is_left(cluster)


def test_without_the_right_to_watch_nodes_a_window_is_refused_and_a_single_sample_is_not(cluster, run):
    node = cluster.add_node()
    steps.grant_released_roles(cluster, "olga")
    refused = run(*steps.window(10), "--as", "olga", status=1)
    assert "you may not watch nodes" in refused.stderr
    assert "kubectl gpu-top manifests | kubectl apply -f -" in refused.stderr
    assert not cluster.kubelets.arrivals
    assert run("--as", "olga").outcomes == {node: "ok"}
