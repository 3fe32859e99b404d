"""The ways in which `-o name` names an entry of a command's JSON list.

A list's names are all of one kind, so that a script that deletes pods is never handed a node.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Entry = dict[str, Any]


@dataclass(frozen=True)
class Naming:
    name: Callable[[Entry], str | None]  # An entry without a name is left out.
    is_namespaced: bool = False


def by_field(kind: str, field: str, is_namespaced: bool = False) -> Naming:
    """Names each entry as KIND/VALUE, by the value of one of its fields."""
    return Naming(lambda entry: entry[field] and f"{kind}/{entry[field]}", is_namespaced)


def by_group(group_by: str) -> Naming:
    """Names the totals of --group-by. A group that is no Kubernetes object, such as a label's value, has no kind."""
    return by_field(group_by, "name") if group_by in ("namespace", "node") else Naming(lambda entry: entry["name"])


def _workload(entry: Entry) -> str | None:
    kind, _, name = (entry["workload"] or "").rpartition("/")
    return name and f"{kind.lower() or 'workload'}/{name}"


GPU = by_field("gpu", "uuid")
NODE = by_field("node", "name")
ITS_NODE = by_field("node", "node")
CHECK = by_field("check", "check")
POD = by_field("pod", "pod", is_namespaced=True)
# A script would take the name of a pod that was not measured for that of one that wastes.
MEASURED_POD = Naming(lambda entry: None if entry["reason"] == "unmeasured" else POD.name(entry), is_namespaced=True)
ITS_WORKLOAD = Naming(_workload, is_namespaced=True)
KIND_AND_NAME = Naming(lambda entry: f"{entry['kind'].lower()}/{entry['name']}", is_namespaced=True)
