"""Makes a snapshot that can leave the site, and that gives the same answers under other names.

This is an allow-list. A field that holds text either declares its kind (`gpu_probe/text_kinds.py`) or has an entry
in `RULES`, and text that has neither is replaced.
"""

import dataclasses
import functools
import re
import typing
from collections.abc import Callable
from typing import Any

import msgspec

from gpu_probe import text_kinds, wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import (
    admission,
    backlog,
    needs,
    node_conditions,
    objects,
    servers,
    stacks,
    vendors,
    volumes,
)
from kubectl_gpu_top.core.facts.dra import api_objects
from kubectl_gpu_top.core.facts.snapshot import Exec, Gap, OuterOwner, Snapshot, Unreadable
from kubectl_gpu_top.core.privacy import dra_names, free_text, labels, node_terms, problems
from kubectl_gpu_top.core.privacy.pseudonyms import Pseudonyms

Rule = Callable[[Pseudonyms, Any], Any]
_KINDS = (
    "Node|Pod|ReplicaSet|ReplicationController|Deployment|StatefulSet|DaemonSet|Job|CronJob|JobSet|LeaderWorkerSet"
    "|VirtualMachine|VirtualMachineInstance|Ray(Cluster|Job|Service)|(PyTorch|TF|MPI|Train)Job|Notebook|Workflow"
    "|InferenceService|Rollout|VolcanoJob|PodGroup|(JAX|XGBoost|Paddle)Job|SparkApplication|AppWrapper"
)
_KNOWN_GATES = r"kueue\.x-k8s\.io/(admission|topology|elastic-job)|scheduling\.volcano\.sh/queue-allocation-gate"
_KERNEL_ADAPTERS = r"(mlx[45]|efa|hfi1|bnxt_re|irdma|ionic)_?(bond_|ib)?\d+|(ib|roce|rdma)([Ppsfov]\d+)+"


def redact(snapshot: Snapshot, names: Pseudonyms) -> Snapshot:
    """Returns a redacted copy of the snapshot, in which every list keeps its order."""
    names.on_nodes = node_terms.collect(snapshot)  # A word in a pod's selector is kept only if a node has it too.
    result: Snapshot = _walk(names, snapshot)
    if snapshot.read_by_exec:
        _replace_printed_models(names, result)
    dra_names.replace_selectors(names, snapshot, result)
    result.redaction = names.fingerprint(snapshot.redaction)  # It tells `diff` whether two files share a key.
    return result


def _replace_printed_models(names: Pseudonyms, snapshot: Snapshot) -> None:
    """Redacts the cards' models, which with --exec are whatever a program in the tenant's pod printed."""
    reports = (probe.report for probe in snapshot.probes.values() if probe.report)
    for device in (device for report in reports for device in report.devices):
        device.model = device.model and names.model(device.model)


def _walk(names: Pseudonyms, value: Any, text_rule: Rule | None = None) -> Any:
    """Copies a value, and redacts each record in it by its fields' rules. Other text gets `text_rule`.

    In a dict, that rule is for the keys alone.
    """
    if isinstance(value, str):
        return text_rule(names, value) if text_rule else names.name("text", value)
    if isinstance(value, list):
        return [_walk(names, item, text_rule) for item in value]
    if isinstance(value, dict):
        return {_walk(names, key, text_rule): _walk(names, item) for key, item in value.items()}
    if isinstance(value, errors.Problem):
        return problems.redact(value)
    record: type = type(value)
    if not (plan := _plan(record)):
        return value
    return record(
        **{field: None if (old := getattr(value, field)) is None else rule(names, old) for field, rule in plan}
    )


@functools.cache
def _plan(record: type) -> list[tuple[str, Rule]]:
    """Returns each field of a struct or a dataclass with its rule, and nothing for any other type."""
    fields = [field.name for field in dataclasses.fields(record)] if dataclasses.is_dataclass(record) else []
    return [(name, rule_for(record, name) or _walk) for name in getattr(record, "__struct_fields__", fields)]


