import gzip
import os
import tracemalloc

import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.files import disk, snapshots


def refusal(path):
    """The reason, which has to come without much memory being used."""
    disk.read(__file__, 1 << 20, "")  # the first read of a process loads the tables of encodings
    tracemalloc.start()
    try:
        with pytest.raises(errors.GpuTopError) as caught:
            snapshots.load(str(path))
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    return str(caught.value)


@pytest.mark.parametrize(("size", "expected"), [(5 << 30, "larger than 4,096 MiB"), (3 << 30, "not a text file")])
def test_a_huge_file_is_refused_unread(tmp_path, size, expected):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(size)
    assert expected in refusal(tmp_path / "huge")


def test_endless_zeros_are_refused():
    assert "not a text file" in refusal("/dev/zero")


def test_a_gzip_bomb_is_refused_long_before_the_limit(tmp_path):
    (tmp_path / "bomb").write_bytes(gzip.compress(b" " * (8 << 20)) * 600)
    assert "500 times" in refusal(tmp_path / "bomb")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_limit_holds_for_a_pipe_and_after_decompression(pack):
    reader, writer = os.pipe()
    os.write(writer, pack(b"x" * 2000))
    os.close(writer)
    with open(reader), pytest.raises(errors.GpuTopError, match="larger than"):
        disk.read(f"/dev/fd/{reader}", 1000, "")
