"""What makes a spinning job stalled, and what only looks like it: pauses, servers, lost ranks and faulty cards."""

import pytest

from gpu_probe import wire
from kubectl_gpu_top.cli import main
from kubectl_gpu_top.core.answers import audit
from kubectl_gpu_top.core.facts import cluster, snapshot
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from kubectl_gpu_top.files import snapshots
from tests.alerts.conftest import hook  # noqa: F401
from tests.core import build
from tests.core.training import IDLE, SPIN, WORK, indexed, job, judged, one_odd, torchrun


def row(facts):
    """Returns the job's row, whose verdict --redact must not change."""
    [found], [redacted] = judged(facts), judged(redaction.redact(facts, pseudonyms.Pseudonyms(b"key")))
    assert (redacted.verdict, len(redacted.suspects)) == (found.verdict, len(found.suspects))
    return found


def untold(*_):
    return None


def processes(facts, node):
    probe = facts.probes[node]
    readings = (reading for sample in (*probe.earlier, probe.report.sample) for reading in sample.readings)
    return [process for reading in readings for process in reading.processes]


def test_a_spinning_ranks_reading_does_not_hide_an_idle_rank():
    found = row(job([SPIN.but(read=77e3), *one_odd(IDLE)[1:]]))
    assert (found.verdict, [each.rank for each in found.suspects]) == ("stalled", [5])


def test_a_job_waits_for_the_idle_rank_that_writes_and_not_for_a_spinning_one():
    found = row(job([SPIN.but(read=77e3), *one_odd(IDLE.but(written=1e9))[1:]]))
    assert found.evidence.startswith("waiting for rank 5, which is writing")


@pytest.mark.parametrize(
    ("odd", "seconds", "verdict", "needs_longer_look", "advises_it"),
    [
        (IDLE, 3, "unknown", True, True),
        (SPIN, 3, "unknown", True, True),
        (IDLE, 3.33, "stalled", True, True),
        (IDLE, 40, "stalled", True, False),
        (IDLE.but(state="stopped"), 1, "stalled", False, False),
        (IDLE.but(written=1e9), 100, "unknown", False, False),
        (SPIN.but(watts=None), 5, "unknown", False, False),
    ],
)
def test_only_a_hard_fault_proves_a_stall_in_under_ten_seconds(odd, seconds, verdict, needs_longer_look, advises_it):
    found = row(job(one_odd(odd), seconds=seconds))
    assert (found.verdict, found.needs_longer_look) == (verdict, needs_longer_look)
    assert ("Look again" in (found.remedy or "")) == advises_it


def under(kind, **labels):
    return lambda _: {"ownerReferences": build.owned_by(kind, "llm"), "labels": labels}


def named(facts, name):
    for process in processes(facts, "node-0"):
        process.name = name
    return facts


NO_REQUESTS = one_odd(IDLE, at=0)
SERVERS = {
    "a Deployment": job(NO_REQUESTS, 8, under("ReplicaSet"), untold),
    "one whose cards all spin": job([SPIN] * 8, 8, under("ReplicaSet"), untold),
    "a StatefulSet under torchrun": job(NO_REQUESTS, 4, under("StatefulSet")),
    "a LeaderWorkerSet": job(
        NO_REQUESTS, 4, under("StatefulSet", **{"leaderworkerset.sigs.k8s.io/name": "llm"}), untold
    ),
    "KServe": job(one_odd(IDLE), 8, under("ReplicaSet", **{"serving.kserve.io/inferenceservice": "llm"})),
    "Ray Serve": job(NO_REQUESTS, 4, under("RayCluster", **{"ray.io/cluster": "llm", "ray.io/serve": "true"}), untold),
    "vLLM in a Job": named(job(NO_REQUESTS, 8), "VLLM::Worker_TP"),
    "SGLang in a bare pod": named(job([SPIN] * 8, 8, lambda _: {}, untold), "sglang::schedul"),
}


@pytest.mark.parametrize("name", SERVERS)
def test_a_server_without_requests_is_waste_and_not_stalled(name):
    found = row(SERVERS[name])
    assert (found.verdict, found.suspects, found.needs_longer_look) == ("idle", [], False)
    assert sum(each.reason == "spinning" for each in audit.run(cluster.Cluster(SERVERS[name])).waste) >= 7


@pytest.mark.parametrize(
    "facts",
    [
        job(one_odd(IDLE), 8, under("ReplicaSet")),
        job(one_odd(IDLE.but(state="stopped"), at=0), 8, under("ReplicaSet"), untold),
        job(NO_REQUESTS, 4, under("StatefulSet"), lambda number, size, local: wire.Rank(number, local, size, 7)),
    ],
    ids=["training", "a stopped process", "a Slurm job"],
)
def test_a_servers_kind_of_workload_can_still_be_stalled(facts):
    assert row(facts).verdict == "stalled"


def with_node_down(facts, index=1):
    facts.nodes[index] = build.node(f"node-{index}", {build.GPU: "4"}, ready="Unknown")
    facts.probes[f"node-{index}"] = snapshot.Probe()
    return facts


