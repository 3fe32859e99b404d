"""Steps that many lab tests share."""

import json
from datetime import datetime, timedelta

from tests.lab import PROBE_IMAGE, pod_manifest, waiting
from tests.lab.errors import LabError
from tests.sim import nvml

GPU = "nvidia.com/gpu"
MIB = 1 << 20
_PROBE_PATHS = {"jobs": "/apis/batch/v1/jobs", "pods": "/api/v1/pods", "configmaps": "/api/v1/configmaps"}


def equip(lab, *names, count=2, model="H100"):
    """Gives each node a driver and a device plugin. Returns the cards by node."""
    cards = {name: nvml.cards(count, model, seed=seed) for seed, name in enumerate(names)}
    for name in names:
        lab.node(name).install_driver(nvml.Driver(cards=cards[name]))
    waiting.in_parallel(lambda name: lab.node(name).offer(GPU, [card.uuid for card in cards[name]]), names)
    return cards


def mark(lab, *names):
    """Cards and a GPU label but no device plugin, which is quicker to set up and to reset."""
    for seed, name in enumerate(names):
        lab.node(name).install_driver(nvml.Driver(cards=nvml.cards(1, seed=seed)))
        lab.node(name).label({"nvidia.com/gpu.present": "true"})


def work(lab, key, node, use=None, resources=None, **options):
    namespace, name = key.split("/")
    resources = {GPU: 1} if resources is None else resources
    return lab.start_pod(
        name, namespace=namespace, node=node, resources=resources, env={"SIM_USE": use} if use else {}, **options
    )


def aged(saved):
    """Makes a snapshot's pods and processes an hour older, since none is called idle in its first minute."""

    def age(record):
        if "creationTimestamp" in record:
            created = datetime.fromisoformat(record["creationTimestamp"].replace("Z", "+00:00"))
            record["creationTimestamp"] = (created - timedelta(hours=1)).isoformat()
        if "pid" in record and record.get("age_seconds") is not None:
            record["age_seconds"] += 3600
        return record

    saved.write_text(json.dumps(json.loads(saved.read_text(), object_hook=age)))
    return saved


def document(lab, *arguments, status=0, **options):
    result = lab.gpu_top(*arguments, "-o", "json", **options)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def statuses(document):
    return {node["name"]: node["status"] for node in document["nodes"]}


def holders(gpu):
    return [f"{grant['namespace']}/{grant['pod']}" for grant in gpu["grants"]]


def start(lab, *arguments, env=None):
    return lab.popen("kubectl", "gpu-top", *arguments, env={"GPU_TOP_IMAGE": PROBE_IMAGE, **(env or {})})


def policy_refuses_strangers(lab):
    stranger = json.dumps(pod_manifest("stranger", namespace="gpu-top"))
    create = ("kubectl", "create", "--dry-run=server", "--validate=false", "-f-")
    return "probe-only" in lab.run(*create, input=stranger).stderr


def remove_policy(lab):
    """Also puts the namespace and the roles back as the other tests expect them."""
    kinds = "validatingadmissionpolicy,validatingadmissionpolicybinding"
    lab.kubectl("delete", kinds, "--selector=app.kubernetes.io/name=gpu-top")
    lab.apply_manifests()
    lab.ensure_namespace("gpu-top")
    lab.wait_for(lambda: not policy_refuses_strangers(lab), "the policy to be gone")


def ours(lab, *kinds):
    query = "?labelSelector=app.kubernetes.io/name%3Dgpu-top,app.kubernetes.io/component%3Dprobe"
    return [item for kind in kinds or _PROBE_PATHS for item in lab.api.get(_PROBE_PATHS[kind] + query)["items"]]


def running_probe(lab, node):
    def find():
        pods = (pod for pod in ours(lab, "pods") if pod["spec"]["nodeName"] == node)
        return next((pod for pod in pods if pod["status"]["phase"] == "Running"), None)

    return lab.wait_for(find, f"the probe on {node} to run")


def assert_nothing_is_left(lab, timeout=10):
    """Well inside the shortest TTL, so it is the client that cleaned up."""
    try:
        lab.wait_for(lambda: not ours(lab), "the probes' objects to be gone", timeout)
    except LabError as error:
        left = {kind: [item["metadata"] | {"managedFields": None} for item in ours(lab, kind)] for kind in _PROBE_PATHS}
        raise AssertionError(f"{error}: {json.dumps(left, indent=2)}\n{lab.log_tails()}") from None