def rule_for(record: type, field: str) -> Rule | None:
    """Returns the field's entry in `RULES`, or else the rule for the kind of text that it declares."""
    if rule := RULES.get(record, {}).get(field):
        return rule
    text_rule = _text_rule(_field_types(record)[field])
    return text_rule and functools.partial(_walk, text_rule=text_rule)


@functools.cache
def _field_types(record: type) -> dict[str, Any]:
    return typing.get_type_hints(record, include_extras=True)


def _text_rule(annotation: Any) -> Rule | None:
    """Finds the kind of text in a type such as `list[NodeName] | None`."""
    if typing.get_origin(annotation) is typing.Annotated and annotation in _TEXT_RULES:
        return _TEXT_RULES[annotation]
    return next(filter(None, map(_text_rule, typing.get_args(annotation))), None)


def _keep(names: Pseudonyms, value: Any) -> Any:
    return value


def _pseudonym(kind: str) -> Rule:
    return lambda names, value: names.name(kind, value)


def _one_of(pattern: str, kind: str) -> Rule:
    """Returns a rule that keeps the values that match the pattern, and gives the others a pseudonym."""
    return lambda names, value: value if re.fullmatch(pattern, value) else names.name(kind, value)


def _for_items(rule: Rule) -> Rule:
    return lambda names, values: [rule(names, value) for value in values]


def _metadata_rules(rule: Rule) -> dict[str, Rule]:
    """Returns the rules for an object whose name gets `rule`, so that it matches the mentions elsewhere."""
    return {"metadata": lambda names, old: msgspec.structs.replace(_walk(names, old), name=rule(names, old.name))}


def _redact_node(names: Pseudonyms, old: objects.Metadata) -> objects.Metadata:
    """Redacts a node's metadata. Unlike any other object's, its labels describe hardware, and some are kept."""
    new: objects.Metadata = _walk(names, msgspec.structs.replace(old, labels={}))
    new.name, new.labels = names.node(old.name), labels.node_labels(names, old.labels)
    return new


def _redact_controller(names: Pseudonyms, old: objects.Metadata) -> objects.Metadata:
    """Redacts a controller's metadata. A ReplicaSet's name must still start with its Deployment's."""
    is_a_revision = old.name.endswith(f"-{old.labels.get('pod-template-hash')}")
    new: objects.Metadata = _walk(names, old)
    new.name = names.generated_name(old.name) if is_a_revision else names.workload(old.name)
    return new


def _redact_owner(names: Pseudonyms, old: objects.OwnerReference) -> objects.OwnerReference:
    by_kind = {"ReplicaSet": names.generated_name, "Node": names.node, "Pod": names.pod}
    new: objects.OwnerReference = _walk(names, old)
    new.name = by_kind.get(old.kind, names.workload)(old.name)
    return new


def _redact_capacities(names: Pseudonyms, given: dict[str, Any]) -> dict[str, Any]:
    """Redacts the names of capacities, and keeps their quantities."""
    return {dra_names.amount_name(names, name): quantity for name, quantity in given.items()}


def _redact_unreadable(names: Pseudonyms, old: Unreadable) -> Unreadable:
    by_kind = {
        "Pod": Pseudonyms.pod,
        "Node": Pseudonyms.node,
        "ResourceClaim": Pseudonyms.claim,
        "DeviceClass": dra_names.driver,
    }
    new: Unreadable = _walk(names, old)
    new.name = by_kind.get(old.kind, Pseudonyms.workload)(names, old.name)
    return new


def _redact_gap(names: Pseudonyms, old: Gap) -> Gap:
    """Redacts the record of a kind of object that could not be listed."""
    new: Gap = _walk(names, old)
    new.problem = problems.redact_gap(old)
    return new


def _without_build_suffix(names: Pseudonyms, version: str) -> str:
    """Cuts the build's suffix off a version, as that may be the site's."""
    return re.split(r"[-+]", version)[0]


