"""From a node's sysfs to the audit's verdict on its RDMA ports."""

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers.checks import expectations
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.core import racks
from tests.probe.sysfs_racks import files, rack, read, verdict
from tests.sim import sysfs
from tests.sim.sysfs import rdma_adapter as adapter

NONE = files("kernel", uevent_seqnum=1)
EXCLUSIVE = files("module/ib_core/parameters", netns_mode="N")
STORAGE = {"layer": "Ethernet", "model": "MT4125", "rate": 100}


def ports(*changes, n=8, **port):
    return sysfs.merge(sysfs.rdma_adapters(n, **port), *changes)


@pytest.fixture(scope="module")
def healthy():
    return read(ports(), ports())


@pytest.mark.parametrize(
    ("tree", "finding"),
    [
        (
            ports(adapter(3, "DOWN")),
            ("critical", "mlx5_3", "DOWN (Disabled); 7 active InfiniBand ports; 3 nodes of its type have 8"),
        ),
        (ports(n=7), ("critical", "mlx5_7", "7 active InfiniBand ports; 3 nodes of its type have 8")),
        (ports(adapter(3, rate=200)), ("warning", "mlx5_3", "200 Gb/s; 3 nodes of its type have 400")),
        (
            ports(adapter(3, "INIT")),
            ("critical", "mlx5_3", "INIT with the link up; 7 of the node's 8 InfiniBand ports are active"),
        ),
    ],
    ids=["down", "missing", "slow", "unconfigured"],
)
def test_a_bad_port_is_named_also_when_redacted(healthy, tree, finding):
    facts = rack(healthy, read(tree))
    assert verdict(facts, "rdma") == ("failed", [finding])
    redacted = racks.audited(redaction.redact(facts, pseudonyms.Pseudonyms(b"key")))
    assert [(each.severity, each.device, each.evidence) for each in redacted.findings if each.code == "rdma"] == [
        finding
    ]


def test_without_peers_only_a_port_among_one_for_each_card_is_blamed():
    def alone(*changes):
        return verdict(rack(read(ports(*changes)), nodes=1), "rdma")

    assert alone(adapter(3, "DOWN"))[1] == [
        ("warning", "mlx5_3", "DOWN (Disabled); the node's other 7 ports are active")
    ]
    assert alone(adapter(3, rate=100))[1] == [("warning", "mlx5_3", "100 Gb/s; 7 ports of this node have 400")]
    assert alone(adapter(8, "DOWN")) == alone(adapter(8, rate=200)) == ("unchecked", [])


def switch_manager():
    second = sysfs.adapter_directory(8, 1)
    listed = {}, {f"bus/pci/devices/{second.rpartition('/')[2]}": f"/sys/{second}"}
    return sysfs.merge(adapter(8, "INIT"), files(second, vpd="MLX:SMDL=SW_MNG:MODL=C7"), listed)


@pytest.mark.parametrize(
    "extra",
    [
        adapter(8, "DOWN"),
        adapter(8, **STORAGE),
        adapter(0, "DOWN", name="mlx5_20", function=1),
        adapter(0, "INIT", name="mlx5_20", function=1),
        sysfs.merge(adapter(0, "DOWN"), adapter(0, name="mlx5_20", function=1)),
        switch_manager(),
    ],
    ids=["uncabled", "storage", "idle function", "waiting function", "active function", "NVSwitch management"],
)
def test_ports_that_are_no_part_of_the_fabric_blame_nobody(healthy, extra):
    odd = read(ports(extra))
    assert verdict(rack(healthy, odd), "rdma") == ("passed", [])
    assert verdict(rack(odd), "rdma") == ("passed", [])


def test_the_adapter_below_the_default_route_is_for_management():
    route = "Iface Destination Gateway Flags RefCnt Use Metric Mask\nbond0 00000000 0100000A 0003 0 0 0 00000000"
    signs = files("../proc/1/net", route=route), files("class/net/bond0", lower_eth0="")
    tree = ports(adapter(8, **STORAGE), files(f"{sysfs.adapter_directory(8)}/net/eth0", mtu=1500), *signs)
    assert verdict(rack(read(tree), read(ports())), "rdma") == ("passed", [])


@pytest.mark.parametrize(
    ("tree", "labels"),
    [(ports(EXCLUSIVE, n=3), None), (ports(files("class/infiniband/mlx5_7", fw_ver=""), n=7), None), (NONE, {})],
    ids=["moved into pods", "unreadable", "perhaps built without"],
)
def test_ports_that_may_only_be_out_of_sight_are_unchecked(healthy, tree, labels):
    assert verdict(rack(healthy, read(tree), labels=labels), "rdma") == ("unchecked", [])


def test_no_adapter_passes_and_no_reading_does_not():
    for check in ("rdma", "rdma-errors"):
        assert [verdict(facts, check)[0] for facts in (rack(read(NONE)), racks.rack())] == ["passed", "unchecked"]


def test_a_missing_gpudirect_module_is_noted_if_peers_have_it(healthy):
    loaded = read(ports(files("module/nvidia_peermem", version="580.95.05")))
    assert [each[:2] for each in verdict(rack(loaded, healthy), "rdma")[1]] == [("info", "gpudirect")]


