"""Makes a snapshot that can leave the site, and that gives the same answers under other names.

`RULES` is an allow-list: it has a decision for every field that holds text, and text without one is replaced.
"""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import backlog, needs, objects
from kubectl_gpu_top.core.facts.dra import api_objects
from kubectl_gpu_top.core.facts.snapshot import Exec, Gap, Snapshot, Unreadable
from kubectl_gpu_top.core.privacy import dra_names, free_text, labels, node_terms
from kubectl_gpu_top.core.privacy.pseudonyms import Pseudonyms

Rule = Callable[[Pseudonyms, Any], Any]
_KINDS = (
    "Node|Pod|ReplicaSet|ReplicationController|Deployment|StatefulSet|DaemonSet|Job|CronJob|JobSet|LeaderWorkerSet"
    "|VirtualMachine|VirtualMachineInstance|Ray(Cluster|Job|Service)|(PyTorch|TF|MPI|Train)Job|Notebook|Workflow"
    "|InferenceService|Rollout|PodGroup"
)
_KERNEL_ADAPTERS = r"(mlx[45]|efa|hfi1|bnxt_re|irdma|ionic)_?(bond_|ib)?\d+|(ib|roce|rdma)([Ppsfov]\d+)+"


def redact(snapshot: Snapshot, names: Pseudonyms) -> Snapshot:
    names.on_nodes = node_terms.collect(snapshot)
    result: Snapshot = _walk(names, snapshot)
    if snapshot.from_pods:
        _replace_printed_models(names, result)
    dra_names.replace_selectors(names, snapshot, result)
    result.redaction = names.fingerprint(snapshot.redaction)
    return result


def _replace_printed_models(names: Pseudonyms, snapshot: Snapshot) -> None:
    """With --exec a card's model is whatever a program in the tenant's pod printed."""
    reports = (probe.report for probe in snapshot.probes.values() if probe.report)
    for device in (device for report in reports for device in report.devices):
        device.model = device.model and names.model(device.model)


def _walk(names: Pseudonyms, value: Any) -> Any:
    if isinstance(value, str):
        return names.name("text", value)
    if isinstance(value, list):
        return [_walk(names, each) for each in value]
    if isinstance(value, dict):
        return {_walk(names, key): _walk(names, each) for key, each in value.items()}
    kind: type = type(value)
    if not (plan := _plan(kind)):
        return value
    return kind(**{field: None if (old := getattr(value, field)) is None else rule(names, old) for field, rule in plan})


@functools.cache
def _plan(kind: type) -> list[tuple[str, Rule]]:
    fields = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return [(name, RULES.get(kind, {}).get(name, _walk)) for name in getattr(kind, "__struct_fields__", fields)]


def _keep(names: Pseudonyms, value: Any) -> Any:
    return value


def _kept(fields: str) -> dict[str, Rule]:
    return dict.fromkeys(fields.split(), _keep)


def _drop(names: Pseudonyms, value: str) -> str:
    return ""


def _mark(names: Pseudonyms, value: str) -> str:
    return value and free_text.MARK


def _text(names: Pseudonyms, value: str) -> str:
    return free_text.scrub(value)


def _one_of(pattern: str, kind: str) -> Rule:
    return lambda names, value: value if re.fullmatch(pattern, value) else names.name(kind, value)


def _each(rule: Rule) -> Rule:
    return lambda names, values: [rule(names, each) for each in values]


def _keys(rule: Rule) -> Rule:
    return lambda names, values: {rule(names, key): _walk(names, each) for key, each in values.items()}


def _named(rule: Rule) -> dict[str, Rule]:
    """An object's name must match its mentions elsewhere, so it goes by the object's kind."""
    return {"metadata": lambda names, old: msgspec.structs.replace(_walk(names, old), name=rule(names, old.name))}


