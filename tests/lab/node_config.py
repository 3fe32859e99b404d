"""What a node is made of: its mounts, and the settings of its network plugin, containerd and kubelet."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from tests.lab import network
from tests.lab.images import WORKLOAD_IMAGE
from tests.lab.tools import Tools

PRIVATE_DIRECTORIES = ("/run", "/var/lib", "/var/log", "/sys")
STATIC_PODS = "/run/static-pods"
REGISTRY_SETTINGS = "/var/lib/registries"

# A node's /sys is a plain directory that tests fill. The kubelet and runc need these parts of the real one.
REAL_SYSFS = ("class/net", "devices/system", "devices/virtual", "kernel/mm")
EMPTY_SYSFS = ("block", "bus/pci/devices", "devices/platform", "fs/cgroup", "kernel/iommu_groups")

# The kubelet writes these kernel-wide settings unless it finds its own values there, so it is shown files that do.
KUBELET_SYSCTLS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}

# A container that crashes is then in a crash loop after seconds, rather than after most of a minute.
_QUICK_RESTARTS = {
    "featureGates": {"KubeletCrashLoopBackOffMax": True},
    "crashLoopBackOff": {"maxContainerRestartPeriod": "2s"},
}


@dataclasses.dataclass(frozen=True)
class NodeSpec:
    """A node to start. `kubelet_root` must lie below /var/lib or /run; `kubelet_config` overrides its settings."""

    name: str
    labels: Mapping[str, str] = dataclasses.field(default_factory=dict)
    kubelet_root: str = "/var/lib/kubelet"
    max_pods: int = 110
    kubelet_config: Mapping[str, object] = dataclasses.field(default_factory=dict)

    @property
    def hostname(self) -> str:
        """A node's name may be longer than the 63 characters of a label's value."""
        return self.name[:63].rstrip(".-")


def prepare_mounts(home: Path) -> list[list[object]]:
    """Creates the node's files below `home`, and returns the commands that put them in place on the node."""
    root, sysfs = home / "root", home / "sysfs"
    for directory in (sysfs, home / "sysctl", root / "run", root / "var/log", root / "var/lib/containerd"):
        directory.mkdir(parents=True)
    for name in (*REAL_SYSFS, *EMPTY_SYSFS):
        (root / "sys" / name).mkdir(parents=True)
    (root / STATIC_PODS.lstrip("/")).mkdir()
    (home / "kmsg").touch()

    commands: list[list[object]] = [["mount", "-t", "sysfs", "-o", "ro", "sysfs", sysfs]]
    commands += [["mount", "--bind", f"{root}{directory}", directory] for directory in PRIVATE_DIRECTORIES]
    commands += [["mount", "--bind", sysfs / name, f"/sys/{name}"] for name in REAL_SYSFS]
    # In memory, images unpack faster, and overlayfs works even where the lab's directory is itself on overlayfs.
    commands += [["mount", "-t", "tmpfs", "tmpfs", "/var/lib/containerd"]]
    commands += [["mount", "--bind", home / "kmsg", "/dev/kmsg"]]
    for name, value in KUBELET_SYSCTLS.items():
        if Path("/proc/sys", name).exists():
            stand_in = home / "sysctl" / Path(name).name
            stand_in.write_text(f"{value}\n")
            commands.append(["mount", "--bind", stand_in, f"/proc/sys/{name}"])
    return commands


def cni(number: int) -> dict:
    addresses = {"type": "host-local", "subnet": network.pod_range(number), "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "pods0", "isGateway": True, "ipam": addresses}
    return {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}


def containerd(home: Path, tools: Tools) -> str:
    return f"""\
version = 2
# The first would create /opt/containerd on the machine.
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{WORKLOAD_IMAGE}"
# The lab may itself run without the right to lower OOM scores, and must load no AppArmor profile into the kernel.
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{ bin_dir = "{tools.cni_plugins}", conf_dir = "{home / "cni"}" }}
registry = {{ config_path = "{REGISTRY_SETTINGS}" }}
"""


def kubelet(spec: NodeSpec, tools: Tools) -> dict:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "maxPods": spec.max_pods,
        "staticPodPath": STATIC_PODS,
        # Only the lab can reach the kubelet.
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        # New devices show within this time rather than ten seconds. An unchanged status is still rarely sent.
        "nodeStatusUpdateFrequency": "500ms",
        "nodeStatusReportFrequency": "5m",
        # However full or oddly set up the machine is, that is no reason to refuse or evict a pod.
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        "failSwapOn": False,
        **({"failCgroupV1": False} if tools.version >= (1, 31) else {}),
        **(_QUICK_RESTARTS if tools.version >= (1, 32) else {}),
        "cgroupDriver": "cgroupfs",
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "volumePluginDir": "/var/lib/flex-volumes",
        **spec.kubelet_config,
    }
