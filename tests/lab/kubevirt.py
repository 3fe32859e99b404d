"""KubeVirt's objects without its controllers: the VirtualMachineInstance resource, and each VM's launcher pod."""

from collections.abc import Mapping, Sequence

from tests.lab import pods
from tests.lab.cluster import Lab
from tests.lab.sweep import DEFINITIONS

_PATH = "/apis/kubevirt.io/v1"
_KIND = "VirtualMachineInstance"
_PLURAL = "virtualmachineinstances"

DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"{_PLURAL}.kubevirt.io"},
    "spec": {
        "group": "kubevirt.io",
        "scope": "Namespaced",
        "names": {"kind": _KIND, "plural": _PLURAL, "shortNames": ["vmi", "vmis"]},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


def install(lab: Lab) -> None:
    """Returns once the resource is served. The next reset removes it."""
    lab.api.request("POST", DEFINITIONS, DEFINITION, tolerate=409)
    lab.wait_for(lambda: "kubevirt.io" in (each["name"] for each in lab.api.get("/apis")["groups"]), "KubeVirt's API")
    lab.wait_for(lambda: lab.api.get(f"{_PATH}/{_PLURAL}"), "the VMI resource")


def vmi_manifest(
    name: str,
    *,
    namespace: str = "default",
    gpus: Sequence[str] = (),
    host_devices: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
) -> dict:
    """`gpus` and `host_devices` have one resource name for each device."""
    devices = {
        "gpus": [{"name": f"gpu{number}", "deviceName": each} for number, each in enumerate(gpus)],
        "hostDevices": [{"name": f"device{number}", "deviceName": each} for number, each in enumerate(host_devices)],
    }
    return {
        "apiVersion": "kubevirt.io/v1",
        "kind": _KIND,
        "metadata": {"name": name, "namespace": namespace, "labels": dict(labels or {})},
        "spec": {"domain": {"devices": devices}},
        "status": {"phase": "Scheduling"},
    }


def launcher_manifest(vmi: dict, node: str | None = None) -> dict:
    """The pod that KubeVirt's controller makes for a VMI that exists. It requests the VMI's devices itself."""
    metadata, devices = vmi["metadata"], vmi["spec"]["domain"]["devices"]
    wanted = [each["deviceName"] for each in (*devices["gpus"], *devices["hostDevices"])]
    labels = {"kubevirt.io": "virt-launcher", "kubevirt.io/created-by": metadata["uid"]}
    pod = pods.pod_manifest(
        f"virt-launcher-{metadata['name']}-x7k2p",
        namespace=metadata["namespace"],
        node=node,
        resources={resource: wanted.count(resource) for resource in wanted},
        labels=metadata.get("labels", {}) | labels | {"vm.kubevirt.io/name": metadata["name"]},
        process="virt-launcher",
    )
    pod["spec"]["containers"][0]["name"] = "compute"
    pod["metadata"]["ownerReferences"] = [
        {
            "apiVersion": vmi["apiVersion"],
            "kind": _KIND,
            "name": metadata["name"],
            "uid": metadata["uid"],
            "controller": True,
        }
    ]
    return pod


def start_vm(
    lab: Lab, name: str, *, namespace: str = "default", node: str | None = None, wait: bool = True, **options
) -> tuple[dict, dict]:
    """Creates `vmi_manifest(name, ...)` and its launcher, and returns both. Without `wait` the VMI stays Scheduling."""
    install(lab)
    lab.ensure_namespace(namespace)
    vmis = f"{_PATH}/namespaces/{namespace}/{_PLURAL}"
    vmi = lab.api.request("POST", vmis, vmi_manifest(name, namespace=namespace, **options))
    pod = lab.create_pod(launcher_manifest(vmi, node), wait=wait)
    if not wait:
        return vmi, pod
    status = {
        "phase": "Running",
        "nodeName": pod["spec"]["nodeName"],
        "activePods": {pod["metadata"]["uid"]: pod["spec"]["nodeName"]},
        "interfaces": [{"name": "default", "ipAddress": pod["status"]["podIP"]}],
    }
    return lab.api.patch(f"{vmis}/{name}", {"status": status}), pod
