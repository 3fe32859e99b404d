"""--cluster and --user replace the context's entries, as in kubectl."""

import json

import pytest

from tests.cli.outcomes import error, output
from tests.connection import server


@pytest.fixture
def other():
    with server.running(server.ApiServer("other-1")) as running:
        yield running


@pytest.fixture
def document(api, other):
    document = server.kubeconfig(api.cluster)
    document["clusters"].append({"name": "second", "cluster": other.cluster})
    document["users"].append({"name": "admin", "user": {"token": "admin-token"}})
    return document


@pytest.fixture
def run(gpu_top, write_config, document):
    return lambda *arguments: gpu_top(*arguments, env={"KUBECONFIG": write_config("config", document)})


def test_another_cluster_is_read_and_named(run, api, other):
    answer = json.loads(output(run("--cluster", "second", "nodes", "--api-only", "-o", "json")))
    assert (answer["context"], answer["nodes"][0]["name"]) == ("test --cluster second", "other-1")
    assert other.seen("Authorization") == {"Bearer secret-token"}
    assert not api.requests


def test_another_user_leaves_the_contexts_name_alone(run, api):
    answer = json.loads(output(run("--user", "admin", "--cluster=test", "nodes", "--api-only", "-o", "json")))
    assert (answer["context"], api.seen("Authorization")) == ("test", {"Bearer admin-token"})


def test_no_context_is_needed(run, document):
    del document["current-context"]
    assert "other-1" in output(run("nodes", "--api-only", "--cluster", "second", "--user", "admin"))
    assert "no current context" in error(run("nodes", "--api-only", "--user", "admin"))


@pytest.mark.parametrize(("flag", "known"), [("--cluster", "second, test"), ("--user", "admin, test")])
def test_an_unknown_entry_is_refused_before_any_request(run, api, flag, known):
    assert f"with {flag}: {known}." in error(run("nodes", "--api-only", flag, "typo"))
    assert not api.requests


@pytest.mark.parametrize(
    ("words", "offers"),
    [
        (["--cluster", ""], ["second", "test"]),
        (["pods", "--user", "a"], ["admin"]),
        (["--cluster", "second", "audit", ""], ["other-1"]),
        (["waste", "--clu"], ["--cluster", "--cluster-name"]),
    ],
)
def test_completion_knows_them(run, words, offers):
    assert [line.partition("\t")[0] for line in output(run("__complete", *words)).splitlines()] == [*offers, ":4"]
