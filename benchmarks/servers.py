"""`servers --api-only` on 1,000 replicas with 60 kB replies, against the tests' API server. It needs no lab."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import meter
from tests.connection import server as http
from tests.pod_ports import server

REPLICAS, PER_WORKLOAD, PER_NODE = 1000, 10, 8
REPLY_BYTES = 60_000
MOST_CPU_SECONDS, MOST_MIB = 30, 300
_LABELS = 'engine="0",model_name="meta-llama/Llama-3.1-8B-Instruct"'


def reply(step: int) -> list[bytes]:
    """Returns vLLM's series at a step of the window, among the histograms that make most of its reply."""
    figures = {"num_requests_running": 3, "num_requests_waiting": 0, "kv_cache_usage_perc": 0.4}
    counters = {"prompt_tokens": 900, "generation_tokens": 500, "request_success": 5, "num_preemptions": 0}
    figures |= {f"{name}_total": step * gain for name, gain in counters.items()}
    text = "".join(f"vllm:{name}{{{_LABELS}}} {value}\n" for name, value in figures.items())
    bucket = f'vllm:e2e_request_latency_seconds_bucket{{{_LABELS},le="0.5"}} 1234.0\n'
    pieces: list[bytes] = server.http((text + bucket * (REPLY_BYTES // len(bucket))).encode())
    return pieces


def plant(cluster: server.Cluster) -> None:
    cluster.nodes = [http.node(f"gpu-{number}", PER_NODE) for number in range(REPLICAS // PER_NODE)]
    for number in range(REPLICAS):
        workload = f"model-{number // PER_WORKLOAD}"
        pod = server.pod(f"{workload}-{number}", f"team-{number // 100}", f"gpu-{number // PER_NODE}")
        owner = {"kind": "StatefulSet", "name": workload, "uid": workload, "controller": True}
        pod["metadata"]["ownerReferences"] = [owner]
        cluster.pods.append(pod)
    cluster.proxy = lambda _pod, _path: reply(len(cluster.contacts))


def main() -> int:
    with http.running(server.Cluster()) as cluster, tempfile.TemporaryDirectory() as folder:
        plant(cluster)
        config, output = Path(folder, "config"), Path(folder, "output")
        config.write_text(json.dumps(http.kubeconfig(cluster.cluster)))
        command = [sys.executable, "-m", "kubectl_gpu_top", "servers", "--api-only", "-o", "json", "--kubeconfig"]
        cost = meter.measure(lambda words: subprocess.check_output(words, text=True), output, *command, config)
        rows = json.loads(output.read_text())["servers"]
    if [row["requests_running"] for row in rows] != [3 * PER_WORKLOAD] * (REPLICAS // PER_WORKLOAD):
        raise RuntimeError(f"the wrong load: {rows[:1]}")
    print(f"{REPLICAS} replicas, {len(cluster.contacts)} replies: {cost}")
    is_met = cost.cpu_seconds < MOST_CPU_SECONDS and cost.peak_mib < MOST_MIB
    return 0 if meter.verdict(f"under {MOST_CPU_SECONDS} s of CPU and {MOST_MIB} MiB", is_met) else 1


if __name__ == "__main__":
    sys.exit(main())
