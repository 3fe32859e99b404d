import os

import pytest

from kubectl_gpu_top.kube import api as kube_api
from kubectl_gpu_top.kube import kubeconfig
from tests.cli.outcomes import error, output
from tests.connection import server


@pytest.fixture
def other():
    with server.running(server.ApiServer("other-1")) as running:
        yield running


def listed(*paths):
    return {"KUBECONFIG": os.pathsep.join(map(str, paths))}


@pytest.mark.parametrize("second_name", ["test", "second"])
def test_the_first_file_of_a_list_wins(gpu_top, api, other, write_config, second_name):
    first = write_config("a", server.kubeconfig(api.cluster))
    second = write_config("b", server.kubeconfig(other.cluster, {"token": "wrong"}, second_name))
    assert "gpu-1" in output(gpu_top("nodes", "--api-only", env=listed(first, second)))
    assert api.seen("Authorization") == {"Bearer secret-token"}
    assert not other.requests


def test_empty_and_missing_files_in_a_list_are_passed_over(gpu_top, api, write_config, tmp_path):
    (tmp_path / "empty").touch()
    write_config("real", server.kubeconfig(api.cluster))
    assert "gpu-1" in output(gpu_top("nodes", "--api-only", env=listed("empty", "", "missing", "real")))


def test_relative_paths_count_from_the_file_that_holds_them(gpu_top, api, write_config, tmp_path):
    document = server.kubeconfig({"server": api.url, "certificate-authority": "ca.pem"}, {"tokenFile": "token"})
    write_config("b/config", {"users": document.pop("users")})
    write_config("a/config", document)
    api.ca.cert_pem.write_to_path(tmp_path / "a/ca.pem")
    (tmp_path / "b/token").write_text("from-file\n")
    output(gpu_top("--api-only", env=listed("a/config", "b/config")))
    assert api.seen("Authorization") == {"Bearer from-file"}


@pytest.mark.parametrize(
    ("args", "env"),
    [(["--context", "2024"], {}), ([], {"GPU_TOP_CONTEXT": "2024"}), (["--kubeconfig", "b"], {})],
)
def test_flags_outrank_the_current_context(gpu_top, api, other, write_config, args, env):
    write_config("a", server.kubeconfig(api.cluster))
    write_config("b", server.kubeconfig(other.cluster, name=2024))
    assert "other-1" in output(gpu_top("nodes", "--api-only", *args, env=listed("a", "b") | env))
    assert not api.requests


def test_the_default_is_the_file_in_the_home_directory(gpu_top, api, write_config):
    write_config("home/.kube/config", server.kubeconfig(api.cluster))
    assert "gpu-1" in output(gpu_top("nodes", "--api-only"))


def test_impersonation_flags_outrank_the_kubeconfig(connect, api):
    output(connect("--as", "alice", "--as-group", "ml", "--as-group", "ops", user={"token": "t", "as": "bob"}))
    assert api.seen("Impersonate-User") == {"alice"}
    assert api.requests[0].headers.get_all("Impersonate-Group") == ["ml", "ops"]


def test_the_kubeconfig_may_impersonate(connect, api):
    output(connect(user={"token": "t", "as": "bob", "as-groups": ["ml"]}))
    assert (api.seen("Impersonate-User"), api.seen("Impersonate-Group")) == ({"bob"}, {"ml"})


def test_a_pod_uses_its_service_account(api, tmp_path):
    (tmp_path / "token").write_text("pod-token")
    (tmp_path / "namespace").write_text("ops")
    api.ca.cert_pem.write_to_path(tmp_path / "ca.crt")
    environment = {
        "HOME": str(tmp_path),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(api.server_port),
    }
    target = kubeconfig.choose(kubeconfig.Connection(), environment, tmp_path)
    kube_api.Api(target, 5, environment).request("GET", "/api/v1/nodes")
    assert (target.namespace, api.seen("Authorization")) == ("ops", {"Bearer pod-token"})


def test_without_a_kubeconfig_the_demo_is_suggested(gpu_top):
    message = error(gpu_top("--api-only"))
    assert "no kubeconfig found" in message
    assert "--demo" in message


def test_an_unknown_context_is_answered_with_the_known_ones(connect):
    assert "--context: test" in error(connect("--context", "typo"))


@pytest.mark.parametrize("content", ["token: hunter2: [", "hunter2", "current-context: [hunter2]"])
def test_a_broken_kubeconfig_is_named_and_not_quoted(gpu_top, tmp_path, content):
    (tmp_path / "config").write_text(content)
    message = error(gpu_top("--api-only", "--kubeconfig", "config"))
    assert "config is not a valid kubeconfig" in message
    assert "hunter2" not in message
