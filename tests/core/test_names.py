"""Names as users type them."""

import pytest

from kubectl_gpu_top.core.answers import names

THINGS = [
    names.ObjectRef("ml", "Deployment", "chat"),
    names.ObjectRef("ml", "Pod", "chat-5d8f-abcde"),
    names.ObjectRef("ml", "Pod", "chat-5d8f-fghij"),
    names.ObjectRef("lab", "PyTorchJob", "pretrain"),
    names.ObjectRef("lab", "JobSet", "sweep"),
    names.ObjectRef("lab", "Pod", "notebook"),
    names.ObjectRef(None, "Node", "gpu-7"),
]


@pytest.mark.parametrize(
    "text", ["chat", "deploy/chat", "deployments/chat", "Deployment/chat", "deployment.apps/chat", "ml/deploy/chat"]
)
def test_a_kind_is_spelled_in_any_of_kubectls_ways(text):
    assert [each for each in THINGS if names.parse(text).matches(each)] == THINGS[:1]


@pytest.mark.parametrize("text", ["sts/chat", "d/chat", "lab/chat", "lab/deploy/chat", "ml/ml/chat", "job/sweep"])
def test_another_kind_or_namespace_does_not_match(text):
    assert not names.parse(text).among(THINGS)


@pytest.mark.parametrize("text", ["", "/", "deploy/", "/chat", "a/b/c/d"])
def test_a_malformed_name_is_refused(text):
    with pytest.raises(ValueError, match="KIND/NAME"):
        names.parse(text)


@pytest.mark.parametrize(
    ("text", "near"),
    [
        ("notebok", ["notebook"]),
        ("Notebook", ["notebook"]),
        ("chat", ["deployment/chat"]),
        ("deploy/caht", ["deploy/chat"]),
        ("job/pretrain", ["pytorchjob/pretrain"]),
        ("lab/notebok", ["lab/notebook"]),
        ("chat-5d8f", ["chat-5d8f-abcde", "chat-5d8f-fghij"]),
        ("gpu-7", ["node/gpu-7"]),
        ("zzz", []),
    ],
)
def test_what_is_suggested_can_be_typed_as_it_stands(text, near):
    assert names.nearest(names.parse(text, "Pod"), THINGS) == near
    assert all(names.parse(each, "Pod").among(THINGS) for each in near)
