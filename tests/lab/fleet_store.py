"""Writes a fleet's standing objects straight into the lab's etcd, from inside the lab's network.

Through the API, each pod would take two requests, and 20,000 of them minutes. The API server reads JSON from etcd as
well as protobuf, and its watchers hear of these objects as of any others.
"""

import base64
import contextlib
import http.client
import itertools
import json
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone

from tests.lab import fleet_objects
from tests.lab.errors import LabError
from tests.lab.fleet_objects import Manifest

_BATCH = 100  # etcd takes 128 operations and 1.5 MiB in one transaction
_DIRECTORIES = {"Node": "minions", "Pod": "pods", "Lease": "leases"}


def populate(nodes: int, pods_per_node: int, kubelet_port: int) -> None:
    _put(_managed(fleet_objects.node(number, nodes, kubelet_port) for number in range(nodes)))
    renew_leases(nodes)
    for role in fleet_objects.roles(pods_per_node):
        _put(_managed(fleet_objects.pod(number, role) for number in range(nodes)))


def renew_leases(nodes: int) -> None:
    now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    _put(fleet_objects.lease(number, now) for number in range(nodes))


def _managed(alike: Iterable[Manifest]) -> Iterator[Manifest]:
    fields = None
    for each in alike:
        fields = each["metadata"]["managedFields"] = fields or fleet_objects.managed_fields(each)
        yield each


def _put(objects: Iterator[Manifest]) -> None:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", 2379, timeout=60)) as etcd:
        while batch := list(itertools.islice(objects, _BATCH)):
            puts = [{"requestPut": {"key": _text(_key(each)), "value": _text(json.dumps(each))}} for each in batch]
            etcd.request("POST", "/v3/kv/txn", json.dumps({"success": puts}))
            response = etcd.getresponse()
            answer = response.read()
            if response.status != 200:
                raise LabError(f"etcd refused the fleet's objects: {answer[:300]!r}")


def _key(each: Manifest) -> str:
    metadata = each["metadata"]
    return "/".join(
        filter(None, ["/registry", _DIRECTORIES[each["kind"]], metadata.get("namespace"), metadata["name"]])
    )


def _text(value: str) -> str:
    return base64.b64encode(value.encode()).decode()
