"""Racks of like nodes, into which a test plants a fault."""

from gpu_probe import wire
from kubectl_gpu_top.core.answers import audit
from kubectl_gpu_top.core.facts import cluster
from tests.core import build
from tests.core.clusters import uuid


def rack(nodes=4, cards=8, labels=None):
    """Nodes node-0 and up. The pod ml/train-N holds card 0 of each."""
    reports, pods, objects = {}, [], []
    for number in range(nodes):
        name, key = f"node-{number}", f"ml/train-{number}"
        devices = [
            build.card(uuid("GPU", number, n), n, pci_address=f"0000:{n + 1}8:00.0", serial=f"165{number:06}{n:04}")
            for n in range(cards)
        ]
        readings = [build.reading(devices[0].id, build.process(key, busy=90), busy=90)]
        reports[name] = build.report(devices, readings, [build.holding(key, devices[0].id)], [d.id for d in devices])
        reports[name].pci = [wire.PciDevice(each.pci_address, "nvidia", "2330", "nvidia") for each in devices]
        pods.append(build.pod(key, {build.GPU: "1"}, name))
        objects.append(build.node(name, {build.GPU: str(cards)}, labels={"pool": "a"} if labels is None else labels))
    return build.facts(reports, pods, objects)


def report(facts, node=0):
    return facts.probes[f"node-{node}"].report


def remove_cards(facts, node, count):
    """As if they had left the bus before the node booted."""
    own, status = report(facts, node), facts.nodes[node].status
    del own.devices[-count:], own.pci[-count:], own.sample.readings[-count:]
    own.allocatable = [wire.DeviceIds(build.GPU, len(own.devices), {each.id: 1 for each in own.devices})]
    status.capacity[build.GPU] = status.allocatable[build.GPU] = str(len(own.devices))


def audited(facts, **options):
    return audit.run(cluster.Cluster(facts), **options)


def serious(result):
    return [(each.code, each.severity, each.node, each.device) for each in result.findings if each.severity != "info"]


def results(result, check):
    return [each.result for each in result.checks if each.check == check]
