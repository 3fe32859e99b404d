"""Chooses how to reach each pod, from the user's rights and from what has worked so far in this run."""

import collections
import threading
from collections.abc import Callable

from kubectl_gpu_top.core import errors, shell
from kubectl_gpu_top.core.facts import servers
from kubectl_gpu_top.kube import access, api, pod_ports

PROXY, FORWARD = "proxy", "portforward"  # Each is also the name of the pods' subresource.
_TIMEOUTS_TO_GIVE_UP = 8


class NoRouteError(errors.GpuTopError):
    """No route that the user may take leads to the pod."""


class _Experience:
    """What came of one route. A tenant's silent pods cost only their own namespace that route."""

    def __init__(self) -> None:
        self.answered: set[str] = set()  # These are namespaces, as are the keys of the other two.
        self.refused: set[str] = set()
        self.timeouts: collections.Counter[str] = collections.Counter()

    def is_hopeless(self, namespace: str) -> bool:
        here = namespace not in self.answered and self.timeouts[namespace] >= _TIMEOUTS_TO_GIVE_UP
        everywhere = not self.answered and len(self.timeouts) >= _TIMEOUTS_TO_GIVE_UP
        return here or everywhere


class Routes:
    """Tries the proxy and then a forwarded port, and keeps to the route on which a pod has answered."""

    def __init__(self, client: api.Api, ports: pod_ports.Ports) -> None:
        self.taken: dict[pod_ports.Address, str] = {}
        self._senders: dict[str, Callable[[pod_ports.Address, str], pod_ports.Reply]] = {
            PROXY: ports.through_proxy,
            FORWARD: ports.through_forwarded_port,
        }
        self._experience = {route: _Experience() for route in self._senders}
        self._reviews = access.Reviews(client)
        self._lock = threading.Lock()

    def get(self, address: pod_ports.Address, path: str) -> pod_ports.Reply:
        if address not in self.taken:
            return self._first_contact(address, path)
        try:
            return self._senders[self.taken[address]](address, path)
        except pod_ports.NoAnswerError as error:
            raise errors.GpuTopError(f"it stopped answering: {error}", code="no-answer") from error

    def _first_contact(self, address: pod_ports.Address, path: str) -> pod_ports.Reply:
        failures: dict[str, str] = {}
        for route, experience in self._experience.items():
            if not self._may_take(route, address.namespace):
                continue
            if experience.is_hopeless(address.namespace):
                failures[route] = "not tried, as other pods timed out"
                continue
            try:
                reply = self._senders[route](address, path)
            except (pod_ports.NoAnswerError, api.ApiError, api.UnreachableError) as error:
                if isinstance(error, api.ApiError) and error.status == 403:
                    experience.refused.add(address.namespace)
                    continue
                failures[route] = str(error)
                if isinstance(error, pod_ports.NoAnswerError) and error.timed_out:
                    experience.timeouts[address.namespace] += 1
            else:
                experience.answered.add(address.namespace)
                self.taken[address] = route
                return reply
        raise _no_route(address, failures)

    def _may_take(self, route: str, namespace: str) -> bool:
        """Asks before any pod is, since a refusal through the proxy may as well be the pod's."""
        with self._lock:
            review = self._reviews.ask("get", f"pods/{route}", namespace)
        try:
            return review.result() and namespace not in self._experience[route].refused
        except errors.GpuTopError:  # Without a review, only trying tells.
            return namespace not in self._experience[route].refused


def _no_route(address: pod_ports.Address, failures: dict[str, str]) -> NoRouteError:
    """Returns the error for a pod that no route led to. Those that are not among the `failures` are forbidden."""
    template = "kubectl create rolebinding gpu-top-servers-USER --clusterrole {} --user USER -n {}"
    grant = f"An administrator can grant that with {shell.command(template, servers.READER_ROLE, address.namespace)}."
    if not failures:
        reason = f"you may not get pods/proxy or pods/portforward in namespace {address.namespace}"
        return NoRouteError(reason, grant, "no-port-rights")
    tried = " or ".join(f"pods/{route} ({why})" for route, why in failures.items())
    remedy = "Check that the server listens on that port."
    if FORWARD not in failures:
        remedy = f"If the control plane can't reach pods, you need get and create on pods/portforward. {grant}"
    return NoRouteError(f"port {address.port} can't be reached through {tried}", remedy, "no-answer")
