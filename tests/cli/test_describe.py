"""`describe`, as a user runs it."""

import json
from pathlib import Path

import jsonschema
import pytest

from kubectl_gpu_top.cli import main
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import snapshot
from kubectl_gpu_top.files import snapshots
from scripts import generate
from tests.core import build, training
from tests.core.build import GPU, A, B, card, holding, owned_by, pod, process, reading

SERIAL = "1654922007117"


def node(name, gpus, **fields):
    return build.node(name, {GPU: str(gpus), "cpu": "16", "memory": "64Gi"}, **fields)


def two_holders(*others, pods=()):
    """On node-1, ml/busy works on card 0 and ml/idle sits on card 1."""
    own = [pod(f"ml/{name}", {GPU: 1}, ownerReferences=owned_by("StatefulSet", name)) for name in ("busy", "idle")]
    readings = [reading(A, process("ml/busy", busy=90), busy=90), reading(B, process("ml/idle", pid=7))]
    report = build.report([card(serial=SERIAL), card(B, 1)], readings, [holding("ml/busy", A), holding("ml/idle", B)])
    return build.facts(build.steady(report), [*own, *pods], [node("node-1", 2), *others])


@pytest.fixture
def describe(tmp_path, capsys):
    def run(facts, *arguments, status=0):
        snapshots.save(facts, str(path := tmp_path / "facts.json"))
        assert main.run(["describe", "--from", str(path), *arguments]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def document(describe):
    schema = json.loads((generate.ROOT / "docs/schemas/describe.json").read_text())

    def run(*arguments, **expected):
        found = json.loads(describe(*arguments, "-o", "json", **expected).out)
        jsonschema.validate(found, schema)
        return found

    return run


def endings(document):
    return [(each["pod"], each["use"], each["fits_elsewhere"], each["fits_on"]) for each in document["drain"]["ends"]]


def test_a_nodes_page_has_its_parts_in_order(describe):
    page = describe(two_holders(), "node", "node-1").out
    assert "GPUs:            2: 2 allocated, 0 free" in page
    titles = [line for line in page.splitlines() if line.endswith(":")]
    assert titles == ["Cards:", "Links:", "Holders:", "Processes:", "Findings:", "What to do:", "A drain would end:"]
    assert describe(two_holders(), "no/node-1", "-n", "other").out == page


def test_two_pods_are_not_both_promised_the_one_free_card(document):
    found = document(two_holders(node("node-2", 1)), "node", "node-1")
    assert endings(found) == [("busy", "busy", True, "node-2"), ("idle", "idle", False, None)]


@pytest.mark.parametrize("closed", [{"unschedulable": True}, {"taints": [{"key": "team", "effect": "NoSchedule"}]}])
def test_free_cards_that_a_pod_may_not_have_are_no_place_to_go(document, closed):
    found = document(two_holders(node("node-2", 8, **closed)), "node", "node-1")
    assert [each[2] for each in endings(found)] == [False, False]


def test_a_pod_that_selects_its_own_node_is_said_to_be_tied_to_it(document):
    facts = two_holders(node("node-2", 8))
    facts.nodes[0].metadata.labels = facts.pods[0].spec.node_selector = {"rack": "a"}
    assert document(facts, "node", "node-1")["drain"]["ends"][0]["notes"] == ["its selector ties it to node-1"]


def test_a_drain_leaves_daemons_and_tells_of_pods_that_nothing_replaces(document):
    pods = [pod("sys/agent", ownerReferences=owned_by("DaemonSet", "agent")), pod("web/site"), pod("ml/bare", {GPU: 1})]
    drain = document(two_holders(pods=[*pods, pod("ml/done", {GPU: 1}, phase="Succeeded")]), "node", "node-1")["drain"]
    assert {each["pod"]: each["comes_back"] for each in drain["ends"]} == {"busy": True, "idle": True, "bare": False}
    assert drain["other_pods"] == 1


def test_a_drain_names_the_job_that_it_would_stop_also_through_a_pod_without_a_gpu(document):
    facts = training.job([training.WORK] * 8)
    facts.nodes.append(node("node-9", 1))
    facts.pods.append(pod("ml/head", node="node-9", **training.indexed(2)))
    [ending] = document(facts, "node", "node-0")["drain"]["ends"]
    assert ending["job"] == {"kind": "Job", "name": "train", "nodes": ["node-0", "node-1"], "pods": 2, "gpus": 8}
    [ending] = document(facts, "node", "node-9")["drain"]["ends"]
    assert (ending["pod"], ending["use"], ending["job"]["gpus"]) == ("head", None, 8)


def test_the_holders_of_a_node_that_was_not_read_are_neither_idle_nor_busy(document):
    facts = two_holders()
    facts.probes["node-1"] = snapshot.Probe(problem=errors.Problem("timed out"))
    found = document(facts, "node", "node-1", status=1)
    assert ([each[1] for each in endings(found)], found["findings"][0]["code"]) == (["unknown"] * 2, "node-not-probed")


def test_a_pods_page_has_only_its_own_card(document):
    found = document(two_holders(), "pod", "idle")
    assert [[each["uuid"] for each in found[key]] for key in ("gpus", "links", "processes")] == [[B]] * 3
    assert [each["code"] for each in found["findings"] if each["pod"] == "idle"] == ["idle-grant"]


def test_a_pod_that_waits_or_has_no_gpu_is_described_as_such(describe):
    facts = two_holders(pods=[pod("ml/next", {GPU: 1}, None, "Pending"), pod("web/site")])
    assert "kubectl gpu-top why next" in describe(facts, "pod", "next").err
    assert "it holds and uses no GPU" in describe(facts, "pod", "site").out


@pytest.mark.parametrize("redact", [[], ["--redact"]])
@pytest.mark.parametrize("name", ["node-1/0", A, A[4:], SERIAL])
def test_a_card_is_found_by_its_place_its_uuid_or_its_serial(document, name, redact):
    found = document(two_holders(), "gpu", name, *redact)
    assert ([each["device"] for each in found["cards"]], len(found["pods"]), len(found["processes"])) == (["0"], 1, 1)
    assert not any(each["code"] == "idle-grant" for each in found["findings"])


def test_every_card_with_a_serial_or_the_start_of_a_uuid_is_shown(document):
    facts = two_holders(node("node-2", 1))
    facts.probes["node-2"] = snapshot.Probe(build.report([card(A[:-1] + "9", serial=SERIAL)]))
    for name in (SERIAL, A[:12].upper()):
        assert [each["node"] for each in document(facts, "gpu", name)["cards"]] == ["node-1", "node-2"]


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("node node-11", 1, "Did you mean node-1?"),
        ("pod idel", 1, "Did you mean idle"),
        ("gpu node-1/5", 1, "The node has 0, 1."),
        (f"gpu {SERIAL[:-1]}8", 1, "node-2 could not be searched"),
        ("node", 2, "describe node NAME"),
        ("rack a", 2, "describe node NAME"),
        ("gpu node-1/", 2, "NODE/INDEX"),
    ],
)
def test_a_name_that_finds_nothing_says_why(describe, words, status, said):
    shown = describe(two_holders(node("node-2", 1)), *words.split(), status=status)
    assert (shown.out, said in shown.err) == ("", True), shown.err


