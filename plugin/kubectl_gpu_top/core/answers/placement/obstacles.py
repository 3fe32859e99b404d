"""Names the test that left a pod no node, in a sentence with figures, and what would help."""

import difflib
import itertools
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers.placement import candidate_nodes, node_counts, node_filter, pod_requests
from kubectl_gpu_top.core.answers.placement.node_counts import Nodes
from kubectl_gpu_top.core.facts import needs, resources, selectors, vendors

Reason = Literal["no-such-resource", "selector", "taint", "no-free-gpu", "fragmented", "cpu-or-memory", "other"]
_FEW = 3
_MAX_LABEL_VALUE = 63  # a node can have no longer one, but an affinity may ask for any
_MAX_COMPARED = 50  # label values among which the nearest is looked for
# Taints that tell of a node's state. To tolerate one is no remedy.
_OF_A_STATE = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cilium.io/",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/",
)
_SIGNS = {"in": "=", "notin": "!=", "<": "<", ">": ">"}


class Obstacle(NamedTuple):
    reason: Reason
    message: str
    remedy: str  # apart from ending other pods


def of(found: candidate_nodes.Candidates) -> Obstacle:
    if not found.offering:
        return _not_offered(found)
    if not found.selected:
        return _not_selected(found)
    if not found.allowed:
        return _all_barred(found)
    return _no_room(found) if found.with_gpus else _outgrown(found) or _no_gpus(found)


def _large_enough(found: candidate_nodes.Candidates, wanted: list[pod_requests.Request], among: Nodes) -> Nodes:
    """Those that may hold it when they are empty."""
    for ask in wanted:
        level = found.levels[ask.key]
        among = level.total.at_least(ask.amount, among) | among & level.unknown & ~level.total.at_least(1, among)
    return among


def _outgrown(found: candidate_nodes.Candidates) -> Obstacle | None:
    """Free GPUs would not help a pod that no node has the CPUs or the memory for."""
    among = _large_enough(found, found.demand.gpus, found.allowed)
    for ask in found.demand.asks if among else ():
        if (name := ask.key.name) in ("cpu", "memory") and not _large_enough(found, [ask], among):
            most = amount(name, found.levels[ask.key].total.most(among)[0])
            message = f"wants {wanted(ask)}; even empty, no node where it may run has more than {most}"
            remedy = f"Request less than {most} {name}, or add a larger node."
            return Obstacle("cpu-or-memory", f"{message}; nor are its GPUs free now", remedy)
    return None


def names(found: candidate_nodes.Candidates, nodes: Nodes) -> str:
    first = [found.stock.names[place] for place in itertools.islice(node_counts.places(nodes), _FEW)]
    more = nodes.bit_count() - len(first)
    return ", ".join(first) + (f" and {more} more" if more else "")


def amount(name: str, number: int, rounded: Callable[[float], int] = math.floor) -> str:
    """As a manifest would have it. What there is rounds down and what is needed up, so that a remedy works."""
    if name == "cpu":
        return f"{number / 1000:.3f}".rstrip("0").rstrip(".")
    if "/" in name or name == "pods" or not number:
        return str(number)
    size, unit = next((size, unit) for size, unit in ((1 << 30, "Gi"), (1 << 20, "Mi"), (1, "")) if number >= size)
    return f"{rounded(100 * number / size) / 100:.2f}".rstrip("0").rstrip(".") + unit


def wanted(ask: pod_requests.Request) -> str:
    if ask.key.kind == "cards":
        cards = "a card" if ask.amount == 1 else f"{ask.amount} cards"
        return f"{f'{ask.part}%' if ask.part > 1 else 'a share'} of {cards}" if ask.part else cards
    return f"{ask.amount if ask.is_gpu else amount(ask.key.name, ask.amount, math.ceil)} {ask.key.name}"


def _count(nodes: Nodes) -> str:
    return "1 node" if nodes.bit_count() == 1 else f"{nodes.bit_count()} nodes"


def _other(found: candidate_nodes.Candidates) -> str:
    return "" if found.considered == found.access.everywhere else "other "


