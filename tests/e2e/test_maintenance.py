"""Runs side by side, `cleanup` and `doctor`."""

import json

from tests.e2e import steps
from tests.sim import nvml


def checks(lab, *flags, status=0):
    found = steps.document(lab, "doctor", *flags, status=status)["checks"]
    return {(each["check"], each["node"]): each for each in found}


def test_two_people_run_it_at_once_and_cleanup_spares_both(lab):
    steps.mark(lab, "gpu-1", "gpu-2")
    clients = [
        steps.start(lab, "waste", "--duration", "6s", "--launcher", each, "-o", "json") for each in ("jobs", "pods")
    ]
    lab.wait_for(lambda: len(steps.ours(lab, "pods")) == 4, "both runs' probes")
    assert [run["action"] for run in steps.document(lab, "cleanup")["runs"]] == ["spared"] * 2
    assert steps.statuses(steps.document(lab)) == {"gpu-1": "ok", "gpu-2": "ok"}
    for client in clients:
        assert steps.statuses(json.loads(client.communicate(timeout=60)[0])) == {"gpu-1": "ok", "gpu-2": "ok"}
    steps.assert_nothing_is_left(lab)


def test_cleanup_removes_a_dead_clients_run_and_nothing_else(lab):
    steps.mark(lab, "gpu-1", "gpu-2")
    labels = {"app.kubernetes.io/name": "gpu-top", "app.kubernetes.io/component": "exporter"}
    steps.work(lab, "gpu-top/exporter", "gpu-1", resources={}, labels=labels)
    client = steps.start(lab, "waste", "--duration", "1h", "--launcher", "pods")
    steps.running_probe(lab, "gpu-2")
    client.kill()
    (job,) = steps.ours(lab, "jobs")
    a_minute_earlier = int(job["metadata"]["annotations"]["gpu-top/client-seen"]) - 60
    lab.kubectl(
        "annotate",
        "--overwrite",
        "job",
        "-n",
        "gpu-top",
        job["metadata"]["name"],
        f"gpu-top/client-seen={a_minute_earlier}",
    )
    operator = ("--kubeconfig", lab.kubeconfig_for("olga", ["gpu-top:operators"]))

    assert [run["action"] for run in steps.document(lab, "cleanup", "--dry-run", *operator)["runs"]] == ["would remove"]
    assert steps.ours(lab, "jobs")
    assert [run["action"] for run in steps.document(lab, "cleanup", *operator)["runs"]] == ["removed"]
    steps.assert_nothing_is_left(lab)
    assert lab.get("pod", "exporter", "-n", "gpu-top")["status"]["phase"] == "Running"


def test_doctor_tries_one_node_of_each_kind_and_gives_each_fix(lab):
    steps.mark(lab, "gpu-1", "gpu-2")
    healthy = checks(lab)
    assert {each["status"] for each in healthy.values()} == {"ok"}
    assert [name for name, node in healthy if node] == ["image", "driver", "socket"]

    lab.node("gpu-1").install_driver(nvml.Driver(faults={"nvmlInit": 18}))
    broken = checks(lab, "--kubelet-root", "/var/lib/nowhere", status=1)
    assert "reboot" in broken["driver", "gpu-1"]["remedy"]
    assert "--kubelet-root" in broken["socket", "gpu-1"]["remedy"]
    assert (
        "--image"
        in checks(lab, "--image", "lab.test/absent:1", "--image-pull-policy", "Never", status=1)["image", "gpu-1"][
            "remedy"
        ]
    )
    assert "runtime" in checks(lab, "--runtime-class", "absent", status=1)["admission", None]["remedy"]
    nobody = checks(lab, "--as", "nobody", status=1)
    assert [nobody[name, None]["status"] for name in ("connection", "rights", "image")] == ["ok", "failed", "skipped"]
    steps.assert_nothing_is_left(lab)
