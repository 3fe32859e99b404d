import gzip
import json
import resource

import pytest

from tests.cli.outcomes import error, output


@pytest.mark.parametrize(("name", "start"), [("saved.json", b"{"), ("saved.json.gz", b"\x1f\x8b")])
def test_a_saved_snapshot_is_private_and_gives_the_same_answer(gpu_top, replay, tmp_path, name, start):
    first = output(replay("--save", name, "-o", "json"))
    assert output(gpu_top("--from", name, "-o", "json")) == first
    assert (tmp_path / name).read_bytes().startswith(start)
    assert (tmp_path / name).stat().st_mode & 0o777 == 0o600


def test_a_failed_save_keeps_the_old_file_and_leaves_no_other(replay, snapshot, tmp_path):
    old = tmp_path / "saved/old.json"
    old.parent.mkdir()
    old.write_bytes(snapshot.read_bytes())
    result = replay(
        "--save",
        old,
        env={"PYTHONDONTWRITEBYTECODE": 1},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert (result.returncode, "unchanged" in result.stderr) == (1, True)
    assert [path.read_bytes() for path in old.parent.iterdir()] == [snapshot.read_bytes()]


def test_an_impossible_save_fails_before_the_cluster_is_asked(gpu_top):
    assert "directory does not exist" in error(gpu_top("--api-only", "--save", "missing/saved.json"))


def test_a_snapshot_that_powershell_redirected_still_opens(gpu_top, snapshot, tmp_path):
    (tmp_path / "saved.json").write_text(snapshot.read_text(), encoding="utf-16")
    assert "jupyter-alice" in output(gpu_top("--from", "saved.json"))


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:5000], "is damaged"),
        (lambda data: gzip.compress(data)[:500], "incomplete gzip"),
        (lambda data: b'{"kind": "List"}', "is not a snapshot"),
        (lambda data: b'{"schema": "gpu-top/v1"}', "output of -o json"),
        (lambda data: json.dumps(json.loads(data) | {"nodes": []}).encode(), "unlisted node"),
        (lambda data: json.dumps(json.loads(data) | {"version": 99, "nodes": 1}).encode(), "Upgrade"),
    ],
)
def test_an_unusable_snapshot_gives_one_message(gpu_top, snapshot, tmp_path, damage, expected):
    (tmp_path / "bad").write_bytes(damage(snapshot.read_bytes()))
    assert expected in error(gpu_top("--from", "bad"))


def test_the_demo_is_labelled_as_sample_data_even_once_saved(gpu_top):
    for args in (["--demo", "--save", "demo.json"], ["--from", "demo.json"]):
        result = gpu_top(*args, "-o", "json")
        assert json.loads(output(result))["sample_data"] is True
        assert "Sample data" in result.stderr
