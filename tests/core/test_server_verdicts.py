"""What `servers` makes of readings: verdicts, groups, costs and advice."""

import json

import msgspec
import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import names, prices
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.answers.servers import grouping, rows
from kubectl_gpu_top.core.attribution import join, recognition
from kubectl_gpu_top.core.facts import objects, scalers
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.servers import Endpoint, Reading, Scrapes
from kubectl_gpu_top.core.privacy import redaction
from kubectl_gpu_top.core.privacy.pseudonyms import Pseudonyms
from kubectl_gpu_top.files import snapshots
from tests.core import build

DAY = 86400
TWO_AN_HOUR = prices.Table((prices.Price("", 2.0, "test"),))
LEADER = "leaderworkerset.sigs.k8s.io/"
REFUSED = Scrapes(problem=errors.Problem("you may not reach it", "Ask for pods/proxy."))


def window(running=0, waiting=0, kv=0.0, tokens=0, served=100, seconds=30, **fixed):
    """Readings of a steady load, 5 seconds apart. `tokens` are those of a second; `fixed` overrides any field."""
    readings = []
    for at in range(0, seconds + 1, 5):
        count = 10 * served + tokens * at
        fields = {
            "running": running,
            "waiting": waiting,
            "kv_cache_fraction": kv,
            "generated_tokens": count,
            "steps": count,
            "finished_requests": served + tokens * at // 100,
        }
        readings.append(Reading(build.NOW.timestamp() - seconds + at, ["llama"], **fields | fixed))
    return Scrapes(readings)


LIGHT, BUSY = window(2, kv=0.08, tokens=100), window(60, kv=0.7, tokens=1000)
NEVER_USED = window(served=0)


def server(name, scrapes, workload="chat", labels=None, age=9 * DAY, gpus=1, engine="vllm", **endpoint):
    labels = labels or {"pod-template-hash": "abc"}
    owners = build.owned_by("ReplicaSet", f"{workload}-abc") if "pod-template-hash" in labels else []
    pod = build.pod(f"ml/{name}", {build.GPU: str(gpus)}, created=-age, labels=labels, ownerReferences=owners)
    pod.server = Endpoint(engine, "main", **{"port": 8000} | endpoint)
    return pod, scrapes


def replicas(*scrapes, **options):
    return [server(f"chat-{number}", each, **options) for number, each in enumerate(scrapes)]


def facts(servers, **fields):
    scrapes = {pod.metadata.uid: each for pod, each in servers if each}
    nodes = [build.node(offers={build.GPU: "64"})]
    return build.facts(None, [pod for pod, _ in servers], nodes, servers=scrapes, **{"scalers": []} | fields)


def rows_of(snapshot):
    cluster = Cluster(snapshot)
    return rows.find(cluster, join.view(cluster), Selection(), TWO_AN_HOUR)


def row_of(servers, **fields):
    (row,) = rows_of(facts(servers, **fields))
    return row


def changed(scrapes, field, values):
    pairs = zip(scrapes.readings, values, strict=True)
    return Scrapes([msgspec.structs.replace(reading, **{field: value}) for reading, value in pairs])


@pytest.mark.parametrize(
    ("scrapes", "verdict"),
    [
        (window(), "idle"),
        (LIGHT, "light"),
        (BUSY, "busy"),
        (window(100, kv=0.05, tokens=1000), "busy"),
        (window(100, waiting=1, kv=0.7, tokens=1000), "busy"),
        (window(60, waiting=740, kv=0.99, tokens=1000), "saturated"),
        (changed(BUSY, "preemptions", range(7)), "saturated"),
        (changed(LIGHT, "waiting", [0, 0, 3, 0, 0, 0, 0]), "busy"),
        (window(3, kv=0.1), "stuck"),
        (window(3, waiting=50, kv=0.1), "stuck"),
        (window(3, kv=0.1, seconds=10), "unknown"),
        (window(3, kv=None, steps=None), "busy"),
        (changed(window(1), "kv_cache_fraction", [0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7]), "busy"),
        (window(seconds=0), "unknown"),
        (window(running=None, waiting=None, generated_tokens=None, finished_requests=None), "unknown"),
        (changed(window(), "finished_requests", [9, 9, 9, 0, 0, 0, 0]), "unknown"),
        (changed(window(), "finished_stages", range(7)), "light"),
    ],
)
def test_verdicts_go_by_requests(scrapes, verdict):
    assert row_of(replicas(scrapes)).verdict == verdict


def test_a_gauge_that_may_be_stale_needs_a_longer_window_to_be_stuck():
    assert row_of(replicas(window(1), engine="sglang")).verdict == "unknown"
    assert row_of(replicas(window(1, seconds=120), engine="sglang")).verdict == "stuck"


def test_a_token_costs_the_cards_divided_by_the_counters_rate():
    row = row_of(replicas(BUSY, BUSY, gpus=2))
    assert (row.gpus, row.hourly_cost, row.generated_tokens_per_second) == (4, 8, 2000)
    assert row.cost_per_million_tokens == pytest.approx(8 / 7.2, abs=1e-4)
    assert row_of(replicas(window())).cost_per_million_tokens is None


