import pytest
import yaml

from tests.connection import server


@pytest.fixture
def api():
    with server.running(server.ApiServer()) as running:
        yield running


@pytest.fixture
def write_config(tmp_path):
    def write(path, document):
        file = tmp_path / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(yaml.safe_dump(document))
        return file

    return write


@pytest.fixture
def connect(gpu_top, api, write_config):
    """Lists the nodes of `api`, with a kubeconfig in conf/. No run may change that file."""

    def run(*args, user=None, cluster=None, env=None):
        path = write_config("conf/config", server.kubeconfig(cluster or api.cluster, user))
        before = path.read_bytes(), path.stat().st_mtime_ns
        result = gpu_top("nodes", "--api-only", *args, env={"KUBECONFIG": path} | (env or {}))
        assert (path.read_bytes(), path.stat().st_mtime_ns) == before
        return result

    return run