@pytest.mark.parametrize("told", [torchrun, untold])
def test_a_node_that_is_not_ready_is_the_suspect_while_the_others_spin(told):
    found = row(with_node_down(job([SPIN] * 8, told=told)))
    assert (found.verdict, found.needs_longer_look) == ("stalled", False)
    assert {each.node for each in found.suspects} == {"node-1"}
    assert "node-1 is not Ready" in found.evidence
    assert "kubectl describe node node-1" in found.remedy


@pytest.mark.parametrize("doings", [[WORK] * 8, one_odd(IDLE.but(written=1e9), at=0)])
def test_a_node_that_is_not_ready_stalls_no_job_that_gets_on(doings):
    assert row(with_node_down(job(doings))).verdict == "unknown"


@pytest.mark.parametrize("index", [0, 1])
def test_a_dead_node_fails_the_gate_and_is_posted_once(index, tmp_path, hook, capsys):  # noqa: F811
    snapshots.save(with_node_down(job([SPIN] * 8), index), path := str(tmp_path / "job.json"))
    command = ["jobs", "--from", path, "--fail-on", "stalled", "--webhook", hook.url, "--state", f"{path}.state"]
    runs = [(main.run(command), "Alert posted" in capsys.readouterr().err) for _ in range(2)]
    assert runs == [(4, True), (4, False)]


def with_ended_pod(phase, reason, ago, doings=(SPIN,) * 3, pod_reason="", told=None):
    facts = job(list(doings), per_pod=1, told=told or (lambda number, _, local: wire.Rank(number, local, 4)))
    ended = {"name": "main", "state": {"terminated": {"reason": reason, "finishedAt": build.at(-ago)}}}
    status = {"reason": pod_reason, "containerStatuses": [ended] if reason else []}
    facts.pods.append(
        build.pod("ml/train-3", {build.GPU: 1}, "node-0", phase, created=-7201, status=status, **indexed(3))
    )
    return facts


@pytest.mark.parametrize(
    ("facts", "word"),
    [
        (with_ended_pod("Succeeded", "Completed", 600), "Succeeded"),
        (with_ended_pod("Succeeded", "Completed", 600, told=untold), "Succeeded"),
        (with_ended_pod("Failed", "Error", 5), "Failed"),
        (with_ended_pod("Failed", "OOMKilled", 5), "OOMKilled"),
        (with_ended_pod("Failed", "", 5, pod_reason="Evicted"), "Evicted"),
    ],
)
def test_a_pod_that_has_ended_is_the_suspect_while_the_others_spin(facts, word):
    found = row(facts)
    assert (found.verdict, found.needs_longer_look) == ("stalled", False)
    assert [(each.pod, each.evidence) for each in found.suspects] == [("train-3", f"its pod has ended ({word})")]
    assert "Look again" not in found.remedy


def test_a_job_that_is_just_finishing_is_not_stalled():
    just_now = row(with_ended_pod("Succeeded", "Completed", 20))
    assert (just_now.verdict, just_now.needs_longer_look) == ("unknown", True)
    saving = row(with_ended_pod("Succeeded", "Completed", 600, [IDLE.but(written=1e9), SPIN, SPIN]))
    assert saving.verdict == "unknown"


def test_a_pod_that_succeeded_in_an_earlier_run_is_no_suspect():
    assert row(with_ended_pod("Succeeded", "Completed", 90000, told=untold)).suspects == []


@pytest.mark.parametrize(
    ("last", "deleted", "verdict"),
    [(IDLE, 1, "stalled"), (IDLE, 4, "unknown"), (IDLE.but(written=1e9), 1, "unknown")],
    ids=["alone", "with the whole job", "while it saves"],
)
def test_a_deleted_pod_is_the_suspect_unless_the_job_winds_down(last, deleted, verdict):
    facts = job([SPIN, SPIN, SPIN, last], per_pod=1)
    for pod in facts.pods[-deleted:]:
        pod.metadata.deletion_timestamp = facts.taken_at
    found = row(facts)
    assert found.verdict == verdict
    assert [each.evidence for each in found.suspects] == ["its pod was deleted"] * (verdict == "stalled")


@pytest.mark.parametrize(("job_age", "verdict"), [(7200, "stalled"), (300, "starting")])
def test_a_rank_that_restarted_alone_is_the_suspect_even_while_it_loads(job_age, verdict):
    facts = job([SPIN, SPIN, SPIN, IDLE.but(read=1e9)], per_pod=1, age=job_age)
    for process in processes(facts, "node-3"):
        process.age_seconds = 40
    found = row(facts)
    assert (found.verdict, "rank 3: it has restarted" in found.evidence) == (verdict, verdict == "stalled")


@pytest.mark.parametrize(("doings", "verdict"), [([WORK] * 8, "working"), (one_odd(IDLE), "stalled")])
def test_a_faulty_card_is_in_the_row_and_leads_the_remedy(doings, verdict, tmp_path, capsys):
    facts = job(doings)
    facts.probes["node-1"].report.devices[1].health = wire.Health(remap_failed=True)
    found = row(facts)
    assert (found.verdict, found.needs_longer_look) == (verdict, False)
    assert "card node-1/1 is faulty (out of spare rows" in found.evidence
    assert found.remedy.startswith("Card node-1/1 is faulty (to be replaced). Drain the node")
    snapshots.save(facts, path := str(tmp_path / "job.json"))
    main.run(["jobs", "--from", path])
    assert "Card node-1/1 is faulty" in capsys.readouterr().err
