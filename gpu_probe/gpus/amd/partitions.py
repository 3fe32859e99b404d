"""Describes the compute partitions of MI300 cards as slices."""

from gpu_probe import host, wire
from gpu_probe.gpus.amd import kfd
from gpu_probe.gpus.drm import cards

_COUNTS = {"SPX": 1, "DPX": 2, "TPX": 3, "QPX": 4}  # CPX has one for each die, and models differ in those


def platform_names(node: host.Host) -> dict[str, list[str]]:
    """The names of every partition but a card's first, by render node. Seven exist per card, whether used or not."""
    found = {}
    for directory in host.list_directory(node.path("/sys/devices/platform")):
        if directory.name.startswith("amdgpu_xcp"):
            nodes = [each.name for each in cards.nodes_in(directory / "drm")]
            found.update({name: [directory.name.replace(".", "_"), *nodes] for name in nodes})
    return found


def count(card: cards.Card, found: list[cards.Card], agents: dict[str, list[kfd.Agent]]) -> int:
    """How many parts a card has. The kernel can run out of DRM numbers before the last card has all of its own."""
    own, mode = len(agents.get(card.address, ())), _mode(card)
    if not own or mode != "CPX":
        return own and max(own, _COUNTS.get(mode or "", 0))
    alike = (each for each in found if each.device_id == card.device_id and _mode(each) == mode)
    return max(len(agents.get(each.address, ())) for each in alike)


def describe(
    card: cards.Card, parent: wire.Device, agent: kfd.Agent, parts: int, names: dict[str, list[str]]
) -> wire.Device:
    modes = (_mode(card), host.read_text(card.directory / "current_memory_partition"))
    memory = agent.memory_bytes
    if memory and parent.memory_total_bytes:  # partitions that share a memory bank may each report all of it
        memory = min(memory, parent.memory_total_bytes // parts)
    return wire.Device(
        id=f"{parent.id}/p{agent.partition}",
        vendor=parent.vendor,
        index=agent.partition,
        parent_id=parent.id,
        model=parent.model,
        aliases=names.get(agent.render_node, [agent.render_node]) if agent.partition else [card.address, *card.nodes],
        driver=parent.driver,
        driver_version=parent.driver_version,
        memory_total_bytes=memory,
        profile="/".join(filter(None, modes)) or None,
        fraction=1 / parts,
    )


def _mode(card: cards.Card) -> str | None:
    return host.read_text(card.directory / "current_compute_partition")
