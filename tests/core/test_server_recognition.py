import json

import msgspec
import pytest

from kubectl_gpu_top.core.attribution import trimming
from kubectl_gpu_top.core.facts import engines, no_contact, objects, server_series, serving
from kubectl_gpu_top.core.facts.servers import Endpoint
from tests.core import training

VLLM, LLAMA = "vllm/vllm-openai:v0.11.0", "ghcr.io/ggml-org/llama.cpp:server-cuda"
NIM, TGI = "nvcr.io/nim/meta/llama-3.1-8b-instruct:1.3", "ghcr.io/huggingface/text-generation-inference:3.0"
KSERVE = "kserve/huggingfaceserver:v0.15"
INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
GPU = {"limits": {"nvidia.com/gpu": "1"}}
QUEUE_PROXY = {"name": "queue-proxy", "ports": [{"containerPort": 8012}, {"containerPort": 9091}]}


def document(command="", image="acme/app", ports=(), env=None, labels=None, notes=None, beside=(), spec=None, **fields):
    container = {
        "name": "main",
        "image": image,
        "command": command.split() if isinstance(command, str) else command,
        "env": [{"name": name, "value": value} for name, value in (env or {}).items()],
        "ports": [{"containerPort": port} for port in ports],
        "resources": GPU,
    }
    return {
        "metadata": {"name": "chat", "namespace": "ml", "labels": labels or {}, "annotations": notes or {}},
        "spec": {"nodeName": "a", "containers": [container | fields, *beside], **(spec or {})},
        "status": {"containerStatuses": [{"name": "main", "ready": True}]},
    }


def trimmed(given):
    (pod,) = trimming.relevant_pods([msgspec.convert(given, objects.Pod)], {"a"})
    return pod


def server(*args, **options):
    return trimmed(document(*args, **options)).server


def script(text, *args, **options):
    return document(["/bin/bash", "-lc", text], *args, **options)


def annotated(value):
    return {serving.ANNOTATION: value}


def scrape(port, path="/metrics"):
    return {"prometheus.io/port": str(port), "prometheus.io/path": path}


BRANCHES = 'if [ "$I" = 0 ]; then\n vllm serve m --port 8200\nelse\n vllm serve m --headless\nfi'
BAD_ANNOTATIONS = ("", "vllm", "x:1", "vllm:0", "vllm:²")
RAY_START = ["/bin/bash", "-lc", "--", "ulimit -n 65536; ray start --block --metrics-export-port=8080"]


@pytest.mark.parametrize(
    ("given", "engine", "port"),
    [
        (document(image=VLLM, ports=[8000], args=["--model", "m"]), "vllm", 8000),
        (document(image=VLLM, args=["Qwen/Qwen3-8B", "--port=8001"]), "vllm", 8001),
        (document(image=VLLM, readinessProbe={"httpGet": {"port": 8000}}), "vllm", 8000),
        (document("python3 -u -m vllm.entrypoints.openai.api_server --port $(P)", env={"P": "81"}), "vllm", 81),
        (script("# It's new.\npip install x && exec vllm serve m \\\n --port ${P:-82} 2>&1 | tee"), "vllm", 82),
        (script('export P=83; A="--port $P"; env X=1 /opt/bin/vllm serve "$MODEL" $A'), "vllm", 83),
        (document(["bash", "-c", 'eval "vllm serve m $@"', "--"], args=["--port", "84"]), "vllm", 84),
        (script("vllm serve m --port 85 & sleep 5; curl localhost; wait"), "vllm", 85),
        (script(BRANCHES, labels={INDEX: "0"}), "vllm", 8200),
        (document("python -m sglang.launch_server --enable-metrics --node-rank 0", ports=[30000]), "sglang", 30000),
        (document(image=TGI, ports=[80]), "tgi", 80),
        (document(image=TGI, env={"PORT": "8080"}), "tgi", 8080),
        (document(args=["tritonserver", "--http-port=8000"], ports=[8000, 8001, 8002]), "triton", 8002),
        (document(image=NIM, env={"NIM_SERVER_PORT": "9000"}), "nim", 9000),
        (document("trtllm-serve m", ports=[8000]), "trtllm", 8000),
        (document(image=LLAMA, args=["-m", "m", "--metrics"], ports=[8080]), "llama.cpp", 8080),
        (document("llama-server -hf m --metrics --sleep-idle-seconds -1 --port 1"), "llama.cpp", 1),
        (document("python3 -m dynamo.sglang", env={"DYN_SYSTEM_PORT": "9090"}), "sglang", 9090),
        (document(RAY_START, "rayproject/ray-llm:2.46", labels={"ray.io/serve": "true"}), "vllm", 8080),
        (document(RAY_START, "rayproject/ray:2.46", labels={"ray.io/serve": "true"}), "ray", 8080),
        (document(image=KSERVE, ports=[8080], notes=scrape(9091), beside=[QUEUE_PROXY]), "vllm", 8080),
        (document("vllm serve m", notes={"prometheus.kserve.io/port": "86"}), "vllm", 86),
        (document("vllm serve m", ports=[8000], notes=scrape(15020, "/stats/prometheus")), "vllm", 8000),
        (document("./own.sh", notes=annotated("SGLang:87"), spec={"hostNetwork": True}), "sglang", 87),
    ],
)  # fmt: skip
def test_a_server_is_recognised_with_its_port(given, engine, port):
    assert trimmed(given).server == Endpoint(engine, "main", port, engines.ALL[engine].path)


