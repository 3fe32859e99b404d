"""Completion, through kubectl's helper executable and in a real shell."""

import subprocess

import pytest

from tests.conftest import COMMAND


def offered(clean_environment, *words):
    helper = COMMAND.with_name("kubectl_complete-gpu_top")
    *lines, directive = subprocess.check_output([helper, *words], env=clean_environment, text=True).splitlines()
    return [line.partition("\t")[0] for line in lines], directive


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["wa"], ["waste"]),
        (["-n", "ml", "po"], ["pods"]),
        (["--eph"], ["--ephemeral"]),
        (["audit", "--fail-on", ""], ["info", "warning", "critical"]),
        (["-o", "j"], ["json"]),
        (["audit", "--ignore", "x"], ["xid"]),
        (["waste", "--group-by", "n"], ["namespace", "node"]),
        (["--sort-by", "mem"], ["mem-total", "mem-used"]),
        (["-n", ""], []),
    ],
)
def test_kubectl_is_offered_commands_flags_and_values(clean_environment, words, expected):
    assert offered(clean_environment, *words) == (expected, ":4")


def test_a_file_is_left_to_the_shell(clean_environment):
    assert offered(clean_environment, "--from", "") == ([], ":0")


def test_the_bash_script_completes_the_executable(clean_environment):
    script = """
        source <(kubectl-gpu_top completion bash)
        COMP_WORDS=(kubectl-gpu_top cap) COMP_CWORD=1
        $(complete -p kubectl-gpu_top | sed 's/.*-F //; s/ .*//') kubectl-gpu_top
        echo "${COMPREPLY[@]}"
    """
    environment = clean_environment | {"PATH": f"{COMMAND.parent}:{clean_environment['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=environment, text=True) == "capacity\n"
