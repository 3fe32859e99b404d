"""What Tab offers from the cluster, or from the file that --from names, as `shell_complete` callbacks.

A shell is frozen while it waits, so there is a short deadline, and whatever goes wrong just means no offer.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers import names
from kubectl_gpu_top.core.facts.cluster import natural

if TYPE_CHECKING:
    from kubectl_gpu_top.collect import lookup

DEADLINE_SECONDS = 2.0
Typed = dict[str, Any]  # the flags and arguments so far
Callback = Callable[[click.Context, click.Parameter, str], list[str]]


def _callback(find: Callable[[Typed, str], Iterable[str]]) -> Callback:
    def complete(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
        found: set[str] = set()

        def gather() -> None:
            with contextlib.suppress(Exception):  # running the command will say what is wrong
                for each in find(ctx.params, incomplete):
                    found.add(each)

        worker = threading.Thread(target=gather, daemon=True)
        with _silence():
            worker.start()
            worker.join(DEADLINE_SECONDS)
        # Some completion scripts expand what they are offered, and others put it on the command line unquoted.
        offers = (word for word in found.copy() if word.startswith(incomplete) and shell.is_plain(word))
        return sorted(offers, key=natural)

    return complete


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """By descriptor, as a credential plugin inherits it and would write into the line that is being typed."""
    before = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(before, 2)
        os.close(before)


def _source(typed: Typed) -> "lookup.Source":
    from kubectl_gpu_top.collect import lookup
    from kubectl_gpu_top.files import snapshots
    from kubectl_gpu_top.kube import kubeconfig

    if typed.get("local") or typed.get("from_file") == "-":
        raise LookupError("there is nothing to ask")
    if typed.get("demo") or typed.get("from_file"):
        return lookup.Stored(snapshots.demo() if typed.get("demo") else snapshots.load(typed["from_file"]))
    given = {name: typed[name] for name in ("kubeconfig", "context", "as_user", "as_group") if typed.get(name)}
    connection = kubeconfig.Connection(**given, request_timeout=DEADLINE_SECONDS)
    return lookup.Live(connection, own_namespace=bool(typed.get("exec") and not typed.get("all_namespaces")))


@_callback
def contexts(typed: Typed, start: str) -> Iterable[str]:
    from kubectl_gpu_top.kube import kubeconfig

    return kubeconfig.contexts(kubeconfig.Connection(typed.get("kubeconfig")), os.environ)


@_callback
def namespaces(typed: Typed, start: str) -> Iterable[str]:
    return _source(typed).namespaces()


@_callback
def nodes(typed: Typed, start: str) -> Iterable[str]:
    """GPU nodes, and the others only once the word rules those out."""
    with_gpus, every = _source(typed).nodes()
    return [name for name in with_gpus if name.startswith(start)] or every


def _of_pods(bare: Callable[[names.ObjectRef, bool], bool], waiting_only: bool = False) -> Callback:
    """After a kind or a namespace and a slash, it offers what is of that. Else `bare(thing, is_a_job)` chooses."""

    def find(typed: Typed, start: str) -> Iterator[str]:
        prefix, slash, _ = start.rpartition("/")
        if slash and names.means(prefix, "Node"):
            yield from (f"{prefix}/{name}" for name in _source(typed).nodes()[0])
            return
        for whole, pod in _source(typed).gpu_pods(None if typed.get("all_namespaces") else typed.get("namespace")):
            jobs = names.of_job(pod.metadata.namespace, *whole.job(pod))
            for thing in () if waiting_only and pod.spec.node_name else names.of_pod(whole, pod):
                typed_as = names.parse(prefix + slash + thing.name)
                has_kind = typed_as.qualifier and names.means(typed_as.qualifier, thing.kind)
                if typed_as.matches(thing) and (has_kind or bare(thing, thing in jobs)):
                    yield typed_as.text

    return _callback(find)


pods = _of_pods(lambda thing, is_a_job: thing.kind == "Pod")
jobs = _of_pods(lambda thing, is_a_job: is_a_job)
waiting = _of_pods(lambda thing, is_a_job: is_a_job or thing.kind == "Pod", waiting_only=True)
