"""One run of `report` finds planted troubles of every sort, and its commands work as they are pasted."""

from kubectl_gpu_top.core.answers.report import actions
from tests.e2e import steps
from tests.e2e.steps import GPU
from tests.lab import controllers, pod_manifest, training
from tests.sim import nvml


def plant(lab):
    """Returns the ranks of the stalled job, which fills gpu-1."""
    cards = steps.equip(lab, "gpu-1", "gpu-2", "gpu-3")
    ranks = training.start(lab, "ml/hung", ["gpu-1"], 2, idle_rank=1)
    training.spin(next(card for card in cards["gpu-1"] if card.uuid == ranks[0].uuid))
    ranks[1].stop()
    lab.node("gpu-1").install_driver(nvml.Driver(cards=cards["gpu-1"]))
    controllers.start(lab, "StatefulSet", "notebook", namespace="dev", node="gpu-2", resources={GPU: 2})
    waiting = pod_manifest("next", namespace="dev", resources={GPU: 2})
    waiting["spec"]["nodeSelector"] = {"kubernetes.io/hostname": lab.node("gpu-2").spec.hostname}
    lab.create_pod(waiting, wait=False)
    bus = cards["gpu-3"][0].bus_id[4:-2]
    lab.node("gpu-3").set_kernel_log(f"4,900,1000,-;NVRM: Xid (PCI:{bus}): 48, pid=1, name=x, DBE\n")
    return ranks


def probe_pods_made(lab):
    events = lab.api.get("/api/v1/namespaces/gpu-top/events?fieldSelector=reason%3DStarted")["items"]
    return {event["involvedObject"]["uid"]: event["source"]["host"] for event in events}


def paste(lab, command):
    result = lab.run("sh", "-c", command, env={"GPU_TOP_IMAGE": steps.PROBE_IMAGE})
    assert result.returncode == 0, f"{command}: {result.stderr}"


def test_one_probe_run_finds_every_trouble_and_the_commands_mend_them(lab, tmp_path):
    ranks = plant(lab)
    saved, earlier = tmp_path / "report.json", probe_pods_made(lab)

    live = steps.document(lab, "report", "--duration=10s", "--interval=1s", "--save", saved)

    assert sorted(node for uid, node in probe_pods_made(lab).items() if uid not in earlier) == [
        "gpu-1",
        "gpu-2",
        "gpu-3",
    ]
    for item in live["items"]:  # From a file, the commands name the context in which it was taken.
        item["commands"] = [actions.with_flags(each, [f"--context={live['context']}"]) for each in item["commands"]]
    assert steps.document(lab, "report", "--from", saved) == live
    replay = ("--from", steps.aged(saved))
    items = steps.document(lab, "report", *replay)["items"]
    assert [(item["category"], item["name"]) for item in items] == [
        ("stalled", "hung"),
        ("fault", "gpu-3/0"),
        ("waste", "notebook"),
        ("unheld", "gpu-3"),
        ("waiting", "next"),
    ]
    assert "dev/next waits" in items[2]["summary"]

    (job,) = (job for job in steps.document(lab, "jobs", *replay)["jobs"] if job["verdict"] == "stalled")
    assert [suspect["rank"] for suspect in job["suspects"]] == [1]
    assert "notebook" in lab.gpu_top("why", "next", "-n", "dev", *replay, check=True).stdout
    assert "notebook" in lab.gpu_top("waste", *replay, check=True).stdout
    assert "xid" in [finding["code"] for finding in steps.document(lab, "audit", *replay)["findings"]]

    commands = [command for item in items for command in item["commands"]]
    looks = [command for command in commands if command.split()[1] in ("gpu-top", "logs", "describe")]
    for command in looks:
        paste(lab, command.replace("--duration 5m", "--duration 2s").replace("--stacks", "--stacks --duration 2s"))
    for command in commands:
        if command not in looks:
            paste(lab, command)
        if "kill -CONT" in command:
            assert "stopped" not in ranks[1].node.run("cat", f"/proc/{ranks[1].pid}/status", check=True).stdout
    assert lab.node("gpu-3").get()["spec"]["unschedulable"]
    assert lab.get("job", "hung", "--namespace=ml")["spec"]["suspend"]
    lab.wait_for(lambda: lab.get("pod", "next", "--namespace=dev")["status"]["phase"] == "Running", "next to run")
    steps.assert_nothing_is_left(lab)
