"""Replies that are partial, too large or not what was asked for."""

import gzip
import io
import json
import math

import pytest
import urllib3

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.services import prometheus
from tests.history.test_connection import SHORT, TOKEN, fails
from tests.sim.prometheus import forward, serving


def rewritten(gpu_top, url, rewrite, command="history"):
    with serving(lambda request: (200, rewrite(forward(url + request.path)[1]))) as front:
        return gpu_top(command, "--prometheus", front, *SHORT, "-o", "json")


def with_field(field):
    return lambda body: b"{" + field + b"," + body[1:]


@pytest.mark.parametrize("command", ["history", "waste"])
def test_a_partial_reply_is_shown_as_partial(gpu_top, url, command):
    result = rewritten(gpu_top, url, with_field(b'"isPartial":true'), command)
    document = json.loads(result.stdout)
    assert (result.returncode, bool(document["rows"])) == (3, True)
    assert "partial" in result.stderr
    assert "partial" in document["warnings"][0]


def test_an_empty_partial_reply_is_not_blamed_on_the_exporter_alone(gpu_top, url):
    result = rewritten(gpu_top, url, lambda _: b'{"status":"success","isPartial":true,"data":{"result":[]}}')
    assert (result.returncode, "partial" in result.stderr) == (1, True)


def test_nesting_is_read_up_to_its_limit_and_brackets_in_text_are_text(gpu_top, url):
    def nested(levels):
        return with_field(b'"more":' + b"[" * levels + json.dumps('\\"' + "[" * 99 + "\\").encode() + b"]" * levels)

    assert rewritten(gpu_top, url, nested(31)).returncode == 0
    for levels in (32, 100_000):
        fails(rewritten(gpu_top, url, nested(levels)), "more than 32 levels")


@pytest.mark.parametrize("label", ["holder", "UUID"])
def test_a_missing_label_is_named(gpu_top, url, label):
    fails(rewritten(gpu_top, url, lambda body: body.replace(f'"{label}":'.encode(), b'"other":')), f"label {label}")


def test_a_value_that_is_no_number_is_refused(gpu_top, url):
    fails(rewritten(gpu_top, url, lambda body: body.replace(b',"1"]', b',"one"]')), "no number")


def test_the_limit_on_size_counts_unzipped_bytes():
    zipped = io.BytesIO(gzip.compress(b" " * 2**20) * 257)
    response = urllib3.HTTPResponse(zipped, {"Content-Encoding": "gzip"}, preload_content=False)
    with pytest.raises(errors.GpuTopError, match="larger than 256 MiB"):
        prometheus.read_body(response, "the server", math.inf)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_token_file_is_read_however_it_was_saved(gpu_top, url, tmp_path, encoding):
    (tmp_path / "token").write_bytes(f"{TOKEN}\r\n".encode(encoding))

    def answer(request):
        return forward(url + request.path) if request.headers["Authorization"] == f"Bearer {TOKEN}" else (401, b"")

    with serving(answer) as front:
        command = ("history", "--prometheus", front, *SHORT, "--prometheus-token-file")
        assert gpu_top(*command, "token").returncode == 0
        fails(gpu_top(*command, TOKEN), "no such file")
