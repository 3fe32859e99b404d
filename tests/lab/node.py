"""One node: its own namespaces, containerd and kubelet, and the simulated hardware that a test gives it."""

import contextlib
import json
import os
import select
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tests.lab import api, cgroups, device_plugin, namespaces, network, node_config
from tests.lab.control_plane import ControlPlane
from tests.lab.errors import LabError
from tests.lab.keeper import Grounds
from tests.lab.offers import Offers
from tests.lab.sysfs import FakeSysfs
from tests.lab.tools import Tools
from tests.lab.waiting import wait_for

if TYPE_CHECKING:
    from tests.sim import nvml

# Where the GPU Operator's driver container leaves the library.
DRIVER_DIRECTORY = "/run/nvidia/driver/usr/lib/x86_64-linux-gnu"


class Node:
    def __init__(self, spec: node_config.NodeSpec, number: int, grounds: Grounds, tools: Tools, control: ControlPlane):
        self.spec = spec
        self.name = spec.name
        self.address = network.node_address(number)
        self._number = number
        self._grounds = grounds
        self._tools = tools
        self._control = control
        self._api_path = f"/api/v1/nodes/{spec.name}"
        self._home = grounds.home / f"node{number}"
        self._cgroup = grounds.cgroup.child(f"node{number}")
        self._sysfs = FakeSysfs(self.path("/sys"))
        self._entrances: list[namespaces.Entrance] = []
        self._kubelet: subprocess.Popen[str] | None = None
        self._drivers: list[Path] = []
        self._dra_drivers: list[str] = []
        self.path(spec.kubelet_root)  # Any other root would be created on the machine itself.

    def path(self, path: str) -> Path:
        """Where the caller finds a path that is private to this node."""
        path = os.path.normpath(path)
        if not any(Path(path).is_relative_to(private) for private in node_config.PRIVATE_DIRECTORIES):
            raise LabError(f"{path} is the machine's; a node's own are {', '.join(node_config.PRIVATE_DIRECTORIES)}")
        return self._home / "root" / path.lstrip("/")

    def run(self, *argv: object, **options) -> subprocess.CompletedProcess[str]:
        """Runs a host process, which belongs to no pod. The options are those of `Lab.run`."""
        return self._visitors.run(*argv, **options)

    def popen(self, *argv: object, **options) -> subprocess.Popen[str]:
        """Starts a host process, which the next reset ends. Its `pid` is the caller's view of it, not the node's."""
        return self._visitors.popen(*argv, **options)

    def get(self) -> dict:
        """The Node object."""
        return self._control.api.get(self._api_path)

    def label(self, labels: Mapping[str, str | None]) -> None:
        self._control.api.patch(self._api_path, {"metadata": {"labels": dict(labels)}})

    def pid_of(self, pod: dict) -> int:
        """The node's PID of the process in a running pod's first container."""
        container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        return int(self.run("sh", "-c", f"grep -ls {container} /proc/[0-9]*/cgroup").stdout.split("/")[2])

    def add_static_pod(self, manifest: dict) -> str:
        """Returns the name of its mirror in the API, whose namespace must exist."""
        name = manifest["metadata"]["name"]
        draft = self.path(f"/run/{name}.json")
        draft.write_text(json.dumps(manifest))
        draft.rename(self.path(node_config.STATIC_PODS) / draft.name)
        return f"{name}-{self.name}"

    def remove_static_pods(self) -> None:
        for manifest in self.path(node_config.STATIC_PODS).iterdir():
            manifest.unlink()

    def import_image(self, archive: Path) -> None:
        self._host.run("ctr", "--namespace=k8s.io", "images", "import", archive, check=True)

    def install_driver(self, driver: "nvml.Driver", directory: str = DRIVER_DIRECTORY) -> None:
        from tests.sim import nvml

        self._drivers.append(self.path(directory))
        self.path(directory).mkdir(parents=True, exist_ok=True)
        nvml.install(self.path(directory), driver)

    def set_sysfs(self, files: Mapping[str, str | bytes], links: Mapping[str, str] | None = None) -> FakeSysfs:
        """Replaces the node's devices in /sys. A link's target is relative to the link, or starts with /sys/."""
        self._sysfs.clear()
        self._sysfs.write(files, links or {})
        return self._sysfs

    def set_kernel_log(self, text: str) -> None:
        (self._home / "kmsg").write_text(text)

    def offer(self, resource: str, ids: Iterable[str], unhealthy: Iterable[str] = ()) -> None:
        """Offers these devices instead of any earlier ones. Pods get the free ones in this order."""
        devices = dict.fromkeys(ids, "Healthy") | dict.fromkeys(unhealthy, "Unhealthy")
        self._offers.make(resource, devices)
        expected = (len(devices), list(devices.values()).count("Healthy"))
        wait_for(lambda: self._counts(resource) == expected, f"{self.name} to offer {resource}")

    def withdraw(self, resource: str) -> None:
        """Ends the device plugin. As after a real crash, the capacity stays and nothing is allocatable."""
        self._offers.withdraw(resource)
        wait_for(lambda: self._counts(resource)[1] == 0, f"{self.name} to withdraw {resource}")

    @contextlib.contextmanager
    def failing_allocations(self, error: str) -> Iterator[None]:
        """Meanwhile the devices stay healthy, but the plugins can't hand one out, so the kubelet refuses pods."""
        marker = self.path(device_plugin.ALLOCATION_ERROR)
        marker.write_text(error)
        try:
            yield
        finally:
            marker.unlink()

    def start_dra_plugin(self, driver: str) -> None:
        """Returns once the kubelet can start pods that have claims on this driver's devices."""
        self._dra_drivers.append(driver)
        script, log = Path(__file__).with_name("dra_plugin.py"), self._log("dra-plugins")
        command = [sys.executable, "-B", script, driver, self.spec.kubelet_root, self._control.kubeconfig]
        plugin = self._visitors.daemon(log, *command, stdout=subprocess.PIPE)
        answer = plugin.stdout.readline() if select.select([plugin.stdout], [], [], 40)[0] else ""
        if answer != "registered\n":
            raise LabError(f"the kubelet did not take {driver}: {answer}\n{log.read_text()[-2000:]}")

    def stop_kubelet(self) -> None:
        """Kills the kubelet. Its containers keep running, and its sockets stay behind."""
        if self._kubelet:
            namespaces.stop(self._kubelet)
        self._kubelet = None
        self._offers.suspend()

    def start_kubelet(self) -> None:
        """Returns when the node takes pods and offers its devices. Does nothing if the kubelet is running."""
        if self._kubelet and self._kubelet.poll() is None:
            return
        self.stop_kubelet()
        if self.get():
            # The last kubelet's Ready would otherwise pass for the new one's.
            stale = {"status": {"conditions": [{"type": "Ready", "reason": "KubeletRestarting"}]}}
            self._control.api.patch(f"{self._api_path}/status", stale, api.STRATEGIC_PATCH)
        self._kubelet = self._host.daemon(
            self._log("kubelet"),
            "kubelet",
            f"--config={self._home / 'kubelet.json'}",
            f"--kubeconfig={self._control.kubeconfig}",
            f"--root-dir={self.spec.kubelet_root}",
            f"--hostname-override={self.name}",
            f"--node-labels=kubernetes.io/hostname={self.spec.hostname}",
            f"--node-ip={self.address}",
            "--container-runtime-endpoint=unix:///run/containerd/containerd.sock",
            *(["--container-runtime=remote"] if self._tools.version < (1, 24) else []),
        )
        wait_for(self._is_ready, f"{self.name} to be Ready", timeout=90)
        for resource, devices in list(self._offers.current.items()):
            self.offer(resource, devices, [name for name, health in devices.items() if health != "Healthy"])

    def boot(self) -> None:
        """Brings up everything below the kubelet, none of which needs the API server."""
        mounts = node_config.prepare_mounts(self._home)
        (self._home / "cni").mkdir()
        (self._home / "cni/pods.conflist").write_text(json.dumps(node_config.cni(self._number)))
        (self._home / "containerd.toml").write_text(node_config.containerd(self._home, self._tools))
        (self._home / "kubelet.json").write_text(json.dumps(node_config.kubelet(self.spec, self._tools)))

        lab = self._entrance(self._grounds.pid, ["net", "mount", "pid"], self._cgroup.create())
        command = namespaces.unsharing(self._tools.hold, "--net", "--uts", "--ipc", "--cgroup")
        pid = namespaces.init_pid(lab.daemon(self._log("init"), *command))
        leaf = self._cgroup.child(cgroups.LEAF).create()
        self._cgroup.move_processes_to(leaf)
        self._cgroup.delegate()

        kinds = ["net", "mount", "uts", "ipc", "cgroup", "pid"]
        self._host = self._entrance(pid, kinds, leaf)
        self._visitors = self._entrance(pid, kinds, leaf)
        self._offers = Offers(self._host, self._log("device-plugins"))
        # Not in the lab's PID namespace, where `pid` would mean another process.
        self._entrance(self._grounds.pid, ["net", "mount"], leaf).run_all(network.cable_commands(self._number, pid))
        self._host.run_all(
            [
                ["hostname", f"node{self._number}"],
                *network.node_commands(self._number),
                *mounts,
                *self._cgroup.mount_commands(),
                ["mount", "--make-rshared", "/"],  # For volumes with HostToContainer propagation.
            ]
        )
        self._host.daemon(self._log("containerd"), "containerd", "--config", self._home / "containerd.toml")
        wait_for(self.path("/run/containerd/containerd.sock").exists, f"containerd on {self.name}")

    def join(self) -> None:
        """Registers the node, and remembers the state that `reset` returns to."""
        self.start_kubelet()
        self.label(self.spec.labels)
        self._baseline = self.get()

    def reset(self, remaining_pods: set[str]) -> None:
        """Returns to the state after `join`, once every pod but the remaining UIDs has stopped."""
        self._visitors.stop_all()
        if not self.get():  # A kubelet registers only when it starts.
            self.stop_kubelet()
        self._restore_object()
        self.start_kubelet()
        wait_for(lambda: self._cgroup.pods_with_processes() <= remaining_pods, f"the pods on {self.name} to stop")
        if self._offers.ever_made or self._dra_drivers:
            self._forget_devices()
        self._restore_object()
        self._sysfs.clear()
        self.set_kernel_log("")
        for directory in (*self._drivers, self.path("/run/nvidia")):
            shutil.rmtree(directory, ignore_errors=True)
        self._drivers.clear()

    def shut_down(self) -> None:
        for entrance in reversed(self._entrances):
            entrance.stop_all()

    def _forget_devices(self) -> None:
        """A kubelet lists every resource that it has known, if only as 0, and that would still mark a GPU node."""
        gone = dict.fromkeys(self._offers.ever_made)
        self.stop_kubelet()
        self._offers.forget()
        for root in ("/var/lib/kubelet", self.spec.kubelet_root):
            self.path(f"{root}/device-plugins/kubelet_internal_checkpoint").unlink(missing_ok=True)
        self.path(f"{self.spec.kubelet_root}/dra_manager_state").unlink(missing_ok=True)
        while self._dra_drivers:
            self.path(f"{self.spec.kubelet_root}/plugins_registry/{self._dra_drivers.pop()}.sock").unlink(
                missing_ok=True
            )
        self._control.api.patch(f"{self._api_path}/status", {"status": {"capacity": gone, "allocatable": gone}})
        self.start_kubelet()

    def _restore_object(self) -> None:
        if not (node := self.get()):
            return

        def restored(section: str, key: str) -> dict:
            return dict.fromkeys(node[section].get(key, {})) | self._baseline[section].get(key, {})

        metadata = {key: restored("metadata", key) for key in ("labels", "annotations")}
        self._control.api.patch(self._api_path, {"metadata": metadata, "spec": {"taints": None, "unschedulable": None}})

    def _is_ready(self) -> bool:
        if self._kubelet.poll() is not None:
            raise LabError(f"the kubelet of {self.name} exited:\n{self._log('kubelet').read_text()[-2000:]}")
        if not (node := self.get()):
            return False
        taints = {taint["key"] for taint in node["spec"].get("taints", [])}
        reasons = {condition.get("reason") for condition in node["status"].get("conditions", [])}
        return "KubeletReady" in reasons and not taints & {
            "node.kubernetes.io/not-ready",
            "node.kubernetes.io/unreachable",
        }

    def _counts(self, resource: str) -> tuple[int, ...]:
        status = self.get()["status"]
        quantities = (status[key].get(resource, "0") for key in ("capacity", "allocatable"))
        return tuple(int(quantity.replace("k", "000").replace("M", "000000")) for quantity in quantities)

    def _entrance(self, pid: int, kinds: list[str], cgroup: cgroups.Cgroup) -> namespaces.Entrance:
        self._entrances.append(namespaces.Entrance(pid, kinds, self._tools.environment, cgroup.joining()))
        return self._entrances[-1]

    def _log(self, program: str) -> Path:
        return self._grounds.home / "logs" / f"node{self._number}-{program}.log"
