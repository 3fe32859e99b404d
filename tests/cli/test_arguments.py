import json

import pytest

from tests.cli.outcomes import error, output


def pod_names(result):
    return [line.split()[1] for line in output(result).splitlines()]


@pytest.mark.parametrize(
    "args",
    [
        ["pods", "-n", "serving", "--no-headers"],
        ["-n", "serving", "--no-headers", "pods"],
        ["-n=serving", "-o=table", "pods", "--no-headers"],
        ["--namespace=serving", "-otable", "pods", "--no-headers"],
    ],
)
def test_flags_may_stand_on_either_side_of_the_command(replay, args):
    assert pod_names(replay(*args)) == ["chat-vllm-0", "embeddings-0"]


def test_a_flags_value_is_not_taken_for_the_command(replay):
    assert json.loads(output(replay("-n", "pods", "-ojson")))["gpus"] == []


def test_help_and_version_are_also_words(gpu_top):
    assert output(gpu_top("help")) == output(gpu_top("--help"))
    assert output(gpu_top("help", "waste")) == output(gpu_top("waste", "--help"))
    assert output(gpu_top("version")) == output(gpu_top("--version"))


def test_a_namespace_without_pods_on_gpu_nodes_is_pointed_out(replay):
    assert "no pod on a GPU node matches --namespace reserch" in replay("audit", "-n", "reserch").stderr
    assert "warning:" not in replay("audit", "-n", "research").stderr


def test_a_duration_that_has_no_effect_is_pointed_out(replay):
    assert "--duration has no effect with --from" in replay("waste", "--duration", "20s").stderr
    assert "--duration" not in replay("waste").stderr


def test_short_flags_may_be_bundled(replay):
    assert len(pod_names(replay("-An", "serving", "pods", "--no-headers"))) == 6


@pytest.mark.parametrize("args", [["--node", "t4-1"], ["--node-selector", "nvidia.com/gpu.count=2"], ["-l", "app=e"]])
def test_selection_narrows_the_rows(gpu_top, snapshot, args):
    facts = json.loads(snapshot.read_text())
    facts["pods"][-1]["metadata"]["labels"] = {"app": "e"}
    result = gpu_top("pods", "--from", "-", "--no-headers", *args, input=json.dumps(facts))
    assert pod_names(result) == ["embeddings-0"]


def test_figures_sort_downwards(replay):
    names = pod_names(replay("pods", "--no-headers", "--sort-by", "mem-used"))
    assert names[:3] == ["llama-finetune-0", "chat-vllm-0", "diffusion-train-0"]


def test_an_empty_result_is_explained_on_standard_error(replay):
    result = replay("pods", "-n", "nobody")
    assert output(result) == ""
    assert result.stderr.endswith("No pod holds or uses a GPU.\n")


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["--bogus"], "--bogus"),
        (["bogus"], "bogus"),
        (["-o", "xml"], "markdown"),
        (["--sort-by", "bogus"], "mem-used"),
        (["--demo"], "different sources"),
        (["--timeout", "soon"], "--timeout"),
        (["-n"], "-n"),
    ],
)
def test_a_usage_error_exits_with_2_and_names_the_mistake(replay, args, named):
    assert named in error(replay(*args), status=2)


@pytest.mark.parametrize("args", [["--help"], ["pods", "--help"], []])
def test_help_and_replay_load_no_network_code(replay, args):
    result = replay(*args, env={"PYTHONPROFILEIMPORTTIME": 1})
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert ("Examples:" if args else "NODE") in output(result)
    assert "click" in imported
    assert not imported & {"kubernetes", "urllib3", "grpc"}
