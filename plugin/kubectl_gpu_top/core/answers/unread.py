"""The devices whose processes are unknown, so that a list of processes says nothing about them."""

from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster


def process_lists(cluster: Cluster, view: model.View) -> list[model.Gpu]:
    """`view` has all of each node's devices, since any pod may be using one that it doesn't hold."""
    drivers = {
        (name, device.id): device.driver or ""
        for name, probe in cluster.snapshot.probes.items()
        for device in (probe.report.devices if probe.report else ())
    }
    parents = {(gpu.node, gpu.parent_id) for gpu in view.gpus}  # their work runs on their slices
    return [
        gpu
        for gpu in view.gpus
        if gpu.id
        and not gpu.processes_known
        and (gpu.node, gpu.id) not in parents
        and not drivers[gpu.node, gpu.id].startswith("vfio")  # a VM's device has no process on the node
    ]
