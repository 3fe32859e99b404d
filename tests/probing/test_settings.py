"""What the Namespace remembers, and which namespace that is."""

import os

import pytest

from kubectl_gpu_top.core.probe_runs import settings
from tests.probing import steps
from tests.probing.fake import words

SITE = {"image": "site.test/probe:1", "image-pull-secret": " one, two ", "runtime-class": "nvidia"}
MIRROR = {"stock-image": "site.test/python:3"}


@pytest.fixture
def record(cluster, run):
    """One node, and a user with no variable set."""
    del os.environ["GPU_TOP_IMAGE"]
    cluster.add_node()

    def annotate(values, namespace="gpu-top"):
        cluster.add_namespace(namespace)
        changes = {"metadata": {"annotations": {f"gpu-top/{key}": value for key, value in values.items()}}}
        cluster.objects.patch("namespaces", cluster.objects.get("namespaces", None, namespace), changes)

    return annotate


def planned(run, *flags):
    """The image, whether it is used as a stock image, the pull secrets and the runtime class."""
    objects = run("--dry-run", *flags).document["items"]
    spec = objects[0]["spec"]["template"]["spec"]
    secrets = [each["name"] for each in spec.get("imagePullSecrets", ())]
    return spec["containers"][0]["image"], len(objects) > 1, secrets, spec.get("runtimeClassName")


def watch(cluster, run, *flags):
    steps.assert_nothing_is_left(cluster)
    cluster.clock.when(cluster.running, run.interrupt)
    return run("--watch", *flags, status=130)


def test_a_bare_run_uses_what_the_namespace_records_and_reads_it_once(cluster, run, record):
    record(SITE)
    paths = []
    cluster.rule = lambda request: paths.append(request.path)
    assert run().stderr == ""
    watch(cluster, run)
    assert paths.count("/api/v1/namespaces/gpu-top") == 2
    for spec in (pod["spec"] for pod in cluster.kubelets.arrivals):
        assert (spec["containers"][0]["image"], spec["runtimeClassName"]) == (SITE["image"], "nvidia")
        assert spec["imagePullSecrets"] == [{"name": "one"}, {"name": "two"}]
    assert len(cluster.kubelets.arrivals) == 2


@pytest.mark.parametrize(
    ("recorded", "variables", "flags", "expected"),
    [
        ({}, {}, [], ("baked:1", False, [], None)),
        (MIRROR, {}, [], ("site.test/python:3", True, [], None)),
        (MIRROR, {"IMAGE": "mine:1"}, [], ("mine:1", False, [], None)),
        (SITE, {"IMAGE": "", "RUNTIME_CLASS": "env"}, [], (SITE["image"], False, ["one", "two"], "env")),
        (SITE, {"STOCK_IMAGE": "py:3"}, ["--runtime-class="], ("py:3", True, ["one", "two"], None)),
        (SITE, {"IMAGE": "env:1"}, ["--stock-image=py:3", "--image-pull-secret=s"], ("py:3", True, ["s"], "nvidia")),
        ({"image": "not valid"}, {"STOCK_IMAGE": "py:3"}, ["--image=mine:1"], ("mine:1", False, [], None)),
    ],
)
def test_flags_win_then_variables_then_the_namespace_then_the_executable(
    run, record, monkeypatch, recorded, variables, flags, expected
):
    monkeypatch.setattr(settings, "DEFAULT_IMAGE", "baked:1")
    record(recorded)
    os.environ.update({f"GPU_TOP_{name}": value for name, value in variables.items()})
    assert planned(run, *flags) == expected


def test_another_namespace_is_trusted_only_when_it_is_named(cluster, run, record):
    cluster.objects.delete("namespaces", cluster.objects.get("namespaces", None, "gpu-top"))
    record(MIRROR, "kube-system")
    assert planned(run)[0] == settings.STOCK_IMAGE
    assert planned(run, "--probe-namespace=kube-system")[0] == MIRROR["stock-image"]


@pytest.mark.parametrize(
    "recorded", [{"image": "a b"}, {"image-pull-secret": "ok,Not_ok"}, {"runtime-class": "a,b"}, SITE | MIRROR]
)
def test_an_annotation_that_cannot_be_used_is_named_and_stops_all_but_cleanup(cluster, run, record, recorded):
    record(recorded)
    assert f"gpu-top/{next(iter(recorded))} " in run(status=1).stderr
    checks = run("doctor", status=1).document["checks"]
    assert [each["check"] for each in checks if each["status"] == "failed"] == ["settings"]
    assert run("cleanup").document["runs"] == cluster.kubelets.arrivals == []


def test_doctor_says_where_each_setting_came_from(run, record):
    record(SITE)
    os.environ["GPU_TOP_RUNTIME_CLASS"] = "other"
    rows = [each for each in run("doctor", "--image-pull-secret=mine").document["checks"] if each["setting"]]
    assert [(each["setting"], each["value"], each["origin"]) for each in rows] == [
        ("probe-namespace", "gpu-top", "default"),
        ("image", SITE["image"], "namespace"),
        ("image-pull-secret", "mine", "flag"),
        ("runtime-class", "other", "variable"),
    ]
    assert rows[1]["detail"] == "image: site.test/probe:1, from the annotation gpu-top/image of namespace gpu-top"


def test_a_failed_pull_points_to_the_namespace_and_says_if_that_was_unreadable(cluster, run, record):
    record(SITE)
    (kubelet,) = cluster.kubelets.by_node.values()
    kubelet.cannot_pull = words.PULL_FAILED
    assert "from the annotation gpu-top/image" in run(status=1).stderr
    cluster.rest.grant("jo", None, {"nodes,pods": "list"})
    cluster.rest.grant("jo", "gpu-top", steps.JOBS_ONLY | {"configmaps": "create"})
    assert "may record the right image" in run("--as=jo", status=1).stderr
    checks = run("doctor", "--as=jo", status=1).document["checks"]
    assert ("settings", "warning") in [(each["check"], each["status"]) for each in checks]


def test_probes_outside_gpu_top_are_announced_once_and_without_the_name_under_redact(cluster, run):
    cluster.add_node()
    cluster.add_namespace("research")
    assert run("--probe-namespace=research").stderr == "Probes run in namespace research, outside gpu-top.\n"
    hidden = run("--probe-namespace=research", "--redact").stderr
    assert ("outside gpu-top" in hidden, "research" in hidden) == (True, False)
    cluster.objects.delete("namespaces", cluster.objects.get("namespaces", None, "gpu-top"))
    cluster.add_namespace("kube-system")
    for result in (run(), run("doctor"), run("--dry-run"), watch(cluster, run)):
        assert result.stderr.count("warning: probes run in namespace kube-system, outside gpu-top") == 1
    assert run("--api-only").stderr == ""


def test_without_gpu_top_a_tenants_own_namespace_is_used_only_when_it_is_named(cluster, run):
    node = cluster.add_node()
    cluster.objects.delete("namespaces", cluster.objects.get("namespaces", None, "gpu-top"))
    cluster.rest.grant("jo", None, {"nodes,pods": "list", "namespaces": "get"})
    cluster.rest.grant("jo", "default", steps.JOBS_ONLY | {"jobs.batch": "create,delete,list"})
    for flags in ((), ("--dry-run",)):
        refused = run("--as=jo", *flags, status=1)
        assert "namespace gpu-top does not exist" in refused.stderr
        assert "kubectl gpu-top manifests" in refused.stderr
        assert "--probe-namespace" in refused.stderr
    assert cluster.kubelets.arrivals == []
    assert run("--as=jo", "--probe-namespace=default").nodes_read == [node]
