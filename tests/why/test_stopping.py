"""A workload is stopped through the outermost object that won't undo it, and its owner is found on the way there."""

import pytest

from kubectl_gpu_top.cli.redactor import Redactor
from kubectl_gpu_top.core.answers import owners, prices, stopping, waste
from kubectl_gpu_top.core.answers.report import gather
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts import scalers
from kubectl_gpu_top.core.facts.cluster import Cluster
from tests.why import api

JOBSET = {"jobset.sigs.k8s.io/jobset-name": "train"}
ADMITTED = {"conditions": [{"type": kind, "status": "True"} for kind in ("QuotaReserved", "Admitted")]}
KEY = "acme.example/cost-centre"


def facts(owner, *others, **metadata):
    return api.facts(api.node(), api.pod("acme-0", 1, "acme-1", owner=owner, **metadata), *others)


def stop(snapshot):
    (pod,) = snapshot.pods
    return stopping.Stopper(Cluster(snapshot)).command(pod)


def running(kind, name, **metadata):
    return api.controller(kind, name, 1, {"active": 1, "replicas": 1}, **metadata)


def deployment(pod_labels=None, **metadata):
    replica_set = running("ReplicaSet", "chat-5d", owner=("Deployment", "chat"))
    return facts(
        ("ReplicaSet", "chat-5d"), replica_set, running("Deployment", "chat", **metadata), labels=pod_labels or {}
    )


@pytest.mark.parametrize(
    ("own", "outer", "marks", "expected"),
    [
        ("Job", "CronJob", {}, """patch job inner -n acme --type merge -p '{"spec":{"suspend":true}}'"""),
        ("Job", "JobSet", JOBSET, "patch jobset train -n acme"),
        ("Job", "JobSet", JOBSET | {"jobset.sigs.k8s.io/replicatedjob-name": "node"}, "patch trainjob train -n acme"),
        (
            "Job",
            "MPIJob",
            {},
            """patch mpijob train -n acme --type merge -p '{"spec":{"runPolicy":{"suspend":true}}}'""",
        ),
        ("StatefulSet", "Notebook", {}, "annotate notebooks.kubeflow.org train -n acme kubeflow-resource-stopped=true"),
        ("StatefulSet", "Pod", {"leaderworkerset.sigs.k8s.io/name": "big"}, "scale leaderworkerset big -n acme"),
    ],
)
def test_the_command_names_the_object_that_would_undo_any_other(own, outer, marks, expected):
    command = stop(facts((own, "inner"), running(own, "inner", owner=(outer, "train")), labels=marks))
    assert command.startswith(f"kubectl {expected}")


def test_a_virtual_machine_is_halted_and_its_instance_is_left_alone():
    spec = {"domain": {"devices": {"gpus": [{"deviceName": api.GPU}]}}}
    vmi = api.thing("kubevirt.io/v1", "VirtualMachineInstance", "desk", spec, owner=("VirtualMachine", "desk-vm"))
    assert stop(facts(("VirtualMachineInstance", "desk"), vmi)).startswith("kubectl patch virtualmachine desk-vm ")


@pytest.mark.parametrize("kind", ["Job", "PyTorchJob"])
def test_a_job_that_kueue_admitted_is_stopped_through_its_workload(kind):
    command = stop(facts((kind, "train"), api.workload((kind, "train"), ADMITTED)))
    assert command.startswith("kubectl patch workloads.kueue.x-k8s.io acme-workload -n acme")
    assert command.endswith("""'{"spec":{"active":false}}'""")


def test_keda_is_paused_and_a_plain_autoscaler_needs_no_change():
    snapshot = deployment()
    snapshot.scalers = [scalers.Scaler("acme", "hpa", "Deployment", "chat", 2)]
    assert stop(snapshot) == "kubectl scale deployment chat -n acme --replicas=0"
    snapshot.scalers[0].scaled_object = "queue"
    assert stop(snapshot) == "kubectl annotate scaledobject queue -n acme autoscaling.keda.sh/paused-replicas=0"


def test_a_deployment_that_an_operator_owns_is_not_scaled():
    assert stop(deployment(owner=("NIMService", "llama"))) is None
    assert stop(deployment({"serving.kserve.io/inferenceservice": "llama"})) is None


@pytest.mark.parametrize("owner", [None, ("DaemonSet", "agent"), ("Workflow", "etl")])
def test_a_pod_whose_controller_cannot_be_paused_has_no_command(owner):
    assert stop(facts(owner)) is None


def test_a_controller_that_owns_itself_ends_the_search():
    assert stop(deployment(owner=("Deployment", "chat"))) == "kubectl scale deployment chat -n acme --replicas=0"


def owner_of(snapshot, key=KEY):
    return owners.Owners(Cluster(snapshot), key).of(snapshot.pods[0].metadata.namespace, snapshot.pods, "acme-1")


def test_the_owner_is_on_the_pod_or_else_on_a_controller_or_else_it_is_the_namespace():
    assert owner_of(deployment({KEY: "vision"}, labels={KEY: "speech"})) == "vision"
    assert owner_of(deployment(labels={KEY: "speech"})) == "speech"
    assert owner_of(deployment(labels={KEY: "speech"}), None) == "acme"
    assert owner_of(deployment()) == "acme"


def test_a_nodes_label_names_only_the_owner_of_the_nodes_own_items():
    snapshot = api.facts(api.node(labels={KEY: "platform"}), api.pod("acme-0", 1, "acme-1"))
    assert owners.Owners(Cluster(snapshot), KEY).of(None, snapshot.pods, "acme-1") == "platform"
    assert owner_of(snapshot) == "acme"


def test_work_that_has_no_pod_yet_has_the_owner_of_its_controller():
    snapshot = api.facts(api.node(), api.controller("Job", "sweep", spec={"suspend": True}, labels={KEY: "speech"}))
    report = gather.build(Cluster(snapshot), Selection(), waste.Rules(), prices.Table(), KEY)
    assert [item.owner for item in report.items if item.category == "waiting"] == ["speech"]


def test_a_redacted_snapshot_has_pseudonyms_for_the_owners_of_workloads_and_nodes():
    redactor, marks = Redactor(True), {KEY: "acme-speech"}
    snapshot = deployment(labels=marks)
    snapshot.nodes[0].metadata.labels = marks
    redacted, names = redactor.snapshot(snapshot), redactor.pseudonyms
    found = owners.Owners(Cluster(redacted), redactor.label_keys(KEY))
    of_both = [found.of(redacted.pods[0].metadata.namespace, redacted.pods), found.of(None, node=names.node("acme-1"))]
    assert of_both == [names.name("value", "acme-speech")] * 2