@pytest.mark.parametrize(
    "given",
    [
        document("torchrun --nproc-per-node 8 train.py", VLLM, [8000]),
        document("sleep infinity", VLLM, [8000]),
        document(image=VLLM, ports=[8000], args=["sleep", "infinity"]),
        document(image=VLLM, ports=[8000], args=["python3", "batch.py"]),
        document(image=NIM, ports=[8000], args=["download-to-cache"]),
        document("vllm bench serve --port 8000", VLLM),
        document("vllm run-batch -i in.jsonl", VLLM, [8000]),
        document("python -m verl.trainer.main_ppo rollout.name=vllm", VLLM, [8000]),
        script("vllm serve m --port 8000 & torchrun grpo.py & wait", VLLM),
        script("vllm serve m --port 8000 & python evaluate.py", VLLM),
        script("echo vllm serve m --port 8000; echo 'x; vllm serve m'\n# vllm serve m\nsleep infinity", VLLM, [8000]),
        document("vllm serve m --port 8000", beside=[{"name": "train", "command": ["./train"], "resources": GPU}]),
        document("vllm serve m --port 8000", resources={}),
        document(RAY_START, VLLM, [8080]),
        document(image="nvcr.io/nvidia/tritonserver:25.01-py3", ports=[8002]),
        document("./train", ports=[8000], notes=scrape(8000)),
        document("./train") | {"server": {"engine": "vllm", "container": "main", "port": 29500}},
    ],
)
def test_a_pod_that_serves_nothing_is_no_server(given):
    assert trimmed(given).server is None


