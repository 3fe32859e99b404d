import ast
import re
import shlex
from pathlib import Path

import pytest

import kubectl_gpu_top
from kubectl_gpu_top.core import shell

# A program's name, and then a variable before any punctuation or word that would end the command.
BUILT_BY_HAND = re.compile(
    r"(?<!only )(?<!of )"  # Those go on to name a version.
    r"\b(kubectl|helm|virtctl|nvidia-smi -\w+|py-spy)( (?!(and|or|lists|says) )[\w/=-]+)*[ /=]'?\{\w*\}"
)


def test_ordinary_names_are_not_quoted():
    command = shell.command("kubectl get {}/{} --namespace={} --tail {}", "job", "train-1.a", "ml", 5)
    assert command == "kubectl get job/train-1.a --namespace=ml --tail 5"


@pytest.mark.parametrize("name", ["x; touch RAN #", "$(id)", "`id`", "it's", "a\nb", "*", "~", "{}", "{0.x}", ""])
def test_a_value_stays_one_quoted_word(name):
    command = shell.command("kubectl describe pod {} -n {}", name, "ml")
    assert shlex.split(command) == ["kubectl", "describe", "pod", name, "-n", "ml"]
    assert command.startswith("kubectl describe pod '")


def test_a_value_never_becomes_a_flag():
    assert shell.command("kubectl delete pod {} -n {}", "--all", "ml") == "kubectl delete pod NAME -n ml"


def spelled(node):
    """The text that an expression builds, with `{}` for each part that varies."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    if isinstance(node, ast.JoinedStr):
        return "".join(map(spelled, node.values))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return spelled(node.left) + spelled(node.right)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
        return spelled(node.left).replace("%s", "{}")
    return "{}"


def commands_built_by_hand(source):
    """A constant whose placeholders have no names is a template for `shell.command`, unless it is formatted."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and node.attr == "format":
            text = spelled(node.value)
        elif isinstance(node, ast.Constant):
            text = spelled(node) if re.search(r"\{\w+\}", spelled(node)) else ""
        else:
            text = spelled(node)
        if match := BUILT_BY_HAND.search(text):
            yield match[0]


@pytest.mark.parametrize(
    "source",
    [
        'f"See kubectl describe pod {name}."',
        '"See kubectl get events -n " + namespace',
        '"kubectl gpu-top pods job/%s" % name',
        '"kubectl uncordon {}".format(node)',
        'REMEDY = "Run kubectl label namespace {namespace} a=b."',
    ],
)
def test_a_command_that_is_built_by_hand_is_noticed(source):
    assert list(commands_built_by_hand(source))


def test_every_suggested_command_with_a_variable_part_is_built_by_the_one_function():
    sources = Path(kubectl_gpu_top.__file__).parent.rglob("*.py")
    assert [(path.name, text) for path in sources for text in commands_built_by_hand(path.read_text("utf-8"))] == []


def test_a_list_gives_one_word_for_each_of_its_values():
    assert (
        shell.command("kubectl get pod {} -n {}", ["a", "b c", "--all"], "ml") == "kubectl get pod a 'b c' NAME -n ml"
    )
