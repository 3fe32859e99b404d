"""Snapshots made by hand, with API objects in the API's own spelling."""

import copy
from datetime import datetime, timedelta, timezone

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import join, trimming
from kubectl_gpu_top.core.facts import cluster, objects, snapshot

NOW = datetime(2026, 1, 15, 12, tzinfo=timezone.utc)
MIB = 1 << 20
GPU = "nvidia.com/gpu"
A, B = "GPU-aaaaaaaa-0000-4000-8000-000000000001", "GPU-bbbbbbbb-0000-4000-8000-000000000002"
X, Y = "MIG-cccccccc-0000-5000-8000-000000000003", "MIG-dddddddd-0000-5000-8000-000000000004"


def at(seconds):
    return (NOW + timedelta(seconds=seconds)).isoformat()


def node(name="node-1", offers=None, capacity=None, labels=None, annotations=None, ready="True", **spec):
    offers = {GPU: "2"} if offers is None else offers
    status = {
        "allocatable": {"pods": "110"} | offers,
        "capacity": capacity or offers,
        "conditions": [{"type": "Ready", "status": ready}],
    }
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    return trimming.trim(msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, objects.Node))


def container(name="main", limits=None, **fields):
    return {"name": name, "resources": {"limits": limits or {}}, **fields}


def owned_by(kind, name):
    return [{"kind": kind, "name": name, "uid": f"uid-{kind}-{name}", "controller": True}]


def pod(key, limits=None, node="node-1", phase="Running", uid=None, created=-3600, spec=None, status=None, **metadata):
    namespace, name = key.split("/")
    spec = {"nodeName": node, "containers": [container(limits=limits)]} | (spec or {})
    running = {"running": {"startedAt": at(created)}}
    statuses = [
        {"name": each["name"], "containerID": f"containerd://{key}.{each['name']}", "state": running}
        for each in spec["containers"]
    ]
    metadata |= {"namespace": namespace, "name": name, "uid": uid or f"uid-{key}", "creationTimestamp": at(created)}
    status = {"phase": phase, "containerStatuses": statuses if phase == "Running" else []} | (status or {})
    return trimming.trim(msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, objects.Pod))


def card(uuid=A, index=0, model="NVIDIA H100 80GB HBM3", **fields):
    defaults = {"minor": index, "memory_total_bytes": 81559 * MIB, "driver": "nvidia", "driver_version": "570.148.08"}
    return wire.Device(uuid, "nvidia", index, uuid, model=model, **defaults | fields)


def mig(uuid, parent=A, gi=1, ci=0, profile="3g.40gb", fraction=3 / 7):
    fields = {"profile": profile, "fraction": fraction, "gpu_instance": gi, "compute_instance": ci}
    model = f"NVIDIA H100 80GB HBM3 MIG {profile}"
    return wire.Device(uuid, "nvidia", gi, uuid, parent, model, memory_total_bytes=40192 * MIB, **fields)


def process(owner, mib=1000, busy=0, pid=4100, name="python3", container="main", uid=None, **fields):
    """`owner` is `namespace/pod`, or None for a host process."""
    if owner:
        namespace, pod = owner.split("/")
        fields |= {
            "pod_uid": uid or f"uid-{owner}",
            "container_id": f"{owner}.{container}",
            "namespace": namespace,
            "pod": pod,
        }
    return wire.Process(pid, mib * MIB, busy, name=name, **{"age_seconds": 600, "video_percent": 0} | fields)


def reading(device=A, *processes, busy=0, mib=None, **fields):
    used = sum(each.memory_used_bytes or 0 for each in processes) if mib is None else mib * MIB
    return wire.Reading(device, busy, **{"memory_used_bytes": used, "processes": list(processes)} | fields)


def holding(key, *ids, resource=GPU, container="main", claims=()):
    devices = [wire.DeviceIds(resource, len(ids), dict.fromkeys(ids, 1))] if ids else []
    return wire.Holding(*key.split("/"), container, devices, list(claims))


def report(devices, readings=None, holdings=(), offered=None, **fields):
    """Devices without a reading are idle. `holdings=None` is a kubelet that can't be reached."""
    given = {each.device_id: each for each in readings or ()}
    readings = [given.get(each.id) or reading(each.id) for each in devices if each.id in given or not each.error]
    sample = wire.Sample(NOW.timestamp(), readings=readings, holdings=None if holdings is None else list(holdings))
    kubelet = wire.Source("kubelet", "ok") if holdings is not None else wire.Source("kubelet", "failed", "dead socket")
    allocatable = offered and [wire.DeviceIds(GPU, len(offered), dict.fromkeys(offered, 1))]
    fields = {"sources": [wire.Source("nvml", "ok"), kubelet]} | fields
    return wire.Report("0.1.0", sample, devices=list(devices), allocatable=allocatable, **fields)


def facts(reported=None, pods=(), nodes=None, **fields):
    """`reported` is node-1's report or probe, or a mapping of them by node."""
    result = snapshot.new(NOW, "probes" if reported else "api")
    result.nodes, result.pods = list(nodes or [node()]), list(pods)
    for name, each in (reported if isinstance(reported, dict) else {"node-1": reported} if reported else {}).items():
        result.probes[name] = each if isinstance(each, snapshot.Probe) else snapshot.Probe(each)
    return msgspec.structs.replace(result, **fields)


def joined(*arguments, **fields):
    return join.view(cluster.Cluster(facts(*arguments, **fields)))


def holders(gpu):
    return [grant.holder for grant in gpu.grants]


def launcher(vm, limits, **fields):
    """The pod that runs KubeVirt's `namespace/name`."""
    namespace, name = vm.split("/")
    owners = owned_by("VirtualMachineInstance", name)
    labels = {"kubevirt.io": "virt-launcher", "kubevirt.io/created-by": owners[0]["uid"]}
    return pod(f"{namespace}/virt-launcher-{name}-x", limits, labels=labels, ownerReferences=owners, **fields)


def window(*reports, seconds=5):
    """A probe that took these reports one after another, the last one now."""
    probe = snapshot.Probe()
    for number, each in enumerate(reports):
        each.sample.taken_at -= seconds * (len(reports) - 1 - number)
        each.sample.span_seconds = seconds if number else 0
        probe.add(each)
    return probe


def steady(report):
    """A probe that saw the same throughout a window."""
    return window(copy.deepcopy(report), report)


def vmi(key, gpus=(), host_devices=(), node="node-1", phase="Running", address="10.1.2.3"):
    namespace, name = key.split("/")
    devices = {
        "gpus": [{"deviceName": each} for each in gpus],
        "hostDevices": [{"deviceName": each} for each in host_devices],
    }
    status = {"phase": phase, "nodeName": node, "interfaces": [{"ipAddress": address}] if address else []}
    metadata = {"namespace": namespace, "name": name, "uid": f"uid-VirtualMachineInstance-{name}"}
    return msgspec.convert(
        {"metadata": metadata, "spec": {"domain": {"devices": devices}}, "status": status}, objects.Vmi
    )