@pytest.mark.parametrize(
    ("given", "code", "advice"),
    [
        (document("vllm serve m --headless", ports=[8000]), "worker", "leader"),
        (document("vllm serve m --port 8000", labels={INDEX: "1"}), "worker", "leader"),
        (document("bash multi-node-serving.sh worker", VLLM, labels={INDEX: "1"}), "worker", "leader"),
        (document("sglang serve --enable-metrics --port 1 --node-rank 1"), "worker", "leader"),
        (script(BRANCHES, labels={"apps.kubernetes.io/pod-index": "2"}), "worker", "leader"),
        (script(BRANCHES), "unclear", "gpu-top/server: vllm:PORT"),
        (document("vllm serve m", ports=[29500]), "no-port", "gpu-top/server"),
        (document("vllm serve m --port $(SECRET)", ports=[8000]), "no-port", "gpu-top/server"),
        (document("vllm serve m", ports=[8000], spec={"hostNetwork": True}), "host-network", "gpu-top/server"),
        (document("vllm serve m", notes=scrape(29500)), "rendezvous", "another port"),
        (document("./train", env={"MASTER_PORT": "77"}, notes=annotated("vllm:77")), "rendezvous", "another port"),
        (document("sglang serve --dist-init-addr a:77", notes=annotated("sglang:77")), "rendezvous", "another port"),
        (document("vllm serve m", notes=annotated("vllm:8012"), beside=[QUEUE_PROXY]), "queue-proxy", "own port"),
        (script("vllm serve a --port 1 & vllm serve b --port 2"), "several", "gpu-top/server"),
        (document("vllm serve m --port 1 --ssl-certfile c"), "tls", "gpu-top pods"),
        (document("vllm serve m --port 1 --disable_log_stats"), "metrics-off", "without --disable-log-stats"),
        (document("sglang serve --port 1"), "metrics-off", "with --enable-metrics"),
        (document("tritonserver --allow-metrics=false", ports=[8002]), "metrics-off", "--allow-metrics=true"),
        (document("llama-server -m m --port 1"), "metrics-off", "with --metrics"),
        (document("python -m dynamo.vllm", ports=[9090]), "no-system-port", "DYN_SYSTEM_PORT"),
        (document("llama-server -m m --metrics --port 1 --sleep-idle-seconds 9"), "sleeps", "--sleep-idle-seconds"),
        (document("./own --sleep-idle-seconds=9", notes=annotated("llama.cpp:1")), "sleeps", "--sleep-idle-seconds"),
        (document("llama-server -m m --sleep-idle-seconds 9", notes=annotated("vllm:1")), "sleeps", "--sleep-idle"),
        (document("llama-server --models-dir d --metrics --port 1"), "router", "--model"),
        (script("llama-server -m m --port 1 --metrics $MORE"), "unclear", "gpu-top/server"),
        (document("llama-server -m $(M) --port 1 --metrics", env={"M": ""}), "router", "--model"),
        (document(image="ollama/ollama:latest", ports=[11434]), "no-metrics", "gpu-top pods"),
        *[(document(notes=annotated(bad)), "bad-annotation", "vllm:8000") for bad in BAD_ANNOTATIONS],
    ],
)  # fmt: skip
def test_a_server_that_must_not_be_contacted_has_no_port_and_says_why(given, code, advice):
    found = trimmed(given).server
    assert (found.port, found.why_not, found.is_worker) == (None, code, code == "worker")
    assert advice in no_contact.explain(found).remedy


@pytest.mark.parametrize(
    "path", ["/../../x/metrics", "//a/metrics", "/metrics?model=m", "/%2e/metrics", "/health", "/metrics\n"]
)
def test_a_path_that_is_not_plain_is_ignored(path):
    assert server("vllm serve m", notes=scrape(1, path)).path == "/metrics"


def test_a_plain_path_is_followed():
    assert server(image=NIM, notes=scrape(8000)).path == "/metrics"


@pytest.mark.parametrize("notes", [scrape(8000), annotated("vllm:8000")])
def test_no_annotation_leads_to_the_queue_of_trtllm_serve(notes):
    assert server("trtllm-serve m", notes=notes).path == "/prometheus/metrics"


def test_prefill_is_told_from_decode():
    assert server("vllm serve m", labels={"llm-d.ai/role": "prefill"}).is_prefill
    assert server("python -m dynamo.vllm --is-prefill-worker").is_prefill
    assert not server("vllm serve m", labels={"llm-d.ai/role": "decode"}).is_prefill


def test_a_trimmed_server_keeps_its_readiness_and_nothing_of_its_command():
    pod = trimmed(script("vllm serve hush --port 1", "hush/image", env={"HUSH": "hush"}, notes=annotated("hush:hush")))
    assert pod.status.container_statuses[0].ready
    assert b"hush" not in msgspec.json.encode(pod).lower()


def test_a_pod_from_a_dump_stays_a_server():
    pod = trimming.trim(msgspec.json.decode(json.dumps(document("vllm serve m --port 1")), type=objects.Pod))
    (kept,) = trimming.relevant_pods([pod], {"a"}, are_trimmed=True)
    assert kept.server.port == 1
    assert serving.is_server(kept)


@pytest.mark.parametrize(
    "text", ['"' * 99_999, "$(" * 99_999, "eval " * 99_999, "A=$A$A$A;" * 9_999, "x " * 99_999], ids=range(5)
)
def test_a_command_that_is_too_long_to_read_gets_no_port(text):
    assert trimmed(script(f"llama-server -m m --metrics --port 1 {text.replace(';', ' ')}")).server is None


def test_every_engine_has_its_series():
    assert set(engines.ALL) == set(server_series.BY_ENGINE)


def test_a_recognised_server_is_not_stalled_by_its_cards_alone():
    facts = training.job(training.one_odd(training.IDLE))
    assert [row.verdict for row in training.judged(facts)] == ["stalled"]
    for pod in facts.pods:
        pod.server = server("./own", notes=annotated("vllm:8000"))
    assert [row.verdict for row in training.judged(facts)] == ["idle"]
