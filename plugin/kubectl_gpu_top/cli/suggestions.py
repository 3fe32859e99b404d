"""Finds what Tab offers, in the cluster or in the file that --from names.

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
    from kubectl_gpu_top.core.facts import objects

DEADLINE_SECONDS = 2.0
Typed = dict[str, Any]  # These are the flags and arguments so far.
Callback = Callable[[click.Context, click.Parameter, str], list[str]]


def _callback(find: Callable[[Typed, str], Iterable[str]]) -> Callback:
    """Turns a function that looks names up into a `shell_complete` callback with a deadline."""

    def complete(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
        candidates: set[str] = set()

        def gather() -> None:
            with contextlib.suppress(Exception):  # Running the command will say what is wrong.
                for candidate in find(ctx.params, incomplete):
                    candidates.add(candidate)

        worker = threading.Thread(target=gather, daemon=True)
        with _silence():
            worker.start()
            worker.join(DEADLINE_SECONDS)
        # Some completion scripts expand what they are offered, and others put it on the command line unquoted.
        offers = (word for word in candidates.copy() if word.startswith(incomplete) and shell.is_plain(word))
        return sorted(offers, key=natural)

    return complete


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Silences the descriptor of standard error, or a credential plugin would write into the line being typed."""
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
    connection_flags = ("kubeconfig", "context", "cluster", "user", "as_user", "as_group")
    given = {name: typed[name] for name in connection_flags if typed.get(name)}
    connection = kubeconfig.Connection(**given, request_timeout=DEADLINE_SECONDS)
    return lookup.Live(connection, own_namespace=bool(typed.get("exec") and not typed.get("all_namespaces")))


def in_kubeconfig(section: str) -> Callback:
    """Returns a callback that offers the kubeconfig's `contexts`, `clusters` or `users`."""

    def find(typed: Typed, start: str) -> Iterable[str]:
        from kubectl_gpu_top.kube import kubeconfig

        return kubeconfig.names(kubeconfig.Connection(typed.get("kubeconfig")), os.environ, section)

    return _callback(find)


@_callback
def namespaces(typed: Typed, start: str) -> Iterable[str]:
    return _source(typed).namespaces()


@_callback
def nodes(typed: Typed, start: str) -> Iterable[str]:
    """Offers the GPU nodes, and the other nodes only once the word rules those out."""
    with_gpus, all_nodes = _source(typed).nodes()
    return [name for name in with_gpus if name.startswith(start)] or all_nodes


def _pods_and_workloads(
    offer_bare: Callable[[names.ObjectRef, bool], bool], is_wanted: Callable[["objects.Pod"], bool] = lambda pod: True
) -> Callback:
    """Returns a callback that offers the names of the wanted GPU pods and of their workloads.

    After a kind and a slash it offers that kind. Otherwise `offer_bare(ref, is_a_job)` says what is offered.
    """

    def find(typed: Typed, start: str) -> Iterator[str]:
        prefix, slash, _ = start.rpartition("/")
        if slash and names.means(prefix, "Node"):
            yield from (f"{prefix}/{name}" for name in _source(typed).nodes()[0])
            return
        for cluster, pod in _source(typed).gpu_pods(None if typed.get("all_namespaces") else typed.get("namespace")):
            if not is_wanted(pod):
                continue
            job_refs = names.job_refs(pod.metadata.namespace, *cluster.job(pod))
            if not any(ref.name.startswith(start.removeprefix(prefix + slash)) for ref in job_refs):
                job_refs = names.pod_refs(cluster, pod)[:1]  # Once the word rules its job out, the pod stands for it.
            for ref in names.pod_refs(cluster, pod):
                name = names.parse(prefix + slash + ref.name)
                has_kind = name.qualifier and names.means(name.qualifier, ref.kind)
                if name.matches(ref) and (has_kind or offer_bare(ref, ref in job_refs)):
                    yield name.text

    return _callback(find)


pods = _pods_and_workloads(lambda ref, is_a_job: ref.kind == "Pod")
jobs = _pods_and_workloads(lambda ref, is_a_job: is_a_job)
waiting = _pods_and_workloads(lambda ref, is_a_job: is_a_job or ref.kind == "Pod", lambda pod: not pod.spec.node_name)
servers = _pods_and_workloads(lambda ref, is_a_job: is_a_job, lambda pod: pod.server is not None)


def nodes_or_workloads(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    """Offers nodes, or after a kind and a slash the objects of that kind."""
    return (pods if "/" in incomplete else nodes)(ctx, param, incomplete)
