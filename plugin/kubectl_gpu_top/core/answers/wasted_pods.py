"""Decides which names `waste -o name` prints, since a script may delete whatever it is handed."""

from collections import Counter
from collections.abc import Callable, Iterable

from kubectl_gpu_top.core.answers import waste


def only_waste(rows: list[waste.Row], holders: Iterable[tuple[str, str]]) -> Callable[[waste.Row | waste.Total], bool]:
    """Returns a test that passes a pod's row if all its devices are wasted, and a group that has measured waste.

    A server that has had requests never passes, and neither does its group.
    `holders` has the namespace and the pod of every held device, whether it works or not.
    """
    wasted = Counter((row.namespace, row.pod) for row in rows if row.may_be_ended)
    spared = Counter(holders) - wasted

    def is_waste(entry: waste.Row | waste.Total) -> bool:
        if isinstance(entry, waste.Total):
            return entry.holdings > 0 and not entry.have_served
        return (entry.namespace, entry.pod) not in spared

    return is_waste
