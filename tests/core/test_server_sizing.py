"""The limits and prices from which `servers` advises fewer replicas, and its remedies for missing metrics."""

import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts.servers import Endpoint, Scrapes
from tests.core import build
from tests.core import test_server_recognition as specs
from tests.core.test_server_verdicts import LIGHT, changed, replicas, row_of, rows_of, window


@pytest.mark.parametrize(
    ("command", "env", "limit"),
    [
        ("llama-server -m a -np 8", {}, 8),
        ("llama-server -m a", {"LLAMA_ARG_N_PARALLEL": "4"}, 4),
        ("llama-server -m a -np -1", {}, 0),
        ("nim-serve", {"NIM_MAX_NUM_SEQS": "32"}, 32),
        ("text-generation-launcher --max-batch-size 16", {}, 16),
        ("text-generation-launcher --max-batch-size 512", {}, 128),
        ("text-generation-launcher --max-batch-size 16", {"MAX_CONCURRENT_REQUESTS": "8"}, 8),
        ("text-generation-launcher --max-concurrent-requests 512", {}, None),
        ("python3 -m dynamo.vllm --max-num-seqs 8", {}, 8),
        (["sh", "-c", "vllm serve a $EXTRA_FLAGS"], {}, 0),
        (["sh", "-c", "vllm serve $MODEL"], {}, None),
    ],
)
def test_each_engines_own_setting_gives_its_limit(command, env, limit):
    assert specs.server(command, env=env).max_running == limit


def test_an_engine_without_a_cache_gauge_is_sized_only_by_a_stated_limit():
    six = [window(2, kv=None, tokens=100)] * 6
    row = row_of(replicas(*six, engine="llama.cpp", max_running=8))
    assert (row.verdict, row.replicas_needed) == ("light", 3)
    assert "8 requests" in row.remedy
    assert row_of(replicas(*six, engine="llama.cpp", max_running=2)).verdict == "busy"
    assert row_of(replicas(*six, engine="llama.cpp")).command is None
    assert row_of(replicas(*six, engine="vllm", max_running=8)).command is None


@pytest.mark.parametrize(("prompts", "verdict"), [(range(7), "busy"), ([0, 0, 0, 1, 1, 1, 1], "light")])
def test_an_embedding_model_whose_gauges_miss_its_requests_is_not_sized(prompts, verdict):
    embeds = changed(window(generated_tokens=0), "prompt_tokens", [400_000 * count for count in prompts])
    row = row_of(replicas(*[embeds] * 4))
    assert (row.verdict, row.command) == (verdict, None)
    assert "prompt tokens a second" in row.evidence


def test_servers_that_share_a_card_share_its_cost():
    names = ("ml/chat", "ml/code")
    pods = [build.pod(name, {build.GPU: "1"}) for name in names]
    for pod in pods:
        pod.server = Endpoint("vllm", "main", 8000)
    reading = build.reading(build.A, *(build.process(name, pid=pid) for pid, name in enumerate(names, 10)))
    slots = [f"{build.A}::{slot}" for slot in range(2)]
    report = build.report([build.card()], [reading], list(map(build.holding, names, slots)), {build.GPU: slots})
    snapshot = build.facts(build.steady(report), pods, servers={pod.metadata.uid: LIGHT for pod in pods})
    figures = [(row.gpus, row.hourly_cost, row.cost_per_million_tokens) for row in rows_of(snapshot)]
    assert figures == [(0.5, 1, pytest.approx(1e6 / 3600 / 100, abs=0.001))] * 2


@pytest.mark.parametrize(
    ("engine", "labels", "setting"),
    [
        ("sglang", None, "--enable-metrics"),
        ("llama.cpp", None, "--metrics"),
        ("vllm", None, "--disable-log-stats"),
        ("vllm", {"ray.io/serve": "true"}, "log_engine_metrics"),
        ("trtllm", None, "return_perf_metrics"),
        ("nim", None, "prometheus.io/path"),
        ("tgi", None, "gpu-top/server"),
    ],
)
def test_a_server_that_answers_without_metrics_is_told_its_own_setting(engine, labels, setting):
    without = Scrapes(problem=errors.Problem("it got HTTP 404", code="no-metrics"))
    assert setting in row_of(replicas(without, engine=engine, labels=labels)).remedy
