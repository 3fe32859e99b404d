"""Lists the inference engines: how each is recognised, and where it serves its metrics."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Engine:
    """Describes one engine. A flag is spelt with dashes, and a name in capitals is a variable of the environment."""

    title: str
    # A command is a program's name or a Python module, and then the subcommand if there is one.
    commands: tuple[str, ...]
    images: str = ""  # a pattern for the repositories whose entry point starts the server
    port: int | None = None  # the default; None if the engine has no metrics
    port_settings: tuple[str, ...] = ("--port",)  # the first that is given counts
    path: str = "/metrics"
    metrics_on: tuple[str, ...] = ()  # it has no metrics without one of these
    metrics_off: tuple[str, ...] = ()  # it has none with any of these
    harmed_by: tuple[str, ...] = ()  # with any of these, a request for metrics loads a model


ALL = {
    "vllm": Engine(
        "vLLM",
        commands=("vllm serve", "vllm.entrypoints.openai.api_server", "vllm.entrypoints.cli.main serve"),
        images=r"vllm-openai[\w-]*|vllm-cuda-rhel\d+|vllm-rocm-rhel\d+|llm-d(-cuda|-rocm|-xpu|-aws)?(-dev)?",
        port=8000,
        metrics_off=("--disable-log-stats",),
    ),
    "sglang": Engine(
        "SGLang", commands=("sglang.launch_server", "sglang serve"), port=30000, metrics_on=("--enable-metrics",)
    ),
    "tgi": Engine(
        "TGI",
        commands=("text-generation-launcher", "tgi-entrypoint.sh"),
        images=r"text-generation-inference|huggingface-text-generation-inference[\w.-]*|tgi-gaudi",
        port=3000,
        port_settings=("--port", "-p", "PORT"),
    ),
    "triton": Engine(
        "Triton",
        commands=("tritonserver",),
        port=8002,
        port_settings=("--metrics-port",),
        metrics_off=("--allow-metrics=false",),
    ),
    "nim": Engine(
        "NIM",
        commands=("start-server.sh", "start_server.sh", "nim_llm_sdk.entrypoints.openai.api_server"),
        images=r"nim/[\w.-]+/[\w.-]+",
        port=8000,
        port_settings=("NIM_HTTP_API_PORT", "NIM_SERVER_PORT"),
        path="/v1/metrics",
    ),
    # Its /metrics is JSON, and reading it empties a queue.
    "trtllm": Engine("TensorRT-LLM", commands=("trtllm-serve",), port=8000, path="/prometheus/metrics"),
    "llama.cpp": Engine(
        "llama.cpp",
        commands=("llama-server",),
        images=r"llama\.cpp",
        port=8080,
        port_settings=("--port", "LLAMA_ARG_PORT"),
        metrics_on=("--metrics", "LLAMA_ARG_ENDPOINT_METRICS"),
        harmed_by=("--sleep-idle-seconds", "LLAMA_ARG_SLEEP_IDLE_SECONDS"),
    ),
    "ollama": Engine("Ollama", commands=("ollama serve",), images=r"ollama"),
}
