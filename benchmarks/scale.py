"""The client on a large cluster: a real API server and real controllers, with simulated kubelets.

The client runs as a user with only the shipped roles, so the server's fairness limits apply to it.
"""

import argparse
import contextlib
import json
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from benchmarks import meter
from tests.lab import PROBE_IMAGE, Lab, fleet, fleet_answers, fleet_objects

LAUNCH_NODES = 200
SWEEP_NODES = 1000
PODS_PER_NODE = 20
MAX_MIB = 400

# Everyone else in the lab is an administrator, and so in another flow schema. Logs bypass the schemas.
_COUNTERS = {
    "client": r'apiserver_flowcontrol_dispatched_requests_total\{flow_schema="global-default"'
    r'|apiserver_request_total\{.*subresource="log"',
    "all": r'apiserver_request_total\{.*resource="(pods|jobs|events)"',
    "throttled": r'apiserver_request_total\{code="429"',
}


class Bench:
    def __init__(self, lab: Lab, nodes: fleet.Fleet, output: Path) -> None:
        self.fleet = nodes
        self.lab = lab
        self._output = output
        operator = lab.kubeconfig_for("olga", ["gpu-top:operators"])
        self.environment = {"KUBECONFIG": str(operator), "GPU_TOP_IMAGE": PROBE_IMAGE}

    def measure(self, *command: object) -> meter.Cost:
        def run(argv: list[str]) -> str:
            return self.lab.run(*argv, env=self.environment, timeout=900, check=True).stdout

        self._settle()
        return meter.measure(run, self._output, *command)

    def answer(self) -> Any:
        return json.loads(self._output.read_bytes())

    def top(self, launcher: str) -> meter.Cost:
        size, before = len(self.fleet.names), self.requests()
        cost = self.measure("kubectl", "gpu-top", "--launcher", launcher, "-o", "json")
        made = self.requests() - before
        fleet_answers.check_top(self.answer(), size)
        print(
            f"  top --launcher {launcher} {cost}; requests a node: {made['client'] / size:.2f} by the client,"
            f" {made['all'] / size:.1f} by anyone for pods, Jobs and events; {made['throttled']:.0f} answered with 429",
            flush=True,
        )
        self.wait_until_clean()
        return cost

    def wait_until_clean(self) -> None:
        self.lab.wait_for(self._is_clean, "the probes to be gone", timeout=300)

    def _is_clean(self) -> bool:
        paths = (
            f"{group}/namespaces/gpu-top/{kind}" for group, kind in (("/api/v1", "pods"), ("/apis/batch/v1", "jobs"))
        )
        return not any(self.lab.api.get(f"{path}?limit=1")["items"] for path in paths)

    def requests(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for line in self.lab.api.get("/metrics").splitlines():
            for name, pattern in _COUNTERS.items():
                if re.match(pattern, line):
                    counts[name] += int(float(line.rpartition(" ")[2]))
        return counts

    def _settle(self) -> None:
        """Gives the controllers a moment to digest what came before, and says if the machine stays busy."""
        for _ in range(10):
            if (busy := psutil.cpu_percent(1)) < 25:
                return
        print(f"  (the machine is {busy:.0f}% busy before the next command)")


@contextlib.contextmanager
def bench(nodes: int, pods_per_node: int) -> Iterator[Bench]:
    with Lab() as lab, tempfile.TemporaryDirectory() as directory:
        lab.apply_manifests()
        lab.ensure_namespace("gpu-top")
        started = time.perf_counter()
        with fleet.Fleet(lab, nodes, pods_per_node) as simulated:
            sizes = f"{nodes} nodes, {nodes * fleet_objects.CARDS} GPUs, {nodes * pods_per_node} pods"
            print(f"{sizes} (set up in {time.perf_counter() - started:.0f} s)", flush=True)
            yield Bench(lab, simulated, Path(directory, "output"))


def launch(nodes: int) -> None:
    """Prints how soon every node has its probe pod, with each launcher."""
    seconds = {}
    with bench(nodes, len(fleet_objects.HOLDERS)) as cluster:
        for launcher in ("pods", "jobs"):
            started_at = cluster.top(launcher).started_at
            first, *_, last = cluster.fleet.take_counts().pods_arrived_at
            seconds[launcher] = last - started_at
            print(f"    last pod {last - started_at:.2f} s after the start, {last - first:.2f} s after the first")
    print(f"pods arrive {seconds['jobs'] / seconds['pods']:.1f}x sooner than with Jobs")


def sweep(nodes: int) -> bool:
    """Prints the cost of `capacity` and `top`, and returns whether `top` stayed within its memory."""
    with bench(nodes, PODS_PER_NODE) as cluster:
        theirs = cluster.measure("kubectl", "get", "pods", "-A", "-o", "json")
        if len(cluster.answer()["items"]) != nodes * PODS_PER_NODE:
            raise RuntimeError("kubectl did not list every pod")
        ours = cluster.measure("kubectl", "gpu-top", "capacity", "-o", "json")
        fleet_answers.check_capacity(cluster.answer(), nodes)
        print(f"  get pods -A -o json {theirs}\n  capacity            {ours}", flush=True)
        pods, jobs = cluster.top("pods"), cluster.top("jobs")
    print(f"top is {jobs.seconds / pods.seconds:.1f}x faster than with Jobs")
    time_share, memory_share = ours.seconds / theirs.seconds, ours.peak_mib / theirs.peak_mib
    print(f"capacity takes {time_share:.2f} of kubectl's time and {memory_share:.2f} of its memory")
    return meter.verdict(f"top peaks at {pods.peak_mib:.0f} MiB (under {MAX_MIB})", pods.peak_mib < MAX_MIB)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--launch-nodes", type=int, default=LAUNCH_NODES, help="0 skips the launch comparison")
    parser.add_argument("--sweep-nodes", type=int, default=SWEEP_NODES, help="0 skips top and capacity")
    sizes = parser.parse_args()
    if sizes.launch_nodes:
        launch(sizes.launch_nodes)
    is_met = sweep(sizes.sweep_nodes) if sizes.sweep_nodes else True
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
