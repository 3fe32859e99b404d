import base64
import json
import zlib
from pathlib import Path

import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.alerts import memory
from kubectl_gpu_top.kube import alert_state, api, kubeconfig
from kubectl_gpu_top.probing import probe_spec
from tests.alerts import scenes
from tests.connection import server
from tests.core import build


def without_nulls(values):
    return {key: value for key, value in values.items() if value is not None}


@pytest.fixture
def cluster(tmp_path):
    """An API server with room for one ConfigMap."""
    fake = server.ApiServer()
    fake.stored, fake.writes = None, []

    class Handler(fake.RequestHandlerClass):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            fake.writes.append(self.command)
            if self.command == "PATCH":
                assert self.headers["Content-Type"] == "application/merge-patch+json"
                merged = {part: fake.stored.get(part, {}) | body[part] for part in ("data", "binaryData")}
                body = fake.stored | {part: without_nulls(values) for part, values in merged.items()}
                assert body["data"].keys().isdisjoint(body["binaryData"])
            fake.stored = body
            self.do_GET()

        def do_PATCH(self):
            self.do_POST()

    fake.RequestHandlerClass = Handler
    fake.intercept = lambda _: server.Reply(fake.stored) if fake.stored else server.refusal(404)
    (tmp_path / "config").write_text(json.dumps(server.kubeconfig(fake.cluster)))
    with server.running(fake):
        yield fake


@pytest.fixture
def audit(gpu_top, hook):
    arguments = ("--demo", "--kubeconfig", "config", "--webhook", hook.url, "--state-configmap", "ops/alerts")
    return lambda: gpu_top("audit", *arguments).returncode


def test_a_missing_configmap_is_created_without_the_probes_labels(audit, cluster, hook):
    assert (audit(), audit(), len(hook.bodies), cluster.writes) == (0, 0, 1, ["POST"])
    assert not probe_spec.LABELS.items() & cluster.stored["metadata"]["labels"].items()


def test_a_foreign_configmap_is_left_alone(audit, cluster, hook):
    cluster.stored = {"data": {"Corefile": "."}}
    assert (audit(), hook.bodies, cluster.writes) == (1, [], [])


@pytest.fixture
def store(cluster, tmp_path):
    client = api.Api(kubeconfig.choose(kubeconfig.Connection(str(tmp_path / "config")), {}), 10, {})
    return alert_state.ConfigMapState(client, "ops", "alerts")


def stored_bytes(cluster):
    values = [*cluster.stored["data"].values(), *map(base64.b64decode, cluster.stored["binaryData"].values())]
    return sum(map(len, values))


def test_an_empty_configmap_is_only_patched_and_stays_under_a_mebibyte(cluster, store):
    cluster.stored = {"metadata": {"name": "alerts"}}
    places = ([memory.digest(each, node) for node in range(30)] for each in range(2000))
    said = memory.Memory(records={each[0]: memory.Record(places=each) for each in places})
    first, second, nothing = memory.digest(1), memory.digest(2), memory.Memory(records={})
    assert store.save(first, said, instead_of=first)
    assert not store.save(second, said, instead_of=second)
    assert 900_000 < stored_bytes(cluster) < 1 << 20
    assert store.save(second, nothing, instead_of=first)
    assert (store.load(), set(cluster.writes)) == ({second: nothing}, {"PATCH"})


def test_a_full_configmap_of_version_1_is_taken_over_whole(cluster, store):
    scope, grade, levels, found = memory.digest(1), memory.grade("warning"), {}, []
    for number in range(25_000):
        name, code, card = f"gke-prod-h100-{memory.grade(number // 25)}", f"code-{number % 4}", number % 25 // 4
        identity, node, check_and_card = memory.digest(number), memory.digest(name), memory.grade(code, card)
        levels.setdefault(node, {})[identity] = grade + check_and_card
        fields = {"grades": [grade], "places": [node + check_and_card], "former": {identity: grade}}
        found.append(memory.Notice(identity=identity, title=f"{code} on {name}, device {card}", **fields))
    text = json.dumps(levels, separators=(",", ":"))
    cluster.stored = {"data": {"format": "gpu-top-alert-state", "version": "1", scope: text}}
    run = memory.Run(store.load()[scope], found, build.NOW, None, lambda _: True)
    assert (len(text) > 950_000, run.news(waits=False)) == (True, [])
    assert store.save(scope, run.memory, instead_of=scope)
    assert store.load() == {scope: run.memory}


@pytest.mark.parametrize("text", [None, b'{"records": {}' + b" " * (1 << 25) + b"}"], ids=["garbage", "too large"])
def test_a_scope_that_does_not_expand_within_bounds_is_damaged(cluster, store, text):
    packed = base64.b64encode(zlib.compress(text) if text else b"garbage").decode()
    cluster.stored = {"data": {"format": "gpu-top-alert-state", "version": "2"}, "binaryData": {"0" * 16: packed}}
    with pytest.raises(errors.GpuTopError, match="damaged"):
        store.load()


def test_a_configmap_of_version_1_repeats_nothing_while_each_command_takes_its_part_over(cluster, clock, tmp_path):
    stored = json.loads((Path(__file__).parents[1] / "data" / "alert-state-v1-of-three-commands.json").read_text())
    scopes = {scope: json.dumps(reported) for scope, reported in stored["scopes"].items()}
    cluster.stored = {"data": {"format": stored["format"], "version": "1", **scopes}}
    flags = ("--kubeconfig", str(tmp_path / "config"), "--state-configmap", "ops/alerts")
    for command, trouble in (("jobs", scenes.stalled), ("waste", scenes.idle), ("audit", scenes.hot)):
        assert clock.told(command, 0, trouble(), *flags, keeps=False) == []
        assert len(clock.told(command, 60, scenes.cool(), *flags, keeps=False)) == 1
    assert cluster.stored["data"]["version"] == "2"
