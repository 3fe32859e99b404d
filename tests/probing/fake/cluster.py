"""The parts put together, behind HTTPS on loopback."""

import contextlib
import email.utils
import json
import socket
import sys
import threading

from tests.connection import server
from tests.lab import fleet_objects
from tests.probing.fake import clock as clocks
from tests.probing.fake import exchange, job_controller, kubelets, rest, store

_PROBE_LABELS = {"app.kubernetes.io/name": "gpu-top", "app.kubernetes.io/component": "probe"}


class Cluster(server.ApiServer):
    """`rule(request)` may spoil any request or reply. It returns a reply, or None for the usual one."""

    request_queue_size = 256

    def __init__(self, clock, kubeconfig):
        super().__init__()
        self.clock, self.kubeconfig = clock, kubeconfig
        self.objects = store.Store(clock)
        self.jobs = job_controller.JobController(self.objects, clock)
        self.kubelets = kubelets.Kubelets(self.objects, clock, self.jobs.warn)
        self.rest = rest.Rest(self.objects, self.kubelets)
        self.rule = lambda _: None
        self.RequestHandlerClass = exchange.handler(self._rule, self._answer)
        self._connections, self._is_up, self.connections_opened = [], True, 0
        self.log_in({"token": "any"})
        self.add_namespace("default")
        self.add_namespace("gpu-top")

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.socket.shutdown(socket.SHUT_RDWR)
        self.stop()
        self.server_close()

    def log_in(self, user):
        self.kubeconfig.write_text(json.dumps(server.kubeconfig(self.cluster, user)))

    def add_namespace(self, name):
        labels = {"app.kubernetes.io/name": name} if name == "gpu-top" else {}
        if not self.objects.has("namespaces", namespace := {"metadata": {"name": name, "labels": labels}}):
            self.objects.create("namespaces", namespace)

    def add_nodes(self, count):
        return [self.add_node() for _ in range(count)]

    def add_node(self, name=None, **faults):
        """A node of the lab's simulated fleet, with its workloads. `faults` are fields of `Kubelet`. Gives its name."""
        number = len(self.kubelets.by_node)
        node = fleet_objects.node(number, 1, 10250)
        name = node["metadata"]["name"] = name or node["metadata"]["name"]
        self.kubelets.by_node[name] = kubelets.Kubelet(number, **faults)
        self.objects.create("nodes", node)
        for pod in kubelets.workloads(number):
            pod["spec"]["nodeName"] = name
            self.add_namespace(pod["metadata"]["namespace"])
            self.objects.create("pods", pod)
        return name

    def refuse(self, resource, why):
        self.objects.admission.append(lambda kind, _: why if kind == resource else None)

    def ours(self, *resources):
        found = (each for kind in resources or ("jobs.batch", "pods", "configmaps") for each in self.objects.list(kind))
        return [each for each in found if _PROBE_LABELS.items() <= each["metadata"].get("labels", {}).items()]

    def running(self):
        """The running probe pods, by node."""
        pods = (pod for pod in self.ours("pods") if pod.get("status", {}).get("phase") == "Running")
        return {pod["spec"]["nodeName"]: pod for pod in pods}

    def stop(self):
        """An outage of the API server: every connection is cut, until `start`."""
        self._is_up = False
        while self._connections:
            with self._connections.pop() as connection, contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.objects.end_watches()

    def start(self):
        self._is_up = True

    def _accept(self):
        """`serve_forever` polls, and would never look at rest to the clock."""
        with contextlib.suppress(OSError):
            while True:
                connection, address = self.socket.accept()
                self.connections_opened += 1
                if self._is_up:
                    self._connections.append(connection.dup())
                    self.process_request(connection, address)
                else:
                    connection.close()

    def finish_request(self, request, client_address):
        with request.dup() as same, contextlib.suppress(clocks.EndedError):
            try:
                super().finish_request(request, client_address)
            finally:
                with contextlib.suppress(OSError):
                    same.shutdown(socket.SHUT_RDWR)  # the copy that `stop` keeps would hold it open

    def handle_error(self, *_):
        self.clock.failures.append(sys.exc_info()[1])

    def _rule(self, request):
        return self.rule(request)

    def _answer(self, request):
        reply = self.rest.answer(request)
        reply.headers["Date"] = email.utils.formatdate(self.clock.now(), usegmt=True)
        return reply
