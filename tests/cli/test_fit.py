"""Tables on a terminal: within its width, with names that clouds and controllers really give."""

import contextlib
import dataclasses
import fcntl
import os
import pty
import random
import re
import struct
import termios

import pytest
import wcwidth

from kubectl_gpu_top.cli import main
from kubectl_gpu_top.core.answers import summaries
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster
from kubectl_gpu_top.files import snapshots
from kubectl_gpu_top.render import (
    audit,
    capacity,
    cleanup,
    diff,
    doctor,
    history,
    jobs,
    listing,
    nodes,
    pods,
    procs,
    screen,
    servers,
    shorten,
    top,
    totals,
    waste,
)
from tests.core import build
from tests.core.build import GPU, A, B, card, holding, pod, process, reading, report

EKS = "ip-10-123-145-{}.ap-southeast-2.compute.internal"
GKE = "gke-production-us-central1-h100-highgpu-pool-{}-1a2b3c4d-x7k2"
TEAM = "research-foundation-models-{}-pretraining-experiments-team-alpha"
TABLES = {
    "top": top.COLUMNS,
    "pods": pods.COLUMNS,
    "procs": procs.COLUMNS,
    "nodes": nodes.COLUMNS,
    "waste": waste.columns("USD", None),
    "waste-by-label": waste.columns("USD", "label:" + "example.com" * 20 + "/team"),
    "jobs": jobs.columns("USD"),
    "ranks": jobs.RANK_COLUMNS,
    "servers": servers.columns("USD"),
    "replicas": servers.replica_columns("USD"),
    "capacity": capacity.COLUMNS,
    "audit": audit.COLUMNS,
    "inventory": audit.INVENTORY_COLUMNS,
    "checks": audit.CHECK_COLUMNS,
    "diff": diff.COLUMNS,
    "history": history.columns("USD", "workload"),
    "doctor": doctor.COLUMNS,
    "cleanup": cleanup.COLUMNS,
}


def widest(output):
    """Measured by another library than the one that lays the table out."""
    return max(wcwidth.wcswidth(re.sub(r"\x1b\[\d+m", "", line)) for line in output.splitlines())


def some_cell(header, rng):
    """Few values, so that rows often differ in one cell only, and that in the middle of a name."""
    one = rng.randrange(3)
    if header == "NODE":
        return rng.choice([EKS, GKE, "gpu-{}"]).format(one)
    if header == "NAMESPACE":
        return rng.choice([TEAM, "ml-{}"]).format(one)
    if header == "POD":
        long = rng.choice([3, 15, 25, 120])
        return f"{'t' * long}{one}{'r' * long}-worker-{rng.randrange(2)}"
    if header in ("NOTE", "REASON", "FINDING", "EVIDENCE", "DETAIL", "BEFORE", "AFTER", "HOLDERS"):
        words = ["free", "ECC errors;", TEAM.format(one) + "/" + "p" * 70, "学習ジョブが止まっています", "a,b"]
        return " ".join(rng.choices(words, k=rng.choice([0, 1, 1, 9])))
    if header in ("NAME", "JOB", "WORKLOAD", "GPU", "RESOURCE", "CONTAINER") or "/TEAM" in header:
        return rng.choice(["H100 80GB HBM{}", "推論サーバー{}" * 4, TEAM]).replace("{}", str(one))
    return rng.choice(["?", "100%", "171284Mi"])


@pytest.mark.parametrize("name", TABLES)
def test_any_table_fits_and_its_rows_stay_apart(name):
    for seed in range(25):
        rng = random.Random(seed)
        columns = [dataclasses.replace(column, format=str) for column in TABLES[name]]
        shown = [column for column in columns if column.shown == "always"]
        rows = [{column.key: some_cell(column.header, rng) for column in shown}]
        for column in rng.choices(shown, k=10):
            rows.append(rng.choice(rows) | {column.key: some_cell(column.header, rng)})
        rows = list({tuple(row.values()): row for row in rows}.values())
        marked = [row | {listing.TONES: dict.fromkeys(row, "bad")} for row in rows]
        terminal = screen.Screen(rng.choice([100, 100, 101, 120, 160, 240]), colour=seed % 2 == 0)
        result = listing.Listing(name, "rows", columns, [listing.Group([row], []) for row in marked], "")

        drawn = terminal.rows(result)
        assert widest(terminal.table(result) + terminal.sentence(terminal.lacking())) <= terminal.width, seed
        assert len(set(drawn[1:])) == len(rows), seed
        for row, lines in zip(rows, drawn[1:], strict=True):
            assert "POD" not in drawn[0].split() or row["pod"][-9:] in lines.splitlines()[0], seed


@pytest.mark.parametrize("seed", range(20))
def test_short_names_are_never_alike(seed):
    rng = random.Random(seed)
    names = {"-".join(rng.choices(["a", "bb", "worker", "列車"], k=rng.randrange(1, 14))) for _ in range(300)}
    room = rng.randrange(9, 30)
    short = shorten.names(names, room)
    forms = [short.get(name, name) for name in names]
    assert (len(set(forms)), widest("\n".join(forms)) <= room) == (len(names), True)
    assert all(name.endswith(form.rpartition("…")[2]) and form[-1] != "…" for name, form in short.items())


def test_a_node_keeps_what_tells_it_from_the_others():
    names = [EKS.format(201), EKS.format(202) + "/0", GKE.format("a"), GKE.format("b")]
    assert list(map(shorten.names(names, 20, are_hosts=True).get, names)) == [
        "ip-10-123-145-201…",
        "ip-10-123-145-202…/0",
        "…ool-a-1a2b3c4d-x7k2",
        "…ool-b-1a2b3c4d-x7k2",
    ]


