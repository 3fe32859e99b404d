"""A tenant chooses what its `nvidia-smi` prints. That costs at most its own rows."""

import copy
import json
from random import Random
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubectl_gpu_top.collect import in_pods
from kubectl_gpu_top.core.answers import selection, summaries
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster, smi
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.kube import api, kubeconfig
from tests.connection import server as http
from tests.exec import server
from tests.fuzz import later_steps
from tests.fuzz.seeded import seeded
from tests.sim.smi import card, log, process, uuid

HEALTH = """<ecc_errors><volatile><dram_uncorrectable>1</dram_uncorrectable></volatile></ecc_errors>
<remapped_rows><remapped_row_failure>No</remapped_row_failure></remapped_rows>
<clocks_event_reasons><clocks_event_reason_hw_slowdown>Active</clocks_event_reason_hw_slowdown></clocks_event_reasons>"""
VALID = [
    log(card(0, 90, 30000, extra=HEALTH)),
    log(card(0), card(1, 50, 2000, [process(1000, pid=7), process(1000, pid=8)])),
    log(card(2, used=900, processes=[process(900, instance=1)], slices={1: 900, 2: 0}, extra=HEALTH)),
]
TEXTS = [
    *("", "N/A", "None", "Yes", "Enabled", "M+C", "0", "1", "0.5", "-1", "999", "nan", "9" * 15, "9" * 5000, "٣"),
    *("0 MiB", "4194304 MiB", "100 %", "0.000001 W", "GPU-0", uuid(0), uuid(1), "00000000:10:00.0", "FFFFFFFF:11:00.7"),
    *(".", "/", "[/]", "{0}", "%s", "a\nb", "\x9b2J", "\u202e", "NVIDIA A100 MIG 0g.0gb", "A" * 64, "x" * 5000),
]
MARKUP = [b"<", b"&", b"&#0;", b"&#xD800;", b"&a;", b"<![CDATA[", b"<!--", b"\xff", b"\0", b"<a:b/>", b"<?x?>"]
ENCODINGS = ["utf-16", "big5", "rot13", "idna", "undefined", "cp037", "latin-1", "nope"]


def with_other_elements(random):
    root = ElementTree.fromstring(random.choice(VALID))
    for _ in range(random.randint(1, 6)):
        parent = random.choice([element for element in root.iter() if len(element)] or [root])
        child = random.choice(list(parent) or [parent])
        change = random.choice(["text", "text", "text", "remove", "repeat", "move"])
        if change == "text":
            child.text = random.choice(TEXTS)
        elif change == "remove" and child is not parent:
            parent.remove(child)
        else:
            target = parent if change == "repeat" else random.choice(list(root.iter()))
            target.append(copy.deepcopy(child))
    return ElementTree.tostring(root)


def with_other_bytes(random):
    printed = random.choice(VALID).encode()
    if random.random() < 0.3:
        printed = printed.replace(b'"1.0"', f'"1.0" encoding="{random.choice(ENCODINGS)}"'.encode())
    for _ in range(random.randint(0, 3)):
        start = random.randrange(len(printed))
        printed = printed[:start] + random.choice(MARKUP) + printed[start + random.randint(0, 9) :]
    return printed


def refusal(printed):
    try:
        smi.parse(printed, "x")
    except ValueError as error:
        return str(error)
    return None


@pytest.fixture(scope="module")
def namespace():
    with http.running(server.Namespace()) as running:
        yield running


@seeded
@given(st.integers())
def test_any_output_is_read_or_refused_in_our_own_words(seed):
    random = Random(seed)
    for _ in range(10):
        for printed in (with_other_bytes(random), with_other_elements(random)):
            reason = refusal(printed)
            assert reason is None or reason.startswith(("it ", "a "))


@seeded
@given(seed=st.integers())
def test_what_one_pod_prints_crashes_no_command_and_spares_its_neighbour(namespace, tmp_path_factory, seed):
    random, directory = Random(seed), tmp_path_factory.getbasetemp()
    namespace.pods.clear()
    namespace.add("honest", log(card(5, 90, 30000)))
    resource = random.choice([server.GPU, f"{server.GPU}.shared", "nvidia.com/mig-1g.10gb"])
    namespace.add("odd", with_other_elements(random).decode(), limits={resource: random.choice("12")})
    config = http.kubeconfig(namespace.cluster, None)
    config["contexts"][0]["context"]["namespace"] = "ml"
    (directory / "config").write_text(json.dumps(config))
    client = api.Api(kubeconfig.choose(kubeconfig.Connection(kubeconfig=str(directory / "config")), {}), 60, {})
    facts = in_pods.Collector(client, selection.Selection(), False, settings.Options()).once()
    later_steps.run_commands(facts, directory, random)
    read = cluster.Cluster(facts)
    [honest] = [row for row in summaries.pods(read, join.view(read)) if row.pod == "honest"]
    assert (honest.utilization_percent, honest.memory_used_bytes) == (90, 30000 << 20)
