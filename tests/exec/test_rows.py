"""Which figures are a pod's, by what the API says of it and what it prints."""

import itertools

import pytest

from kubectl_gpu_top.core.answers import audit, prices, selection, summaries, waste
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.render import metrics
from tests.connection import server as http
from tests.exec import server
from tests.exec.server import GPU
from tests.sim.smi import card, log, process, uuid

MIB = 1 << 20
BUSY = log(card(0, 90, 30000))
HIDDEN = log(card(0, 90, 30000, processes=[]))
CLAIM = {"limits": {}, "spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]}}


def pods(whole):
    return {each.pod: each for each in summaries.pods(whole, join.view(whole))}


def load(pod):
    return pod.utilization_percent, pod.memory_used_bytes and pod.memory_used_bytes // MIB


def wasted(whole):
    rows = waste.find(whole, join.view(whole), selection.Selection(), waste.Rules(), prices.Table())
    return {row.pod: row for row in rows}


def interrupt_after(ml, execs):
    def progress(_):
        if len(ml.execs) >= execs:
            raise KeyboardInterrupt

    return progress


def claim(*holders, **more):
    results = [{"driver": "gpu.nvidia.com", "pool": "gpu-1", "device": "gpu-0", **more}]
    consumers = [{"resource": "pods", "uid": f"uid-{name}"} for name in holders]
    return {"status": {"allocation": {"devices": {"results": results}}, "reservedFor": consumers}}


@pytest.mark.parametrize(
    ("printed", "options", "expected"),
    [
        (BUSY, {}, (90, 30000)),
        (log(card()), {}, (0, 0)),
        (HIDDEN, {}, (None, None)),
        (log(card(0, 0, 30000, processes=[])), {}, (0, None)),
        (log(card(0, 90, 30000, [process(1000)])), {}, (None, 1000)),
        (log(card(0, 90, 30000, [process(30000, name="")])), {}, (None, None)),
        (BUSY, {"spec": {"hostPID": True}}, (None, None)),
        (BUSY, {"limits": {f"{GPU}.shared": "2"}}, (None, 30000)),
        (BUSY, {"limits": {GPU: "1", "nvidia.com/gpumem": "30000"}}, (None, 30000)),
        (BUSY, {"limits": {}, "annotations": {"gpu-fraction": "0.5"}}, (None, 30000)),
    ],
)
def test_a_cards_load_is_the_pods_only_if_nobody_else_can_have_made_it(ml, read, printed, options, expected):
    ml.add("a", printed, **options)
    view = join.view(whole := read())
    assert load(pods(whole)["a"]) == expected
    assert [node.status for node in view.nodes] == ["ok"]
    assert [gpu.uuid for gpu in view.gpus] == [uuid(0)]
    assert all(each.relation == "granted" for each in view.gpus[0].processes)


@pytest.mark.parametrize(("offered", "expected"), [(1, (90, 30000)), (4, (None, None))])
def test_a_node_that_can_be_read_says_whether_its_cards_are_shared(ml, read, offered, expected):
    ml.nodes = [http.node("gpu-1", offered)]
    ml.nodes[0]["metadata"]["labels"] = {f"{GPU}.count": "1", f"{GPU}.replicas": str(offered)}
    ml.add("a", HIDDEN)
    assert load(pods(read())["a"]) == expected


def test_an_annotation_does_not_make_a_share_of_a_card_that_the_node_offers_whole(ml, read):
    ml.nodes = [{"metadata": {"name": "gpu-1"}, "status": {"capacity": {GPU: "1"}, "allocatable": {GPU: "1"}}}]
    ml.add("a", BUSY, annotations={"gpu-fraction": "0.01"})
    assert pods(read())["a"].card_fraction == 1


def test_two_pods_that_show_one_card_alike_share_it_and_it_is_exported_once(ml, read):
    ml.add("a", BUSY)
    ml.add("b", BUSY)
    whole = read()
    assert [(each.utilization_percent, each.card_fraction) for each in pods(whole).values()] == [(None, None)] * 2
    lines = metrics.exposition(metrics.gpu_gauges(join.view(whole))).splitlines()
    assert [line.split()[-1] for line in lines if line.startswith("gpu_top_gpu_utilization_ratio")] == ["0.9"]


@pytest.mark.parametrize(
    "lie",
    [
        log(card(0, 3, 500, extra="<remapped_rows><remapped_row_failure>Yes</remapped_row_failure></remapped_rows>")),
        log(card(0, 90, 30000), card(1), card(2)),
        log(card(0, slices={1: 5})),
        "<",
    ],
    ids=["other readings", "more cards", "a slice of it", "no XML"],
)
def test_a_pod_that_names_anothers_card_changes_nothing_in_that_pods_row(ml, read, lie):
    ml.add("honest", BUSY)
    alone = pods(read())["honest"]
    ml.add("a-liar", lie)
    found = pods(read())
    assert found["honest"] == alone
    assert (set(found), found["a-liar"].gpus + found["a-liar"].slices) == ({"honest", "a-liar"}, 1)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"script": log(card(1), card(2, 99, 9000))}, "sees 2 devices and was granted 1"),
        ({"script": log()}, "sees 0 devices"),
        ({"script": server.fails('exec: "nvidia-smi": executable file not found in $PATH')}, "no nvidia-smi"),
        ({"script": server.fails("exit code 255", "Failed to initialize NVML\n")}, "Failed to initialize NVML"),
        ({"script": server.fails("exit code 255", "Failed to initialize NVML: Unknown Error\r\n")}, "can't open its"),
        ({"script": server.forbidden("get", "pods/exec")}, "you may not exec"),
        ({"script": http.refusal(400, "admission webhook denied the request")}, "admission webhook denied"),
        ({"script": http.Reply(b"", 302, {"Location": "/elsewhere"})}, "HTTP 302"),
        ({"script": server.prints(log(card(1)))[:-1]}, "broke off"),
        ({"script": " " * (9 << 20)}, "more than 8 MiB"),
        ({"waiting": "ImagePullBackOff"}, "not running: ImagePullBackOff"),
        ({"limits": {"amd.com/gpu": "1"}}, "only NVIDIA"),
        ({"limits": {"example.com/vcuda": "1"}}, "only NVIDIA"),
        ({"limits": {GPU: "1", "nvidia.com/mig-1g.10gb": "1"}}, "several kinds"),
        (CLAIM, "ResourceClaims can't be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pod_that_cant_be_read_is_unknown_with_a_reason_and_a_remedy_and_costs_no_other(ml, read, options, reason):
    ml.add("good", BUSY)
    ml.add("bad", **options)
    whole = read()
    found, [node] = pods(whole), join.view(whole).nodes
    assert (load(found["good"]), found["good"].notes) == ((90, 30000), [])
    assert (load(found["bad"]), found["bad"].models) == ((None, None), [])
    assert reason in found["bad"].notes[0]
    assert (node.status, node.reason.startswith("ml/bad: "), bool(node.remedy)) == ("partial", True, True)
    assert wasted(whole)["bad"].reason == ("not-running" if "waiting" in options else "unmeasured")


def test_each_gpu_container_is_asked_and_an_init_container_that_is_done_is_not(ml, read):
    setup = {"initContainers": [{"name": "setup", "resources": {"limits": {GPU: "1"}}}]}
    ml.add("a", containers={"one": BUSY, "two": log(card(1, 10, 1000))}, spec=setup)
    ml.add("no-gpu", limits={})
    [pod] = pods(read()).values()
    assert (pod.gpus, load(pod), pod.notes) == (2, (50, 31000), [])
    assert sorted((each.query["container"], each.query["command"]) for each in ml.execs) == [
        ("one", "nvidia-smi -q -x"),
        ("two", "nvidia-smi -q -x"),
    ]


def test_nvidia_smi_is_found_where_gke_mounts_it(ml, read):
    ml.add(
        "a",
        lambda command: BUSY if command.startswith("/usr/local/nvidia/") else server.fails("executable file not found"),
    )
    assert load(pods(read())["a"]) == (90, 30000)


def test_a_slice_has_its_own_memory_and_none_of_its_cards_load(ml, read):
    printed = log(card(0, used=50000, processes=[process(7000, instance=2)], slices={2: 7010}))
    ml.add("a", printed, limits={"nvidia.com/mig-2g.20gb": "1"})
    pod = pods(read())["a"]
    assert (pod.gpus, pod.slices, load(pod), pod.card_fraction, pod.processes) == (0, 1, (None, 7010), 2 / 7, 1)


@pytest.mark.parametrize(
    ("held", "expected"), [(claim("a"), 90), (claim("a", "other"), None), (claim("a", shareID="s"), None)]
)
def test_a_claims_device_is_read_and_a_shared_claims_load_is_not_the_pods(ml, read, held, expected):
    ml.claims = [held]
    ml.add("a", BUSY, **CLAIM)
    assert load(pods(read())["a"]) == (expected, 30000)


def test_a_card_that_may_be_shared_is_called_idle_only_if_all_of_it_is_idle_throughout(ml, collector):
    bursts = itertools.cycle([0, 0, 100])
    ml.add("bursts", lambda _: log(card(0, next(bursts), 30000, processes=[])))
    ml.add("asleep", log(card(1, 0, 30000, processes=[])))
    facts = collector().over(settings.Window(600, 0.01), interrupt_after(ml, 16))
    rows = wasted(cluster.Cluster(facts))
    assert (rows["bursts"].reason, rows["bursts"].detail) == ("unmeasured", "its device works, and may be shared")
    assert (rows["asleep"].reason, rows["asleep"].detail) == ("compute-idle", "priced as if not shared")


def test_an_interrupted_window_has_what_was_gathered_and_says_what_is_missing(ml, collector):
    answers = iter([BUSY, server.fails("exit code 1"), BUSY])
    ml.add("a", lambda _: next(answers))
    facts = collector().over(settings.Window(600, 0.01), interrupt_after(ml, 3))
    assert (facts.interrupted, len(facts.probes["gpu-1"].earlier)) == (True, 2)
    assert "1 of 3 samples are missing" in join.view(cluster.Cluster(facts)).nodes[0].reason


def test_the_live_views_findings_say_what_was_not_seen(ml, read):
    ml.add(
        "a",
        log(
            card(
                0,
                90,
                30000,
                extra="<ecc_errors><volatile><dram_uncorrectable>2</dram_uncorrectable></volatile></ecc_errors>",
            )
        ),
    )
    assert [each.code for each in audit.run(read()).findings] == ["ecc", "node-not-probed"]