def fleet(**spec):
    """One node has a card that two pods share and a free one. The other was not read."""
    keys = [f"{TEAM.format('a')}/llama-3-70b-pretraining-worker-{rank}" for rank in (0, 1)]
    read, unread = GKE.format("a"), EKS.format(201)
    readings = [reading(A, *(process(key, pid=pid, busy=40) for pid, key in enumerate(keys, 7)), busy=80)]
    held = [holding(key, f"{A}::{number}") for number, key in enumerate(keys)]
    return build.facts(
        {read: report([card(A), card(B, 1)], readings, held)},
        [pod(key, {GPU: "1"}, node=read) for key in keys],
        [build.node(read, {GPU: "4"}, **spec), build.node(unread, {GPU: "2"})],
    )


@pytest.fixture
def shown(tmp_path, capsys, monkeypatch):
    """Runs a command on a terminal of this width, or in a pipe."""

    def run(width, *arguments, facts=None):
        snapshots.save(facts or fleet(), str(tmp_path / "fleet.json"))
        monkeypatch.setenv("COLUMNS", str(width or 100))
        for stream in ("stdout", "stderr"):
            monkeypatch.setattr(f"sys.{stream}.isatty", lambda: bool(width))
        main.run([*arguments, "--from", str(tmp_path / "fleet.json")])
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("command", ["top", "pods", "procs", "nodes", "jobs", "capacity", "audit", "audit --checks"])
def test_a_command_fits_and_says_once_what_it_lacks(shown, command):
    output = shown(100, *command.split())
    assert (widest(output) <= 100, output.count("To fit 100 columns")) == (True, 1)


def test_a_pod_name_is_the_last_to_be_shortened(shown):
    assert "llama-3-70b-pretraining-worker-1 " in shown(100, "top")


def test_a_pipe_gets_every_column_and_nothing_else_whatever_columns_says(shown):
    piped = shown(None, "top")
    assert all(word in piped for word in ("POWER", GKE.format("a"), TEAM.format("a")))
    assert re.sub(r"\x1b\[\d+m", "", shown(400, "top")).startswith(piped + "Total: ")


def test_wide_leaves_nothing_out_and_the_sorted_column_stays(shown):
    assert "POWER" not in shown(100, "top").splitlines()[0]
    assert "POWER" in shown(100, "top", "--sort-by", "power").splitlines()[0]
    assert all(word in shown(100, "top", "-o", "wide") for word in ("POWER", GKE.format("a"), "Total: "))


def on_a_terminal(gpu_top, columns, *words):
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))
    gpu_top(*words, stdout=terminal, stderr=terminal)
    os.close(terminal)
    printed = b""
    with open(reader, "rb", buffering=0) as end, contextlib.suppress(OSError):  # Linux ends a terminal with EIO
        while piece := end.read(4096):
            printed += piece
    return printed.decode()


def test_a_real_terminal_tells_its_width(gpu_top):
    printed = on_a_terminal(gpu_top, 104, "nodes", "--demo")
    assert (widest(printed) <= 104, "To fit 104 columns" in printed) == (True, True)


def test_waste_keeps_the_columns_by_which_a_row_is_judged(gpu_top):
    assert re.search("REASON +PEAK +AGE", on_a_terminal(gpu_top, 120, "waste", "--demo"))


def test_totals_count_a_shared_card_once():
    whole = cluster.Cluster(fleet())
    view = join.view(whole)
    assert (
        totals.sum_up_cards(view)
        == "4 cards on 2 nodes: 1 allocated, 3 free; mean utilisation 40% on the 2 cards measured"
    )
    assert totals.sum_up_pods(summaries.pods(whole, view)) == "2 pods on 1 node, holding 2 replicas; 2.0 GiB used"


@pytest.mark.parametrize(
    ("facts", "of_cards", "of_nodes"),
    [
        (
            build.facts(report([card(A), card(B, 1)], holdings=None), [pod("ml/a", {GPU: "1"})]),
            "2 cards on 1 node: 2 unknown; mean utilisation 0%",
            "2 cards on 1 node: 2 unknown",
        ),
        (
            build.facts(nodes=[build.node(offers={GPU + ".shared": "8"})], pods=[pod("ml/a", {GPU + ".shared": "1"})]),
            "an unknown number of cards on 1 node",
            "an unknown number of cards on 1 node",
        ),
    ],
    ids=["holders unknown", "cards behind replicas"],
)
def test_totals_call_nothing_unknown_free_or_zero(facts, of_cards, of_nodes):
    whole = cluster.Cluster(facts)
    view = join.view(whole)
    assert (totals.sum_up_cards(view), totals.sum_up_nodes(summaries.nodes(whole, view))) == (of_cards, of_nodes)


def test_a_cordon_shows_in_the_note_and_in_json(shown):
    assert "cordoned" not in shown(None, "nodes")
    assert "cordoned" in shown(None, "nodes", facts=fleet(unschedulable=True))
    assert "1 node cordoned" in shown(200, "nodes", facts=fleet(unschedulable=True))
    assert shown(None, "nodes", "-o", "json", facts=fleet(unschedulable=True)).count('"cordoned": true') == 1


def test_a_command_on_a_line_of_its_own_has_no_full_stop_to_paste():
    lines = shorten.wrap_advice("Read its log: kubectl logs a -n ml. Then see kubectl gpu-top jobs.", 30)
    assert lines == ["Read its log:", "kubectl logs a -n ml", "Then see", "kubectl gpu-top jobs"]