def test_one_reading_calls_no_pod_idle_before_a_drain(document):
    facts = two_holders()
    facts.probes["node-1"].earlier.clear()
    page = document(facts, "node", "node-1")
    assert {each["pod"]: each["use"] for each in page["drain"]["ends"]} == {"busy": "busy", "idle": "unmeasured"}
    assert page["findings"] == []


@pytest.mark.parametrize(("device", "use"), [("0", "busy"), ("1", "idle")])
def test_a_cards_page_judges_that_card_and_not_its_pod(describe, device, use):
    readings = [reading(A, process("ml/a", busy=60), busy=60), reading(B, process("ml/a", pid=7))]
    probe = build.steady(build.report([card(), card(B, 1)], readings, [holding("ml/a", A, B)]))
    page = describe(build.facts(probe, [pod("ml/a", {GPU: 2})]), "gpu", f"node-1/{device}").out
    holder = page.partition("Holders")[2].splitlines()[2]
    assert use in holder.split()


def test_a_pod_that_was_deleted_during_the_run_is_said_to_be(describe, document):
    deleted = pod("ml/late", {GPU: 1})
    deleted.gone = True
    facts = two_holders(pods=[deleted])
    page = describe(facts, "pod", "late").out
    assert ("Deleted" in page, "Running" in page, "no GPU" in page) == (True, False, False)
    assert document(facts, "pod", "late")["deleted_pods"] == ["ml/late"]


def test_a_dump_has_no_reading_to_speak_of(gpu_top):
    result = gpu_top("describe", "node", "gpu-1", "--from", str(Path(__file__).parents[1] / "data" / "dump-v1.yaml"))
    assert (result.returncode, "A drain would end" in result.stdout) == (0, True)
    assert "One reading" not in result.stderr


def test_a_cards_page_shows_the_other_card_that_caused_its_nodes_finding(document):
    report = build.report([card(), card(B, 1, lost=True)], [reading(A)], [], [A])
    host = node("node-1", 2)
    host.status.allocatable = {**host.status.allocatable, GPU: "1"}
    page = document(build.facts(build.steady(report), [], [host]), "gpu", "node-1/0")
    found = [(each["code"], each["caused_by"]) for each in page["findings"]]
    assert found == [("gpu-lost", None), ("count-mismatch", "gpu-lost")]
