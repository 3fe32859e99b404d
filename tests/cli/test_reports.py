"""`waste`, `capacity` and `audit` as commands, on saved snapshots."""

import csv
import json
import os
import subprocess

import pytest

from kubectl_gpu_top.cli import acquire, main
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import cluster, snapshot
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.files import snapshots
from tests.cli.outcomes import error, output
from tests.core import build
from tests.core.build import GPU, A, B, card, holding, pod, process, reading, report
from tests.sim import prometheus

H200 = "nvidia.com/NVIDIA-H200-SXM"


@pytest.fixture
def saved(tmp_path):
    """An idle holder, and an intruder with a hostile name on the other card."""
    readings = [reading(B, process("dev/x", name='=a"\\\nb', busy=50), busy=50)]
    nodes = [build.node(), build.node("node-2", {}, labels={H200: "8"})]
    reports = {
        "node-1": build.steady(report([card(A), card(B, 1)], readings, [holding("ml/a", A)])),
        "node-2": report([card("GPU-c")]),
    }
    facts = build.facts(
        reports, [pod("ml/a", {GPU: "1"}), pod("dev/x")], nodes, vmis=[build.vmi("vms/a", [H200], node="node-2")]
    )
    snapshots.save(facts, str(tmp_path / "saved.json"))
    return "--from", tmp_path / "saved.json"


def test_waste_starts_with_kube_gpu_tops_columns_and_takes_its_flags(gpu_top, saved):
    flags = "--duration 60s --interval 5s --util-threshold 5 --mem-threshold 10 --hourly-rate 2"
    result = gpu_top("waste", *saved, *flags.split())
    header, row = (" ".join(line.split()) for line in output(result).splitlines())
    assert header.startswith("NODE NAMESPACE POD GPU AVG UTIL AVG MEM EST $/MO REASON")
    assert "0% 0% $1,440 idle" in row
    assert "$1,440 a month" in result.stderr


def test_waste_gives_no_all_clear_where_nothing_is_held(gpu_top, tmp_path):
    snapshots.save(build.facts({"node-1": report([card(A)], [reading(A)], [])}, []), str(tmp_path / "free.json"))
    assert "nothing was judged" in gpu_top("waste", "--from", "free.json").stderr


def test_a_failed_node_with_replicas_says_so_in_its_rows(gpu_top, tmp_path):
    shared = "nvidia.com/gpu.shared"
    facts = build.facts(None, [pod("ml/a", {shared: "1"})], [build.node(offers={shared: "4"})])
    facts.probes = {"node-1": snapshot.Probe(problem=errors.Problem("can't pull the image"))}
    snapshots.save(facts, str(tmp_path / "failed.json"))
    assert "failed: can't pull the image; 1 of 4" in gpu_top("--from", "failed.json").stdout
    assert "not probed" in gpu_top("waste", "--from", "failed.json").stdout
    assert "not everything could be read" in gpu_top("procs", "--from", "failed.json").stderr


def test_waste_names_the_source_and_date_of_built_in_prices(gpu_top, saved):
    assert "AWS on-demand list prices in us-east-1 of 2026-07-20" in gpu_top("waste", *saved).stderr


def test_grouped_waste_keeps_its_rows_in_json(gpu_top, saved):
    document = json.loads(output(gpu_top("waste", *saved, "--group-by", "namespace", "-o", "json")))
    assert ([each["name"] for each in document["groups"]], len(document["rows"]), document["total"]["cards"]) == (
        ["ml"],
        1,
        1,
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "waste --group-by team",
        "waste --hourly-rate nan",
        "waste --interval 0s",
        "audit --ignore typo",
        "capacity --local",
    ],
)
def test_a_wrong_flag_is_a_usage_error_that_names_it(gpu_top, arguments):
    assert arguments.split()[1] in error(gpu_top(*arguments.split()), status=2)


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("", 0),
        ("--fail-on critical", 0),
        ("--fail-on warning", 4),
        ("--fail-on warning --ignore ungranted-use,count-mismatch", 0),
    ],
)
def test_audit_fails_only_on_what_it_was_told_to(gpu_top, saved, flags, status):
    assert gpu_top("audit", *saved, *flags.split()).returncode == status


def test_the_inventory_is_a_csv_of_its_own(gpu_top, saved):
    rows = csv.DictReader(output(gpu_top("audit", *saved, "--inventory", "-o", "csv")).splitlines())
    assert [(row["uuid"], row["holders"]) for row in rows] == [(A, "ml/a"), (B, ""), ("GPU-c", "")]


@pytest.mark.parametrize(
    ("command", "metric"),
    [("capacity", "kubevirt_gpu_instance{"), ("top", "gpu_top_grant_units{"), ("procs", "gpu_top_process_")],
)
def test_metrics_pass_promtool(gpu_top, saved, command, metric):
    prometheus.require()
    for source in (saved, ["--demo"]):
        text = output(gpu_top(command, *source, "-o", "prometheus"))
        checked = subprocess.run(
            ["promtool", "check", "metrics"], input=text, text=True, capture_output=True, check=False
        )
        assert (checked.returncode, checked.stderr) == (0, "")
        assert metric in text


@pytest.mark.parametrize("command", ["waste", "capacity", "audit"])
@pytest.mark.parametrize("kind", ["table", "wide", "yaml", "csv", "markdown"])
def test_the_demo_has_rows_in_every_format(gpu_top, command, kind):
    assert len(output(gpu_top(command, "--demo", "-o", kind)).splitlines()) > 2


def test_audit_fails_also_when_nobody_reads_its_output(gpu_top, saved):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed:
        assert gpu_top("audit", *saved, "--fail-on", "warning", stdout=closed, stderr=closed).returncode == 4


def test_showback_and_waste_sample_the_same_window_by_default(monkeypatch):
    windows = []

    def note_the_window(source, window, settles_stalls, reads_servers):
        windows.append((window, settles_stalls, reads_servers))
        return cluster.Cluster(snapshots.demo()), source.selection

    monkeypatch.setattr(acquire, "cluster", note_the_window)
    assert [main.run(words.split()) for words in ("waste", "pods --group-by namespace")] == [0, 0]
    assert windows == [(settings.Window(60, 5), True, True)] * 2
