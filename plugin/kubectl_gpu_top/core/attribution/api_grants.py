"""A grant that only the API tells of."""

from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts import machines, objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster


def grant(cluster: Cluster, pod: objects.Pod, resource: str, count: int) -> model.Grant:
    containers = (*pod.spec.containers, *pod.spec.init_containers)
    return model.Grant(
        namespace=pod.metadata.namespace,
        pod=pod.metadata.name,
        container=next((each.name for each in containers if resource in resources.container_request(each)), None),
        resource=resource,
        count=count,
        pod_uid=pod.metadata.uid,
        workload=cluster.workload(pod),
        vm=machines.vm_name(pod),
    )
