"""Shortens what a scheduler, a queue or an autoscaler says, by leaving out the clauses that matter least.

Such a message has a clause for each pool, flavor or group of nodes, and the one about the GPUs may be the last.
"""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from kubectl_gpu_top.core.facts import objects

_POOL_LABEL = "karpenter.sh/nodepool"
_OPENING = re.compile(r"(?:\w+: )?(?:Failed to schedule pod, |[^:;]{1,100}: (?=\d))?")
# After a comma, the scheduler starts a clause with a count of nodes, and Kueue with one of a few words.
_BETWEEN_CLAUSES = re.compile(r"[;.] |, (?=\d+ (?!more )[A-Za-z]|insufficient |flavor |untolerated )")
_WITHIN_A_CLAUSE = re.compile(r", |(?<= is forbidden): | (?=\(no )")
_LEFT_OUT = re.compile(r" \[(\d{1,9}) clauses? left out\]$")
_ROOM_FOR_COUNT = 30
_NAME = re.compile(r"[\w.-]+")
_DECIDES = re.compile(r"exceed limits|limit reached|size reached|(?:exceeded|failed) quota|requested: ")
# These turn a pool or a node down for what it is, which they do to most of those that have no GPU.
_RULES_OUT = re.compile(r"taint|incompatible with|no instance type|node affinity/selector")
_REPEATS_THE_REQUEST = re.compile(r"\w=\{[^{}]*\}| (?:Not)?In \[| Exists\b")
_GPU = re.compile(r"gpu|nvidia|amd\.com|gaudi", re.IGNORECASE)


class _Kept(NamedTuple):
    text: str
    left_out: int  # It counts clauses.


def pools(gpu_nodes: Iterable[objects.Node]) -> frozenset[str]:
    """Returns the names that Karpenter's messages have for the pools of these nodes."""
    return frozenset(filter(None, (node.metadata.labels.get(_POOL_LABEL) for node in gpu_nodes)))


def places(gpu_nodes: list[objects.Node]) -> frozenset[str]:
    return pools(gpu_nodes).union(node.metadata.name for node in gpu_nodes)


def shorten(message: str, room: int, gpu_places: frozenset[str] = frozenset()) -> str:
    """Returns the message, or else as many of its clauses as fit, with the number of those that were left out.

    Clauses that name one of `gpu_places`, which are the pools and the nodes that have GPUs, come first.
    """
    return message if len(message) <= room else _shorten(message, room, gpu_places)


@functools.lru_cache(maxsize=64)  # Replicas get the same message.
def _shorten(message: str, room: int, gpu_places: frozenset[str]) -> str:
    message, left_out = " ".join(message.split()), 0
    if earlier := _LEFT_OUT.search(message):
        message, left_out = message[: earlier.start()], int(earlier[1])
    opening = match[0] if (match := _OPENING.match(message[: room // 3])) else ""
    room -= len(opening) + _ROOM_FOR_COUNT
    clauses = _BETWEEN_CLAUSES.split(message.removeprefix(opening))
    if not earlier:  # An earlier pass has put them in order, and may have known more of the cluster.
        clauses.sort(key=lambda clause: _rank(clause, gpu_places))
    share = room if len(clauses) == 1 else room * 2 // 3
    kept = _fill([_shorten_clause(clause, share) for clause in clauses], room, "; ")
    left_out += kept.left_out
    count = f" [{left_out} {'clause' if left_out == 1 else 'clauses'} left out]" if left_out else ""
    return opening + kept.text + count


def _rank(clause: str, gpu_places: frozenset[str]) -> tuple[bool, ...]:
    """Returns a key by which the clauses that matter most come first."""
    own_words = _REPEATS_THE_REQUEST.sub("", clause)
    names_no_gpu_place = gpu_places.isdisjoint(_NAME.findall(clause))
    return names_no_gpu_place, not _DECIDES.search(clause), bool(_RULES_OUT.search(clause)), not _GPU.search(own_words)


def _shorten_clause(clause: str, room: int) -> _Kept:
    """Makes one clause fit. The parts that only repeat what the pod asks for go first."""
    if len(clause) <= room:
        return _Kept(clause, 0)
    parts = _WITHIN_A_CLAUSE.split(clause)
    telling = [part for part in parts if not _REPEATS_THE_REQUEST.search(part)] or parts
    telling.sort(key=lambda part: not _DECIDES.search(part))
    kept = _fill([_Kept(_both_ends(part, room), 0) for part in telling], room, ", ")
    return _Kept(kept.text, kept.left_out + len(parts) - len(telling))


def _both_ends(text: str, room: int) -> str:
    """Bounds text that has no clauses to choose from."""
    half = (room - 3) // 2
    return text if len(text) <= room else f"{text[:half]}...{text[-half:]}"


def _fill(best_first: list[_Kept], room: int, separator: str) -> _Kept:
    """Joins the clauses up to the first that doesn't fit, so that none is shown in place of a better one."""
    texts, left_out = [], 0
    for clause in best_first:
        room -= len(clause.text)
        if room >= 0:
            texts.append(clause.text)
        left_out += clause.left_out + (room < 0)
        room -= len(separator)
    return _Kept(separator.join(texts), left_out)
