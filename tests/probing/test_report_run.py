"""`report` makes one probe run, and its snapshot gives every other command its own live answer."""

import re

import pytest

from kubectl_gpu_top.core.answers import stalls
from kubectl_gpu_top.core.answers.report import actions
from tests.pod_ports import server
from tests.probing import steps
from tests.probing.fake import exchange
from tests.probing.test_second_look import JOB, hang, probed, replayed  # noqa: F401  (hang is a fixture.)
from tests.why import api

# These count up while a test runs.
CLOCKS = ("taken_at", "age_seconds", "waiting_seconds", "sampled_at", "silent_seconds")


@pytest.fixture
def troubled(cluster, hang):  # noqa: F811
    """Plants a stalled job, a server and a pod that waits. Gives the job's node."""
    node = hang()
    cluster.add_namespace(api.NAMESPACE)
    cluster.objects.create("pods", api.pod(gpus=16))
    cluster.objects.create("pods", server.pod("chat", "default", "sim-00002"))
    cluster.rule = lambda request: exchange.Reply([server.METRICS]) if "/proxy/" in request.path else None
    return node


def timeless(value):
    if isinstance(value, dict):
        return {key: timeless(part) for key, part in value.items() if not key.endswith(CLOCKS)}
    if isinstance(value, str):
        return re.sub(r"waited \w+", "waited", value)
    return list(map(timeless, value)) if isinstance(value, list) else value


def test_each_node_is_probed_once_and_only_a_stalled_jobs_node_again(cluster, run, troubled):
    result = run("report", "--fail-on", "stalled", status=4, within=140)
    found = {(item["category"], item["name"]) for item in result.document["items"]}
    assert ("stalled", JOB) in found
    assert "waiting" in dict(found)
    assert probed(cluster) == sorted([*cluster.kubelets.by_node, troubled])
    steps.assert_nothing_is_left(cluster)


def test_a_typed_duration_gets_no_second_look(cluster, run, troubled):
    run("report", "--duration", "15s")
    assert probed(cluster) == sorted(cluster.kubelets.by_node)


@pytest.mark.parametrize(
    ("command", "window", "key"),
    [
        ("report", "", "items"),
        ("top", "", "gpus"),
        ("pods", "", "pods"),
        ("pods --group-by namespace", "", "groups"),
        ("procs", "", "processes"),
        ("nodes", "", "nodes"),
        ("waste", "", "rows"),
        ("jobs", "--duration 60s --interval 5s", "jobs"),
        (f"jobs {JOB}", "--duration 60s --interval 5s", "ranks"),
        ("servers", "--duration 60s", "servers"),
        ("why", "--ephemeral --duration 60s", "waiting"),
        ("capacity", "", "pending"),  # Its rows say more from a file with probes, which show the faulty cards.
        ("audit", "--duration 60s", "findings"),
        ("audit --checks", "--duration 60s", "checks"),
        ("describe node sim-00000", "--duration 60s", "gpus"),
    ],
)
def test_its_snapshot_gives_a_command_the_answer_of_a_live_run(run, troubled, tmp_path, capsys, command, window, key):
    same_window = ["--duration", "60s"] if window else []
    run("report", *same_window, "--save", saved := tmp_path / "saved.json", within=140)
    live = run(*command.split(), *window.split(), within=140).document[key]
    status, document = replayed(capsys, *command.split(), "--from", saved)
    assert live
    if command == "top":  # The file has a window, so it shows what one live reading can't.
        marked = [gpu for gpu in document[key] if {stalls.STALLED, stalls.SEEMS_STALLED} & set(gpu["notes"])]
        assert {gpu["node"] for gpu in marked} == {troubled}
        for gpu in marked:
            del gpu["notes"][0]
    if command == "report":  # From a file, the commands name the context in which it was taken.
        for item in live:
            item["commands"] = [actions.with_flags(each, ["--context=test"]) for each in item["commands"]]
    assert (status, timeless(document[key])) == (0, timeless(live))
