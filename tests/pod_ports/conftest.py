import contextlib

import pytest
import yaml

from kubectl_gpu_top.collect import once, servers
from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.kube import api, kubeconfig
from tests.connection import server as http
from tests.pod_ports import server


@pytest.fixture
def ml():
    with http.running(server.Cluster()) as running:
        running.pods.append(server.pod("a"))
        yield running


@pytest.fixture
def config(ml, tmp_path):
    def write(user=None):
        document = http.kubeconfig(ml.cluster, user)
        document["contexts"][0]["context"]["namespace"] = "ml"
        (tmp_path / "config").write_text(yaml.safe_dump(document))
        return tmp_path / "config"

    return write


@pytest.fixture
def connect(config):
    return lambda user=None: api.Api(kubeconfig.choose(kubeconfig.Connection(str(config(user))), {}), 10, {})


@pytest.fixture
def read(connect):
    """Gives the scrapes by the pod's name. The default window has two rounds."""

    def run(window=None, client=None, **selected):
        client, chosen = client or connect(), selection.Selection(**selected)
        snapshot = once.Collector(client, chosen).from_api()
        watch = servers.Watch(client, chosen, window or settings.Window(0.01, 0.01), lambda _: None)
        with contextlib.closing(watch):
            watch.start(snapshot)
            return {uid.removeprefix("uid-"): scrapes for uid, scrapes in watch.finish(snapshot).servers.items()}

    return run