@pytest.mark.parametrize(
    ("before", "after", "result"),
    [
        ({"link_downed": 7}, {"link_downed": 7}, "passed"),
        ({"link_downed": 7}, {"link_downed": 8}, "failed"),
        ({"symbol_error": 7}, {"symbol_error": 8}, "passed"),
        ({"symbol_error": 7}, {"symbol_error": 90}, "failed"),
        ({"port_xmit_wait": 7}, {"port_xmit_wait": 9000}, "passed"),
        ({"link_downed": 255}, {"link_downed": 255}, "unchecked"),
        ({"link_downed": 7}, {"link_downed": 0}, "unchecked"),
        (*[dict.fromkeys(("link_downed", "symbol_error"), "N/A (no PMA)")] * 2, "unchecked"),
    ],
)
def test_fault_counters_are_judged_by_their_growth(before, after, result):
    outcome, found = verdict(rack(read(adapter(1, **before), adapter(1, **after)), nodes=1), "rdma-errors")
    assert (outcome, [each[:2] for each in found]) == (result, [("warning", "mlx5_1")] * (result == "failed"))


def test_efa_is_judged_by_its_own_counters():
    def efa(timeouts):
        own, links = adapter(0, layer="Unknown", name="rdmap16s27", rate=100)
        counters = files("devices/efa", retrans_timeout_events=timeouts)[0]
        place = {f"{sysfs.adapter_directory(0)}/infiniband/rdmap16s27/ports/1/hw_counters": "/sys/devices/efa"}
        return {name: text for name, text in own.items() if "/counters/" not in name} | counters, links | place

    results = [verdict(rack(read(efa(5), efa(later)), nodes=1), "rdma-errors")[0] for later in (5, 500)]
    assert results == ["passed", "failed"]


@pytest.mark.parametrize(
    ("tree", "count", "rate"),
    [
        (ports(adapter(8, **STORAGE), layer="Ethernet"), "passed", "passed"),
        (ports(adapter(3, "DOWN"), adapter(8, **STORAGE)), "failed", "passed"),
        (ports(*(adapter(n, **STORAGE) for n in range(8, 12)), state="DOWN"), "failed", "failed"),
        (ports(adapter(3, rate=200)), "passed", "failed"),
        (NONE, "failed", "failed"),
        (ports(EXCLUSIVE, n=3), "unchecked", "unchecked"),
    ],
)
def test_expectations_count_the_fabric_and_not_the_storage_ports(tree, count, rate):
    facts, wanted = rack(read(tree), nodes=1), [expectations.parse(e) for e in ("rdma-ports=8", "rdma-rate=400")]
    assert [verdict(facts, f"expectation {each}", expected=wanted)[0] for each in wanted] == [count, rate]


def roce(down=(), flags="0x1003", has_routes=False, n=8):
    """Rails whose interfaces have these flags while their port is down, and perhaps a default route while it is up."""
    trees, routes = [], ["Iface Destination Gateway Flags RefCnt Use Metric Mask"]
    for number in range(n):
        trees.append(adapter(number, "DOWN" if number in down else "ACTIVE", layer="Ethernet"))
        interface = f"{sysfs.adapter_directory(number)}/net/eth{number}"
        trees.append(files(interface, flags=flags if number in down else "0x1003"))
        if has_routes and number not in down:
            routes.append(f"eth{number} 00000000 0100000A 0003 0 0 0 00000000")
    return read(sysfs.merge(*trees, files("../proc/1/net", route="\n".join(routes))))


@pytest.mark.parametrize(("flags", "result", "blamed"), [("0x1002", "unchecked", []), ("0x1003", "failed", ["mlx5_3"])])
def test_a_roce_port_is_blamed_unless_it_is_switched_off(flags, result, blamed):
    outcome, findings = verdict(rack(roce(), roce([3], flags)), "rdma")
    assert (outcome, [device for _, device, _ in findings]) == (result, blamed)


@pytest.mark.parametrize(("rails", "down"), [(8, []), (8, [0]), (8, [0, 1, 2, 3, 4, 5]), (2, [1])])
def test_where_each_rail_has_a_default_route_only_those_that_are_down_are_blamed(rails, down):
    facts = rack(roce(has_routes=True, n=rails), roce(down, has_routes=True, n=rails))
    assert [device for _, device, _ in verdict(facts, "rdma")[1]] == [f"mlx5_{number}" for number in down]


@pytest.mark.parametrize(("growth", "findings"), [(1, 0), (60, 0), (5000, 1)])
def test_only_many_retries_for_an_unready_peer_are_noted_and_the_cable_is_not_blamed(healthy, growth, findings):
    facts = rack(healthy)
    racks.report(facts).rdma.ports[0].errors["rnr_nak_retry_err"] = wire.Counter(9000, growth, 60)
    remedies = [each.remedy for each in racks.audited(facts).findings if each.code == "rdma"]
    assert ["stalled rank" in remedy for remedy in remedies] == [True] * findings
