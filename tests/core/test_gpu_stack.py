"""The first failing pod of a GPU stack is named, and a stack that only starts or changes raises no alarm."""

import msgspec
import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import audit, capacity
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts import cluster, snapshot
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.core import build
from tests.core.build import GPU, at

DRIVER, TOOLKIT = "gpu-operator/nvidia-driver-daemonset", "gpu-operator/nvidia-container-toolkit-daemonset"
VALIDATOR, PLUGIN = "gpu-operator/nvidia-operator-validator", "gpu-operator/nvidia-device-plugin-daemonset"
GKE = "kube-system/nvidia-gpu-device-plugin-small-cos"
UPGRADE, MIG = "nvidia.com/gpu-driver-upgrade-state", "nvidia.com/mig.config.state"
CRASH = {"exitCode": 1, "reason": "Error", "message": "a secret", "startedAt": at(-180), "finishedAt": at(-120)}


def waiting(reason, restarts=0):
    last = {"terminated": CRASH} if restarts else {}
    return {"state": {"waiting": {"reason": reason}}, "restartCount": restarts, "lastState": last, "ready": False}


def running(since=-3600, ready=True, restarts=0, last=None):
    state = {"running": {"startedAt": at(since)}}
    return {"state": state, "ready": ready, "restartCount": restarts, "lastState": {"terminated": last} if last else {}}


LOOPING, UP = waiting("CrashLoopBackOff", 41), running()
COMPLETED = {"state": {"terminated": {"exitCode": 0, "reason": "Completed"}}}


def member(daemon_set, main=None, init=None, others=None, created=-3600, privileged=True, phase=None, **metadata):
    """A DaemonSet's pod. `init` and `others` are the states of more containers, by name."""
    containers, init = {"main": main or waiting("PodInitializing")} | (others or {}), init or {}
    spec = {
        "containers": [build.container(name, securityContext={"privileged": privileged}) for name in containers],
        "initContainers": [build.container(name) for name in init],
    }
    status = {
        "containerStatuses": [{"name": name} | state for name, state in containers.items()],
        "initContainerStatuses": [{"name": name} | state for name, state in init.items()],
    }
    metadata = {"ownerReferences": build.owned_by("DaemonSet", daemon_set.partition("/")[2])} | metadata
    phase = phase or ("Running" if main else "Pending")
    return build.pod(f"{daemon_set}-x7k2p", phase=phase, created=created, spec=spec, status=status, **metadata)


def node(gpus=0, resource=GPU, labels=None, created=-86400, **spec):
    made = build.node(offers={resource: str(gpus)}, labels=labels, **spec)
    made.metadata.creation_timestamp = msgspec.convert(at(created), type(build.NOW))
    return made


def stack_findings(facts, selection=None):
    found = audit.run(cluster.Cluster(facts), selection or Selection()).findings
    return [finding for finding in found if finding.code == "gpu-stack"]


def findings(*pods, on=None):
    """Returns the findings, after checking that they are the same once saved and redacted."""
    facts = build.facts(pods=pods, nodes=[on or node()])
    saved = msgspec.json.encode(redaction.redact(facts, pseudonyms.Pseudonyms(b"key")))
    found, redacted = stack_findings(facts), stack_findings(msgspec.json.decode(saved, type=snapshot.Snapshot))
    assert [(each.severity, each.title) for each in redacted] == [(each.severity, each.title) for each in found]
    assert b"a secret" not in msgspec.json.encode(facts)
    assert b"x7k2p" not in saved
    return found


def alarms(*pods, on=None):
    return [finding.message for finding in findings(*pods, on=on) if finding.severity != "info"]


def test_the_driver_is_named_and_not_the_pods_that_wait_for_it():
    later = [member(name, init={"wait": UP}) for name in (PLUGIN, VALIDATOR, TOOLKIT)]
    [finding] = findings(*later, member(DRIVER, LOOPING))
    assert finding.severity == "critical"
    assert finding.message == f"the driver pod {DRIVER}-x7k2p is in CrashLoopBackOff, and the node offers no GPU"
    assert finding.evidence == "container main: 41 restarts, last ended 2m ago with Error (exit code 1)"
    assert finding.remedy.endswith("kubectl logs nvidia-driver-daemonset-x7k2p -n gpu-operator -c main --previous")


