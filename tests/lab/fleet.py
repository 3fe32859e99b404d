"""Hundreds of simulated GPU nodes in a lab, whose API server and controllers stay real.

No container runs. One process reports the status of probe pods and serves their logs; for those it uses the probe's
schema and framing, which is the only code that the lab shares with the product.
"""

import dataclasses
import json
import subprocess
import sys

from tests.lab import cache, fleet_objects, namespaces, network
from tests.lab.cluster import Lab
from tests.lab.errors import LabError


@dataclasses.dataclass(frozen=True)
class Counts:
    pods_arrived_at: list[float]  # when each node first saw a probe pod: seconds since the epoch, ascending
    most_log_streams: int  # open at one time


class Fleet:
    """Nodes with 8 GPUs each, Ready for the length of a `with` block. Their objects stay until the lab is reset.

    `log_delay_seconds` makes every kubelet slow to answer for a log, so that streams pile up.
    """

    def __init__(self, lab: Lab, nodes: int, pods_per_node: int = 3, log_delay_seconds: float = 0.0):
        self.names = [fleet_objects.node_name(number) for number in range(nodes)]
        self._lab = lab
        self._roles = fleet_objects.roles(pods_per_node)
        self._settings = {"nodes": nodes, "pods_per_node": pods_per_node, "log_delay_seconds": log_delay_seconds}

    def __enter__(self) -> "Fleet":
        lab, numbers = self._lab, range(len(self.names))
        for namespace in {fleet_objects.pod_key(number, "")[0] for number in numbers}:
            lab.api.ensure("/api/v1/namespaces", namespace)
        pair = lab.authority.server(network.LAB_ADDRESS)
        secrets = {"token": lab.token, "authority": lab.authority.certificate, **dataclasses.asdict(pair)}
        self._process = lab.popen(
            sys.executable, "-m", "tests.lab.fleet_kubelets", cwd=cache.PROJECT, stdin=subprocess.PIPE, stderr=None
        )
        self._ask(json.dumps(self._settings | secrets, default=str))
        # With a resourceVersion, the answer comes from the server's cache, which takes a while to catch up with etcd.
        namespace, name = fleet_objects.pod_key(numbers[-1], self._roles[-1])
        last = f"/api/v1/namespaces/{namespace}/pods/{name}?resourceVersion=0"
        lab.wait_for(lambda: lab.api.get(last), "the API server to know the fleet's pods", timeout=300)
        return self

    def __exit__(self, *_: object) -> None:
        namespaces.stop(self._process)

    def take_counts(self) -> Counts:
        """Since the previous call."""
        return self._ask("")

    def _ask(self, line: str) -> Counts:
        if self._process.poll() is None:
            print(line, file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise LabError("the simulated kubelets have exited; the cause is on standard error")
        return Counts(**json.loads(answer))
