import json

import pytest
import yaml

from kubectl_gpu_top.collect import in_pods
from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.core.facts import cluster
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.kube import api, kubeconfig
from tests.connection import server as http
from tests.exec import server


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def ml():
    with http.running(server.Namespace()) as running:
        yield running


@pytest.fixture
def config(ml, tmp_path):
    def write(user=None, cluster=None):
        document = http.kubeconfig(cluster or ml.cluster, user)
        document["contexts"][0]["context"]["namespace"] = "ml"
        (tmp_path / "config").write_text(yaml.safe_dump(document))
        return tmp_path / "config"

    return write


@pytest.fixture
def collector(config):
    def make(user=None, cluster=None, timeout=None):
        target = kubeconfig.choose(kubeconfig.Connection(kubeconfig=str(config(user, cluster))), {})
        return in_pods.Collector(
            api.Api(target, 10, {}), selection.Selection(), False, settings.Options(timeout=timeout)
        )

    return make


@pytest.fixture
def read(collector):
    return lambda **options: cluster.Cluster(collector(**options).once())


@pytest.fixture
def run(gpu_top, config):
    return lambda *args: gpu_top(*args, env={"KUBECONFIG": config()})


@pytest.fixture
def document(run):
    def get(*args, status=0):
        result = run(*args, "-o", "json")
        assert result.returncode == status, result.stderr
        return json.loads(result.stdout)

    return get