@pytest.mark.parametrize(
    ("daemon_set", "resource", "part"),
    [
        ("nvidia-gpu-operator/nvidia-driver-daemonset-416.94.202407081958-0", GPU, "driver"),
        ("site/nvidia-gpu-driver-ubuntu22.04-7d9f8c", GPU, "driver"),
        ("kube-system/nvidia-driver-installer", GPU, "driver"),
        ("kube-system/nvidia-fabricmanager", GPU, "Fabric Manager"),
        (TOOLKIT, GPU, "container toolkit"),
        (VALIDATOR, GPU, "validator"),
        ("nvdp/nvdp-nvidia-device-plugin", GPU, "device plugin"),
        (GKE, GPU, "device plugin"),
        ("kube-system/hami-device-plugin", GPU, "device plugin"),
        ("dra/nvidia-dra-driver-gpu-kubelet-plugin", GPU, "DRA driver"),
        ("kube-amd-gpu/kmm-worker-node-1-default", "amd.com/gpu", "driver"),
        ("kube-amd-gpu/default-device-plugin", "amd.com/gpu", "device plugin"),
        ("kube-system/amdgpu-device-plugin-daemonset", "amd.com/gpu", "device plugin"),
        ("openshift-amd-gpu/default-dra-driver", "amd.com/gpu", "DRA driver"),
        ("inteldeviceplugins-system/intel-gpu-plugin", "gpu.intel.com/i915", "device plugin"),
    ],
)
def test_each_stack_is_known(daemon_set, resource, part):
    [finding] = findings(member(daemon_set, LOOPING), on=node(resource=resource))
    assert (finding.severity, finding.title) == ("critical", f"the {part} pod fails")


@pytest.mark.parametrize(
    ("pod", "words", "command"),
    [
        (
            member(GKE, init={"nvidia-driver-installer": LOOPING}),
            "the driver pod",
            "nvidia-driver-installer --previous",
        ),
        (member(VALIDATOR, init={"a": COMPLETED, "b": LOOPING}), "in Init:CrashLoopBackOff", "-c b --previous"),
        (member(TOOLKIT, init={"driver-validation": UP}), "stuck in an init container", "-c driver-validation"),
        (member(DRIVER, running(-30, False, 9, CRASH)), "is crash-looping", "-c main --previous"),
        (member(DRIVER, {"state": {"terminated": CRASH}, "restartCount": 9}), "is crash-looping", "-c main"),
        (member(DRIVER, running(ready=False)), "does not become ready", "-c main"),
        (member(DRIVER, waiting("ImagePullBackOff")), "is in ImagePullBackOff", "-x7k2p -n gpu-operator"),
        (member(PLUGIN, waiting("ContainerCreating")), "stuck in ContainerCreating", "-x7k2p -n gpu-operator"),
    ],
)
def test_the_command_shows_the_run_that_failed(pod, words, command):
    [finding] = findings(pod)
    assert finding.severity == "critical"
    assert words in finding.message
    assert finding.remedy.endswith(command)


def test_a_validator_that_waits_for_the_device_plugin_is_not_blamed():
    [finding] = findings(member(VALIDATOR, init={"plugin-validation": LOOPING}), member(PLUGIN, LOOPING))
    assert finding.title == "the device plugin pod fails"


def test_a_tenants_pod_never_makes_a_node_faulty():
    assert not findings(member(DRIVER, LOOPING, privileged=False, labels={"app": "nvidia-driver-daemonset"}))


@pytest.mark.parametrize("daemon_set", ["kube-system/sriov-device-plugin", "kube-system/amdgpu-device-plugin"])
def test_the_plugin_of_a_device_that_is_not_the_nodes_gpu_is_ignored(daemon_set):
    assert not findings(member(daemon_set, LOOPING))


