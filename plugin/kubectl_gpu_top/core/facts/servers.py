"""What is known of inference servers: which pods are servers, and what their metrics said. Unknown is None."""

import msgspec

from gpu_probe.text_kinds import ContainerName, Public
from kubectl_gpu_top.core import errors

READER_ROLE = "gpu-top-server-reader"  # This role reaches the ports of pods.


class Endpoint(msgspec.Struct, omit_defaults=True, frozen=True):
    """Says that a pod runs an inference server. Trimming notes it, before it drops the pod's image and command."""

    engine: Public  # a key of the table of engines
    container: ContainerName
    port: int | None = None  # None: the pod must not be contacted
    path: str = "/metrics"
    why_not: Public | None = None  # why it has no port, as a code that `no_contact.py` explains
    is_worker: bool = False  # it only lends its GPUs to its group's leader
    is_prefill: bool = False  # it only reads prompts, and other pods generate the tokens
    max_running: int | None = None  # its limit on requests at once; None: the engine's default; 0: not known


class Reading(msgspec.Struct, omit_defaults=True):
    """Holds one reply of a server. Counters reach back to the server's start."""

    taken_at: float  # seconds since the epoch
    models: list[str] = []
    running: float | None = None
    waiting: float | None = None
    kv_cache_fraction: float | None = None
    prompt_tokens: float | None = None
    generated_tokens: float | None = None
    finished_requests: float | None = None
    preemptions: float | None = None
    steps: float | None = None  # a counter that moves at every step, if the engine has one
    finished_stages: float | None = None  # Triton's requests, once for each model; it moves whichever model is used
    is_asleep: bool = False  # it says that it has put its model to sleep
    awaits_first_request: bool = False  # its engine creates the counters of requests on first use, and has not yet


class Scrapes(msgspec.Struct, omit_defaults=True):
    """Holds what came of asking one pod over the window. It has both readings and a problem if only some failed."""

    readings: list[Reading] = []  # oldest first
    problem: errors.Problem | None = None
    via: Public | None = None  # proxy or portforward
