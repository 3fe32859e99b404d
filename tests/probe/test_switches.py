"""A tenant's process can't pass for Fabric Manager."""

import pytest

from gpu_probe import host
from gpu_probe.gpus.nvidia import switches

IN_A_POD = "0::/kubepods/pod7ad0ff24-a9fb-4478-8215-a346b648d94b/" + "f" * 64
ALL_CAPABILITIES, USUAL_CAPABILITIES = "000001ffffffffff", "00000000a80425fb"
ALL_USERS, ONE_USER = "0 0 4294967295", "0 1000 1"


@pytest.mark.parametrize(
    ("cgroup", "capabilities", "uid_map", "runs"),
    [
        ("0::/system.slice/nvidia-fabricmanager.service", USUAL_CAPABILITIES, ALL_USERS, True),
        (IN_A_POD, ALL_CAPABILITIES, ALL_USERS, True),
        (IN_A_POD, USUAL_CAPABILITIES, ALL_USERS, False),
        (IN_A_POD, ALL_CAPABILITIES, ONE_USER, False),
    ],
    ids=["host", "driver's container", "tenant", "tenant in a user namespace"],
)
def test_the_managers_name_counts_only_on_the_host_or_with_privileges(tmp_path, cgroup, capabilities, uid_map, runs):
    files = {
        "sys/bus/pci/devices/0000:08:00.0/class": "0x068000",
        "sys/bus/pci/devices/0000:08:00.0/vendor": "0x10de",
        "proc/2/comm": "kthreadd",
        "proc/9/comm": "nv-fabricmanage",
        "proc/9/cgroup": cgroup,
        "proc/9/status": f"Name:\tnv-fabricmanage\nCapBnd:\t{capabilities}\nCapAmb:\t0000000000000000\n",
        "proc/9/uid_map": uid_map,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert switches.Watcher(host.Host(tmp_path, tmp_path / "proc")).read().manager_runs is runs
