"""Checks the client's JSON documents against what a simulated fleet holds."""

from typing import Any

from tests.lab import fleet_objects, fleet_reports
from tests.lab.fleet_objects import CARDS, HOLDERS, IDLE, card_uuid, node_name, pod_key

Document = dict[str, Any]


def check_top(document: Document, nodes: int) -> None:
    _check_nodes(document, nodes)
    roles = {index: role for role, indexes in HOLDERS.items() for index in indexes}
    expected = []
    for number in range(nodes):
        for index in range(CARDS):
            role = roles.get(index)
            pods = [pod_key(number, role)] if role else []
            busy = fleet_reports.BUSY_PERCENT if role not in (None, IDLE) else 0
            expected.append((card_uuid(number, index), "allocated" if role else "free", busy, pods, pods))
    found = [
        (
            gpu["uuid"],
            gpu["state"],
            gpu["utilization_percent"],
            [(each["namespace"], each["pod"]) for each in gpu["grants"]],
            [(each["namespace"], each["pod"]) for each in gpu["processes"] if each["granted"] and each["container"]],
        )
        for gpu in document["gpus"]
    ]
    _compare(found, expected)


def check_capacity(document: Document, nodes: int) -> None:
    held = sum(map(len, HOLDERS.values()))
    found = [(row["node"], row["resource"], row["capacity"], row["reserved"], row["free"]) for row in document["rows"]]
    _compare(found, [(node_name(number), fleet_objects.GPU, CARDS, held, CARDS - held) for number in range(nodes)])


def check_waste(document: Document, nodes: int) -> None:
    found = sorted((row["node"], row["namespace"], row["pod"], row["reason"]) for row in document["rows"])
    _compare(found, [(node_name(number), *pod_key(number, IDLE), "idle") for number in range(nodes)])


def _check_nodes(document: Document, nodes: int) -> None:
    found = [(node["name"], node["status"], node["reason"]) for node in document["nodes"]]
    _compare(found, [(node_name(number), "ok", None) for number in range(nodes)])


def _compare(found: list[Any], expected: list[Any]) -> None:
    """Names the first difference only: a diff of thousands of rows takes long and says no more."""
    for one, other in zip(found, expected, strict=False):
        assert one == other, f"found {one}, expected {other}"
    assert len(found) == len(expected), f"found {len(found)} rows, expected {len(expected)}"