_TEXT_RULES: dict[Any, Rule] = {
    text_kinds.Public: _keep,
    text_kinds.Dropped: lambda names, value: "",
    text_kinds.Secret: lambda names, value: value and free_text.MARK,
    text_kinds.Message: lambda names, value: free_text.scrub(value),
    text_kinds.NodeName: Pseudonyms.node,
    text_kinds.Namespace: Pseudonyms.namespace,
    text_kinds.PodName: Pseudonyms.pod,
    text_kinds.WorkloadName: Pseudonyms.workload,
    text_kinds.ContainerName: Pseudonyms.container,
    text_kinds.ContainerId: Pseudonyms.container_id,
    text_kinds.Uid: Pseudonyms.uid,
    text_kinds.ClaimName: Pseudonyms.claim,
    text_kinds.DeviceName: Pseudonyms.device_name,
    text_kinds.DriverName: dra_names.driver,
    text_kinds.ResourceName: labels.resource,
}
_REASON = _one_of(free_text.REASONS, "reason")
_PHASE = _one_of("Pending|Scheduling|Scheduled|WaitingForSync|Running|Succeeded|Failed|Unknown", "phase")
_PART = _one_of("|".join(stacks.ORDER), "part")
_BODY: dict[str, Rule] = {"attributes": dra_names.attributes, "capacity": _redact_capacities}
_TAINT: dict[str, Rule] = {
    "key": dra_names.taint_key,
    "value": dra_names.taint_value,
    "effect": _one_of("None|NoSchedule|NoExecute", "effect"),
}
_QUOTA, _QUEUE = _pseudonym("quota"), _pseudonym("queue")
_NODE_TAINT: dict[str, Rule] = {
    "key": labels.key,
    "value": _pseudonym("value"),
    "effect": _one_of("|NoSchedule|PreferNoSchedule|NoExecute", "effect"),
}
_REQUEST: dict[str, Rule] = {"allocation_mode": _one_of("ExactCount|All", "mode")}

