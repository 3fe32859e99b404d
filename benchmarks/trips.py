"""From a distant laptop: round trips in series, and requests, against the released build.

A relay adds delay, and a command's round trips are the slope of its time over that delay. TCP's and TLS's count.
"""

import dataclasses
import json
import re
import sys
import time
from pathlib import Path

from benchmarks import meter, released
from tests.lab import PROBE_IMAGE, Lab, NodeSpec, network, pod_manifest, pods, relay, waiting
from tests.sim import nvml

# Long enough to drown noise, and for a probe to take its sample while its log is being asked for.
NEAR_SECONDS, FAR_SECONDS = 1.0, 2.0
GPU = "nvidia.com/gpu"
NODES = ("h100-1", "h100-2", "h100-3")
CARDS = 4
BUSY_PERCENT = 80
KINDS = ("Deployment", "Job", "StatefulSet")
WORKLOADS = {f"team-{number}": KINDS[number % len(KINDS)] for number in range(6)}
# Everyone else in the lab is an administrator, and so in another flow schema. Logs bypass the schemas.
_REQUESTS = re.compile(
    r'^(?:apiserver_flowcontrol_dispatched_requests_total\{flow_schema="global-default"'
    r'|apiserver_request_total\{.*subresource="log").* (\S+)$',
    re.MULTILINE,
)


@dataclasses.dataclass(frozen=True)
class Case:
    arguments: str
    most_trips: int = 10
    image: str | None = PROBE_IMAGE
    compared: bool = False

    def __str__(self) -> str:
        return self.arguments + ("" if self.image else ", stock image")


CASES = (
    Case("top", compared=True),
    Case("top --api-only", compared=True),
    Case("capacity", 7, compared=True),
    Case("top", image=None),
    Case("pods -n team-1"),
    Case("why"),
)


class Bench:
    def __init__(self, lab: Lab, distance: relay.Relay) -> None:
        self._lab, self._relay = lab, distance
        self._kubeconfig = lab.kubeconfig_for("olga", ["gpu-top:operators"])
        config = json.loads(self._kubeconfig.read_text())
        config["clusters"][0]["cluster"] |= {"server": distance.url, "tls-server-name": "kubernetes"}
        self._kubeconfig.write_text(json.dumps(config))

    def measure(self, program: Path, case: Case) -> tuple[float, int]:
        """Round trips, and the requests of a run with no delay."""
        before = self._requests()
        self._seconds(program, case, 0)
        requests = self._requests() - before
        near, far = (self._seconds(program, case, each) for each in (NEAR_SECONDS, FAR_SECONDS))
        return (far - near) / (FAR_SECONDS - NEAR_SECONDS), requests

    def _seconds(self, program: Path, case: Case, delay_seconds: float) -> float:
        self._relay.round_trip_seconds = delay_seconds
        environment = {"KUBECONFIG": str(self._kubeconfig), "GPU_TOP_IMAGE": case.image}
        started = time.perf_counter()
        result = self._lab.run(program, *case.arguments.split(), "-o", "json", env=environment, timeout=180, check=True)
        seconds = time.perf_counter() - started
        _check(case.arguments.split()[0], json.loads(result.stdout))
        self._lab.wait_for(lambda: not self._lab.api.get("/api/v1/namespaces/gpu-top/pods")["items"], "probes to go")
        return seconds

    def _requests(self) -> int:
        return round(sum(map(float, _REQUESTS.findall(self._lab.api.get("/metrics")))))


def _check(command: str, document: dict) -> None:
    assert not document.get("warnings"), document["warnings"]
    workloads = {(namespace, f"{kind}/work") for namespace, kind in WORKLOADS.items()}
    if command == "top":
        grants = [(gpu, each) for gpu in document["gpus"] for each in gpu["grants"]]
        assert sorted((each["namespace"], each["workload"]) for _, each in grants) == sorted(workloads), grants
        if document["source"] == "probes":
            assert len(document["gpus"]) == len(NODES) * CARDS
            for gpu in document["gpus"]:
                assert [each["pod"] for each in gpu["processes"]] == [each["pod"] for each in gpu["grants"]], gpu
                assert gpu["utilization_percent"] == (BUSY_PERCENT if gpu["grants"] else 0), gpu
    elif command == "capacity":
        assert [(row["node"], row["free"]) for row in document["rows"]] == [(name, CARDS - 2) for name in NODES]
    elif command == "pods":
        assert [(pod["workload"], pod["utilization_percent"]) for pod in document["pods"]] == [
            ("Job/work", BUSY_PERCENT)
        ]
    else:
        assert document["waiting"] == []


def main() -> int:
    old, new, met = released.command(), Path(sys.executable).with_name("kubectl-gpu_top"), []
    with Lab(NodeSpec(name) for name in NODES) as lab:
        lab.apply_manifests()
        waiting.in_parallel(lambda name: _equip(lab, name), NODES)
        _start_workloads(lab)
        with lab.network(), relay.Relay((network.LAB_ADDRESS, network.API_PORT)) as distance:
            bench = Bench(lab, distance)
            for case in CASES:
                trips, requests = bench.measure(new, case)
                claim = f"{case}: {trips:.1f} round trips (at most {case.most_trips}), {requests} requests"
                if case.compared:
                    old_trips, old_requests = bench.measure(old, case)
                    claim += f"; released: {old_trips:.1f} and {old_requests}"
                met.append(meter.verdict(claim, round(trips) <= case.most_trips))
    return 0 if all(met) else 1


def _equip(lab: Lab, name: str) -> None:
    cards = nvml.cards(CARDS, "H100", seed=name)
    lab.node(name).install_driver(nvml.Driver(cards=cards))
    lab.node(name).offer(GPU, [card.uuid for card in cards])


def _start_workloads(lab: Lab) -> None:
    for number, (namespace, kind) in enumerate(WORKLOADS.items()):
        lab.ensure_namespace(namespace)
        node, labels = NODES[number // 2], {"app": "work"}
        pod = pod_manifest("work", node=node, resources={GPU: 1}, env={"SIM_USE": f"granted:9000:{BUSY_PERCENT}"})[
            "spec"
        ]
        if kind == "Job":
            version, spec = "batch/v1", {"template": {"spec": pod | {"restartPolicy": "Never"}}}
        else:
            template = {"metadata": {"labels": labels}, "spec": pod}
            version, spec = "apps/v1", {"selector": {"matchLabels": labels}, "template": template}
        metadata = {"name": "work", "namespace": namespace}
        lab.apply({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
    lab.wait_for(
        lambda: sum(map(pods.is_running, lab.api.get("/api/v1/pods")["items"])) == len(WORKLOADS), "the workloads"
    )


if __name__ == "__main__":
    sys.exit(main())
