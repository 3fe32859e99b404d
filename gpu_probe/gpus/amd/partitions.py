"""Describes the compute partitions of MI300 cards as slices."""

from gpu_probe import host, wire
from gpu_probe.gpus.amd import kfd
from gpu_probe.gpus.drm import cards

_COUNTS = {"SPX": 1, "DPX": 2, "TPX": 3, "QPX": 4}  # CPX has one for each die, and models differ in those.


def platform_names(node: host.Host) -> dict[str, list[str]]:
    """Returns the names of every partition but a card's first, by render node. A card has seven, used or not."""
    names = {}
    for directory in host.list_directory(node.path("/sys/devices/platform")):
        if directory.name.startswith("amdgpu_xcp"):
            nodes = [entry.name for entry in cards.nodes_in(directory / "drm")]
            names.update({name: [directory.name.replace(".", "_"), *nodes] for name in nodes})
    return names


def count(card: cards.DrmCard, all_cards: list[cards.DrmCard], agents: dict[str, list[kfd.Agent]]) -> int:
    """Returns how many partitions a card has. The kernel can run out of DRM numbers before it has listed them all."""
    listed, mode = len(agents.get(card.address, ())), _mode(card)
    if not listed or mode != "CPX":
        return listed and max(listed, _COUNTS.get(mode or "", 0))
    alike = (other for other in all_cards if other.device_id == card.device_id and _mode(other) == mode)
    return max(len(agents.get(other.address, ())) for other in alike)


def describe(
    card: cards.DrmCard, parent: wire.Device, agent: kfd.Agent, parts: int, names: dict[str, list[str]]
) -> wire.Device:
    """Returns the device that stands for one of a card's `parts` partitions."""
    modes = (_mode(card), host.read_text(card.directory / "current_memory_partition"))
    memory = agent.memory_bytes
    if memory and parent.memory_total_bytes:  # Partitions that share a memory bank may each report all of it.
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


def _mode(card: cards.DrmCard) -> str | None:
    return host.read_text(card.directory / "current_compute_partition")
