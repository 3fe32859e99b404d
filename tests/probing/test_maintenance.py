"""Runs side by side, `cleanup` and `doctor`."""

import dataclasses
import signal
from concurrent import futures

from gpu_probe import wire
from kubectl_gpu_top.collect import once
from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.core.probe_runs import leftovers, settings
from kubectl_gpu_top.render import cleanup, formats
from tests.probing import steps
from tests.probing.fake import exchange, kubelets, words


def actions(run, *flags):
    return [each["action"] for each in run("cleanup", *flags).document["runs"]]


def checks(run, *flags, status=1):
    return {(each["check"], each["node"]): each for each in run("doctor", *flags, status=status).document["checks"]}


def test_two_people_run_it_at_once_and_cleanup_spares_both(cluster, run):
    nodes = cluster.add_nodes(2)

    def sample(launcher):
        collector = once.Collector(steps.connect(cluster), selection.Selection())
        options = dataclasses.replace(steps.OPTIONS, launcher=launcher)
        return collector.with_probes(collector.find_nodes(), options, settings.Window(60, 30), once.Observer())

    others = [futures.ThreadPoolExecutor(1).submit(sample, launcher) for launcher in ("jobs", "pods")]
    cluster.clock.sleep(55)  # only their heartbeats show by now that they live
    assert len(cluster.ours("pods")) == 4
    assert actions(run) == ["spared"] * 2
    assert run().outcomes == dict.fromkeys(nodes, "ok")
    for other in others:
        probes = other.result().probes
        assert [name for name, probe in probes.items() if probe.report.final and not probe.problem] == nodes
    steps.assert_nothing_is_left(cluster)


def test_cleanup_removes_a_dead_clients_run_and_nothing_else(cluster, run):
    cluster.add_nodes(2)
    exporter = kubelets.workloads(0)[0]
    labels = {"app.kubernetes.io/name": "gpu-top", "app.kubernetes.io/component": "exporter"}
    exporter["metadata"] = {"name": "exporter", "namespace": "gpu-top", "labels": labels}
    cluster.objects.create("pods", exporter)
    cluster.rule = lambda request: exchange.refusal(401, "Unauthorized") if request.method == "DELETE" else None
    cluster.clock.when(cluster.running, run.interrupt)
    run(*steps.window(3600), "--launcher", "pods", status=128 + signal.SIGINT)
    cluster.rule = lambda _: None

    assert actions(run) == ["spared"]
    for flags in ((), ("--force", "--dry-run")):
        [found] = run("cleanup", *flags).document["runs"]
        table = formats.comma_separated(cleanup.build([leftovers.Outcome(**found)]), headers=False)
        assert "--force" in table
        assert "'" not in table  # the guard against formulas
    cluster.clock.sleep(60)
    assert actions(run, "--dry-run") == ["would remove"]
    assert cluster.ours("jobs.batch")
    assert actions(run) == ["removed"]
    steps.assert_nothing_is_left(cluster)
    assert cluster.objects.has("pods", exporter)


def test_cleanup_goes_on_after_a_run_that_the_user_may_not_remove(cluster, run):
    cluster.add_node(hung=True)
    cluster.add_namespace("another")
    cluster.rule = lambda request: exchange.refusal(401, "Unauthorized") if request.method == "DELETE" else None
    for namespace in ("another", "gpu-top"):
        run("--probe-namespace", namespace, "--timeout", "2s", status=1)
    cluster.rule = lambda _: None
    cluster.clock.sleep(10)
    steps.grant_released_roles(cluster, "olga")

    result = run("cleanup", "--as", "olga", status=3)

    assert [(each["namespace"], each["action"]) for each in result.document["runs"]] == [
        ("another", "not removed"),
        ("gpu-top", "removed"),
    ]
    assert "in namespace another (probes: 1)" in result.stderr
    assert {each["metadata"]["namespace"] for each in cluster.ours()} == {"another"}
    run("cleanup", "--as", "olga", status=1)


def test_doctor_tries_one_node_of_each_kind_and_gives_each_fix(cluster, run):
    first, _ = cluster.add_nodes(2)
    healthy = checks(run, status=0)
    assert {name for (name, _), each in healthy.items() if each["status"] != "ok"} == {"admission"}  # It has no policy.
    assert [name for name, node in healthy if node] == ["image", "driver", "socket"]

    kubelet = cluster.kubelets.by_node[first]
    mismatch = wire.Source("nvml", "failed", "Driver/library version mismatch")
    kubelet.sources = [mismatch, wire.Source("kubelet", "absent", "no socket")]
    broken = checks(run)
    assert "reboot" in broken["driver", first]["remedy"]
    assert "--kubelet-root" in broken["socket", first]["remedy"]

    kubelet.cannot_pull = words.PULL_FAILED
    assert "--image" in checks(run)["image", first]["remedy"]
    cluster.refuse("pods", words.NO_RUNTIME_CLASS)
    assert "runtime" in checks(run, "--runtime-class", "nvidia")["admission", None]["remedy"]
    nobody = checks(run, "--as", "nobody")
    assert [nobody[name, None]["status"] for name in ("connection", "rights", "image")] == ["ok", "failed", "skipped"]
    steps.assert_nothing_is_left(cluster)


def test_doctor_blames_admission_for_a_refusal_that_only_the_jobs_event_shows(cluster, run):
    cluster.add_node()
    cluster.refuse("pods", words.POLICY)
    found = checks(run)
    assert "ask the security team" in found["admission", None]["detail"]
    assert found["image", None]["status"] == "skipped"
