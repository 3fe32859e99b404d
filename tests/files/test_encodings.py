import gzip

import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.files import disk
from kubectl_gpu_top.kube import kubeconfig


@pytest.fixture
def read(tmp_path):
    def run(data):
        (tmp_path / "file").write_bytes(data)
        return disk.read_text(str(tmp_path / "file"), 1 << 24, "")

    return run


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_one_late_letter_is_read_rightly(read, encoding, pack):
    text = "items:\n" + "- name: a\n" * 30_000 + "- name: Zürich\n"
    assert read(pack(text.encode(encoding))) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("shift", range(4))
def test_a_character_may_straddle_the_end_of_the_first_piece(read, encoding, shift):
    text = "name: " + "x" * (2000 + shift) + "\n" + "# a long row of faces 🙂🙂🙂🙂🙂🙂🙂🙂🙂🙂\n" * 2000
    assert read(text.encode(encoding)) == text


@pytest.mark.parametrize(
    "data", [b"\x89PNG\r\n\x1a\n" + bytes(range(256)), b"%PDF-1.7\n", b"a: 1\n" * 20_000 + bytes(9000)], ids=len
)
def test_what_is_not_text_is_refused(read, data):
    with pytest.raises(errors.GpuTopError, match="is not a text file"):
        read(data)


@pytest.mark.parametrize("plain_lines", [0, 5000])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_colour_codes_are_named_as_the_cause(read, pack, plain_lines):
    with pytest.raises(errors.GpuTopError, match=f"colour codes, first on line {plain_lines + 1}$"):
        read(pack(b"a: 1\n" * plain_lines + b"\x1b[1;34mkind\x1b[0m: List\n"))


def test_colour_codes_in_a_kubeconfig_are_named_as_the_cause(tmp_path):
    (tmp_path / "config").write_bytes(b"\x1b[96mapiVersion\x1b[0m: v1\n")
    with pytest.raises(errors.GpuTopError, match="colour codes"):
        kubeconfig.names(kubeconfig.Connection(str(tmp_path / "config")), {}, "contexts")
