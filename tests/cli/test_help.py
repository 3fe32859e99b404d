"""The help fits a screen, and its examples work."""

import re
import shlex

import pytest

from kubectl_gpu_top.cli import flags, main

NEED_MORE_THAN_THE_DEMO = re.compile(r"--(prometheus|save|from|watch|ephemeral)\b")
DEMO_COMMANDS = (
    "report",
    "top",
    "pods",
    "procs",
    "nodes",
    "waste",
    "servers",
    "why",
    "jobs",
    "audit",
    "describe",
    "capacity",
)


@pytest.fixture
def printed(capfd, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments):
        assert main.run(arguments) == 0
        return capfd.readouterr().out

    return run


def examples(*names):
    lines = (line for name in names for line in main.load(name).examples.splitlines())
    return [found[1] for line in lines if (found := re.match(r"  kubectl gpu-top ?([^|>]*)", line))]


def test_each_command_has_one_line_under_its_purpose(printed):
    sections = dict(re.findall(r"^(\w+ commands):\n((?:  .*\n)+)", printed("--help"), re.MULTILINE))
    listed = {purpose: tuple(line.split()[0] for line in text.splitlines()) for purpose, text in sections.items()}
    assert listed == main.COMMANDS_BY_PURPOSE


@pytest.mark.parametrize("name", main.COMMANDS)
def test_a_commands_help_fits_in_75_lines_without_the_shared_flags(printed, name):
    text = printed(name, "--help")
    assert len(text.splitlines()) <= 75
    assert "--kubeconfig" not in text
    assert "kubectl gpu-top options" in text or name in ("completion", "diff")


def test_options_lists_every_shared_flag(printed):
    listed = re.findall(r"^  (--\S+)", printed("--context", "prod", "options"), re.MULTILINE)
    assert listed == [flag.opts[-1] for flag in (*flags.CONNECTION, *flags.PROBE)]


def test_a_command_that_is_about_probe_flags_lists_them(printed):
    assert "--runtime-class NAME" in printed("manifests", "--help")
    assert "--probe-namespace NAME" in printed("cleanup", "--help")


def test_the_help_lists_the_columns_to_sort_by(printed):
    assert "One of namespace, pod, workload" in printed("pods", "--help")


@pytest.mark.parametrize("example", examples(*main.COMMANDS))
def test_every_example_parses(example):
    name, *rest = main.command_first(shlex.split(example))
    assert main.load(name).make_context(name, rest).info_name == name


@pytest.mark.parametrize(
    "example", [line for line in examples(*DEMO_COMMANDS) if not NEED_MORE_THAN_THE_DEMO.search(line)]
)
def test_examples_find_something_in_the_sample_data(capfd, example):
    assert main.run([*shlex.split(example), "--demo"]) == (4 if "--fail-on" in example else 0)
    assert capfd.readouterr().out