# These fields need more than a kind of text can say.
RULES: dict[type, dict[str, Rule]] = {
    Snapshot: {
        "source": _keep,
        "context": _pseudonym("context"),
        "cluster_name": _pseudonym("context"),
        "unreadable": _for_items(_redact_unreadable),
        "gaps": _for_items(_redact_gap),
        "done_without": _for_items(_redact_gap),  # Snapshots of version 0.1 keep some of their gaps here.
    },
    Exec: {"resource": lambda names, value: (labels.resource if "/" in value else dra_names.driver)(names, value)},
    objects.Metadata: {
        "labels": labels.tenant_labels,
        "annotations": labels.annotations,
        "owner_references": _for_items(_redact_owner),
    },
    objects.OwnerReference: {"kind": _one_of(_KINDS, "Kind")},
    OuterOwner: {"kind": _one_of(_KINDS, "Kind"), "metadata": _redact_controller},
    objects.Object: {"metadata": _redact_controller},
    objects.Node: {"metadata": _redact_node},
    objects.Condition: {"type": lambda names, old: node_conditions.redacted_type(old, names.name("condition", old))},
    objects.Taint: _NODE_TAINT,
    objects.Toleration: {
        **_NODE_TAINT,
        "key": labels.selected_key,
        "operator": _one_of("|Equal|Exists|Gt|Lt", "operator"),
    },
    objects.NodeTerm: dict.fromkeys(("match_expressions", "match_fields"), _for_items(labels.requirement)),
    objects.Gate: {"name": _one_of(_KNOWN_GATES, "gate")},
    objects.Needs: {
        "requests": labels.amounts,
        "unjudged": _for_items(_one_of("|".join(needs.UNJUDGED), "constraint")),
    },
    objects.PodCondition: {
        "type": _one_of(free_text.CONDITIONS, "condition"),
        "status": _one_of("True|False|Unknown", "status"),
        "reason": _one_of(free_text.WAITS, "reason"),
    },
    objects.NodeInfo: {"kubelet_version": _without_build_suffix},
    objects.NodeStatus: {"capacity": labels.amounts, "allocatable": labels.amounts},
    objects.Pod: _metadata_rules(Pseudonyms.pod),
    objects.Resources: {"requests": labels.amounts, "limits": labels.amounts},
    objects.Container: {"restart_policy": _one_of("Always|OnFailure|Never", "policy")},
    objects.PodSpec: {
        "overhead": labels.amounts,
        "node_selector": labels.node_selector,
        "scheduler_name": _one_of("volcano|(kai|runai|hami|koord)-scheduler", "scheduler"),
    },
    objects.StackPlace: {
        "vendor": _one_of("|".join(vendors.ALL), "vendor"),
        "part": _PART,
        "container_parts": lambda names, old: {names.container(name): _PART(names, old[name]) for name in old},
    },
    objects.StateDetail: {"reason": _REASON},
    objects.PodStatus: {"phase": _PHASE, "reason": _REASON, "message": lambda _, old: admission.sign_of_fault(old)},
    backlog.Refusal: {"quota": _QUOTA, "requested": labels.quota_amounts},
    backlog.Controller: {"queue": _QUEUE, "limits": labels.amounts},
    backlog.Quota: {"name": _QUOTA, "hard": labels.quota_amounts, "used": labels.quota_amounts},
    backlog.QueueEntry: {
        "system": _keep,
        "owners": _for_items(_redact_owner),
        "queue": _QUEUE,
        "cluster_queue": _QUEUE,
        "obstacle": _keep,
        "requests": labels.amounts,
    },
    backlog.Event: {
        "about": _redact_owner,
        "full_pools": _for_items(_pseudonym("value")),
        "autoscaler": _one_of("(Triggered|NotTrigger|Failed)ScaleUp|Nominated|FailedScheduling", "reason"),
    },
    servers.Endpoint: {"path": _one_of("(/v1|/prometheus)?/metrics", "path")},
    servers.Reading: {"models": _for_items(_pseudonym("model"))},
    volumes.Claim: {"state": _keep, "volume": _pseudonym("volume"), "storage_class": _pseudonym("class")},
    api_objects.ResourceClaim: _metadata_rules(Pseudonyms.claim),
    api_objects.AllocatedDevice: {"consumed_capacity": _redact_capacities},
    api_objects.Consumer: {"resource": _one_of("pods", "resource")},
    api_objects.Taint: _TAINT,
    api_objects.Toleration: {**_TAINT, "operator": _one_of("Equal|Exists", "operator")},
    api_objects.CapacityRequests: {"requests": _redact_capacities},
    api_objects.ExactRequest: _REQUEST,
    api_objects.DeviceRequest: _REQUEST,
    api_objects.ResourceSlice: _metadata_rules(_pseudonym("slice")),
    api_objects.Amount: {"value": _keep},
    api_objects.Capacity: {"value": _keep},
    api_objects.Range: {"min": _keep, "max": _keep, "step": _keep},
    api_objects.RequestPolicy: {"default": _keep, "valid_values": _keep},
    api_objects.CounterSet: {"name": dra_names.amount_name, "counters": _redact_capacities},
    api_objects.Consumption: {"counter_set": dra_names.amount_name, "counters": _redact_capacities},
    api_objects.BasicDevice: _BODY,
    api_objects.SliceDevice: _BODY,
    api_objects.DeviceClass: _metadata_rules(dra_names.driver),
    objects.Vmi: _metadata_rules(Pseudonyms.workload),
    objects.VmInterface: {"ip_address": Pseudonyms.address},
    objects.VmiStatus: {"phase": _PHASE},
    wire.Report: {"probe_version": _without_build_suffix},
    wire.Device: {"serial": Pseudonyms.serial},
    wire.Process: {"name": Pseudonyms.process},
    wire.Rank: {"slurm_job": Pseudonyms.job_number},
    wire.Frame: {"file": _pseudonym("file"), "function": _pseudonym("function")},
    wire.RdmaPort: {"adapter": _one_of(_KERNEL_ADAPTERS, "adapter")},
}
