"""Each engine's reply gives its load, and a tenant's odd reply gives unknown figures or a clear reason."""

import pytest

from kubectl_gpu_top.core.answers.servers import load
from kubectl_gpu_top.core.facts import engines, server_metrics, server_series, servers
from kubectl_gpu_top.core.privacy import problems


def read(engine, *lines, at=7):
    return server_metrics.parse(engine, "\n".join(lines).encode() + b"\n", at)


def refusal(body, engine="vllm"):
    with pytest.raises(server_metrics.BadReplyError) as raised:
        server_metrics.parse(engine, body, 7)
    assert raised.value.problem.remedy
    assert raised.value.problem.code in problems.PUBLIC_REASONS
    return raised.value.problem


def test_every_engine_has_its_series():
    assert set(server_series.BY_ENGINE) == set(engines.ALL)


@pytest.mark.parametrize("prefix", ["vllm:", "ray_vllm_", "ray_vllm:"])
@pytest.mark.parametrize("cache", ["kv_cache_usage_perc", "gpu_cache_usage_perc"])
def test_vllms_engines_add_up_and_the_fullest_cache_counts(prefix, cache):
    values = {
        "num_requests_running": (1, 2),
        "num_requests_waiting": (3, 3),
        cache: (0.5, 0.75),
        "prompt_tokens_total": (100, 200),
        "generation_tokens_total": (10, 20),
        "request_success_total": (4, 5),
        "num_preemptions_total": (0, 1),
    }
    lines = [f'{prefix}{name}{{engine="{n}",model_name="m"}} {values[name][n]}' for name in values for n in (0, 1)]
    assert read("vllm", *lines) == servers.Reading(7, ["m"], 3, 6, 0.75, 300, 30, 9, 1, steps=330)


def test_only_whole_names_count_and_a_missing_series_is_unknown():
    reading = read(
        "vllm",
        "# HELP vllm:num_requests_running 9",
        "vllm:num_requests_waiting 2",
        'vllm:num_requests_waiting_by_reason{reason="capacity"} 2',
        "vllm:generation_tokens_created 1.7e9",
        "other_vllm:num_requests_running 5",
        "a line that nobody could parse {",
    )
    assert reading == servers.Reading(7, waiting=2)


def test_an_old_name_beside_the_new_one_is_ignored():
    assert read("vllm", "vllm:gpu_cache_usage_perc 0.5", "vllm:kv_cache_usage_perc 0.4").kv_cache_fraction == 0.4


def test_swapped_requests_wait_but_do_not_stand_for_the_queue():
    assert read("vllm", "vllm:num_requests_waiting 2", "vllm:num_requests_swapped 1").waiting == 3
    assert read("vllm", "vllm:num_requests_swapped 0").waiting is None


@pytest.mark.parametrize(("awake", "is_asleep"), [((0, 0), True), ((0, 1), False), (("NaN",), False), ((), False)])
def test_vllm_sleeps_when_no_engine_is_awake(awake, is_asleep):
    lines = [f'vllm:engine_sleep_state{{engine="{n}",sleep_state="awake"}} {value}' for n, value in enumerate(awake)]
    assert read("vllm", 'vllm:engine_sleep_state{sleep_state="discard_all"} 0', *lines).is_asleep is is_asleep


@pytest.mark.parametrize(("awake", "still_seconds"), [(0, 0), (1, 30)])
def test_requests_that_a_sleeping_engine_holds_are_not_stuck(awake, still_seconds):
    state = f'vllm:engine_sleep_state{{sleep_state="awake"}} {awake}'
    lines = [state, "vllm:num_requests_running 1", "vllm:generation_tokens_total 5"]
    assert load.Load("vllm", [read("vllm", *lines, at=at) for at in (0, 30)]).still_seconds == still_seconds


def test_sglangs_data_parallel_ranks_add_up_and_its_other_ranks_repeat():
    lines = [
        f'sglang:num_running_reqs{{dp_rank="{dp}",tp_rank="{tp}",pp_rank="{pp}",moe_ep_rank="{tp}"}} {5 + dp - pp}'
        for dp in (0, 1)
        for tp in (0, 1)
        for pp in (0, 1)
    ]
    assert read("sglang", *lines).running == 11


def test_sglangs_gauges_have_a_total_over_priorities_and_its_counters_have_none():
    reading = read(
        "sglang",
        'sglang:num_queue_reqs{priority=""} 5',
        'sglang:num_queue_reqs{priority="1"} 2',
        'sglang:num_queue_reqs{priority="2"} 3',
        'sglang:num_requests_total{priority="",is_streaming="true"} 1',
        'sglang:num_requests_total{priority="1",is_streaming="true"} 2',
        'sglang:num_requests_total{priority="1",is_streaming="false"} 4',
    )
    assert (reading.waiting, reading.finished_requests) == (5, 7)


@pytest.mark.parametrize(
    ("engine", "at_the_end", "at_each_step", "steps"),
    [
        (
            "sglang",
            "sglang:generation_tokens_total 60",
            ['sglang:realtime_tokens_total{mode="decode"} 90', 'sglang:realtime_tokens_total{mode="prefill_cache"} 5'],
            95,
        ),
        (
            "tgi",
            "tgi_request_generated_tokens_sum 60",
            ["tgi_request_skipped_tokens_count 80", "tgi_request_skipped_tokens_sum 10"],
            80,
        ),
    ],
)
def test_tokens_counted_at_the_end_are_a_last_resort_and_never_steps(engine, at_the_end, at_each_step, steps):
    assert read(engine, at_the_end) == servers.Reading(7, generated_tokens=60)
    assert read(engine, at_the_end, *at_each_step) == servers.Reading(7, generated_tokens=90, steps=steps)


