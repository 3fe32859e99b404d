"""A tenant writes the reply, so it is limited, and speaks only for its own pod."""

import gzip
import itertools
import json
import threading
import time

import pytest

from kubectl_gpu_top.kube import pod_ports
from tests.pod_ports import server

TOO_LONG = b"#" * (pod_ports.MOST_BYTES + 1)


@pytest.fixture(params=["proxy", "portforward"])
def answer(request, ml):
    """Sets what the pod answers, on the one route that the user may take."""
    ml.rights = {request.param}
    return lambda script: setattr(ml, request.param, script)


def test_a_compressed_reply_is_read(answer, read):
    answer(lambda *_: server.http(gzip.compress(server.METRICS), Content_Encoding="gzip"))
    assert read()["a"].readings[-1].generated_tokens == 70


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (server.http(TOO_LONG), "longer than 4 MiB"),
        (server.http(gzip.compress(TOO_LONG), Content_Encoding="gzip"), "longer than 4 MiB"),
        ([b"SSH-2.0-secret\r\n"], "did not answer in HTTP"),
        (server.http(b"<html>secret</html>"), "web page"),
        (server.http(b"", 302, Location="/api/v1/secrets"), "HTTP 302"),
        *((server.status(code, 'secret cannot get resource "x"'), f"HTTP {code}") for code in (401, 403, 404, 501)),
    ],
)
def test_a_bad_answer_ends_the_requests_to_that_pod_alone_and_is_not_quoted(ml, answer, read, reply, words):
    ml.pods.append(server.pod("b"))
    answer(lambda name, _: reply if name == "a" else server.http())
    scrapes = read()
    assert words in scrapes["a"].problem.reason
    assert "secret" not in str(scrapes["a"])
    assert [name for _, name, _, _ in ml.contacts].count("a") == 1
    assert (len(scrapes["b"].readings), scrapes["b"].problem) == (2, None)


def test_a_port_that_the_proxy_found_not_to_speak_http_is_not_forwarded_to(ml, read):
    ml.proxy = lambda *_: server.unreachable('transport connection broken: malformed HTTP response "secret"')
    assert read()["a"].problem.code == "not-http"
    assert len(ml.contacts) == 1


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\n\r\n", b"HTTP/1.1 200 OK\r\nX: "])
def test_a_reply_that_drips_for_ever_is_given_up(answer, read, monkeypatch, start):
    monkeypatch.setattr(pod_ports, "PROXY_SECONDS", 0.2)
    monkeypatch.setattr(pod_ports, "WHOLE_SECONDS", 0.3)
    answer(lambda *_: itertools.chain([start], iter(lambda: time.sleep(0.02) or b"#", None)))
    scrapes = read()["a"]
    assert not scrapes.readings
    assert scrapes.problem.code in ("too-slow", "no-answer")


def test_a_reply_that_is_cut_short_gives_no_figure(ml, read):
    ml.proxy = lambda *_: server.http(gzip.compress(server.METRICS)[:-12], Content_Encoding="gzip")
    scrapes = read()["a"]
    assert (scrapes.readings, scrapes.problem.reason) == ([], "its reply broke off")


def test_a_redirect_that_adds_a_slash_is_followed_on_the_same_port_and_remembered(ml, answer, read):
    moved = server.http(b"", 307, Location="http://elsewhere.invalid:9/metrics/")
    answer(lambda _, path: server.http() if path == "/metrics/" else moved)
    assert len(read()["a"].readings) == 2
    assert [(port, path) for *_, port, path in ml.contacts] == [(8000, "/metrics"), *[(8000, "/metrics/")] * 2]


def test_a_server_without_metrics_is_noted_as_such(ml, read):
    ml.proxy = lambda *_: server.http(b"", 404)
    assert read()["a"].problem.code == "no-metrics"


def test_a_busy_server_is_asked_again_in_the_next_round(ml, read):
    replies = iter([server.status(503, "loading"), server.http()])
    ml.proxy = lambda *_: next(replies)
    scrapes = read()["a"]
    assert (len(scrapes.readings), scrapes.via) == (1, "proxy")
    assert "HTTP 503" in scrapes.problem.reason


def test_a_pod_can_neither_renew_the_credential_nor_set_the_clock(ml, connect, read, tmp_path):
    version = "client.authentication.k8s.io/v1"
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "t"}})
    script = f"echo >> {tmp_path / 'runs'}; echo '{credential}'"
    plugin = {"apiVersion": version, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"}
    client = connect({"exec": plugin})
    ml.proxy = lambda *_: server.http(b"", 401, Date="Mon, 01 Jan 2001 00:00:00 GMT")
    assert "HTTP 401" in read(client=client)["a"].problem.reason
    assert (tmp_path / "runs").read_text() == "\n"
    assert client.now() > time.time() - 86400


@pytest.mark.parametrize("path", ["/../../secrets", "/%2e%2e/x", "/m HTTP/1.1\r\nX: y", "metrics", "//x", ""])
def test_a_path_cannot_lead_out_of_the_pod(ml, connect, path):
    with pytest.raises(pod_ports.BadAnswerError):
        pod_ports.Ports(connect(), threading.Event()).through_proxy(pod_ports.Address("ml", "a", 8000), path)
    assert not ml.contacts
