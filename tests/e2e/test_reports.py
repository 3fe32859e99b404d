"""Planted waste, a planted intruder and real VMI objects."""

import json
import signal
import time

from tests.e2e import steps
from tests.e2e.steps import GPU
from tests.lab import kubevirt, pod_manifest
from tests.sim import nvml


def test_planted_waste_is_found_and_work_is_not(lab, tmp_path):
    cards = steps.equip(lab, "gpu-1", "gpu-2", count=4)
    busy, _, _, bursty = cards["gpu-1"]
    bursty.utilization, bursty.burst = 100, (1.0, 0.3)
    lab.node("gpu-1").install_driver(nvml.Driver(cards=cards["gpu-1"]))
    steps.work(lab, "ml/lopsided", "gpu-1", f"{busy.uuid}:9000:95", {GPU: 3})
    steps.work(lab, "ml/bursty", "gpu-1")
    stuck = pod_manifest("stuck", namespace="ml", node="gpu-2", resources={GPU: 1})
    stuck["spec"]["containers"][0] |= {"image": "lab.test/absent:1", "imagePullPolicy": "Never"}
    lab.apply(stuck)
    steps.work(lab, "dev/notebook", "gpu-2", "granted:40000:0")
    steps.work(lab, "media/encode", "gpu-2", "granted:500:0:70")
    time.sleep(60)  # No pod is called idle in its first minute. Other tests age a snapshot instead.
    saved = tmp_path / "window.json"

    live = steps.document(lab, "waste", "--duration", "4s", "--interval", "1s", "--hourly-rate", "2", "--save", saved)

    assert sorted((row["pod"], row["reason"], row["monthly_cost"]) for row in live["rows"]) == [
        ("lopsided", "idle", 1440),
        ("lopsided", "idle", 1440),
        ("notebook", "compute-idle", 1440),
        ("stuck", "not-running", 1440),
    ]
    assert all(row["window_seconds"] >= 3.5 for row in live["rows"])
    assert steps.document(lab, "waste", "--hourly-rate", "2", "--from", saved) == live
    steps.assert_nothing_is_left(lab)


def test_ctrl_c_during_a_window_reports_what_was_gathered(lab, tmp_path):
    steps.equip(lab, "gpu-1")
    steps.work(lab, "dev/notebook", "gpu-1")
    saved = tmp_path / "window.json"
    client = steps.start(lab, "waste", "--duration", "30s", "--interval", "1s", "-o", "json", "--save", saved)
    name = steps.running_probe(lab, "gpu-1")["metadata"]["name"]
    # A row takes two reports, and the client, which doesn't show how far it has read, may be seconds behind the log.
    log = f"/api/v1/namespaces/gpu-top/pods/{name}/log"
    lab.wait_for(lambda: lab.api.get(log).count(" end ") >= 6, "six reports")
    client.send_signal(signal.SIGINT)
    stdout, stderr = client.communicate(timeout=30)
    (row,) = json.loads(stdout)["rows"]
    assert (client.returncode, row["mean_utilization_percent"]) == (3, 0)
    assert steps.document(lab, "waste", "--from", steps.aged(saved), status=3)["rows"][0]["reason"] == "idle"
    assert 0 < row["window_seconds"] < 30
    assert "interrupted" in stderr
    steps.assert_nothing_is_left(lab)


def test_a_healthy_cluster_passes_the_audit_until_an_intruder_and_a_fault_are_planted(lab):
    card = steps.equip(lab, "gpu-1", "gpu-2")["gpu-1"][0]
    steps.work(lab, "ml/train", "gpu-1", "granted:30000:60")
    audit = ("audit", "--ignore", "old-driver")  # any simulated driver gets old some day
    healthy = steps.document(lab, *audit, "--fail-on", "info")
    assert (healthy["findings"], healthy["inventory"][0]["serial"]) == ([], card.serial)

    steps.work(lab, "dev/intruder", "gpu-1", f"{card.uuid}:5000:30", resources={})
    lab.node("gpu-1").set_kernel_log(f"4,900,1000,-;NVRM: Xid (PCI:{card.bus_id[4:-2]}): 48, pid=1, name=x, DBE\n")
    found = steps.document(lab, *audit, "--fail-on", "critical", status=4)["findings"]
    assert [(each["code"], each["uuid"], each["pod"]) for each in found] == [
        ("xid", card.uuid, "train"),
        ("ungranted-use", card.uuid, "intruder"),
    ]


def test_capacity_counts_vms_once_and_launches_nothing(lab):
    resource = "nvidia.com/GH100_H100_SXM5_80GB"
    lab.node("gpu-1").offer(resource, ["41", "42", "43"])
    assert steps.document(lab, "capacity")["rows"][0]["free"] == 3  # KubeVirt is not installed yet
    vmi, _ = kubevirt.start_vm(lab, "vm1", namespace="vms", node="gpu-1", gpus=[resource], host_devices=[resource])
    steps.work(lab, "ml/big", None, resources={resource: 2}, wait=False)

    result = steps.document(lab, "capacity")

    assert [(row["capacity"], row["reserved"], row["free"]) for row in result["rows"]] == [(3, 2, 1)]
    assert [(each["waiting"], each["largest_fit"]) for each in result["pending"]] == [(["ml/big"], 1)]
    assert (
        f'address="{vmi["status"]["interfaces"][0]["ipAddress"]}"' in lab.gpu_top("capacity", "-o", "prometheus").stdout
    )

    lab.kubectl("create", "clusterrole", "lister", "--verb=list", "--resource=nodes,pods")
    lab.kubectl("create", "clusterrolebinding", "lister", "--clusterrole=lister", "--user=lister")
    limited = steps.document(lab, "capacity", "--as", "lister", status=3)
    assert (limited["rows"], limited["warnings"]) == (
        result["rows"],
        ["you may not list virtualmachineinstances in the cluster"],
    )
