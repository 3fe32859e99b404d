"""`waste` and `audit` take names, and --group-by means the same in every command."""

import json

import pytest

from kubectl_gpu_top.cli import main


@pytest.fixture
def demo(capfd):
    def run(words, status=0):
        assert main.run([*words.split(), "--demo"]) == status
        return capfd.readouterr()

    return run


@pytest.fixture
def document(demo):
    return lambda words: json.loads(demo(f"{words} -o json").out)


@pytest.mark.parametrize("name", ["jupyter-0", "sts/jupyter", "notebooks/jupyter-0"])
def test_waste_takes_a_pod_or_its_workload(document, name):
    assert document(f"waste {name}")["rows"] == document("waste -n notebooks")["rows"] != []


@pytest.mark.parametrize(
    ("command", "name", "key"), [("waste", "node/a100-1", "rows"), ("audit", "a100-1", "findings")]
)
def test_a_nodes_name_does_what_the_flag_does(document, command, name, key):
    assert document(f"{command} {name}")[key] == document(f"{command} --node a100-1")[key] != []


def test_the_gate_judges_only_what_is_named(demo):
    demo("audit job/finetune --fail-on critical", status=4)
    demo("audit sts/chat --fail-on critical")


@pytest.mark.parametrize("words", ["waste sts/jupiter", "audit sts/jupiter --fail-on critical"])
def test_a_mistyped_name_is_no_all_clear(demo, words):
    assert "Did you mean sts/jupyter?" in demo(words, status=1).err


def test_a_gate_on_work_that_still_waits_does_not_pass(demo):
    assert "waits for a node" in demo("audit job/pretrain --fail-on critical", status=3).err


def test_the_report_says_which_name_narrowed_it_and_redacts_it(demo):
    assert "narrowed by finetune" in demo("audit job/finetune -o html").out
    assert "finetune" not in demo("audit job/finetune -o html --redact").out


@pytest.mark.parametrize("key", ["namespace", "workload", "node", "model", "label:team"])
def test_pods_and_waste_agree_on_every_grouping(demo, document, key):
    by_pods = {group["name"]: group["gpus_wasted"] for group in document(f"pods --group-by {key}")["groups"]}
    by_waste = {group["name"]: group["cards"] for group in document(f"waste --group-by {key}")["groups"]}
    assert {name: cards for name, cards in by_pods.items() if cards} == {
        name: cards for name, cards in by_waste.items() if cards
    }
    pods, waste = (demo(f"{name} --group-by {key} -o wide").out.splitlines()[0].split() for name in ("pods", "waste"))
    assert set(waste) <= set(pods)
