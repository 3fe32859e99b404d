"""Whatever a tenant writes stays text, in every command and format. For a deeper search, set FUZZ_EXAMPLES=1200."""

import contextlib
import csv
import io
import itertools
import json
import os
import re

import msgspec
import pytest
import yaml

from kubectl_gpu_top.cli import main
from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.files import snapshots
from kubectl_gpu_top.render import text
from kubectl_gpu_top.tui import frames, tabs
from tests.alerts import receiver
from tests.cli import sample_servers
from tests.connection import server as http
from tests.core import build, stacked, training
from tests.exec import server as exec_server
from tests.fuzz.seeded import seeded
from tests.sim import dra, smi
from tests.tenants.planting import CLOSE, LONG, MARK, OPEN, Planter
from tests.why import api

SEEDS = range(max(1, seeded.max_examples // 60))
COMMANDS = [
    *([name] for name in ("top", "pods", "procs", "nodes", "waste", "jobs", "servers", "why", "capacity", "audit")),
    ["report"],
    ["report", "--top", "0", "--owner-label", "team"],
    ["pods", "--group-by", "workload"],
    ["waste", "--group-by", "label:team"],
    ["jobs", "--stacks"],
    ["audit", "--checks"],
    ["audit", "--inventory"],
]
PICKS = {"jsonpath=": "jsonpath={..name}", "custom-columns=": "custom-columns=POD:.pod,NAME:.name,KIND:.kind"}
CODE_BLOCK = re.compile(r"^(```+)sh$.*?^\1$", re.MULTILINE | re.DOTALL)  # Markdown shows its text as it is.
# A command of ours, up to the first character that a shell would act on, or to the end of its sentence.
QUOTED_COMMAND = re.compile(r"""kubectl(?:(?<!\.) (?:[\w@%+=:,./-]|'[^']*'|"'")+)+""", re.ASCII)


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def isolated(clean_environment, tmp_path, monkeypatch):
    """The hundreds of commands of one test run in this process."""
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in (clean_environment | {"COLUMNS": "120", "NO_COLOR": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


def run(*arguments, stream=io.StringIO):
    """Makes the checks that hold for any output, and returns standard output and standard error."""
    with contextlib.redirect_stdout(stream()) as stdout, contextlib.redirect_stderr(stream()) as stderr:
        status = main.run(arguments)
    output, messages = stdout.getvalue(), stderr.getvalue()
    assert status in (0, 1, 3) or "--exec sees only" in messages, (arguments, messages[:500])
    assert_inert(output.replace("\t", " ") if arguments[0] == "__complete" else output, arguments)
    assert_inert(messages, arguments)
    if stream is not Terminal:
        assert_harmless_commands(messages, arguments)
    return output, messages


def assert_inert(output, where):
    assert not text.UNSAFE.findall(output.replace("\n", "")), where
    assert f"{OPEN}\n{CLOSE}" not in output, where
    assert " " * 1000 not in output, where
    assert not (too_long := re.search(f".{{0,80}}{OPEN}w{{{LONG // 10}}}", output)), (where, too_long[0][:100])


def assert_harmless_commands(advice, where):
    for command in QUOTED_COMMAND.findall(advice):
        assert not command.endswith(OPEN), (where, command)
        assert not re.search(f" '?-+{MARK}", command), (where, command)


def strings(value):
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from strings(part)
    elif isinstance(value, str):
        yield value


def assert_stays_text(output, output_format, where):
    if output_format == "json" and output:
        for value in strings(json.loads(output)):
            assert_harmless_commands(value, where)
    elif output_format == "csv":
        for cell in itertools.chain.from_iterable(csv.reader(io.StringIO(output))):
            assert not (MARK in cell and re.search(r'(^|;)[\s"]*[-=+@]', cell)), (where, cell)
    elif output_format in ("markdown", "html"):
        output = CODE_BLOCK.sub("", output) if output_format == "markdown" else output
        assert f"{OPEN}<" not in output, where
        assert output_format == "html" or f"{OPEN}[" not in output, where


def formats(command):
    parameters = main.group.get_command(None, command[0]).params
    choices = next(parameter.type.choices for parameter in parameters if "-o" in parameter.opts)
    return [PICKS.get(choice, choice) for choice in choices if choice != "html" or len(command) == 1]


def offers(path, *words):
    *lines, _ = run("__complete", *words[:-1], "--from", path, words[-1])[0].splitlines()
    assert all(map(shell.is_plain, lines)), lines
    return lines


def try_commands(path, clean_path):
    pods, jobs, waiting, nodes = (offers(path, command, "") for command in ("pods", "jobs", "why", "nodes"))
    namespaces = offers(path, "pods", "-n", "")
    named = [("describe", "pod", name) for name in pods[-1:]] + [("describe", "node", name) for name in nodes[:1]]
    named += [("jobs", name, *more) for name in jobs[-1:] for more in ([], ["--stacks"])]
    named += [("servers", name) for name in offers(path, "servers", "")[-1:]]
    named += [("why", name) for name in waiting[-1:]]
    named += [("describe", "gpu", f"{name}/0") for name in nodes[:1]] + [("pods", MARK)]
    for command in [*([*words, "--from", path] for words in COMMANDS + named), ["diff", clean_path, path]]:
        run(*command, stream=Terminal)
        for output_format in formats(command[:-2]):
            one_namespace = ["-n", (namespaces or ["default"])[-1]] if output_format == "name" else []
            output, _ = run(*command, "-o", output_format, *one_namespace)
            assert_stays_text(output, output_format, (command, output_format))


def try_redaction(path):
    for command in COMMANDS:
        output, messages = run(*command, "--from", path, "--redact", "-o", "json")
        assert_nothing_planted(output + messages.replace(path, ""), command)
    run("why", "--from", path, "--redact", "--save", "redacted.json")
    with open("redacted.json", encoding="utf-8") as saved:
        assert_nothing_planted(saved.read(), "--save")


def assert_nothing_planted(output, where):
    assert not (leak := re.search(f".{{0,80}}{MARK}.{{0,20}}", output)), (where, leak[0])


def try_alerts(path):
    with http.running(receiver.Receiver()) as hook:
        for command, kind in itertools.product(("audit", "waste", "jobs", "report"), ("slack", "json")):
            hook.bodies.clear()
            run(command, "--from", path, "--webhook", hook.url, "--webhook-format", kind)
            for value in strings(hook.bodies):
                assert_harmless_commands(value, command)
                if kind == "slack":
                    assert_inert(value, command)
                    assert "<" not in value
                    assert len(value) < 3000


def try_live_view(path):
    frame = frames.Builder(selection.Selection()).build(snapshots.load(path))
    assert_inert(frame.summary + frame.trouble, "tui")
    for page in map(frame.page, tabs.TABS):
        page.layout(100)
        for line in page.lines():
            assert_inert(" ".join([page.totals, *line.cells, *map(" ".join, page.detail(line))]), page.tab.title)


def try_everything(planted, clean):
    for name, document in (("planted.json", planted), ("clean.json", clean)):
        with open(name, "wb") as file:
            file.write(msgspec.json.encode(document))
    assert MARK.encode() in msgspec.json.encode(planted)
    assert run("top", "--from", "planted.json")[0]  # One object's text doesn't make the file unreadable.
    try_commands("planted.json", "clean.json")
    try_redaction("planted.json")
    try_alerts("planted.json")
    try_live_view("planted.json")


def busy_cluster():
    """It has work that runs, and work that waits for each sort of reason."""
    term = {"matchExpressions": [{"key": "nvidia.com/gpu.product", "operator": "In", "values": ["acme-model"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    devices = {"domain": {"devices": {"gpus": [{"deviceName": api.GPU}]}}}
    running = {"phase": "Running", "nodeName": "acme-1", "interfaces": [{"ipAddress": "10.1.2.3"}]}
    selectors = dra.selectors(f"{dra.attribute('productName')} == 'acme'")
    return api.listed(
        api.node(labels={"nvidia.com/gpu.product": "NVIDIA-H100", "kubernetes.io/os": "linux"}),
        api.node("acme-2", taints=[{"key": "dedicated", "value": "others", "effect": "NoSchedule"}]),
        api.pod("acme-runs", 2, "acme-1", owner=("Notebook", "acme-book"), labels={"team": "acme-team"}),
        api.pod("acme-large", 4, owner=("Thing", "acme-thing"), said="0/2 nodes are available"),
        api.pod("acme-gated", spec={"schedulingGates": [{"name": "acme.com/gate"}]}),
        api.pod("acme-picky", spec={"affinity": affinity, "tolerations": [{"key": "acme-key", "value": "acme-v"}]}),
        api.pod("acme-selects", spec={"nodeSelector": {"kubernetes.io/os": "acme-os"}}),
        api.pod("acme-elsewhere", spec={"schedulerName": "acme-scheduler"}),
        api.pod("acme-slice", 0, limits={"nvidia.com/mig-1g.10gb": 1}),
        api.controller("Job", "acme-paused", spec={"suspend": True}, owner=("JobSet", "acme-set")),
        api.controller("ReplicaSet", "acme-refused", status=api.condition("ReplicaFailure", "True", api.REFUSED)),
        api.controller("StatefulSet", "acme-denied"),
        api.quota(),
        api.event(("StatefulSet", "acme-denied"), "FailedCreate", "a webhook denied it"),
        api.event(("Rollout", "acme-rollout"), "FailedCreate", api.REFUSED),
        api.event(("Pod", "acme-large"), "NotTriggerScaleUp", "pod didn't trigger scale-up"),
        api.workload(("RayJob", "acme-ray"), api.condition("QuotaReserved", "False", "no quota"), active=False),
        *api.gang(api.VOLCANO, 2, 4, {"phase": "Pending"} | api.condition("Unschedulable", "True", "overused")),
        api.thing("kubevirt.io/v1", "VirtualMachineInstance", "acme-vm", devices, running),
        dra.node(),
        dra.published([dra.card(0), dra.card(1)]),
        dra.device_class(dra.DRIVER),
        *dra.holding("acme-holder", "gpu-0"),
        *dra.waiting("acme-claimer", dra.request(selectors=selectors)),
    )


def waiting_work():
    return api.facts(*busy_cluster()["items"])


def stalled_job():
    facts = training.job(training.one_odd(training.IDLE.but(stranger=0), at=2, size=4), per_pod=2)
    facts.pods.append(build.pod("ml/next", {build.GPU: 2}, node=None, phase="Pending"))
    return stacked.add(facts, [stacked.WAITS, stacked.WAITS, stacked.STARVES, stacked.WAITS])


@pytest.mark.parametrize("seed", SEEDS)
def test_in_a_dump(seed):
    try_everything(Planter(seed).dump(busy_cluster()), busy_cluster())


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("make", [snapshots.demo, stalled_job, waiting_work, sample_servers.snapshot])
def test_in_a_snapshot(make, seed):
    try_everything(Planter(seed).snapshot(make()), make())


@pytest.mark.parametrize("seed", SEEDS)
def test_in_what_a_pods_nvidia_smi_prints(seed, tmp_path):
    planter = Planter(seed)
    with http.running(exec_server.Namespace()) as namespace:
        namespace.add("fails", exec_server.fails(planter.hostile(), planter.hostile()))
        namespace.add("babbles", planter.hostile())
        namespace.add("renames", smi.log(smi.card(9, 50, 900)).replace("H100", OPEN).replace("python3", OPEN))
        for number in range(4):
            printed = smi.log(smi.card(number, util=number, used=1000 + number))
            namespace.add(f"pod-{number}", Planter(10 * seed + number).xml(printed))
        (tmp_path / "config").write_text(yaml.safe_dump(http.kubeconfig(namespace.cluster, None)))
        run("top", "--exec", "-n", "ml", "--kubeconfig", "config", "--save", "saved.json")
    saved = json.loads((tmp_path / "saved.json").read_text("utf-8"))
    try_everything(saved, saved)
