"""What a command says beside its table, so that a reader takes the table for what it is."""

import dataclasses
import json
import typing

import pytest

from gpu_probe import wire
from kubectl_gpu_top.cli import main
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import snapshot
from kubectl_gpu_top.files import snapshots
from tests.cli.outcomes import output
from tests.core import build
from tests.core.build import GPU, A, B


@pytest.fixture
def saved(tmp_path):
    def save(facts):
        snapshots.save(facts, str(tmp_path / "saved.json"))
        return "saved.json"

    return save


def pool(*drivers, **fields):
    """A node for each driver version. None is a node whose probe failed."""
    failed = snapshot.Probe(problem=errors.Problem("timed out"))
    probes = {
        f"node-{n}": build.report([build.card(A, driver_version=each), build.card(B, 1, driver_version=each)])
        if each
        else failed
        for n, each in enumerate(drivers)
    }
    return build.facts(probes, nodes=[build.node(name, labels={"pool": "a"}) for name in probes], **fields)


def drift(result):
    document = json.loads(result.stdout)
    return [each["node"] for each in document["findings"] if each["code"] == "version-drift"], document["warnings"]


@pytest.mark.parametrize("flags", [[], ["--redact"]])
@pytest.mark.parametrize(("nodes", "blamed"), [("2", 1), ("0", 0), ("02", 1)])
def test_a_chosen_node_is_compared_with_all_of_its_peers(gpu_top, saved, nodes, blamed, flags):
    chosen = [f"--node=node-{number}" for number in nodes]
    names, warnings = drift(gpu_top("audit", "--from", saved(pool("550", "550", "570")), "-ojson", *chosen, *flags))
    assert (len(names), warnings) == (blamed, [])
    assert flags or names == ["node-2"] * blamed


@pytest.mark.parametrize(
    "facts", [pool("550", "570", node_scope="--node node-0 --node node-1"), pool("550", "570", None)]
)
def test_drift_blames_nobody_and_says_so_where_unread_peers_would_decide(gpu_top, saved, facts):
    result = gpu_top("audit", "--from", saved(facts), "-ojson")
    names, [warning] = drift(result)
    assert names == []
    assert "version-drift" in warning
    assert warning in result.stderr
    assert "Not judged" in gpu_top("audit", "--from", "saved.json", "-ohtml").stdout


def test_a_card_that_the_driver_has_dropped_is_faulty_in_top_and_nodes(gpu_top, saved):
    bus = [wire.PciDevice(address, "nvidia", "2330") for address in ("0000:18:00.0", "0000:28:00.0")]
    report = build.report([build.card(A, pci_address=bus[0].address)], pci=bus, xids=[wire.Xid(bus[1].address, 79)])
    path = saved(build.facts(report))
    assert "not listed by the driver; Xid 79; faulty" in output(gpu_top("top", "--from", path))
    [node] = json.loads(output(gpu_top("nodes", "--from", path, "-ojson")))["nodes"]
    assert (node["gpus"], node["faulty"]) == (1, 1)


def test_without_pods_or_probes_counts_are_unknown(gpu_top, saved):
    path = saved(build.facts(gaps=[snapshot.Gap("pods", errors.Problem("you may not list pods"))]))
    [node] = json.loads(gpu_top("nodes", "--from", path, "-ojson").stdout)["nodes"]
    assert [node[key] for key in ("gpus", "allocated", "free", "faulty", "unknown")] == [2, None, None, None, 2]
    path = saved(build.facts(pods=[build.pod("ml/a", {GPU: "1"})]))
    assert json.loads(output(gpu_top("pods", "--from", path, "-ojson")))["pods"][0]["processes"] is None


def test_redacted_facts_say_so_in_every_output_also_when_read_again(gpu_top):
    assert "Redacted" in gpu_top("audit", "--inventory", "--demo", "--redact", "--save", "r.json").stderr
    result = gpu_top("--from", "r.json", "-ojson")
    assert json.loads(result.stdout)["redacted"]
    assert "Redacted" in result.stderr
    assert "Redacted" in gpu_top("diff", "r.json", "r.json").stderr
    assert 'id="redacted"' in output(gpu_top("audit", "--from", "r.json", "-ohtml"))
    plain = gpu_top("--demo", "-ojson")
    assert not json.loads(plain.stdout)["redacted"]
    assert "Redacted" not in plain.stderr


def test_the_last_of_two_values_wins_with_a_warning(gpu_top):
    result = gpu_top("pods", "--demo", "-n", "research", "-n", "serving", "-ojson", "-o", "json")
    assert {each["namespace"] for each in json.loads(output(result))["pods"]} == {"serving"}
    assert [line for line in result.stderr.splitlines() if "warning" in line] == [
        "warning: --namespace takes one value and got 2; the last is used"
    ]


def fields(options):
    for field in dataclasses.fields(options):
        kind = typing.get_type_hints(options)[field.name]
        yield from fields(kind) if dataclasses.is_dataclass(kind) else [field]


@pytest.mark.parametrize("name", main.COMMANDS)
def test_every_listed_flag_reaches_its_commands_options(name):
    command = main.load(name)
    flags = {param.name for param in command.params if not getattr(param, "hidden", False)}
    assert flags <= {field.name for field in fields(command.options)}
    assert {field.name for field in fields(command.options) if field.default is dataclasses.MISSING} <= flags
