"""`servers` on real llama.cpp servers, with a trainer beside them."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e import steps
from tests.lab import listening, llama, pod_manifest
from tests.lab.images import STOCK_IMAGE

NAMESPACE, NODE = "inference", "gpu-1"
ON_A_CARD = {
    "namespace": NAMESPACE,
    "node": NODE,
    "resources": {steps.GPU: 1, "cpu": "200m"},  # The limit makes a long request outlast the test.
    "env": {"SIM_USE": "granted:72000:60"},
}
TRAINER = """
import os, socket
listener = socket.create_server(("", int(os.environ["PORT"])))
print("listening", flush=True)
while True:
    print("connection from", listener.accept()[1][1], flush=True)
"""


@pytest.fixture
def start_servers(lab, tmp_path):
    """Returns a function that starts servers, given the address that each binds by its name."""
    model = llama.write_model(tmp_path / "tiny.gguf")
    steps.equip(lab, NODE, count=4)
    lab.ensure_namespace(NAMESPACE)

    def start(**hosts):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda name: llama.Server(lab, name, model, hosts[name], **ON_A_CARD), hosts))

    return start


@pytest.fixture
def users(lab):
    """Returns the environments of three operators. The third has only the roles that the install binds."""
    lab.ensure_namespace(NAMESPACE)
    create = ("create", "-n", NAMESPACE)
    lab.kubectl(*create, "rolebinding", "reader", "--clusterrole=gpu-top-server-reader", "--user=reader")
    lab.kubectl(*create, "role", "forwarder", "--verb=get,create", "--resource=pods/portforward")
    lab.kubectl(*create, "rolebinding", "forwarder", "--role=forwarder", "--user=forwarder")
    names = ("reader", "forwarder", "neither")
    yield {name: {"KUBECONFIG": str(lab.kubeconfig_for(name, ["gpu-top:operators"]))} for name in names}
    lab.kubectl("delete", "role,rolebinding", "-n", NAMESPACE, "--all")


def start_trainer(lab):
    """It invites a scrape in every usual way, and logs each connection. Returns its pod and port."""
    port = listening.free_port()
    annotations = {"prometheus.io/scrape": "true", "prometheus.io/port": str(port)}
    options = ON_A_CARD | {"env": ON_A_CARD["env"] | {"PORT": str(port)}, "annotations": annotations}
    manifest = pod_manifest("trainer", image=STOCK_IMAGE, command=["python3", "-c", TRAINER], **options)
    manifest["spec"]["containers"][0]["ports"] = [{"name": "metrics", "containerPort": port}]
    pod = lab.create_pod(manifest)
    listening.wait_until_said(lab, pod, "listening")
    return pod, port


def start_command(lab, *arguments, env=None):
    return steps.start(lab, "servers", "-n", NAMESPACE, *arguments, env=env)


def output_of(run, status=0):
    output, notes = run.communicate(timeout=90)
    assert run.returncode == status, notes
    return output, notes


def rows_of(run):
    return {row["name"]: row for row in json.loads(output_of(run)[0])["servers"]}


def scrapes_in(saved):
    snapshot = json.loads(saved.read_text())
    names = {pod["metadata"]["uid"]: pod["metadata"]["name"] for pod in snapshot["pods"]}
    return {names[uid]: scrapes for uid, scrapes in snapshot["servers"].items()}


def test_verdicts_follow_requests_and_tokens_a_second_are_what_the_client_received(lab, start_servers, tmp_path):
    _, steady, queued = start_servers(idle="0.0.0.0", steady="0.0.0.0", queued="0.0.0.0")
    saved = tmp_path / "window.json"

    with steady.long_requests(1), steady.steady_client() as received, queued.long_requests(llama.SLOTS + 3):
        lab.wait_for(lambda: received, "a first reply")
        rows = rows_of(start_command(lab, "--duration=15s", "--save", saved, "-o", "json"))

    assert {name: row["verdict"] for name, row in rows.items()} == {
        "queued": "saturated",
        "idle": "idle",
        "steady": "busy",
    }
    assert (rows["queued"]["requests_running"], rows["queued"]["requests_waiting"]) == (llama.SLOTS, 3)
    assert (rows["idle"]["generated_tokens_per_second"], rows["idle"]["cost_per_million_tokens"]) == (0, None)
    for row in rows.values():
        assert (row["engine"], row["gpus"], row["kv_cache_percent"]) == ("llama.cpp", 1, None)
        assert row["utilization_percent"] == pytest.approx(60, abs=10)  # The cards can't tell the three apart.
    scrapes = scrapes_in(saved)
    assert {each["via"] for each in scrapes.values()} == {"proxy"}

    # A reply that ends close to a scrape may be counted on either side of it.
    first, *_, last = (reading["taken_at"] for reading in scrapes["steady"]["readings"])
    at_least = sum(tokens for at, tokens in received if first + 1 < at < last - 1)
    at_most = sum(tokens for at, tokens in received if first - 1 < at < last + 1)
    assert 0 < at_least <= rows["steady"]["generated_tokens_per_second"] * (last - first) <= at_most
    steps.assert_nothing_is_left(lab)


def test_each_user_reaches_servers_as_far_as_their_rights_go_and_none_a_trainer(lab, start_servers, users, tmp_path):
    start_servers(open="0.0.0.0", loopback="127.0.0.1")
    trainer, port = start_trainer(lab)
    window = ("--api-only", "--duration=5s")

    as_reader = start_command(lab, *window, "-o", "json", "--save", tmp_path / "both.json", env=users["reader"])
    as_forwarder = start_command(lab, *window, "-o", "json", "--save", tmp_path / "own.json", env=users["forwarder"])
    as_neither = start_command(lab, *window, env=users["neither"])

    for run in (as_reader, as_forwarder):
        assert {name: row["verdict"] for name, row in rows_of(run).items()} == {"open": "idle", "loopback": "idle"}
    for file, to_the_open_one in (("both.json", "proxy"), ("own.json", "portforward")):
        routes = {name: scrapes["via"] for name, scrapes in scrapes_in(tmp_path / file).items()}
        assert routes == {"open": to_the_open_one, "loopback": "portforward"}
    table, notes = output_of(as_neither, status=3)
    for name in ("open", "loopback"):
        (cells,) = (line.split() for line in table.splitlines()[1:3] if name in line.split())
        assert {"?", "unknown"} <= set(cells)
    assert "pods/proxy" in table + notes

    # The test's own connection shows that the trainer would have logged an earlier one.
    with lab.network(), socket.create_connection((trainer["status"]["podIP"], port), timeout=10) as own:
        line = f"connection from {own.getsockname()[1]}"
        listening.wait_until_said(lab, trainer, line)
    assert listening.log_of(lab, trainer).splitlines() == ["listening", line]
