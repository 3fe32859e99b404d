"""The lab as its users see it."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.lab import builder, cache, images, keeper, namespaces, network, pods, sweep, tools, waiting
from tests.lab.control_plane import API_URL, ControlPlane
from tests.lab.errors import LabError
from tests.lab.node import Node
from tests.lab.node_config import PRIVATE_DIRECTORIES, NodeSpec


class Lab:
    """A cluster that exists for the length of a `with` block.

    Labs take turns, since two would spoil each other's timings; one that must run beside another passes
    `exclusive=False`. With `probe_image=False` the project's Dockerfile is not built.
    """

    api_url = API_URL
    wait_for = staticmethod(waiting.wait_for)

    def __init__(
        self,
        nodes: Iterable[NodeSpec] = (),
        *,
        kubernetes: str | None = None,
        api_server_flags: Sequence[str] = (),
        probe_image: bool = True,
        exclusive: bool = True,
    ):
        self._specs = list(nodes)
        self._kubernetes = kubernetes
        self._api_server_flags = api_server_flags
        self._probe_image = probe_image
        self._exclusive = exclusive

    def __enter__(self) -> "Lab":
        if reason := tools.unsupported_reason():
            raise LabError(reason)
        for needed in (cache.PROJECT, cache.root(), Path(sys.prefix)):
            if any(needed.is_relative_to(private) for private in PRIVATE_DIRECTORIES):
                raise LabError(f"move {needed}: nodes cannot see below {', '.join(PRIVATE_DIRECTORIES)}")
        self.tools = tools.fetch(self._kubernetes)
        with contextlib.ExitStack() as stack:
            locks = [stack.enter_context(cache.lock("cluster")).fileno()] if self._exclusive else []
            self._grounds = stack.enter_context(keeper.grounds(self.tools.hold, locks))
            self.logs = self._grounds.home / "logs"
            self.logs.mkdir()
            try:
                self._start(stack)
            except LabError as error:
                raise LabError(f"{error}\n{self.log_tails()}") from error
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, *argv: object, **options) -> subprocess.CompletedProcess[str]:
        """Runs a command in the lab's network as the administrator, with the lab's kubectl and this Python on PATH.

        Takes `env` (additions; None removes a variable), `input`, `timeout`, `check`, and the options of `Popen`.
        """
        return self._visitors.run(*argv, **options)

    def popen(self, *argv: object, **options) -> subprocess.Popen[str]:
        """Starts what `run` would run, with text pipes for its output. The next reset ends it."""
        return self._visitors.popen(*argv, **options)

    def kubectl(self, *args: object, **options) -> str:
        return self.run("kubectl", *args, check=True, **options).stdout

    def get(self, *args: object) -> dict:
        return json.loads(self.kubectl("get", *args, "--output=json"))

    def apply(self, *objects: dict) -> None:
        items = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--validate=false", "--filename=-", input=json.dumps(items))

    def apply_manifests(self) -> None:
        """Applies the namespace and roles, with no settings and no policy, so that tests can run any image."""
        printed = self.kubectl("gpu-top", "manifests", "--offline", "--no-policy")
        self.kubectl("apply", "--filename=-", input=printed)

    def gpu_top(
        self, *args: object, env: namespaces.Environment | None = None, **options
    ) -> subprocess.CompletedProcess[str]:
        """Runs the plugin with the built image. `env={"GPU_TOP_IMAGE": None}` leaves it to use the stock image."""
        return self.run(
            "kubectl", "gpu-top", *args, env={"GPU_TOP_IMAGE": images.PROBE_IMAGE, **(env or {})}, **options
        )

    def network(self) -> contextlib.AbstractContextManager[None]:
        """Puts the calling thread in the lab's network. Sockets opened and threads started meanwhile stay there."""
        return namespaces.entered(self._grounds.pid, "net")

    def node(self, name: str) -> Node:
        return {node.name: node for node in self.nodes}[name]

    def kubeconfig_for(self, user: str, groups: Sequence[str] = (), namespace: str | None = None) -> Path:
        """A kubeconfig for someone else, whose context has the given namespace.

        `system:serviceaccount:NAMESPACE:NAME` gets a token of that account, which is created if need be.
        Any other user gets a client certificate.
        """
        if user.startswith("system:serviceaccount:"):
            home, name = user.split(":")[2:]
            accounts = f"/api/v1/namespaces/{home}/serviceaccounts"
            self.ensure_namespace(home)
            self.api.ensure(accounts, name)
            credentials = {
                "token": self.api.request("POST", f"{accounts}/{name}/token", {"spec": {}})["status"]["token"]
            }
        else:
            pair = self.authority.client(user, groups)
            credentials = {"client-certificate": str(pair.certificate), "client-key": str(pair.key)}
        return self._control.write_kubeconfig(credentials, namespace)

    def ensure_namespace(self, name: str) -> None:
        """Also creates its default account, without which pods are refused until a controller has caught up."""
        self.api.ensure("/api/v1/namespaces", name)
        self.api.ensure(f"/api/v1/namespaces/{name}/serviceaccounts", "default")

    def start_pod(self, name: str, *, namespace: str = "default", wait: bool = True, **options) -> dict:
        """Creates `pod_manifest(name, ...)`, and its namespace if need be. Returns the Pod object."""
        return self.create_pod(pods.pod_manifest(name, namespace=namespace, **options), wait=wait)

    def create_pod(self, manifest: dict, wait: bool = True) -> dict:
        name, namespace = manifest["metadata"]["name"], manifest["metadata"]["namespace"]
        self.ensure_namespace(namespace)
        pod = self.api.request("POST", f"/api/v1/namespaces/{namespace}/pods", manifest)
        return self.wait_for_pod(name, namespace) if wait else pod

    def wait_for_pod(self, name: str, namespace: str = "default", timeout: float = 60) -> dict:
        """Returns the Pod object once all its containers run."""

        def running() -> dict | None:
            pod = self.api.get(f"/api/v1/namespaces/{namespace}/pods/{name}")
            if pod and pod["status"]["phase"] == "Failed":
                raise LabError(f"pod {namespace}/{name} failed")
            return pod if pod and pods.is_running(pod) else None

        try:
            return self.wait_for(running, f"pod {namespace}/{name} to run", timeout)
        except LabError as error:
            raise LabError(f"{error}\n{self.run('kubectl', 'describe', 'pod', '-n', namespace, name).stdout}") from None

    def build_image(self, target: str | None = None, release: Path | None = None) -> Path:
        """Builds the project's Dockerfile, and returns an archive of PROBE_IMAGE or, for target `cli`, CLI_IMAGE."""
        return builder.build(self.tools, self._inside, self.network, target, release)

    def stop_api_server(self) -> None:
        self._control.stop_api_server()

    def restart_api_server(self) -> None:
        """Kills the API server, which cuts every connection, and returns when a new one is ready."""
        self._control.stop_api_server()
        self._control.start_api_server()

    def reset(self) -> None:
        """Removes workloads, ConfigMaps, quotas, DRA objects, custom resources, commands, and all done to the nodes.

        Namespaces, accounts, RBAC and other cluster-wide objects stay: a test that changes those puts them back.
        """
        self._visitors.stop_all()
        if self._control.had_outage():
            # Whatever watched the server backs off for up to a minute. Meanwhile pods don't start, a deleted Job's
            # pods stay, and live nodes are marked NotReady. New processes have no such delay.
            for node in self.nodes:
                node.stop_kubelet()  # the node's own reset starts it
            self._control.recover()
        for node in self.nodes:
            node.remove_static_pods()
        sweep.delete_workloads(self.api)
        sweep.delete_extensions(self.api)
        sweep.delete_other_nodes(self.api, kept={node.name for node in self.nodes})
        remaining = {pod["metadata"]["uid"] for pod in self.api.get("/api/v1/pods")["items"]}
        waiting.in_parallel(lambda node: node.reset(remaining), self.nodes)
        sweep.delete_workloads(self.api)  # A controller may have made a pod for an owner that had just been deleted.

    def log_tails(self, lines: int = 8) -> str:
        """The end of every server's log. The logs themselves vanish with the lab."""
        tails = {log.name: log.read_text(errors="replace").splitlines()[-lines:] for log in sorted(self.logs.iterdir())}
        return "\n".join(f"{name}: {line[:400]}" for name, tail in tails.items() for line in tail)

    def _start(self, stack: contextlib.ExitStack) -> None:
        self._inside = namespaces.Entrance(self._grounds.pid, ["net", "mount", "pid"], self.tools.environment)
        stack.callback(self._inside.stop_all)
        # buildah keeps state in /var/lib whatever its settings, and that must not be the machine's.
        self._inside.run("mount", "-t", "tmpfs", "tmpfs", "/var/lib", check=True)
        self._inside.run_all([*self.tools.linker_commands(self._grounds.home), *network.bridge_commands()])

        self._control = ControlPlane(self._grounds, self._inside, self._api_server_flags, self.tools.version)
        self.api = self._control.api
        self.authority = self._control.authority
        self.kubeconfig = self._control.kubeconfig
        self.token = self._control.token
        self._visitors = namespaces.Entrance(self._grounds.pid, ["net"], self._user_environment())
        stack.callback(self._visitors.stop_all)
        # Its `run` is like the lab's own, but a reset spares the command.
        self.lasting = namespaces.Entrance(self._grounds.pid, ["net"], self._user_environment())
        stack.callback(self.lasting.stop_all)

        self.nodes = [
            Node(spec, number, self._grounds, self.tools, self._control) for number, spec in enumerate(self._specs, 1)
        ]
        for node in self.nodes:
            stack.callback(node.shut_down)
        with ThreadPoolExecutor(1) as background:
            booted = background.submit(self._boot_nodes)
            self._control.start()
            booted.result()
        waiting.in_parallel(Node.join, self.nodes)
        self._control.wait_for_controllers()

    def _boot_nodes(self) -> None:
        if not self.nodes:
            return
        archives = [images.workload(self.tools), images.stock(self.tools)]
        if self._probe_image:
            archives.append(self.build_image())

        def boot(node: Node) -> None:
            node.boot()
            for archive in archives:
                node.import_image(archive)

        waiting.in_parallel(boot, self.nodes)

    def _user_environment(self) -> dict[str, str]:
        """The caller's variables, less those that would lead a command to another cluster or through a proxy."""
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().endswith("_PROXY") and not name.startswith(("GPU_TOP_", "KUBERNETES_"))
        }
        path = [self.tools.kubernetes / "bin", Path(sys.executable).parent, os.environ.get("PATH", os.defpath)]
        return kept | {
            "PATH": ":".join(map(str, path)),
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self._grounds.home / "kubectl-cache"),
        }
