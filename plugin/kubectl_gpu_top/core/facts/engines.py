"""Lists the inference engines: how each is recognised, and where it serves its metrics.

`server_series.py` names the series of each.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Engine:
    """Describes one engine. A setting is a flag, spelt with dashes, or a variable of the environment."""

    title: str
    commands: tuple[str, ...] = ()  # each a program or a Python module, and then the subcommand if there is one
    images: str = ""  # a pattern for the images whose entry point starts the server
    takes_model_first: bool = False  # its entry point's first argument may be a model, not only a flag
    default_ports: tuple[int, ...] = ()
    port_settings: tuple[str, ...] = ("--port",)  # the first that is given counts
    shares_api_port: bool = True  # its metrics are served like its API, so also over TLS
    path: str | None = "/metrics"  # None if it has no metrics
    has_fixed_path: bool = False  # no annotation may change the path
    metrics_on: tuple[str, ...] = ()  # it has no metrics without one of these
    metrics_off: tuple[str, ...] = ()  # it has none with one of these
    metrics_unless_false: tuple[str, ...] = ()
    metrics_remedy: str = ""  # how to get its metrics, if no flag turns them on
    limit_settings: tuple[str, ...] = ()  # the first that is given says how many requests it runs at once
    admission_settings: tuple[str, ...] = ()  # it refuses requests beyond this number, which says nothing of its room
    default_admission: int | None = None
    sleep_settings: tuple[str, ...] = ()  # with one of these, a request for metrics wakes its model
    model_settings: tuple[str, ...] = ()  # without one of these, it is a router that loads models on request


_MAX_NUM_SEQS = ("--max-num-seqs",)
ALL = {
    "vllm": Engine(
        "vLLM",
        commands=("vllm serve", "vllm.entrypoints.openai.api_server", "vllm.entrypoints.cli.main serve"),
        images=r"vllm-openai[\w-]*|vllm-(cuda|rocm)-rhel\d+|llm-d(-cuda|-rocm|-xpu|-aws)?(-dev)?",
        takes_model_first=True,
        default_ports=(8000,),
        metrics_off=("--disable-log-stats",),
        limit_settings=_MAX_NUM_SEQS,
    ),
    "sglang": Engine(
        "SGLang",
        commands=("sglang.launch_server", "sglang serve"),
        default_ports=(30000,),
        metrics_on=("--enable-metrics",),
        limit_settings=("--max-running-requests",),
    ),
    "tgi": Engine(
        "TGI",
        commands=("text-generation-launcher", "tgi-entrypoint.sh"),
        images=r"(huggingface-)?text-generation-inference(-cu[\w.-]*)?|tgi-gaudi",
        default_ports=(80, 3000),
        port_settings=("--port", "-p", "PORT"),
        limit_settings=("--max-batch-size", "MAX_BATCH_SIZE"),
        admission_settings=("--max-concurrent-requests", "MAX_CONCURRENT_REQUESTS"),
        default_admission=128,
    ),
    "triton": Engine(
        "Triton",
        commands=("tritonserver", "launch_triton_server.py"),
        default_ports=(8002,),
        port_settings=("--metrics-port",),
        shares_api_port=False,
        metrics_unless_false=("--allow-metrics",),
    ),
    "nim": Engine(
        "NIM",
        commands=("nim_llm_sdk.entrypoints.openai.api_server", "vllm_nvext.entrypoints.openai.api_server", "nim-serve"),
        images=r"nim/[\w.-]+/[\w.-]+",
        default_ports=(8000,),
        port_settings=("NIM_HTTP_API_PORT", "NIM_SERVER_PORT"),
        path="/v1/metrics",
        metrics_remedy="For an early NIM, annotate its pods with prometheus.io/path: /metrics and prometheus.io/port.",
        limit_settings=(*_MAX_NUM_SEQS, "NIM_MAX_NUM_SEQS"),
    ),
    "trtllm": Engine(
        "TensorRT-LLM",
        commands=("trtllm-serve",),
        default_ports=(8000,),
        path="/prometheus/metrics",
        has_fixed_path=True,  # Its /metrics is JSON, and reading it empties a queue.
        metrics_remedy="Set return_perf_metrics: true and enable_iter_perf_stats: true in its file of options.",
    ),
    "llama.cpp": Engine(
        "llama.cpp",
        commands=("llama-server",),
        images=r"llama\.cpp:server[\w.-]*",
        default_ports=(8080,),
        port_settings=("--port", "LLAMA_ARG_PORT"),
        metrics_on=("--metrics", "LLAMA_ARG_ENDPOINT_METRICS"),
        limit_settings=("-np", "--parallel", "LLAMA_ARG_N_PARALLEL"),
        sleep_settings=("--sleep-idle-seconds", "LLAMA_ARG_SLEEP_IDLE_SECONDS"),
        model_settings=(
            *("-m", "--model", "-mu", "--model-url", "-hf", "-hfr", "--hf-repo", "-dr", "--docker-repo"),
            *("LLAMA_ARG_MODEL", "LLAMA_ARG_MODEL_URL", "LLAMA_ARG_HF_REPO", "LLAMA_ARG_DOCKER_REPO"),
        ),
    ),
    # It is known by its pod's label. It has vLLM's series if vLLM runs inside.
    "ray": Engine(
        "Ray Serve",
        default_ports=(8080,),
        port_settings=("--metrics-export-port",),
        shares_api_port=False,
        metrics_remedy="If it serves an LLM, set log_engine_metrics: true in its Serve config.",
    ),
    "ollama": Engine("Ollama", commands=("ollama serve",), images=r"ollama", path=None),
}
UNNAMED = "unknown"  # the engine of a pod whose annotation names none of these

_DYNAMO = Engine("Dynamo", port_settings=("DYN_SYSTEM_PORT",), metrics_on=("DYN_SYSTEM_PORT",), shares_api_port=False)
_KSERVE = Engine("KServe", default_ports=(8080,), port_settings=("--http-port",))
# These are all the ways to start an engine. A wrapper passes the engine's series on, at a port of its own.
FORMS = (
    *ALL.items(),
    ("vllm", replace(_DYNAMO, commands=("dynamo.vllm",))),
    ("sglang", replace(_DYNAMO, commands=("dynamo.sglang",))),
    ("trtllm", replace(_DYNAMO, commands=("dynamo.trtllm",))),
    ("vllm", replace(_KSERVE, commands=("huggingfaceserver",), images="huggingfaceserver")),
)
_OTHER_NAMES = {"tensorrt-llm": "trtllm", "trtllm-serve": "trtllm", "llamacpp": "llama.cpp"}


def key_for(name: str) -> str | None:
    """Returns the key of the engine that a user has named, or None if there is no such engine."""
    return name if name in ALL else _OTHER_NAMES.get(name)
