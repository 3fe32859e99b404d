"""Who can open the cards' device files, and who has them open."""

import contextlib
import os
import stat
import subprocess

import pytest

from gpu_probe import host, wire
from gpu_probe.procs import access, openers
from tests.sim import nvml

UID, CID = "0f3c2a9e-5b1d-4e7a-9c64-2d8b7a1e6f50", "ab12" * 16
SYSTEMD = f"kubepods.slice/kubepods-pod{UID.replace('-', '_')}.slice/cri-containerd-{CID}.scope"
CGROUPFS = f"kubepods/burstable/pod{UID}/{CID}"
DEFAULT_RULES = "c *:* m\nb *:* m\nc 1:3 rwm\nc 136:* rwm\n"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make device files")


def container(node, cgroup, rules=None, files=(("nvidia3", 195, 3), ("nvidiactl", 195, 255)), mounted=True):
    """Makes a container's cgroup and /dev, and returns the node to read. Without `rules`, it has cgroup v2."""
    tree = "sys/fs/cgroup" if rules is None else "sys/fs/cgroup/devices"
    node.write(f"{tree}/{cgroup}/cgroup.procs", "40\n41\n")
    if rules is not None:
        node.write(f"{tree}/devices.list", "a *:* rwm\n")
        node.write(f"{tree}/{cgroup}/devices.list", rules)
    node.write("proc/40/root/dev/nvidia7", "a plain file")
    for name, major, minor in files:
        os.mknod(node.root / "proc/40/root/dev" / name, stat.S_IFCHR, os.makedev(major, minor))
        if mounted:  # A hard link has the same inode, as a bind mount does.
            (node.root / "dev").mkdir(exist_ok=True)
            os.link(node.root / "proc/40/root/dev" / name, node.root / "dev" / name)
    return host.Host(node.root, node.root / "proc")


@needs_root
@pytest.mark.parametrize("cgroup", [SYSTEMD, CGROUPFS])
@pytest.mark.parametrize(
    ("rules", "denied"),
    [
        (DEFAULT_RULES, [3, 255]),
        (DEFAULT_RULES + "c 195:255 rw\nc 195:30 rw\nc 195:3 r\nb 195:3 rwm", [3]),
        (DEFAULT_RULES + "c 195:255 rw\nc 195:3 rwm", []),
        (DEFAULT_RULES + "c 195:* rw", []),
        ("a *:* rwm", []),
        ("", [3, 255]),
    ],
)
def test_a_file_is_denied_unless_a_rule_opens_it_for_reading_and_writing(node, cgroup, rules, denied):
    read = access.read(container(node, cgroup, rules))
    assert read == wire.Access(True, cgroup == SYSTEMD, [3, 255], [wire.ContainerAccess(UID, CID, denied)])


@needs_root
def test_cgroup_v2_shows_only_which_links_are_missing(node):
    node.link("dev/char/195:255", "../nvidiactl")
    assert access.read(container(node, SYSTEMD)) == wire.Access(False, True, [3], [wire.ContainerAccess(UID, CID)])


@needs_root
def test_a_file_that_only_has_the_name_of_a_card_is_none(node):
    assert access.read(container(node, CGROUPFS, DEFAULT_RULES, [("nvidia0", 1, 3)])) == wire.Access(lists_rules=True)


@needs_root
@pytest.mark.parametrize(("rules", "denied"), [(DEFAULT_RULES, None), ("c 195:3 rw\nc 195:255 rw", [])])
def test_a_file_that_a_tenant_could_have_made_proves_no_loss(node, rules, denied):
    read = access.read(container(node, SYSTEMD, rules, mounted=False))
    assert read.containers == [wire.ContainerAccess(UID, CID, denied)]


def test_a_container_without_device_files_is_not_listed(node):
    assert access.read(container(node, CGROUPFS, DEFAULT_RULES, files=())).containers == []


@contextlib.contextmanager
def opening(node, name):
    node.write(f"dev/{name}", "")
    with (node.root / "dev" / name).open() as file:
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[file.fileno()])
    with child:
        yield child.pid


@pytest.mark.usefixtures("either_image")
def test_a_process_with_a_cards_file_open_is_reported_unless_the_run_is_quick(node):
    node.install(nvml.Card())
    with opening(node, "nvidia2") as pid, opening(node, "nvidiactl") as other:
        found = {each.process.pid: (each.process.name, each.minors) for each in node.probe().openers.processes}
        assert node.probe("--quick").openers is None
    assert found[pid] == ("cat", [2])
    assert other not in found


def test_the_probes_own_workers_are_no_openers(node):
    with opening(node, "nvidia2") as pid:
        assert pid not in openers.find(host.Host().proc, probe_pid=os.getpid())[0]


def test_a_process_with_very_many_files_is_read_in_part_and_hides_no_other(node):
    for descriptor in range(4200):
        node.link(f"proc/1/fd/{descriptor}", "socket:[1]")
    node.link("proc/2/fd/3", "/run/nvidia/driver/dev/nvidia1 (deleted)")
    node.write("proc/2/stat", "2 (dcgm) S" + " 0" * 30)
    assert openers.find(node.root / "proc", probe_pid=99) == ({2: [1]}, False)