def test_a_busy_server_that_reports_no_running_requests_is_described_by_those_that_it_finishes():
    row = row_of(replicas(window(None, kv=None, tokens=1000), engine="triton"))
    assert (row.verdict, row.evidence) == ("busy", "at most 0 waiting, 10.0 requests a second")


def test_the_interval_of_a_restart_is_dropped():
    row = row_of(replicas(changed(BUSY, "generated_tokens", [9000, 9500, 10000, 0, 500, 1000, 1500])))
    assert (row.generated_tokens_per_second, row.window_seconds) == (100, 25)


def test_tokens_that_are_counted_at_the_end_are_unknown_until_a_request_ends():
    assert row_of(replicas(changed(window(1), "steps", range(7)))).generated_tokens_per_second is None


@pytest.mark.parametrize("read", [NEVER_USED, LIGHT, BUSY])
def test_an_unread_replica_allows_no_all_clear(read):
    row = row_of(replicas(read, REFUSED))
    assert (row.verdict, row.remedy, row.requests_running) == ("unknown", "Ask for pods/proxy.", None)
    assert row.hourly_cost == 4


def test_a_server_that_stopped_answering_is_not_idle():
    assert row_of(replicas(Scrapes(NEVER_USED.readings[:3], REFUSED.problem))).verdict == "unknown"


def test_a_server_without_metrics_is_given_the_flag():
    turned_off = server("a", None, engine="sglang", port=None, why_not="metrics-off")
    found_out = server("a", Scrapes(problem=errors.Problem("HTTP 404", code="no-metrics")), engine="sglang")
    for each in (turned_off, found_out):
        assert "--enable-metrics" in row_of([each]).remedy


@pytest.mark.parametrize(
    ("options", "scrapes", "use", "words"),
    [
        ({}, NEVER_USED, "never-used", "no request since it started, 9 days ago"),
        ({"engine": "sglang"}, window(served=1), "never-used", "but its warm-up"),
        ({}, window(finished_requests=None, generated_tokens=None, awaits_first_request=True), "never-used", "since"),
        ({}, window(served=1), "quiet", "has served before"),
        ({"age": 300}, NEVER_USED, "unknown", "too new"),
        ({}, LIGHT, "serving", "2 running"),
    ],
)
def test_only_a_server_that_was_never_used_is_advised_away(options, scrapes, use, words):
    snapshot = facts(replicas(scrapes, **options))
    assert grouping.workloads(Cluster(snapshot))[0].groups[0].load.use == use
    (row,) = rows_of(snapshot)
    assert words in row.evidence
    assert (row.command is not None) == (use == "never-used")


def test_replicas_are_marked_starved_or_stuck():
    row = row_of(replicas(BUSY, BUSY, window(), window(3, kv=0.1)))
    assert (row.verdict, [replica.mark for replica in row.pods]) == ("stuck", [None, None, "starved", "stuck"])
    assert not any(replica.mark for replica in row_of(replicas(window(1, kv=0.01, tokens=9), window())).pods)


def test_a_queue_beside_spare_replicas_is_a_matter_of_routing():
    queued = window(60, waiting=740, kv=0.99, tokens=1000)
    assert "Add replicas" in row_of(replicas(queued, BUSY)).remedy
    assert "routed" in row_of(replicas(queued, window(9, kv=0.1, tokens=100))).remedy


@pytest.mark.parametrize(
    ("flags", "limit"), [([], None), (["--max-num-seqs=8"], 8), (["--max_num_seqs", "$(N)"], 0), (["--config", "a"], 0)]
)
def test_the_limit_on_requests_is_read_from_the_command(flags, limit):
    container = build.container(command=["vllm", "serve", "llama", *flags])
    pod = msgspec.convert({"spec": {"containers": [container]}}, objects.Pod)
    assert recognition.find(pod).max_running == limit


def test_a_light_workload_keeps_a_spare_and_is_told_how_short_the_window_was():
    row = row_of(replicas(*[LIGHT] * 6))
    assert (row.replicas_needed, row.monthly_saving) == (2, 4 * 2 * 720)
    assert row.command == "kubectl scale deployment/chat -n ml --current-replicas=6 --replicas=2"
    assert "30s" in row.remedy
    assert "5,760 USD a month" in row.evidence
    assert "no spare" in row_of(replicas(LIGHT, LIGHT)).evidence
    assert "Unless an autoscaler" in row_of(replicas(LIGHT, LIGHT), scalers=None).remedy


def test_the_peak_must_fit_the_servers_own_limit_on_requests():
    assert row_of(replicas(*[LIGHT] * 8, max_running=8)).replicas_needed == 4
    assert row_of(replicas(*[LIGHT] * 8, max_running=2)).verdict == "busy"