def _node(names: Pseudonyms, old: objects.Metadata) -> objects.Metadata:
    """Only a node's labels describe hardware."""
    new: objects.Metadata = _walk(names, msgspec.structs.replace(old, labels={}))
    new.name, new.labels = names.node(old.name), labels.node_labels(names, old.labels)
    return new


def _controller(names: Pseudonyms, old: objects.Metadata) -> objects.Metadata:
    is_a_revision = old.name.endswith(f"-{old.labels.get('pod-template-hash')}")
    new: objects.Metadata = _walk(names, old)
    new.name = names.generated(old.name) if is_a_revision else names.workload(old.name)
    return new


def _owner(names: Pseudonyms, old: objects.OwnerReference) -> objects.OwnerReference:
    by_kind = {"ReplicaSet": names.generated, "Node": names.node, "Pod": names.pod}
    new: objects.OwnerReference = _walk(names, old)
    new.name = by_kind.get(old.kind, names.workload)(old.name)
    return new


def _capacities(names: Pseudonyms, given: dict[str, Any]) -> dict[str, Any]:
    """A quantity stays, whether bare or in a struct."""
    return {dra_names.amount_name(names, name): each for name, each in given.items()}


def _unreadable(names: Pseudonyms, old: Unreadable) -> Unreadable:
    by_kind = {"Pod": _POD, "Node": _NODE, "ResourceClaim": _CLAIM, "DeviceClass": _DRIVER}
    new: Unreadable = _walk(names, old)
    new.name = by_kind.get(old.kind, Pseudonyms.workload)(names, old.name)
    return new


def _release(names: Pseudonyms, version: str) -> str:
    """A build's suffix may be the site's."""
    return re.split(r"[-+]", version)[0]


_REASON = _one_of(free_text.REASONS, "reason")
_PHASE = _one_of("Pending|Scheduling|Scheduled|WaitingForSync|Running|Succeeded|Failed|Unknown", "phase")
_AMOUNTS, _DRIVER = labels.amounts, dra_names.driver
_NODE, _NAMESPACE, _POD, _CONTAINER = Pseudonyms.node, Pseudonyms.namespace, Pseudonyms.pod, Pseudonyms.container
_UID, _CLAIM, _DEVICE = Pseudonyms.uid, Pseudonyms.claim, Pseudonyms.reference
_POOL = _NODE  # DRA drivers name a pool after its node
_PUBLISHED: dict[str, Rule] = {"driver": _DRIVER, "pool": _POOL, "device": _DEVICE}
_BOUND: dict[str, Rule] = {"node_name": _NODE, "reach": _each(_NODE)}
_BODY: dict[str, Rule] = {**_BOUND, "attributes": dra_names.attributes, "capacity": _capacities}
_TAINT: dict[str, Rule] = {
    "key": dra_names.taint_key,
    "value": dra_names.taint_value,
    "effect": _one_of("None|NoSchedule|NoExecute", "effect"),
}
_QUOTA, _QUEUE = _one_of("", "quota"), _one_of("", "queue")
_NODE_TAINT: dict[str, Rule] = {
    "key": labels.key,
    "value": lambda names, value: names.name("value", value),
    "effect": _one_of("|NoSchedule|PreferNoSchedule|NoExecute", "effect"),
}
_REQUEST: dict[str, Rule] = {"device_class_name": _DRIVER, "allocation_mode": _one_of("ExactCount|All", "mode")}

