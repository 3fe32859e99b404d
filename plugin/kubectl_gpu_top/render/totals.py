"""The line that sums a table up. What is unknown is counted apart, and a card once however many share it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import TYPE_CHECKING

from kubectl_gpu_top.core.attribution import model, node_status
from kubectl_gpu_top.render import text

if TYPE_CHECKING:
    from kubectl_gpu_top.core.answers import summaries

_STATES = ("allocated", "free", "unavailable", "lost", "unknown")


def sum_up_cards(view: model.View) -> str:
    cards = [gpu for gpu in view.gpus if gpu.kind == "card"]
    listed = {card.node for card in cards}
    # Without a probe, slices and replicas don't tell how many cards are behind them.
    uncounted = {gpu.node for gpu in view.gpus if gpu.kind != "card" and gpu.resource and gpu.id is None}
    uncounted |= {gpu.node for gpu in view.gpus if gpu.node not in listed}
    uncounted |= {node.name for node in view.nodes if node.name not in listed and not node_status.is_complete(node)}
    uncounted |= {node.name for node in view.nodes if node.name in listed and node.code == "exec"}
    parts = _cards(Counter(card.state for card in cards), len(listed | uncounted), len(uncounted))
    parts += _counts({"faulty": sum(bool(card.serious_faults) for card in cards)})
    if busy := [card.utilization_percent for card in cards if card.utilization_percent is not None]:
        scope = f" of the {len(busy):,} measured" if len(busy) < len(cards) else ""
        parts.append(f"mean use {text.percent(fmean(busy))}{scope}")
    return "; ".join(parts)


def sum_up_nodes(nodes: list["summaries.NodeUse"]) -> str:
    states = {state: sum(getattr(node, state) or 0 for node in nodes) for state in _STATES[:3]}
    known = [(node.allocated or 0) + (node.free or 0) + (node.unavailable or 0) for node in nodes]
    states["unknown"] = sum(max(0, (node.gpus or 0) - count) for node, count in zip(nodes, known, strict=True))
    parts = _cards(states, len(nodes), sum(node.gpus is None for node in nodes))
    parts += _counts({"faulty": sum(node.faulty or 0 for node in nodes)})
    if cordoned := sum(node.cordoned for node in nodes):
        parts.append(f"{text.plural(cordoned, 'node')} cordoned")
    return "; ".join(parts)


def _cards(states: Mapping[model.State, int] | Mapping[str, int], nodes: int, uncounted: int) -> list[str]:
    counts = {str(state): count for state, count in states.items()}
    if uncounted and not sum(counts.values()):
        return [f"an unknown number of cards on {text.plural(nodes, 'node')}"]
    head = (
        f"{'at least ' if uncounted else ''}{text.plural(sum(counts.values()), 'card')} on {text.plural(nodes, 'node')}"
    )
    parts = [": ".join([head, *_counts({state: counts.get(state, 0) for state in _STATES})])]
    return parts + ([f"{text.plural(uncounted, 'node')} not fully counted"] if uncounted else [])


def sum_up_pods(pods: list["summaries.PodUse"]) -> str:
    units = {"whole GPU": "gpus", "slice": "slices", "replica": "replicas"}
    counts = {noun: sum(getattr(pod, key) for pod in pods) for noun, key in units.items()}
    held = ", ".join(text.plural(count, noun) for noun, count in counts.items() if count)
    head = f"{text.plural(len(pods), 'pod')} on {text.plural(len({pod.node for pod in pods}), 'node')}"
    return "; ".join([head + (f", holding {held}" if held else ""), *_memory(pod.memory_used_bytes for pod in pods)])


def sum_up_processes(processes: list["summaries.ProcessUse"]) -> str:
    """A process has a row for each device that it uses."""

    def count(*relations: str) -> int:
        return len({(each.node, each.pid) for each in processes if not relations or each.relation in relations})

    devices = text.plural(len({(each.node, each.uuid, each.device) for each in processes}), "device")
    parts = [f"{count():,} process{'' if count() == 1 else 'es'} on {devices}"]
    parts += _counts({"without a grant": count(*model.FOREIGN), "not traced": count("unknown")})
    return "; ".join(parts + _memory(each.memory_used_bytes for each in processes))


def tally(noun: str, values: Iterable[str], order: Iterable[str] = ()) -> str:
    counts = Counter(dict.fromkeys(order, 0))
    counts.update(values)
    return ": ".join([text.plural(counts.total(), noun), *_counts(counts)])


def _counts(counts: Mapping[str, int]) -> list[str]:
    """A count of nothing is left out: beside something unknown, it would be a claim."""
    some = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    return [some] if some else []


def _memory(values: Iterable[int | None]) -> list[str]:
    every = list(values)
    known = [each for each in every if each is not None]
    at_least = "at least " if len(known) < len(every) else ""
    return [f"{at_least}{sum(known) / 2**30:,.1f} GiB used"] if any(known) or (known and not at_least) else []
