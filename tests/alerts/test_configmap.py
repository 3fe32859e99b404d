import json
from pathlib import Path

import pytest

from kubectl_gpu_top.core.answers.alerts import memory
from kubectl_gpu_top.kube import alert_state, api, kubeconfig
from kubectl_gpu_top.probing import probe_spec
from tests.alerts import scenes
from tests.connection import server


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
                merged = fake.stored.get("data", {}) | body["data"]
                body = fake.stored | {"data": {key: value for key, value in merged.items() if value is not None}}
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


def test_an_empty_configmap_is_only_patched_and_stays_under_a_mebibyte(cluster, tmp_path):
    cluster.stored = {"metadata": {"name": "alerts"}}
    client = api.Api(kubeconfig.choose(kubeconfig.Connection(str(tmp_path / "config")), {}), 10, {})
    state = alert_state.ConfigMapState(client, "ops", "alerts")
    record = memory.Record(title="x" * 100, posted=["0" * 8])
    said, nothing = memory.Memory(records={f"{each:016x}": record for each in range(4000)}), memory.Memory(records={})
    first, second = memory.digest(1), memory.digest(2)
    assert state.save(first, said, instead_of=first)
    assert not state.save(second, said, instead_of=second)
    assert sum(len(key + value) for key, value in cluster.stored["data"].items()) < 1 << 20
    assert state.save(second, nothing, instead_of=first)
    assert (state.load(), set(cluster.writes)) == ({second: nothing}, {"PATCH"})


def test_a_configmap_of_version_1_repeats_nothing_while_each_command_takes_its_part_over(cluster, clock, tmp_path):
    stored = json.loads((Path(__file__).parents[1] / "data" / "alert-state-v1-of-three-commands.json").read_text())
    scopes = {scope: json.dumps(reported) for scope, reported in stored["scopes"].items()}
    cluster.stored = {"data": {"format": stored["format"], "version": "1", **scopes}}
    flags = ("--kubeconfig", str(tmp_path / "config"), "--state-configmap", "ops/alerts")
    for command, trouble in (("jobs", scenes.stalled), ("waste", scenes.idle), ("audit", scenes.hot)):
        assert clock.told(command, 0, trouble(), *flags, keeps=False) == []
        assert len(clock.told(command, 60, scenes.cool(), *flags, keeps=False)) == 1
    assert cluster.stored["data"]["version"] == "2"
