"""`why` against the real scheduler: what it names is what holds a pod back."""

from tests.e2e import steps
from tests.e2e.steps import GPU
from tests.lab import controllers, pods, waiting


def plant(lab):
    """gpu-1 has one of its two GPUs free, and so has gpu-2, which has no memory left. gpu-3 is tainted."""
    steps.equip(lab, "gpu-1", "gpu-2", "gpu-3")
    lab.kubectl("taint", "node", "gpu-3", "team=a:NoSchedule")
    memory = lab.get("node", "gpu-2")["status"]["allocatable"]["memory"]
    holders = {
        "dev/idle": ("gpu-1", "granted:100:0", {GPU: 1}),
        "ml/busy": ("gpu-2", "granted:9000:90", {GPU: 1}),
        "dev/hog": ("gpu-2", None, {"memory": memory}),
    }
    waiting.in_parallel(lambda key: steps.work(lab, key, *holders[key]), list(holders))
    waiters = {
        "wide": (None, {GPU: 2}),
        "hungry": ("gpu-2", {GPU: 1, "memory": "64Mi"}),
        "huge": (None, {GPU: 3}),
        "barred": ("gpu-3", {GPU: 2}),
        "lost": ("gpu-9", {GPU: 1}),
        "typo": (None, {"nvidia.com/gpus": 1}),
    }
    for name, (node, resources) in waiters.items():
        steps.work(lab, f"ml/{name}", node, resources=resources, wait=False)
    gated = pods.pod_manifest("held", namespace="ml", resources={GPU: 1})
    gated["spec"]["schedulingGates"] = [{"name": "example.com/approval"}]
    lab.create_pod(gated, wait=False)
    controllers.limit(lab, "capped", GPU, 0)
    controllers.create(lab, "Deployment", "refused", namespace="capped", resources={GPU: 1})
    controllers.create(lab, "Job", "paused", namespace="ml", resources={GPU: 1}, more={"suspend": True})


def test_removing_what_why_names_lets_the_pod_start(lab, tmp_path):
    plant(lab)
    viewer = ("--kubeconfig", lab.kubeconfig_for("ada", ["gpu-top:viewers"]))
    dump = tmp_path / "dump.json"
    dump.write_text(lab.kubectl("get", "nodes,pods,replicasets,jobs,resourcequotas,events", "-A", "-o", "json"))
    live = steps.document(lab, "why", *viewer)

    def answers(document):
        return {row["name"]: (row["reason"], [each["pod"] for each in row["blockers"]]) for row in document["waiting"]}

    assert live["warnings"] == []
    assert answers(live) == answers(steps.document(lab, "why", "--from", dump))
    assert answers(live) == {
        "wide": ("fragmented", ["idle"]),
        "hungry": ("cpu-or-memory", ["hog"]),
        "huge": ("too-large", []),
        "barred": ("taint", []),
        "lost": ("selector", []),
        "typo": ("no-such-resource", []),
        "held": ("gated", []),
        "refused": ("quota", []),
        "paused": ("queued", []),
    }

    saved = tmp_path / "window.json"
    probed = steps.document(lab, "why", "pod/wide", "--ephemeral", "--duration=2s", "--interval=1s")
    assert steps.statuses(probed) == {"gpu-1": "ok", "gpu-2": "ok", "gpu-3": "skipped"}
    steps.document(lab, "why", "--ephemeral", "--duration=2s", "--interval=1s", "--save", saved)
    later = steps.document(lab, "why", "pod/wide", "--from", steps.aged(saved), "--hourly-rate=2")
    ((blocker,),) = (row["blockers"] for row in later["waiting"])
    assert (blocker["pod"], blocker["idle"], blocker["hourly_cost"]) == ("idle", True, 2)

    lab.kubectl("delete", "pod", "-n", "dev", "hog", "idle", "--wait=false")
    assert [lab.wait_for_pod(name, "ml")["spec"]["nodeName"] for name in ("hungry", "wide")] == ["gpu-2", "gpu-1"]
    lab.kubectl("taint", "node", "gpu-3", "team-")
    lab.wait_for_pod("barred", "ml")
    steps.assert_nothing_is_left(lab)


def test_an_account_that_may_view_one_namespace_learns_why_its_pods_wait(lab):
    steps.equip(lab, "gpu-1")
    steps.work(lab, "ml/notebook", "gpu-1", resources={GPU: 2})
    steps.work(lab, "ml/train", None, wait=False)
    steps.work(lab, "ml/lost", "gpu-9", wait=False)
    account = ("--kubeconfig", lab.kubeconfig_for("system:serviceaccount:ml:ada", namespace="ml"))
    lab.kubectl("create", "rolebinding", "ada", "--clusterrole=view", "--serviceaccount=ml:ada", "-n", "ml")
    lab.kubectl("wait", "pod/train", "pod/lost", "-n", "ml", "--for=condition=PodScheduled=false")

    rows = {row["name"]: row for row in steps.document(lab, "why", *account, status=3)["waiting"]}
    assert {name: row["reason"] for name, row in rows.items()} == {"train": "no-free-gpu", "lost": "selector"}
    assert "ml/notebook" in rows["train"]["message"]
    lab.kubectl("delete", "pod", "notebook", "-n", "ml", "--wait=false")
    lab.wait_for_pod("train", "ml")
