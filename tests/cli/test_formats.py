import contextlib
import csv
import json
import os
import pty

import pytest
import yaml

from kubectl_gpu_top.render import formats
from tests.cli.outcomes import error, output

HOSTILE = "=1+1\x1b[2J\x9b\u202e\n|<b>[a](b)"


def test_the_table_looks_like_kubectls(replay):
    assert output(replay("--node", "t4-1")).splitlines() == [
        "NODE   NAMESPACE   POD            GPU        UTIL   MEM USED   MEM TOTAL   TEMP   POWER   DEVICE   NOTE",
        "t4-1   serving     embeddings-0   Tesla T4   34%    5900Mi     15360Mi     35C    44W     0",
        "t4-1   -           -              Tesla T4   0%     0Mi        15360Mi     33C    34W     1        free",
    ]


@pytest.mark.parametrize(("command", "rows"), [("top", 10), ("pods", 6), ("procs", 6), ("nodes", 3)])
def test_every_command_gives_the_same_rows_in_every_format(replay, command, rows):
    for kind, header_lines in (("wide", 1), ("csv", 1), ("markdown", 2)):
        assert len(output(replay(command, "-o", kind)).splitlines()) == header_lines + rows
    document = json.loads(output(replay(command, "-o", "json")))
    assert document["schema"] == "gpu-top/v1"
    assert yaml.safe_load(output(replay(command, "-o", "yaml"))) == document


@pytest.mark.parametrize("kind", ["csv", "markdown"])
def test_no_headers_leaves_only_the_rows(replay, kind):
    assert len(output(replay("-o", kind, "--no-headers")).splitlines()) == 10


def test_csv_is_in_base_units(replay):
    row = next(csv.DictReader(output(replay("-o", "csv")).splitlines()))
    assert (row["memory_used_bytes"], row["power_watts"], row["sm_percent"]) == ("35441868800", "325.9", "")


def test_yaml_quotes_text_that_kubectl_would_take_for_a_number():
    assert formats.as_yaml(["1e3", "y", "535.10", 5]) == "- '1e3'\n- 'y'\n- '535.10'\n- 5\n"


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("table", r"=1+1\x1b[2J\x9b\u202e\n|<b>"),
        ("csv", ",'=1+1"),
        ("markdown", r"\|&lt;b&gt;\[a\](b)"),
        ("json", json.dumps(HOSTILE)),
        ("yaml", r'"=1+1\e[2J\x9B\u202E\n|<b>[a](b)"'),
    ],
)
def test_a_hostile_process_name_stays_inert(gpu_top, snapshot, kind, expected):
    facts = snapshot.read_text().replace('"tritonserver"', json.dumps(HOSTILE))
    printed = output(gpu_top("procs", "--from", "-", "-o", kind, input=facts))
    assert expected in printed
    assert printed.replace("\n", "").isprintable()


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": 1}, False), ({"TERM": "dumb"}, False)])
def test_a_terminal_gets_colour_unless_it_declines(replay, env, coloured):
    reader, terminal = pty.openpty()
    replay("--node", "t4-1", env=env, stdout=terminal)
    os.close(terminal)
    printed = b""
    with open(reader, "rb", buffering=0) as screen, contextlib.suppress(OSError):  # Linux ends a terminal with EIO
        while piece := screen.read(4096):
            printed += piece
    assert b"embeddings-0" in printed
    assert (b"\x1b[" in printed) == coloured


def test_a_closed_pipe_is_no_error(replay):
    reader, writer = os.pipe()
    os.close(reader)
    result = replay("-o", "json", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, "")


def test_output_that_cannot_be_written_is_an_error(replay, snapshot):
    with snapshot.open("rb") as read_only:
        assert "can't write the output" in error(replay(stdout=read_only))


@pytest.mark.parametrize("entries", [0, 1, 200, 201, 400, 1001])
def test_json_written_in_pieces_is_the_same_text(entries: int) -> None:
    gpus = [{"name": f"\u202e{number}\n]", "notes": [[], {}, "é"]} for number in range(entries)]
    document = {"first": gpus, "empty": {}, "gpus": gpus, "last": None}
    pieces = list(formats.as_json_pieces(document))
    assert "".join(pieces) == formats.as_json(document)
    assert max(piece.count('"name"') for piece in pieces) <= 200


@pytest.mark.parametrize(
    "command",
    [
        "top",
        "pods",
        "procs",
        "nodes",
        "capacity",
        "audit",
        "audit --checks",
        "waste",
        "jobs",
        "servers",
        "why",
        "report",
    ],
)
def test_our_own_words_need_no_guard_against_formulas(gpu_top, command):
    rows = list(csv.reader(output(gpu_top(*command.split(), "--demo", "-o", "csv")).splitlines()))
    assert rows[1:]
    assert not [cell for row in rows for cell in row if cell.startswith("'") or ";'" in cell]
