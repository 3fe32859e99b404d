"""Twelve hours of a small cluster whose answers are known, in a real Prometheus."""

import json
from collections import defaultdict

import pytest

from tests.history import episodes
from tests.history.episodes import A100, BLANK
from tests.sim import prometheus

END = 1_772_366_400
HOURS = 12
WINDOW = ("--since", f"{HOURS}h", "--until", "2026-03-01T12:00:00Z")
ODD = 'a"b\\c|(.*'


def backfill():
    lines = defaultdict(list)

    def series(metric, labels, value, hours=(0, HOURS)):
        head = metric + "{" + ",".join(f"{key}={json.dumps(text)}" for key, text in labels.items()) + "}"
        for second in range(round(hours[0] * 3600) + 7, round(hours[1] * 3600), 30):
            reading = value(second) if callable(value) else value
            lines[metric].append(f"{head} {reading} {END - HOURS * 3600 + second}\n")

    def card(uuid, holder, util, hours=(0, HOURS), used=0, renamed=True, metric="DCGM_FI_DEV_GPU_UTIL", **more):
        labels = {"UUID": uuid, "gpu": "0", "modelName": A100, "Hostname": "gpu-1", "job": "dcgm", "instance": "a"}
        labels |= {"namespace": "gpu-operator", "pod": "nvidia-dcgm-exporter-x7k2p"}
        if holder:
            prefix = "exported_" if renamed else ""
            labels |= dict(zip((f"{prefix}namespace", f"{prefix}pod"), holder.split("/"), strict=True))
        series(metric, labels | more, util, hours)
        series("DCGM_FI_DEV_FB_USED", labels | more, used, hours)
        series("DCGM_FI_DEV_FB_FREE", labels | more, 81000 - used, hours)
        return labels | more

    card("busy", "ml/train-0", 80)
    for replica in "ab":
        card("ha", "ml/api-7d9c8b6f5d-x2x4z", 0, used=40500, replica=replica)
    card("restart", "dev/notebook", 0, (0, 6.02))
    card("restart", "dev/notebook", 0, (6, 12), pod="nvidia-dcgm-exporter-b5b5b", instance="b")
    card("handover", "dev/first", 0, (0, 8))
    card("handover", "dev/second", 90, (8, 12))
    card("left", "dev/left", 0, (0, 11.975))
    card("left", None, 0, (11.975, 12))
    card("gap", "dev/gap", 50, (0, 3))
    card("gap", "dev/gap", 50, (9, 12))
    card("burst", "dev/burst", lambda second: 100 if second == 3637 else 0)
    card("blank", "dev/blank", BLANK)
    card("flaky", "dev/flaky", lambda second: BLANK if second % 240 < 60 else 40)
    series("DCGM_FI_DEV_ENC_UTIL", card("video", "dev/video", 0), 60)
    slice_labels = {"GPU_I_ID": "1", "GPU_I_PROFILE": "3g.40gb", "metric": "DCGM_FI_PROF_GR_ENGINE_ACTIVE"}
    card("mig", "mig/idle", 0.01, **slice_labels)
    card("mig", "mig/busy", 0.5, **slice_labels | {"GPU_I_ID": "2"})
    for name in ("one", "two"):
        card("shared-busy", f"shared/{name}", 70)
        card("shared-idle", f"shared-idle/{name}", 0)
    card("plain", f"{ODD}/plain", 0, renamed=False, modelName="Mystery", node="gpu-2", job=ODD)
    card("gone", "dev/gone", 0, (0, 2), Hostname="gpu-3")
    card("free", None, 0)
    card("free-too", None, 0, pod="metrics-abcde", instance="c")
    series("up", {"job": "dcgm", "instance": "c", "namespace": "gpu-operator", "pod": "metrics-abcde"}, 1)
    for namespace, pod, name in (("ml", "train-0", "train"), (ODD, "plain", "odd")):
        labels = {"namespace": namespace, "pod": pod}
        series("kube_pod_owner", labels | {"owner_kind": "StatefulSet", "owner_name": name}, 1, (11, 12))
    notebook = {"namespace": "dev", "pod": "notebook"}
    series("kube_pod_labels", notebook | {"label_example_com_team": "vision"}, 1, (11, 12))
    series("kube_pod_created", notebook, END - 86400, (11, 12))
    return "".join(line for family in lines.values() for line in family)


@pytest.fixture(scope="package")
def url(tmp_path_factory):
    samples = episodes.daily() + episodes.mixed() + episodes.teams() + episodes.clusters() + backfill()
    with prometheus.running(tmp_path_factory.mktemp("prometheus"), samples) as address:
        yield address


@pytest.fixture(scope="package")
def answers():
    return {}


@pytest.fixture
def ask(gpu_top, url, answers):
    """A command's JSON for a window. Each distinct command runs once."""

    def run(*arguments, window=WINDOW):
        arguments += window
        if arguments not in answers:
            result = gpu_top(*arguments, "--prometheus", url, "-o", "json")
            assert result.returncode == 0, result.stderr
            answers[arguments] = json.loads(result.stdout)
        return answers[arguments]

    return run
