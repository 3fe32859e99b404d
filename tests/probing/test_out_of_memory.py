"""Running out of memory is one line and exit status 1, and leaves no probe."""

import gzip
import re
import resource

import pytest

from kubectl_gpu_top.kube import api
from tests.probing import steps

LINE = "error: out of memory: allow this process more, or give it less to read\n"


def fail_once(monkeypatch, pattern, error):
    send, failed = api.Api._send, []

    def short_of_memory(self, method, path, *rest, **options):
        if not failed and re.match(pattern, f"{method} {path}"):
            failed.append(path)
            raise error
        return send(self, method, path, *rest, **options)

    monkeypatch.setattr(api.Api, "_send", short_of_memory)


@pytest.mark.parametrize(
    ("pattern", "error"),
    [
        ("GET /api/v1/nodes", MemoryError()),
        ("GET /api/v1/pods", MemoryError()),
        (r"GET \S+/log", MemoryError()),
    ],
)
def test_a_run_cleans_up_first(cluster, run, monkeypatch, pattern, error):
    cluster.add_nodes(2)
    fail_once(monkeypatch, pattern, error)
    result = run(status=1)
    assert (result.stdout, result.stderr) == ("", LINE)
    steps.assert_nothing_is_left(cluster)


def test_a_file_that_inflates_beyond_the_processs_limit(gpu_top, tmp_path):
    member = gzip.compress(b"".join(b"%-1024d" % number for number in range(1024)))
    (tmp_path / "big.json.gz").write_bytes(gzip.compress(b'{"items": [') + member * 256)
    result = gpu_top("--from", "big.json.gz", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28)))
    assert (result.returncode, result.stdout, result.stderr) == (1, "", LINE)
