"""`cleanup` and `doctor`."""

from tests.e2e import steps
from tests.sim import nvml


def test_cleanup_removes_a_dead_clients_run_and_nothing_else(lab):
    steps.mark(lab, "gpu-1", "gpu-2")
    labels = {"app.kubernetes.io/name": "gpu-top", "app.kubernetes.io/component": "exporter"}
    steps.work(lab, "gpu-top/exporter", "gpu-1", resources={}, labels=labels)
    client = steps.start(lab, "waste", "--duration", "1h", "--launcher", "pods")
    steps.running_probe(lab, "gpu-2")
    lab.wait_for(lambda: "gpu-top/client-seen" in str(steps.ours(lab, "jobs")), "the first heartbeat")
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
    lab.node("gpu-1").install_driver(nvml.Driver(faults={"nvmlInit": 18}))
    found = steps.document(lab, "doctor", "--kubelet-root", "/var/lib/nowhere", status=1)["checks"]
    assert [each["check"] for each in found if each["node"]] == ["image", "driver", "socket"]
    remedies = {each["check"]: each["remedy"] for each in found if each["status"] != "ok"}
    assert remedies.keys() == {"admission", "driver", "socket"}  # This lab has no policy.
    assert "reboot" in remedies["driver"]
    assert "--kubelet-root" in remedies["socket"]
    steps.assert_nothing_is_left(lab)