def test_no_count_is_advised_without_a_known_limit_or_with_only_some_nodes():
    for row in (row_of(replicas(*[LIGHT] * 6, engine="nim")), row_of(replicas(*[LIGHT] * 6), node_scope="--node a")):
        assert (row.verdict, row.replicas_needed, row.command) == ("light", None, None)


def hpa(minimum, owners=()):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "chat"}, "minReplicas": minimum}
    metadata = {"namespace": "ml", "name": "auto", "ownerReferences": owners}
    listed = msgspec.convert({"metadata": metadata, "spec": spec}, scalers.HorizontalPodAutoscaler)
    return scalers.summarize([listed], [server("a", None)[0]])


@pytest.mark.parametrize(
    ("label", "found", "autoscaler", "setting"),
    [
        (None, hpa(6), "HorizontalPodAutoscaler/auto", '"minReplicas":2'),
        (None, hpa(6, build.owned_by("ScaledObject", "keda")), "ScaledObject/keda", '"minReplicaCount":2'),
        ("serving.kserve.io/inferenceservice", hpa(6), "InferenceService/llm", '"predictor":{"minReplicas":2'),
        ("serving.knative.dev/service", [], "ksvc/llm", 'min-scale":"2"'),
    ],
)
def test_an_autoscalers_minimum_is_changed_and_not_the_replicas(label, found, autoscaler, setting):
    labels = {"pod-template-hash": "abc"} | ({label: "llm"} if label else {})
    snapshot = facts(replicas(*[LIGHT] * 6, labels=labels), scalers=found)
    (row,), (redacted,) = rows_of(snapshot), rows_of(redaction.redact(snapshot, Pseudonyms(b"key")))
    assert row.autoscaler == autoscaler
    assert setting in row.command
    assert setting in redacted.command


def test_autoscalers_are_read_from_a_dump(tmp_path):
    container = build.container(limits={build.GPU: "1"}, command=["vllm", "serve", "llama"])
    spec = {"nodeName": "node-1", "containers": [container]}
    target = {"scaleTargetRef": {"kind": "Deployment", "name": "chat"}, "minReplicas": 6}
    metadata = {"namespace": "ml", "name": "auto"}
    items = [
        {"apiVersion": "v1", "kind": "Node", **msgspec.to_builtins(build.node())},
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec},
        {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": target},
    ]
    (path := tmp_path / "dump.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    assert snapshots.load(str(path)).scalers == hpa(6)


def test_a_minimum_that_is_low_already_is_not_raised():
    row = row_of(replicas(*[LIGHT] * 6), scalers=hpa(1))
    assert (row.autoscaler, row.command) == ("HorizontalPodAutoscaler/auto", None)


def in_group(group, index, scrapes):
    labels = {LEADER + "name": "big", LEADER + "group-index": str(group), LEADER + "worker-index": str(index)}
    pod, _ = server(f"big-{group}-{index}", scrapes, labels=labels, gpus=8)
    pod.server = None if index else pod.server
    return pod, scrapes


def test_a_groups_gpus_count_once_under_its_leader():
    row = row_of([in_group(group, index, None if index else BUSY) for group in (0, 1) for index in (0, 1)])
    assert (row.kind, row.name, row.replicas, row.gpus, row.verdict) == ("LeaderWorkerSet", "big", 2, 32, "busy")
    assert [(replica.gpus, replica.workers) for replica in row.pods] == [(16, ["big-0-1"]), (16, ["big-1-1"])]


def test_a_ray_pod_without_a_model_lends_its_gpus():
    labels, without = {"ray.io/cluster": "serve"}, Scrapes(problem=errors.Problem("none", code="no-metrics"))
    row = row_of([server("a", without, labels=labels), server("b", BUSY, labels=labels)])
    assert (row.replicas, row.gpus, row.verdict) == (1, 2, "busy")


def test_tokens_come_from_decode_and_cost_from_prefill_too():
    row = row_of([server("p", LIGHT, "prefill", is_prefill=True), server("d", BUSY, "decode")])
    assert (row.name, row.generated_tokens_per_second, row.hourly_cost) == ("decode", 1000, 4)
    assert [(replica.role, replica.mark) for replica in row.pods] == [("decode", None), ("prefill", None)]


def test_naming_the_decoder_reads_its_prefill_too():
    snapshot = facts([server("p", LIGHT, "prefill", is_prefill=True), server("d", BUSY, "decode")])
    selection = Selection(job=(names.parse("decode"),), job_is_a_server=True, whole_jobs=True)
    assert selection.pod_uids_by_node(snapshot) == {"node-1": ["uid-ml/p", "uid-ml/d"]}


def test_the_worst_comes_first():
    loads = {"a": BUSY, "b": LIGHT, "c": window(), "d": window(3, kv=0.1)}
    found = rows_of(facts([server(name, scrapes, name) for name, scrapes in loads.items()]))
    assert [row.verdict for row in found] == ["stuck", "idle", "light", "busy"]
