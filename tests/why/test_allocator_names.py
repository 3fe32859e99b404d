"""An allocator's rules live in allocators/, so that adding one touches no rule elsewhere."""

import ast
import re
from pathlib import Path

from kubectl_gpu_top.core import answers, attribution
from kubectl_gpu_top.core.attribution import allocators

# DRA is an API of Kubernetes, whose objects other rules read too.
PRIVATE_MODULES = {allocator.name for allocator in allocators.ALL} - {"dra"}
PRIVATE_TEXT = re.compile(r"\b(hami|kai|koordinator|aliyun|runai|run\.ai|volcano\.sh)\b|gpu-fraction|gpumem|gpucores")
RULES = [
    path
    for package in (answers, attribution)
    for path in Path(package.__file__).parent.rglob("*.py")
    if path.parent.name != "allocators"
]


def allocators_named_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and "allocators" in node.module:
            yield from PRIVATE_MODULES & {*node.module.split("."), *(alias.name for alias in node.names)}
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "allocators":
            yield from PRIVATE_MODULES & {node.attr}
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from (match[0] for match in PRIVATE_TEXT.finditer(node.value))


def test_an_import_and_a_resource_name_are_both_noticed():
    source = "from core.attribution.allocators import base, kai\nallocators.hami\nname = 'aliyun.com/gpu-mem'"
    assert sorted(allocators_named_in(source)) == ["aliyun", "hami", "kai"]


def test_no_rule_outside_allocators_names_an_allocator():
    assert RULES
    named = {path.name: list(allocators_named_in(path.read_text(encoding="utf-8"))) for path in RULES}
    assert {name: words for name, words in named.items() if words} == {}
