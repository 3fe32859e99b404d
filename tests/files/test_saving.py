import gzip
import os

import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.files import snapshots, writing


@pytest.mark.parametrize(
    "content",
    [
        b"notes",
        b"apiVersion: v1\nclusters: []\n",
        b'{"kind": "List"}',
        gzip.compress(b"T4,1", mtime=0),
        b"\x1f\x8b\x08",
        b"\n",
    ],
)
def test_saving_spares_all_but_a_snapshot(gpu_top, tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    done = gpu_top("--demo", "--save", "file")
    assert (done.returncode, done.stdout, (tmp_path / "file").read_bytes()) == (1, "", content)
    assert "won't overwrite" in done.stderr


@pytest.mark.parametrize("name", ["file.json", "file.gz"])
def test_an_empty_file_or_a_snapshot_is_replaced_by_a_private_one(tmp_path, name):
    path = tmp_path / name
    path.touch()
    for _ in range(2):
        path.chmod(0o644)
        snapshots.save(snapshots.demo(), str(path))
        assert path.stat().st_mode & 0o777 == 0o600


def test_saving_spares_an_input_under_any_name(tmp_path):
    (tmp_path / "prices").write_text("T4,1")
    (tmp_path / "link").symlink_to("prices")
    with pytest.raises(errors.GpuTopError, match="reads it"):
        writing.check_writable(str(tmp_path / "link"), [None, str(tmp_path / "prices")])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(("command", "status"), [("top", 1), ("audit --fail-on warning", 4)])
def test_the_result_is_printed_though_saving_fails(gpu_top, command, status):
    done = gpu_top(*command.split(), "--demo", "--save", "/dev/full")
    assert (done.returncode, done.stdout) == (status, gpu_top(*command.split(), "--demo").stdout)
    assert "error: can't write /dev/full" in done.stderr
