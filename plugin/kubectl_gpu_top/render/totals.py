"""The line that sums a table up. It counts what is unknown apart, and a card once however many share it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import TYPE_CHECKING

from kubectl_gpu_top.core.attribution import model, node_status
from kubectl_gpu_top.core.text import plural
from kubectl_gpu_top.render import text

if TYPE_CHECKING:
    from kubectl_gpu_top.core.answers import summaries

_STATES = ("allocated", "free", "unavailable", "lost", "unknown")


def sum_up_cards(view: model.View) -> str:
    cards = [gpu for gpu in view.gpus if gpu.kind == "card"]
    uncounted = {name for name, node in view.by_node.items() if _may_have_more_cards(node)}
    nodes = uncounted | {card.node for card in cards}
    parts = _card_counts(Counter(card.state for card in cards), len(nodes), len(uncounted))
    parts += _counts({"faulty": sum(bool(card.serious_faults) for card in cards)})
    if busy := [card.utilization_percent for card in cards if card.utilization_percent is not None]:
        scope = f" on the {plural(len(busy), 'card')} measured" if len(busy) < len(cards) else ""
        parts.append(f"mean utilisation {text.percent(fmean(busy))}{scope}")
    return "; ".join(parts)


def _may_have_more_cards(node: model.JoinedNode) -> bool:
    """Tells whether the node may have cards that its list of devices lacks."""
    if not any(gpu.kind == "card" for gpu in node.gpus):
        return bool(node.gpus) or not node_status.is_complete(node.status)
    # Without a probe, slices and replicas don't tell how many cards are behind them.
    return node.status.read_by_exec or any(gpu.kind != "card" and gpu.resource and gpu.id is None for gpu in node.gpus)


def sum_up_nodes(nodes: list["summaries.NodeUse"]) -> str:
    states: Counter[str] = Counter()
    for node in nodes:
        known = {state: getattr(node, state) or 0 for state in ("allocated", "free", "unavailable")}
        states.update(known, unknown=max(0, (node.gpus or 0) - sum(known.values())))
    parts = _card_counts(states, len(nodes), sum(node.gpus is None for node in nodes))
    parts += _counts({"faulty": sum(node.faulty or 0 for node in nodes)})
    if cordoned := sum(node.cordoned for node in nodes):
        parts.append(f"{plural(cordoned, 'node')} cordoned")
    return "; ".join(parts)


def _card_counts(counts: Counter[str], nodes: int, uncounted: int) -> list[str]:
    """Counts the cards by state. `uncounted` is the number of nodes that may have more."""
    if uncounted and not counts.total():
        return [f"an unknown number of cards on {plural(nodes, 'node')}"]
    head = f"{'at least ' if uncounted else ''}{plural(counts.total(), 'card')} on {plural(nodes, 'node')}"
    parts = [": ".join([head, *_counts({state: counts[state] for state in _STATES})])]
    return parts + ([f"{plural(uncounted, 'node')} not fully counted"] if uncounted else [])


def sum_up_pods(pods: list["summaries.PodUse"]) -> str:
    units = {"whole GPU": "gpus", "slice": "slices", "replica": "replicas"}
    counts = {noun: sum(getattr(pod, key) for pod in pods) for noun, key in units.items()}
    held = ", ".join(plural(count, noun) for noun, count in counts.items() if count)
    head = f"{plural(len(pods), 'pod')} on {plural(len({pod.node for pod in pods}), 'node')}"
    head += f", holding {held}" if held else ""
    return "; ".join([head, *_memory_used(pod.memory_used_bytes for pod in pods)])


def sum_up_processes(processes: list["summaries.ProcessUse"]) -> str:
    """Counts each process once, although it has a row for each device that it uses."""

    def count(*relations: str) -> int:
        return len({(use.node, use.pid) for use in processes if not relations or use.relation in relations})

    devices = plural(len({(use.node, use.uuid, use.device) for use in processes}), "device")
    parts = [f"{count():,} process{'' if count() == 1 else 'es'} on {devices}"]
    parts += _counts({"without a grant": count(*model.FOREIGN), "not traced": count("unknown")})
    return "; ".join(parts + _memory_used(use.memory_used_bytes for use in processes))


def tally(noun: str, values: Iterable[str], order: Iterable[str] = ()) -> str:
    """Counts the values, such as `5 jobs: 1 stalled, 4 working`. Those in `order` come first."""
    counts = Counter(dict.fromkeys(order, 0))
    counts.update(values)
    return ": ".join([plural(counts.total(), noun), *_counts(counts)])


def _counts(counts: Mapping[str, int]) -> list[str]:
    """Lists the counts that are not zero. Beside something unknown, a zero would claim too much."""
    listed = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    return [listed] if listed else []


def _memory_used(values: Iterable[int | None]) -> list[str]:
    """Adds memory up, and says `at least` if a part is unknown. It says nothing if the known part is nothing."""
    readings = list(values)
    known = [value for value in readings if value is not None]
    at_least = "at least " if len(known) < len(readings) else ""
    return [f"{at_least}{sum(known) / 2**30:,.1f} GiB used"] if any(known) or (known and not at_least) else []
