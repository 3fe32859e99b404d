"""Who is behind a process or a grant, whatever made the pod and whenever it started."""

from tests.e2e import steps
from tests.e2e.steps import GPU, MIB
from tests.lab import controllers, pod_manifest, waiting


def test_pods_are_named_by_workload_and_intruders_are_told_from_holders(lab, tmp_path):
    cards = steps.equip(lab, "gpu-1", "gpu-2", "gpu-3")
    held, spare = cards["gpu-3"]
    nodes = {"Deployment": "gpu-1", "StatefulSet": "gpu-1", "Job": "gpu-2", "CronJob": "gpu-2"}
    waiting.in_parallel(
        lambda kind: controllers.start(lab, kind, kind.lower(), namespace="ml", node=nodes[kind], resources={GPU: 1}),
        nodes,
    )
    steps.work(lab, "ml/holder", "gpu-3", "granted:1000:0")
    steps.work(lab, "dev/intruder", "gpu-3", f"{held.uuid}:8000:80", resources={})
    lab.node("gpu-3").popen("sleep", "600", env={"SIM_USE": f"{spare.uuid}:2000:30"})
    saved = tmp_path / "saved.json"

    pods = steps.document(lab, "pods", "--save", saved)["pods"]

    assert [pod["workload"] for pod in pods if pod["node"] != "gpu-3"] == [
        "CronJob/cronjob",
        "Deployment/deployment",
        "Job/job",
        "StatefulSet/statefulset",
    ]
    assert [
        (pod["pod"], pod["workload"], pod["gpus"], pod["memory_used_bytes"], pod["utilization_percent"])
        for pod in pods
        if pod["node"] == "gpu-3"
    ] == [("intruder", None, 0, 8000 * MIB, 80), ("holder", None, 1, 1000 * MIB, 0)]
    processes = steps.document(lab, "procs", "--from", saved)["processes"]
    assert {each["pod"]: (each["device"], each["relation"], each["granted"]) for each in processes} == {
        "holder": ("0", "granted", True),
        "intruder": ("0", "ungranted", False),
        None: ("1", "host", False),
    }
    table = lab.gpu_top("--from", saved).stdout
    assert "used without a grant by dev/intruder" in table
    assert "used by host process sleep" in table
    steps.assert_nothing_is_left(lab)


def test_init_static_and_recreated_pods_hold_their_cards(lab):
    steps.equip(lab, "gpu-1", "gpu-2", "gpu-3")
    lab.ensure_namespace("ml")

    def manifest(name, node, use):
        return pod_manifest(name, namespace="ml", node=node, resources={GPU: 1}, env={"SIM_USE": f"granted:{use}"})

    def initialising():
        pod = manifest("starting", "gpu-1", "1000:10")
        pod["spec"]["initContainers"] = [pod["spec"]["containers"][0] | {"name": "warm-up"}]
        pod["spec"]["containers"][0]["resources"] = {}
        lab.create_pod(pod, wait=False)

        def runs():
            statuses = lab.api.get("/api/v1/namespaces/ml/pods/starting")["status"].get("initContainerStatuses", [])
            return any("running" in status["state"] for status in statuses)

        lab.wait_for(runs, "the init container to run")

    def static():
        lab.wait_for_pod(lab.node("gpu-2").add_static_pod(manifest("static", None, "2000:20")), "ml")

    def recreated():
        lab.create_pod(manifest("again", "gpu-3", "9000:90"))
        lab.kubectl("delete", "pod", "again", "--namespace=ml", "--grace-period=1")
        lab.create_pod(manifest("again", "gpu-3", "3000:30"))

    waiting.in_parallel(lambda setup: setup(), [initialising, static, recreated])

    gpus = steps.document(lab)["gpus"]

    assert [gpu["state"] for gpu in gpus] == ["allocated", "free"] * 3
    assert [
        (grant["pod"], grant["container"], grant["memory_used_bytes"]) for gpu in gpus for grant in gpu["grants"]
    ] == [("starting", "warm-up", 1000 * MIB), ("static-gpu-2", "main", 2000 * MIB), ("again", "main", 3000 * MIB)]
    assert [(each["pod"], each["container"], each["granted"]) for gpu in gpus for each in gpu["processes"]] == [
        ("starting", "warm-up", True),
        ("static-gpu-2", "main", True),
        ("again", "main", True),
    ]
    assert gpus[4]["grants"][0]["pod_uid"] == lab.get("pod", "again", "--namespace=ml")["metadata"]["uid"]
    steps.assert_nothing_is_left(lab)