OLD_CRASH = CRASH | {"startedAt": at(-90000), "finishedAt": at(-89990)}
HEALTHY = {
    "a new node": (node(created=-240), [member(PLUGIN, waiting("CrashLoopBackOff", 4), created=-230)]),
    "a driver that builds": (node(), [member(DRIVER, running(-700, False)), member(PLUGIN, LOOPING)]),
    "a driver just up": (node(), [member(DRIVER, running(-400)), member(TOOLKIT, init={"wait": UP})]),
    "a first failed pull": (node(), [member(DRIVER, waiting("ErrImagePull"), created=-20)]),
    "a reboot": (
        node(),
        [member(DRIVER, running(-60, False, 7, CRASH | {"startedAt": at(-90000)})), member(PLUGIN, LOOPING)],
    ),
    "an init container after many reboots": (
        node(),
        [member(DRIVER, init={"k8s-driver-manager": running(-10, False, 7, OLD_CRASH | {"exitCode": 0})})],
    ),
    "an upgrade": (node(labels={UPGRADE: "pod-restart-required"}), [member(VALIDATOR, LOOPING)]),
    "a MIG change": (node(labels={MIG: "pending"}), [member(PLUGIN, LOOPING)]),
    "scaling down": (node(taints=[{"key": "ToBeDeletedByClusterAutoscaler"}]), [member(DRIVER, LOOPING)]),
    "a pod being deleted": (node(), [member(DRIVER, LOOPING, deletionTimestamp=at(20))]),
    "old restarts": (node(2), [member(DRIVER, running(-89000, restarts=30, last=OLD_CRASH))]),
    "a plugin that has recovered": (node(2), [member(PLUGIN, running(-20, restarts=5, last=CRASH))]),
    "a completed validator": (node(2), [member("gpu-operator/nvidia-cuda-validator", COMPLETED, phase="Succeeded")]),
    "a replaced pod": (node(), [member(PLUGIN, {"state": {"terminated": CRASH}}, phase="Failed"), member(GKE, UP)]),
    "a sidecar": (node(2), [member(DRIVER, UP, others={"nvidia-peermem-ctr": LOOPING})]),
    "a second plugin": (node(2), [member(PLUGIN, LOOPING), member(GKE, UP)]),
    "a GPU pod that started since": (
        node(2),
        [member(VALIDATOR, init={"cuda-validation": LOOPING}), build.pod("ml/train", {GPU: "1"}, created=-600)],
    ),
}


@pytest.mark.parametrize(("on", "pods"), HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_look_alike_raises_no_alarm_and_leaves_the_cards_sound(on, pods):
    assert not alarms(*pods, on=on)
    assert not any(row.faulty for row in capacity.rows(cluster.Cluster(build.facts(pods=pods, nodes=[on]))))


def test_a_failure_is_a_warning_while_the_node_still_offers_its_cards():
    [finding] = findings(member(DRIVER, LOOPING), on=node(2))
    assert finding.severity == "warning"


def test_neither_a_new_node_nor_an_upgrade_excuses_a_driver_that_keeps_failing():
    assert alarms(member(DRIVER, waiting("CrashLoopBackOff", 4), created=-200), on=node(created=-240))
    assert alarms(member(DRIVER, waiting("ImagePullBackOff")), on=node(labels={UPGRADE: "pod-restart-required"}))


@pytest.mark.parametrize(
    ("labels", "gpus", "severity", "words"),
    [
        ({UPGRADE: "upgrade-failed"}, 2, "warning", "a driver upgrade has failed"),
        ({MIG: "failed"}, 2, "warning", "a MIG change has failed"),
        ({"nvidia.com/gpu.product": "A100-SXM4-40GB-MIG-INVALID"}, 0, "critical", "a MIG change has failed"),
    ],
)
def test_a_failed_change_is_reported(labels, gpus, severity, words):
    [finding] = findings(on=node(gpus, labels=labels))
    assert (finding.severity, finding.message.startswith(words)) == (severity, True)


def test_a_failed_mig_change_points_to_its_managers_log():
    [finding] = findings(member("gpu-operator/nvidia-mig-manager", UP), on=node(2, labels={MIG: "failed"}))
    assert finding.remedy.endswith("kubectl logs nvidia-mig-manager-x7k2p -n gpu-operator -c main")


def test_a_failed_upgrade_and_its_failing_driver_are_one_finding():
    [finding] = findings(member(DRIVER, LOOPING), on=node(labels={UPGRADE: "upgrade-failed"}))
    assert (finding.title, finding.evidence.endswith("upgrade-failed")) == ("the driver pod fails", True)


def test_it_is_found_when_the_probe_fails_and_when_other_pods_are_selected():
    pods = [member(DRIVER, LOOPING), build.pod("ml/train", {GPU: "1"})]
    facts = build.facts(snapshot.Probe(problem=errors.Problem("it did not start")), pods, [node()])
    assert [finding.severity for finding in stack_findings(facts, Selection(namespace="ml"))] == ["critical"]


def test_it_is_unchecked_where_not_all_pods_may_be_listed():
    facts = build.facts(gaps=[snapshot.Gap("pods", errors.Problem("forbidden"), ["ml"])])
    rows = audit.run(cluster.Cluster(facts)).checks
    assert [row.result for row in rows if row.check == "gpu-stack"] == ["unchecked"]


def test_an_ordinary_pod_keeps_nothing_for_this_check():
    pod = member("ml/cache", LOOPING)
    assert (pod.stack, pod.statuses[0].last_state, pod.statuses[0].ready) == (None, None, None)