def _not_offered(found: candidate_nodes.Candidates) -> Obstacle:
    missing = next((a for a in found.demand.asks if not found.levels[a.key].offered & found.considered), None)
    if missing is None:
        both = " and ".join(a.key.name for a in found.demand.asks if a.is_gpu or "/" in a.key.name)
        return Obstacle("no-such-resource", f"no one node offers {both}", "Ask for what one node has.")
    name, other = missing.key.name, _other(found)
    if missing.key.kind == "claim":
        message = f"wants {wanted(missing)}, and no {other}node publishes a device that the claim selects"
        return Obstacle("no-such-resource", message, "Check the claim's class and selectors, and the DRA driver.")
    message = f"wants {wanted(missing)}, which no {other}{'' if missing.is_gpu else 'GPU '}node offers"
    offered = sorted(each for each in found.stock.offering if "/" in each and each != name)
    gpus = [each for each in offered if missing.is_gpu and found.stock.cluster.is_gpu(each)]
    is_spelled_right = name in found.stock.offering or any(name == each.resource for each in vendors.ALL.values())
    known = offered or [each.resource for each in vendors.ALL.values()]
    is_a_pseudonym = found.stock.cluster.snapshot.redaction and not resources.classify(name)
    near = [] if is_spelled_right or is_a_pseudonym else difflib.get_close_matches(name.lower(), known, 1, 0.8)
    if near and (resources.classify(near[0]) == resources.classify(name) or not resources.classify(name)):
        return Obstacle("no-such-resource", f"{message}; the nearest is {near[0]}", f"Ask for {near[0]}.")
    remedy = "Add a node that has it, or check its device plugin" + (", or ask for one of those." if gpus else ".")
    return Obstacle("no-such-resource", message + (f"; there are {', '.join(gpus[:6])}" if gpus else ""), remedy)


def _spelled(term: selectors.Term) -> str:
    if term.operator not in _SIGNS:
        return term.key if term.operator == "exists" else f"!{term.key}"
    values = [value[:_MAX_LABEL_VALUE] + ("..." if value[_MAX_LABEL_VALUE:] else "") for value in term.values[:6]]
    if len(values) == 1:
        return f"{term.key}{_SIGNS[term.operator]}{values[0]}"
    return f"{term.key} {term.operator} ({','.join(values)}{',...' if term.values[6:] else ''})"


def _not_selected(found: candidate_nodes.Candidates) -> Obstacle:
    """The selector may be right, and name a node whose device plugin is gone."""
    obstacle = _mismatch(found)
    selected = found.access.selected(found.pod.spec)
    if not (matching := selected & found.considered):
        return obstacle._replace(message=f"its selector ties it to {names(found, selected)}") if selected else obstacle
    lacked = next(a.key.name for a in found.demand.asks if matching & ~found.levels[a.key].offered)
    node = found.stock.names[next(node_counts.places(matching))]
    message = f"{obstacle.message}; it matches {names(found, matching)}, without {lacked}"
    describe = shell.command("kubectl describe node {}", node)
    remedy = f"Check what {node} offers, and its device plugin ({describe}), or correct the selector."
    return Obstacle("selector", message, remedy)


def _mismatch(found: candidate_nodes.Candidates) -> Obstacle:
    options = node_filter.alternatives(found.pod.spec)
    remedy = "Correct its nodeSelector or its node affinity, or label a node."
    name = found.demand.asks[0].key.name
    count, other = found.offering.bit_count(), _other(found)
    have = f"none of the {count} {other}nodes with {name} matches"
    have = have if count > 1 else f"the one {other}node with {name} doesn't match"
    if len(options) != 1:
        listed = " or ".join(",".join(map(_spelled, terms)) for terms in options[:_FEW])
        return Obstacle("selector", f"{have} {listed or 'its empty node affinity'}", remedy)
    alone = next((term for term in options[0] if not found.access.matching(term) & found.offering), None)
    if alone is None:
        return Obstacle("selector", f"{have} all of {','.join(map(_spelled, options[0]))}", remedy)
    known = itertools.islice(found.access.values(alone.key).items(), _MAX_COMPARED)
    values = [value for value, places in known if any(found.offering >> place & 1 for place in places[:_MAX_COMPARED])]
    if len(values) > _FEW and alone.values:
        values.sort(key=lambda value: -len(set(value) & set(alone.values[0])))
    hint = (
        f"; the label's values are {', '.join(values[:_FEW])}{' and others' if values[_FEW:] else ''}" if values else ""
    )
    return Obstacle("selector", f"{have} {_spelled(alone)}{hint}", remedy)


def _all_barred(found: candidate_nodes.Candidates) -> Obstacle:
    roomy, ask = found.having(found.demand.asks, found.selected), found.demand.asks[0]
    large = _large_enough(found, found.demand.asks, found.selected)
    message, remedy = _barred(found, roomy or large or found.selected)
    which = "; its selector matches" if found.selected != found.offering else ", which is on"
    nodes = f"{_count(found.selected)}, all closed to it" if found.selected.bit_count() > 1 else "one node"
    full = "" if roomy else "; nor is there room for it now" if large else "; nor would it fit an empty one"
    return Obstacle("taint", f"wants {wanted(ask)}{which} {nodes}: {message}{full}", remedy)


