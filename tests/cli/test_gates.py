"""--fail-on passes only a run that looked, and -o name prints only what a script may act on."""

import json

import pytest

from kubectl_gpu_top.cli import main
from kubectl_gpu_top.files import snapshots
from tests.connection import server
from tests.core import build, training

GATES = ["audit --fail-on critical", "jobs --fail-on stalled", "report --fail-on critical"]


@pytest.fixture
def run(tmp_path, capsys):
    """Gives the exit status and the lines printed, of a command on these facts or else on the sample data."""

    def command(arguments, facts=None):
        if facts:
            snapshots.save(facts, str(tmp_path / "facts.json"))
        status = main.run([*arguments.split(), f"--from={tmp_path / 'facts.json'}" if facts else "--demo"])
        return status, capsys.readouterr().out.splitlines()

    return command


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("typo", ["-n reserch", "-l team=nobody", "-n reserch --redact"])
def test_a_selection_that_matches_nothing_fails_only_a_gate(run, gate, typo):
    assert run(f"{gate} {typo}") == (1, [])
    assert run(f"{gate.split()[0]} {typo}")[0] == 0


@pytest.mark.parametrize("gate", GATES)
def test_a_gate_that_read_no_card_is_partial(run, gate):
    facts = build.facts(pods=[build.pod("ml/train", {build.GPU: 1})])
    assert (run(gate, facts)[0], run(gate.split()[0], facts)[0]) == (3, 0)


@pytest.mark.parametrize("source", ["--api-only", "--exec"])
@pytest.mark.parametrize(
    ("selection", "status"),
    [("-n empty", 0), ("-n web", 0), ("-n web -l a=b", 0), ("-n typo", 1), ("-n web -l a=c", 1), ("-n hidden", 3)],
)
def test_a_live_gate_asks_the_cluster_whether_its_selection_exists(gpu_top, tmp_path, source, selection, status):
    web = {"metadata": {"name": "web", "namespace": "web", "uid": "1", "labels": {"a": "b"}}}
    replies = {
        "/api/v1/namespaces/web/pods": server.Reply({"items": [web]}),
        "/api/v1/namespaces/empty": server.Reply({"metadata": {"name": "empty"}}),
        "/api/v1/namespaces/typo": server.refusal(404),
        "/api/v1/namespaces/hidden": server.refusal(403, "User a cannot get resource namespaces"),
    }
    with server.running(server.ApiServer()) as api:
        api.intercept = lambda request: replies.get(request.path)
        (tmp_path / "config").write_text(json.dumps(server.kubeconfig(api.cluster)))
        done = gpu_top("jobs", "--fail-on=stalled", "--kubeconfig=config", source, *selection.split())
    assert done.returncode == status, done.stderr


def test_checks_pass_once_all_that_apply_have_run_or_are_ignored(run):
    facts = build.facts(build.report([build.card()]))
    status, lines = run("audit --checks --fail-on critical -o json", facts)
    unchecked = [check for check in json.loads("".join(lines))["checks"] if check["result"] == "unchecked"]
    assert status == 3
    cannot_apply = {check["check"] for check in unchecked if not check["applies"]}
    assert cannot_apply == {"device-access", "peer-mismatch", "peer-to-peer", "version-drift"}
    missed = ",".join(check["code"] for check in unchecked if check["applies"])
    assert run(f"audit --checks --fail-on critical --ignore {missed}", facts)[0] == 0
    assert run("audit --checks --fail-on critical --expect gpus=8", facts)[0] == 4


def test_a_tie_between_drivers_blames_nobody(run):
    versions = {"old": "580.95.05", "new": "580.105.08"}
    reports = {name: build.report([build.card(f"GPU-{name}", driver_version=v)]) for name, v in versions.items()}
    _, lines = run("audit -o json", build.facts(reports, nodes=map(build.node, versions)))
    document = json.loads("".join(lines))
    assert "version-drift" not in [finding["code"] for finding in document["findings"]]
    assert "580.95.05 on 1 node, 580.105.08 on 1 node" in str(document["warnings"])


@pytest.mark.parametrize(
    "command", ["pods", "procs", "waste", "jobs", "servers", "why", "pods -n research -A", "describe pod/a"]
)
def test_namespaced_names_need_one_namespace(run, command):
    assert run(f"{command} -o name") == (2, [])


@pytest.mark.parametrize("name", ["", "train"])
def test_with_a_gate_only_failed_jobs_are_named(run, name):
    arguments = f"jobs {name} -n ml --fail-on stalled -o name"
    assert run(arguments, training.job([training.WORK] * 8)) == (0, [])
    status, names = run(arguments, training.job(training.one_odd(training.IDLE)))
    assert (status, len(names)) == (4, 2 if name else 1)


@pytest.mark.parametrize("view", ["", "--inventory", "--checks"])
def test_with_a_gate_only_failed_nodes_and_checks_are_named(run, view):
    _, lines = run("audit -o json")
    [worst] = [finding for finding in json.loads("".join(lines))["findings"] if finding["severity"] == "critical"]
    expected = f"check/{worst['code']}" if view == "--checks" else f"node/{worst['node']}"
    assert run(f"audit {view} --fail-on critical -o name") == (4, [expected])


@pytest.mark.parametrize(("second_card", "names"), [(0, ["pod/train"]), (90, []), (None, [])])
def test_waste_names_a_pod_only_if_all_its_cards_are_wasted(run, second_card, names):
    def report():
        cards, held = [build.card(), build.card(build.B, 1)], [build.holding("ml/train", build.A, build.B)]
        return build.report(cards, [build.reading(build.B, busy=second_card)], held)

    facts = build.facts(build.window(*(report() for _ in range(13))), [build.pod("ml/train", {build.GPU: 2})])
    assert run("waste -n ml -o name", facts) == (0, names)
