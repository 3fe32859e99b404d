"""A snapshot of inference servers under each sort of load. Each replica has a node and an H100 of its own."""

import uuid

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import scalers, servers
from tests.core import build

FORBIDDEN = errors.Problem("you may not get pods/proxy in namespace locked", "Ask for it.", "no-port-rights")


def scrapes(model, running=0, waiting=0, cache=0.0, tokens_per_second=0, served=1000):
    readings = [
        servers.Reading(
            taken_at=build.NOW.timestamp() - 30 + second,
            models=[model],
            running=running,
            waiting=waiting,
            kv_cache_fraction=cache,
            generated_tokens=served + tokens_per_second * second,
            finished_requests=served,
            steps=served + tokens_per_second * second,
        )
        for second in range(0, 31, 5)
    ]
    return servers.Scrapes(readings, via="proxy")


def snapshot():
    replicas = {
        "serving/chat-0": scrapes("meta-llama/Llama-3.1-70B-Instruct", 60, 0, 0.6, 2000),
        "serving/chat-1": scrapes("meta-llama/Llama-3.1-70B-Instruct"),
        "serving/agent-0": scrapes("Qwen/Qwen3-32B", 48, 740, 0.99, 1000),
        "serving/legal-0": scrapes("legal-8b", served=0),
        "search/rewriter-0": scrapes("rewriter-3b", 1, 0, 0.02, 40),
        "search/rewriter-1": scrapes("rewriter-3b", 1, 0, 0.02, 40),
        "search/rewriter-2": scrapes("rewriter-3b", 1, 0, 0.02, 40),
        "search/summary-0": scrapes("summary-8b", 3, 0, 0.1),
        "locked/vault-0": servers.Scrapes(problem=FORBIDDEN),
    }
    nodes, pods, probes = [], [], {}
    for number, key in enumerate(replicas):
        name, card = f"node-{number}", f"GPU-{uuid.UUID(int=number + 1)}"
        workload = key.partition("/")[2].rpartition("-")[0]
        owners = build.owned_by("StatefulSet", workload)
        pod = build.pod(key, {build.GPU: 1}, name, created=-9 * 86400, ownerReferences=owners, labels={"app": workload})
        pod.server = servers.Endpoint("vllm", "main", 8000)
        reading = build.reading(card, build.process(key, 73000, 20), busy=20)
        nodes.append(build.node(name, {build.GPU: "1"}))
        pods.append(pod)
        probes[name] = build.steady(build.report([build.card(card)], [reading], [build.holding(key, card)]))
    by_uid = {f"uid-{key}": scraped for key, scraped in replicas.items()}
    autoscalers = [scalers.Scaler("search", "rewriter-load", "StatefulSet", "rewriter", 3)]
    return build.facts(probes, pods, nodes, servers=by_uid, scalers=autoscalers)