def test_counters_that_appear_on_first_use_are_unknown_until_then():
    assert read("tgi", "") == servers.Reading(7, awaits_first_request=True)
    assert read("sglang", "sglang:num_running_reqs 0") == servers.Reading(7, running=0, awaits_first_request=True)
    assert not read("sglang", "sglang:num_requests_total NaN").awaits_first_request
    assert not read("vllm", "vllm:num_requests_running 0").awaits_first_request
    assert refusal(b"python_info 1\n", "tgi").code == refusal(b"", "sglang").code == "no-metrics"


def test_an_ensemble_counts_a_request_once_and_a_small_models_use_still_shows():
    def triton(small):
        counts = {"ensemble": 50, "tokenizer": 50, "small": small}
        lines = [f'nv_inference_request_success{{model="{name}"}} {counts[name]}' for name in counts]
        return read("triton", *lines, at=small)

    before, after = triton(1), triton(2)
    assert before.finished_requests == after.finished_requests == 50
    assert load.Load("triton", [before, after]).had_requests


def test_triton_with_tensorrt_llm_gives_requests_blocks_and_tokens():
    lines = [
        'nv_trt_llm_request_metrics{request_type="max"} 64',
        'nv_trt_llm_request_metrics{request_type="scheduled"} 8',
        'nv_trt_llm_request_metrics{request_type="waiting"} 2',
        "nv_inference_pending_request_count 1",
        'nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="used"} 25',
        'nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="max"} 100',
        "nv_llm_input_token_len_sum 30",
        "nv_llm_output_token_len_sum 40",
    ]
    assert read("triton", *lines) == servers.Reading(7, [], 8, 3, 0.25, 30, 40)
    fraction = 'nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction"} 0.5'
    assert read("triton", *lines, fraction).kv_cache_fraction == 0.5


@pytest.mark.parametrize(
    ("engine", "line", "fields"),
    [
        ("triton", 'vllm:generation_tokens_total{model="m"} 4', {"models": ["m"], "generated_tokens": 4, "steps": 4}),
        ("nim", "generation_tokens_total 4", {"generated_tokens": 4}),
        ("nim", "request_finish_total 4\nrequest_success_total 3", {"finished_requests": 4}),
        ("nim", "vllm:num_requests_running 4", {"running": 4}),
        ("trtllm", "trtllm_kv_cache_utilization 0.5", {"kv_cache_fraction": 0.5}),
        ("trtllm", "trtllm_generation_tokens_total 4", {"generated_tokens": 4}),
        ("llama.cpp", "llamacpp:n_decode_total 4\nllamacpp:prompt_tokens_seconds inf", {"steps": 4}),
        ("llama.cpp", "llamacpp:requests_deferred\t4 1700000000000\r", {"waiting": 4}),
    ],
)
def test_each_engine_is_read_by_its_own_names(engine, line, fields):
    assert read(engine, line) == servers.Reading(7, **fields)


@pytest.mark.parametrize("value", ["NaN", "+Inf", "inf", "-1", "1e300", "9" * 400])
def test_one_absurd_sample_makes_only_its_own_figure_unknown(value):
    lines = [f'vllm:prompt_tokens_total{{engine="{n}"}} {each}' for n, each in enumerate((5, value))]
    assert read("vllm", "vllm:num_requests_running 1", *lines) == servers.Reading(7, running=1)


def test_a_cache_cannot_be_more_than_full():
    assert read("vllm", "vllm:kv_cache_usage_perc 45").kv_cache_fraction is None


def test_the_names_of_models_are_bounded():
    reading = read("vllm", *(f'vllm:num_requests_running{{model_name="{n}{"x" * 900}"}} 1' for n in range(40)))
    assert reading.running == 40
    assert [len(name) for name in reading.models] == [server_metrics.MAX_MODEL_NAME_LENGTH] * server_metrics.MAX_MODELS


BAD_REPLIES = {
    "html": (b"\n<!DOCTYPE html><p>secret</p>", "web page"),
    "json": (b'[{"secret": 1}]', "JSON"),
    "binary": (b"\x00\xff\xfesecret", "text format"),
    "words": (b"404 page secret not found", "text format"),
    "broken line": (b'vllm:num_requests_running{secret="1} 1\n', "text format"),
    "empty": (b"", "none of vllm's metrics"),
    "other metrics": (b'secret_info{major="3"} 1.0\n', "none of vllm's metrics"),
    "large": (b"#" * (server_metrics.MAX_REPLY_BYTES + 1), "over 4 MiB"),
    "many lines": (b"vllm:num_requests_running 1\n" * 2001, "too many series"),
    "long line": (b'vllm:num_requests_running{a="' + b"x" * 3000 + b'"} 1\n', "too many series"),
    "many long lines": ((b'vllm:num_requests_running{a="' + b"x" * 1000 + b'"} 1\n') * 300, "too many series"),
}


@pytest.mark.parametrize("kind", BAD_REPLIES)
def test_a_bad_reply_gets_a_reason_that_does_not_quote_it(kind):
    body, words = BAD_REPLIES[kind]
    problem = refusal(body)
    assert words in problem.reason
    assert "secret" not in problem.reason