def _barred(found: candidate_nodes.Candidates, nodes: Nodes) -> tuple[str, str]:
    """What keeps it off the first of these nodes, and the remedy."""
    place = next(node_counts.places(nodes))
    node, taints = found.stock.names[place], found.access.barring(found.pod.spec, place)
    keys, states, steps = {key for key, _, _ in taints}, [], []
    describe, uncordon = shell.command("kubectl describe node {}", node), shell.command("kubectl uncordon {}", node)
    if keys & {needs.NOT_READY, needs.UNREACHABLE}:
        states, steps = ["is not Ready"], [f"bring {node} back ({describe})"]
    if node_filter.CORDON in keys:
        states, steps = [*states, "is cordoned"], [*steps, f"run {uncordon} when its maintenance is over"]
    own = [each for each in taints if each[0] not in (node_filter.CORDON, needs.NOT_READY, needs.UNREACHABLE)]
    if listed := ", ".join(f"{key}{value and '='}{value}:{effect}" for key, value, effect in own):
        states.append(f"has the taint{'s' if own[1:] else ''} {listed}, which it doesn't tolerate")
        is_a_condition = all(key.startswith(_OF_A_STATE) for key, _, _ in own)
        steps.append(f"see {describe}" if is_a_condition else f"add a toleration for {listed}, or remove the taint")
    remedy = ", and ".join(steps)
    return f"{node} {' and '.join(states)}", f"{remedy[0].upper()}{remedy[1:]}."


def _elsewhere(found: candidate_nodes.Candidates, obstacle: Obstacle) -> Obstacle:
    """Adds the room that it is kept from."""
    roomy = found.having(found.demand.asks, found.offering & ~found.allowed)
    if barred := roomy & found.selected:
        why, remedy = _barred(found, barred)
        return Obstacle(obstacle.reason, f"{obstacle.message}; {why}, but has room", remedy)
    if roomy:
        return obstacle._replace(message=f"{obstacle.message}; its selector rules out {_count(roomy)} with room")
    return obstacle


def _no_gpus(found: candidate_nodes.Candidates) -> Obstacle:
    among, gpus = found.allowed, found.demand.gpus
    ask = next(each for count, each in enumerate(gpus, 1) if not found.having(gpus[:count], among))
    level, where = found.levels[ask.key], " where it may run" if among != found.offering else ""
    (most, _), free, (largest, _) = level.free.most(among), level.free.sum(among), level.total.most(among)
    wants = f"wants {wanted(ask)}{' on one node' if ask.amount > 1 else ''}"
    obstacle = Obstacle("no-free-gpu", "", "Add a node.")
    if ask.key.kind == "card-memory":
        message = f"wants {wanted(ask)} on one card; no card{where} has more than {most} left"
        obstacle = obstacle._replace(remedy=f"Ask for at most {most}.") if most else obstacle
    elif not largest:
        message = f"{wants}; none is healthy on {names(found, among)}"
        obstacle = obstacle._replace(remedy="Check the cards and their device plugin: kubectl gpu-top audit.")
    elif free >= ask.amount:
        message = f"{wants}; {free} are free{where}, but no node has more than {most}"
        obstacle = Obstacle("fragmented", "", f"Ask for at most {most} in each pod.")
    else:
        message = f"{wants}; {free or 'none'} of {level.total.sum(among)} {'are' if free > 1 else 'is'} free{where}"
        message += ", and no shared card has that much left" if ask.part else ""
    if 0 < largest < ask.amount:
        message += f"; even empty, the largest has {largest}"
        obstacle = obstacle._replace(remedy=f"Ask for at most {largest} in each pod, or add a larger node.")
        if free < ask.amount and found.having(found.demand.asks, found.selected):  # only a taint is in its way
            obstacle = obstacle._replace(reason="taint")
    return _elsewhere(found, obstacle._replace(message=message))


def _no_room(found: candidate_nodes.Candidates) -> Obstacle:
    among = found.with_gpus
    for ask in found.demand.asks:
        if not (enough := found.having([ask], among)):
            break
        among = enough
    name, level = ask.key.name, found.levels[ask.key]
    most, best = level.free.most(among)
    node = found.stock.names[place := next(node_counts.places(best))]
    where = f"{node}, which has the GPUs free," if among == 1 << place else f"of the {_count(among)} with the GPUs free"
    if name == "pods":
        full = f"runs its limit of {level.total.at(place)} pods"
        message = f"{where} {full}" if among == 1 << place else f"{where}, each is full: {node} {full}"
        return _elsewhere(found, Obstacle("cpu-or-memory", message, "Raise the kubelet's maxPods."))
    left = f"{amount(name, most)} of {amount(name, level.total.at(place))} left"
    message = f"{where} has {left}" if among == 1 << place else f"{where}, {node} has the most: {left}"
    reason: Reason = (
        "cpu-or-memory" if name.startswith(("cpu", "memory", "hugepages-")) and "/" not in name else "other"
    )
    remedy = f"Request at most {amount(name, most)} {name}." if most else f"Add a node, or request no {name}."
    return _elsewhere(found, Obstacle(reason, f"wants {wanted(ask)}; {message}", remedy))
