"""The commands that a report prints run as they are printed."""

import json
import shlex

from kubectl_gpu_top.cli import main


def commands(gpu_top, *flags):
    items = json.loads(gpu_top("report", "--demo", "-o", "json", *flags).stdout)["items"]
    assert all(item["commands"] for item in items)
    return [shlex.split(command) for item in items for command in item["commands"]]


def test_each_command_of_ours_parses_and_finds_what_it_names(gpu_top):
    ours = {tuple(words[2:]) for words in commands(gpu_top) if words[:2] == ["kubectl", "gpu-top"]}
    assert {name for name, *_ in ours} >= {"jobs", "describe", "servers", "why"}
    for name, *arguments in sorted(ours):
        main.load(name).make_context(name, list(arguments))
        result = gpu_top(name, *arguments, "--demo")
        assert result.returncode == 0, result.stderr


def test_no_command_deletes_or_drains(gpu_top):
    assert {words[1] for words in commands(gpu_top)} == {
        "gpu-top",
        "describe",
        "logs",
        "exec",
        "cordon",
        "patch",
        "scale",
    }


def test_every_command_reaches_the_cluster_that_was_chosen(gpu_top):
    for words in commands(gpu_top, "--context", "eu prod", "--kubeconfig", "other.yaml"):
        for_kubectl = words[: words.index("--")] if "--" in words else words
        assert for_kubectl[-2:] == ["--kubeconfig=other.yaml", "--context=eu prod"]


def test_redacted_commands_name_neither_the_context_nor_a_workload(gpu_top):
    printed = json.dumps(commands(gpu_top, "--redact", "--context", "acme-prod"))
    assert not [name for name in ("acme-prod", "distill", "research", "h100-1") if name in printed]
