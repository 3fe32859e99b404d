"""Every example in the manual and the help is a valid command, and runs on the sample data if it can."""

import re
import shlex

import pytest

from kubectl_gpu_top.cli import main
from scripts import examples, generate
from tests.docs.test_docs import parse

# These need a terminal, never end, or read or reach something that only the reader has.
COMMANDS_NOT_RUN = {"tui", "serve"}
FLAGS_NOT_RUN = {
    *("--from", "--local", "--exec", "--api-only", "--watch", "-w", "--dry-run"),
    *("--prometheus", "--webhook", "--state", "--state-configmap", "--prices", "--redact-key"),
}
# This matches a command up to a pipe, a redirection or a comment.
EXAMPLE = re.compile(r"""^ *(?:\$ )?kubectl gpu-top((?:\\\n|'[^'\n]*'|"[^"\n]*"|[^|>#&;\n])*)""", re.M)


def all_examples():
    pages = "\n".join(page.read_text(encoding="utf-8") for page in generate.PAGES)
    blocks = re.findall(r"^ *```\w*\n(.*?)^ *```", pages, re.M | re.S)
    helps = [main.group.get_help(main.group.make_context(main.PROGRAM, [], resilient_parsing=True))]
    helps += [main.load(name).examples for name in main.COMMANDS]
    lines = EXAMPLE.findall("\n".join(blocks + helps))
    return sorted({shlex.join(shlex.split(line.replace("\\\n", " "))) for line in lines})


def runs_on_sample_data(command, arguments):
    takes_demo = any("--demo" in param.opts for param in command.params)
    names_files = command.name == "diff" and "--demo" not in arguments
    flags = {word.partition("=")[0] for word in arguments}
    return takes_demo and command.name not in COMMANDS_NOT_RUN and not names_files and not flags & FLAGS_NOT_RUN


@pytest.mark.parametrize("example", all_examples())
def test_an_example_is_valid_and_runs_on_the_sample_data_if_it_can(gpu_top, example):
    arguments = shlex.split(example)
    if {"--help", "--version"} & set(main.command_first(arguments)):
        assert gpu_top(*arguments).returncode == 0
        return
    command = parse(arguments).command
    if runs_on_sample_data(command, arguments):
        result = gpu_top(*(word for word in arguments if word != "--ephemeral"), "--demo")
        assert result.returncode in examples.STATUSES_WITH_A_RESULT, result.stderr
        assert "Traceback" not in result.stderr


def test_an_example_that_exits_with_findings_is_refreshed_and_one_that_fails_is_refused():
    page = "```console\n$ kubectl gpu-top jobs --fail-on stalled --demo\nstale\n```\n"
    with examples.client_process() as client:
        assert examples.refreshed(page, client).splitlines()[2].startswith("NAMESPACE")
        with pytest.raises(RuntimeError, match="exited with 2"):
            examples.refreshed(page.replace("jobs", "jbos"), client)


def test_an_excerpt_skips_to_the_line_after_its_dots_and_ends_with_a_whole_row():
    lines = ["title\n", "A  B\n", "1  first\n", "         half\n", "2  second\n"]
    assert examples.excerpt(lines, ["...\n", "A B\n", "stale\n"]) == ["...\n", *lines[1:4]]
