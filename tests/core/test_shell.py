import shlex

import pytest

from kubectl_gpu_top.core import shell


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