RULES: dict[type, dict[str, Rule]] = {
    Snapshot: {
        **_kept("format source redaction"),
        "context": lambda names, value: names.name("context", value),
        "node_scope": _mark,
        "pod_scope": _mark,
        "probes": _keys(_NODE),
        "unreadable": _each(_unreadable),
    },
    Unreadable: {**_kept("kind fields"), "namespace": _NAMESPACE, "name": _drop, "node": _NODE},
    Exec: {
        "pod_uid": _UID,
        "container": _CONTAINER,
        "resource": lambda names, value: (labels.resource if "/" in value else _DRIVER)(names, value),
        "device_ids": _each(_DEVICE),
    },
    Gap: {"resource": _keep, "listed_namespaces": _each(_NAMESPACE)},
    errors.Problem: {"reason": _text, "remedy": lambda names, value: None, "code": _keep},
    objects.Metadata: {
        "name": _drop,
        "namespace": _NAMESPACE,
        "uid": _UID,
        "labels": labels.tenant_labels,
        "annotations": labels.annotations,
        "owner_references": _each(_owner),
    },
    objects.OwnerReference: {"kind": _one_of(_KINDS, "Kind"), "name": _drop, "uid": _UID},
    objects.Object: {"metadata": _controller},
    objects.Node: {"metadata": _node},
    objects.Condition: {"type": _one_of("Ready", "condition"), "status": _keep, "reason": _drop, "message": _drop},
    objects.Taint: _NODE_TAINT,
    objects.Toleration: {
        **_NODE_TAINT,
        "key": labels.selected_key,
        "operator": _one_of("|Equal|Exists|Gt|Lt", "operator"),
    },
    objects.NodeTerm: dict.fromkeys(("match_expressions", "match_fields"), _each(labels.requirement)),
    objects.NodeRequirement: {"key": _drop, "operator": _drop, "values": _each(_drop)},
    objects.PodTerm: {"topology_key": _drop, "namespaces": _each(_drop)},
    objects.Spread: {"when_unsatisfiable": _drop},
    objects.Gate: {"name": _one_of(r"kueue\.x-k8s\.io/(admission|topology)", "gate")},
    objects.Needs: {"requests": _AMOUNTS, "unjudged": _each(_one_of("|".join(needs.UNJUDGED), "constraint"))},
    objects.PodCondition: {
        "type": _one_of(free_text.CONDITIONS, "condition"),
        "status": _one_of("True|False|Unknown", "status"),
        "reason": _one_of(free_text.WAITS, "reason"),
        "message": _text,
    },
    objects.NodeInfo: {"kubelet_version": _release, "os_image": _drop, **_kept("operating_system architecture")},
    objects.NodeStatus: {"capacity": _AMOUNTS, "allocatable": _AMOUNTS},
    objects.Pod: _named(_POD),
    objects.Resources: {"requests": _AMOUNTS, "limits": _AMOUNTS},
    objects.Container: {"name": _CONTAINER, "restart_policy": _one_of("Always|OnFailure|Never", "policy")},
    objects.PodClaim: {"name": _CLAIM, "resource_claim_name": _CLAIM},
    objects.PodSpec: {
        "node_name": _NODE,
        "overhead": _AMOUNTS,
        "node_selector": labels.node_selector,
        "scheduler_name": _one_of("volcano|(kai|runai|hami|koord)-scheduler", "scheduler"),
    },
    objects.StateDetail: {"reason": _REASON, "message": _drop},
    objects.ContainerStatus: {"name": _CONTAINER, "container_id": Pseudonyms.container_id},
    objects.PodStatus: {"phase": _PHASE, "reason": _REASON, "message": _drop, "nominated_node_name": _NODE},
    backlog.Refusal: {"message": _text, "quota": _QUOTA, "requested": labels.quota_amounts},
    backlog.Controller: {"queue": _QUEUE, "limits": _AMOUNTS},
    backlog.Quota: {
        "namespace": _NAMESPACE,
        "name": _QUOTA,
        "hard": labels.quota_amounts,
        "used": labels.quota_amounts,
    },
    backlog.QueueEntry: {
        "system": _keep,
        "namespace": _NAMESPACE,
        "name": Pseudonyms.workload,
        "owners": _each(_owner),
        "queue": _QUEUE,
        "message": _text,
        "requests": _AMOUNTS,
    },
    backlog.Event: {
        "about": _owner,
        "namespace": _NAMESPACE,
        "autoscaler": _one_of("(Triggered|NotTrigger|Failed)ScaleUp|Nominated|FailedScheduling", "reason"),
        "message": _text,
    },
    api_objects.ResourceClaim: _named(_CLAIM),
    api_objects.AllocatedDevice: {**_PUBLISHED, "share_id": _UID, "consumed_capacity": _capacities},
    api_objects.Consumer: {"resource": _one_of("pods", "resource"), "name": _POD, "uid": _UID},
    api_objects.Cel: {"expression": _drop},  # until `replace_selectors` writes a new one
    api_objects.Taint: _TAINT,
    api_objects.Toleration: {**_TAINT, "operator": _one_of("Equal|Exists", "operator")},
    api_objects.CapacityRequests: {"requests": _capacities},
    api_objects.ExactRequest: _REQUEST,
    api_objects.DeviceRequest: _REQUEST,
    api_objects.ResourceSlice: _named(lambda names, value: names.name("slice", value)),
    api_objects.Amount: _kept("value"),
    api_objects.Capacity: _kept("value"),
    api_objects.Range: _kept("min max step"),
    api_objects.RequestPolicy: _kept("default valid_values"),
    api_objects.CounterSet: {"name": dra_names.amount_name, "counters": _capacities},
    api_objects.Consumption: {"counter_set": dra_names.amount_name, "counters": _capacities},
    api_objects.Bound: _BOUND,
    api_objects.BasicDevice: _BODY,
    api_objects.SliceDevice: {**_BODY, "name": _DEVICE},
    api_objects.Pool: {"name": _POOL},
    api_objects.SliceSpec: {**_BOUND, "driver": _DRIVER},
    api_objects.DeviceClass: _named(_DRIVER),
    api_objects.ClassSpec: {"extended_resource_name": labels.resource},
    api_objects.RuleSelector: {**_PUBLISHED, "device_class_name": _DRIVER},
    objects.Vmi: _named(Pseudonyms.workload),
    objects.VmDevice: {"device_name": labels.resource},
    objects.VmInterface: {"ip_address": Pseudonyms.address},
    objects.VmiStatus: {"phase": _PHASE, "node_name": _NODE},
    wire.Report: {"probe_version": _release},
    wire.Source: {**_kept("name status"), "detail": _text},
    wire.Health: _kept("throttle_reasons recovery_action"),
    wire.NvLinkCounters: _kept("errors"),
    wire.Fabric: {**_kept("state health troubles"), "cluster_uuid": _UID},
    wire.Settings: _kept("part_number"),
    wire.Inforom: _kept("state version"),
    wire.Device: {
        **_kept("vendor model vbios pci_address driver driver_version profile"),
        **dict.fromkeys(("id", "uuid", "parent_id"), _DEVICE),
        "aliases": _each(_DEVICE),
        "serial": Pseudonyms.serial,
        "error": _text,
    },
    wire.Process: {
        "name": Pseudonyms.process,
        "cmdline": _mark,
        "pod_uid": _UID,
        "container_id": Pseudonyms.container_id,
        "namespace": _NAMESPACE,
        "pod": _POD,
    },
    wire.Rank: {"slurm_job": Pseudonyms.job_number},
    wire.Progress: _kept("state"),
    wire.Effort: _kept("clock_reasons"),
    wire.Reading: {"device_id": _DEVICE},
    wire.DeviceIds: {"resource": labels.resource, "ids": _keys(_DEVICE)},
    wire.ClaimedDevice: {"claim": _CLAIM, "driver": _DRIVER, "pool": _POOL, "device": _DEVICE},
    wire.Holding: {"namespace": _NAMESPACE, "pod": _POD, "container": _CONTAINER},
    wire.PciDevice: _kept("address vendor device_id driver slot"),
    wire.PcieLink: _kept("address errors"),
    wire.PciePath: _kept("address"),
    wire.RdmaPort: {
        **_kept("state physical_state link_layer model board pci_address parent_address serves errors"),
        "adapter": _one_of(_KERNEL_ADAPTERS, "adapter"),
    },
    wire.Xid: {"pci_address": _keep, "text": _text, "uuid": _DEVICE},
}
