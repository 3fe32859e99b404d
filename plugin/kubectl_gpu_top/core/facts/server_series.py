"""Names the series in which each inference engine reports its load. The keys are those of the table of engines."""

from typing import NamedTuple


class Series(NamedTuple):
    name: str
    where: tuple[str, str] | None = None  # Only the samples that have this label and value count.
    plus: str | None = None  # This series is added, if the reply has it too.


Choices = tuple[Series, ...]  # The first one that a reply has is taken, since some releases give old and new names.


class Dialect(NamedTuple):
    """Says where one engine keeps each figure."""

    running: Choices = ()
    waiting: Choices = ()
    kv_cache_fraction: Choices = ()
    kv_blocks_used: Choices = ()
    kv_blocks: Choices = ()
    prompt_tokens: Choices = ()
    generated_tokens: Choices = ()
    finished_requests: Choices = ()
    preemptions: Choices = ()
    steps: Choices = ()  # A counter that moves only when a request ends would make a long request look stuck.
    finished_stages: Choices = ()
    awake: Choices = ()


def _named(*names: str) -> Choices:
    return tuple(Series(name) for name in names)


def _any_of(*dialects: Dialect) -> Dialect:
    return Dialect(*(sum(choices, ()) for choices in zip(*dialects, strict=True)))


def _vllm(prefix: str) -> Dialect:
    return Dialect(
        running=_named(f"{prefix}num_requests_running"),
        waiting=(Series(f"{prefix}num_requests_waiting", plus=f"{prefix}num_requests_swapped"),),
        kv_cache_fraction=_named(f"{prefix}kv_cache_usage_perc", f"{prefix}gpu_cache_usage_perc"),
        prompt_tokens=_named(f"{prefix}prompt_tokens_total"),
        generated_tokens=_named(f"{prefix}generation_tokens_total"),
        finished_requests=_named(f"{prefix}request_success_total"),
        preemptions=_named(f"{prefix}num_preemptions_total"),
        # An embedding model works without generating anything.
        steps=(Series(f"{prefix}generation_tokens_total", plus=f"{prefix}prompt_tokens_total"),),
        awake=(Series(f"{prefix}engine_sleep_state", ("sleep_state", "awake")),),
    )


_SGLANG = Dialect(
    running=_named("sglang:num_running_reqs"),
    waiting=_named("sglang:num_queue_reqs"),
    kv_cache_fraction=_named("sglang:token_usage"),
    prompt_tokens=_named("sglang:prompt_tokens_total"),
    generated_tokens=(
        Series("sglang:realtime_tokens_total", ("mode", "decode")),
        Series("sglang:generation_tokens_total"),
    ),
    finished_requests=_named("sglang:num_requests_total"),
    preemptions=_named("sglang:num_retracted_requests_total"),
    steps=_named("sglang:realtime_tokens_total"),
)

_TGI = Dialect(
    running=_named("tgi_batch_current_size"),
    waiting=_named("tgi_queue_size"),
    prompt_tokens=_named("tgi_request_input_length_sum"),
    generated_tokens=(
        # The count rises by one for each request and step, and the sum by the tokens that speculation added.
        Series("tgi_request_skipped_tokens_count", plus="tgi_request_skipped_tokens_sum"),
        Series("tgi_request_generated_tokens_sum"),
    ),
    finished_requests=_named("tgi_request_success"),
    steps=_named("tgi_request_skipped_tokens_count"),
)

# TensorRT-LLM's count of iterations is left out. Its gauges may freeze when it is idle, which would look stuck.
_TRITON_TENSORRT_LLM = Dialect(
    running=(Series("nv_trt_llm_request_metrics", ("request_type", "scheduled")),),
    waiting=(
        # A request that the engine has not fetched yet is still in Triton's own queue.
        Series("nv_trt_llm_request_metrics", ("request_type", "waiting"), plus="nv_inference_pending_request_count"),
    ),
    kv_cache_fraction=(Series("nv_trt_llm_kv_cache_block_metrics", ("kv_cache_block_type", "fraction")),),
    kv_blocks_used=(Series("nv_trt_llm_kv_cache_block_metrics", ("kv_cache_block_type", "used")),),
    kv_blocks=(Series("nv_trt_llm_kv_cache_block_metrics", ("kv_cache_block_type", "max")),),
    prompt_tokens=_named("nv_llm_input_token_len_sum"),
    generated_tokens=_named("nv_llm_output_token_len_sum"),
)

_TRITON = Dialect(
    waiting=_named("nv_inference_pending_request_count"),
    finished_requests=_named("nv_inference_request_success"),
    finished_stages=_named("nv_inference_request_success"),
)

# NIM and trtllm-serve borrow vLLM's names, but their tokens are not known to be counted at every step.
_NIM = _vllm("")._replace(finished_requests=_named("request_finish_total", "request_success_total"), steps=())
_TRTLLM_SERVE = _vllm("trtllm_")._replace(kv_cache_fraction=_named("trtllm_kv_cache_utilization"), steps=())

_LLAMA_CPP = Dialect(
    running=_named("llamacpp:requests_processing"),
    waiting=_named("llamacpp:requests_deferred"),
    prompt_tokens=_named("llamacpp:prompt_tokens_total"),
    generated_tokens=_named("llamacpp:tokens_predicted_total"),
    steps=_named("llamacpp:n_decode_total"),
)

BY_ENGINE = {
    "vllm": _any_of(_vllm("vllm:"), _vllm("ray_vllm_"), _vllm("ray_vllm:")),
    "sglang": _SGLANG,
    "tgi": _TGI,
    "triton": _any_of(_TRITON_TENSORRT_LLM, _TRITON, _vllm("vllm:")),
    "nim": _any_of(_NIM, _vllm("vllm:"), _SGLANG),  # It may pass on the series of the engine that it wraps.
    "trtllm": _TRTLLM_SERVE,
    "llama.cpp": _LLAMA_CPP,
    "ray": _any_of(_vllm("ray_vllm_"), _vllm("ray_vllm:")),
    "ollama": Dialect(),  # It has no metrics.
}

# These engines create their counters when the first request comes, where the others start them at 0.
COUNT_FROM_FIRST_USE = frozenset({"sglang", "tgi"})
START_WITHOUT_SERIES = frozenset({"tgi"})  # Its gauges too appear on first use, so its first replies are empty.

# Each stage of a Triton ensemble is a model, and counts the same request again.
COUNTED_BY_EACH_STAGE = frozenset({"nv_inference_request_success", "nv_inference_pending_request_count"})

# SGLang gives these gauges for each priority, and their total under the empty one.
TOTALLED_OVER_PRIORITIES = frozenset({"sglang:num_running_reqs", "sglang:num_queue_reqs"})
