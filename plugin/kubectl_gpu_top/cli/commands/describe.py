"""The command `describe` prints one page about a node, a pod or a GPU."""

import dataclasses
from collections.abc import Iterable

import click

from kubectl_gpu_top.cli import acquire, command, flags, object_names, output, sources, suggestions, views, waste_flags
from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers import checklist, describe, drain, findings, inventory, names, openers, summaries
from kubectl_gpu_top.core.answers.servers import rows as server_rows
from kubectl_gpu_top.core.attribution import model, node_status
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import some
from kubectl_gpu_top.render import describe as pages

_KINDS: dict[describe.Kind, str] = {"node": "Node", "pod": "Pod", "gpu": "Gpu"}
_USAGE = "Write describe node NAME, describe pod NAME or describe gpu NODE/INDEX; a GPU's UUID or serial serves too."
_MIN_PREFIX = 8  # A UUID may be cut to this length.


@dataclasses.dataclass(frozen=True)
class Options(command.Options):
    waste: waste_flags.Options
    words: tuple[str, ...] = ()


def _complete(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    match ctx.params.get("words") or ():
        case []:
            return [kind for kind in _KINDS if kind.startswith(incomplete)]
        case [kind]:
            offer = suggestions.pods if names.means(kind, "Pod") else suggestions.nodes
            suffix = "/" if names.means(kind, "Gpu") else ""
            return [name + suffix for name in offer(ctx, param, incomplete)]
    return []


def _rows(options: Options) -> output.Rows:
    """Says how `-o name` names the subject. A page has no columns to sort by."""
    kind, _ = _subject(options.words)
    return output.Rows((), {"node": object_names.NODE, "pod": object_names.POD, "gpu": object_names.GPU}[kind])


@command.define(
    "describe",
    click.Argument(["words"], nargs=-1, metavar="node|pod|gpu NAME", shell_complete=_complete),
    *waste_flags.sampling("0s", "5s"),
    output.format_flag(("table", "wide", "json", "yaml", "markdown")),
    *(flag for flag in flags.COLLECTING if flag.name != "selector"),
    needs=sources.Needs(slow_readings=True),
    rows=_rows,
    json_fields={
        "describes": describe.Kind,
        "nodes": list[summaries.NodeUse],
        "pods": list[summaries.PodUse],
        "cards": list[inventory.Card],
        "gpus": list[model.Gpu],
        "links": list[inventory.CardLinks],
        "ports": list[inventory.Port],
        "processes": list[summaries.ProcessUse],
        "openers": list[openers.Opener],
        "findings": list[findings.Finding],
        "checks": list[checklist.Check],
        "drain": drain.Drain | None,
        "deleted_pods": list[str],
        "replicas": (list[server_rows.Replica], []),
    },
)
def run(options: Options) -> int:
    """Show the details of one node, pod or GPU.

    It probes only the node concerned; for a UUID or a serial, it searches them all. A node's page says what a drain
    would end, and whether that fits elsewhere.

    Examples:
      # Check a node before draining it
      kubectl gpu-top describe node h100-1 --duration 60s

      # Show one pod's GPUs
      kubectl gpu-top describe pod -n notebooks jupyter-0

      # Find a card by its place, or by the UUID or serial in a log or a ticket
      kubectl gpu-top describe gpu h100-1/1
      kubectl gpu-top describe gpu 1658998955778
    """
    kind, name = _subject(options.words)
    page = _pod_page(options, name) if kind == "pod" else _hardware_page(options, kind, name)
    return views.show(options.printing, pages.build(page), page.cluster, page.view)


def _subject(words: tuple[str, ...]) -> tuple[describe.Kind, str]:
    """Returns the kind and the name, from KIND NAME or KIND/NAME."""
    word, *rest = words[0].split("/", 1) if len(words) == 1 else words or [""]
    kind = next((kind for kind, title in _KINDS.items() if names.means(word, title)), None)
    if kind is None or len(rest) != 1 or not all(rest[0].split("/")):
        if kind is None and len(rest) == 1 and names.is_a_kind(word):
            pods = shell.command("kubectl gpu-top pods {}/{}", word, rest[0])
            jobs = shell.command("kubectl gpu-top jobs {}/{}", word, rest[0])
            raise click.UsageError(f"{_USAGE} For a workload's ranks: {jobs}. For its pods: {pods}.")
        raise click.UsageError(_USAGE)
    return kind, rest[0]


def _pod_page(options: Options, name: str) -> describe.Page:
    try:
        source = dataclasses.replace(options.source, named=(names.parse(name, "Pod"),))
    except ValueError as error:
        raise click.UsageError(f"{error}.") from error
    window = waste_flags.sampling_window(options.waste, source)
    cluster, selection = acquire.cluster(source, window, reads_servers=not source.api_only)
    return describe.pods_page(cluster, selection, options.waste.rules)


def _hardware_page(options: Options, kind: describe.Kind, name: str) -> describe.Page:
    """Returns the page of a node or a GPU. As in kubectl, -n doesn't narrow it."""
    node, _, device = name.partition("/")
    filters = dataclasses.replace(options.source.filters, namespace=None)
    if kind == "gpu" and device:
        filters = dataclasses.replace(filters, node=(node,))
    source = dataclasses.replace(options.source, filters=filters)
    if source.exec:
        raise click.UsageError(f"describe {kind} needs whole nodes, and --exec sees only some pods' GPUs.")
    window = waste_flags.sampling_window(options.waste, source)
    reads_servers = waste_flags.reads_servers(options.waste, source)
    if kind == "node":
        cluster, _ = acquire.cluster(
            source,
            window,
            to_probe=lambda real: [_require_gpu_node(source, real, name, name)],
            reads_servers=reads_servers,
            servers_follow_probes=True,
        )
        pseudonyms = source.redactor.pseudonyms
        shown_name = _require_gpu_node(source, cluster.snapshot, name, pseudonyms.node(name) if pseudonyms else name)
        return describe.node_page(cluster, shown_name, options.waste.rules)
    cluster, selection = acquire.cluster(source, window, reads_servers=reads_servers)
    places = _by_index(cluster, selection.node[0], name, device) if device else _by_identity(source, cluster, name)
    return describe.cards_page(cluster, places, options.waste.rules)


def _require_gpu_node(source: sources.Source, snapshot: Snapshot, typed: str, name: str) -> str:
    """Returns `name` if the snapshot has such a node. The error quotes `typed`, which differs under --redact."""
    known = [node.metadata.name for node in snapshot.nodes]
    if name in known:
        return name
    scope = " (with --node or --node-selector)" if snapshot.node_scope else ""
    otherwise = "kubectl gpu-top nodes lists them. To probe a node that shows no sign of GPUs, name it as --node too."
    remedy = names.suggest(typed, "Node", () if source.redact else known, otherwise)
    raise names.NotFoundError(f"no GPU node is named {typed!r}{scope}", remedy)


def _by_index(cluster: Cluster, node: str, typed: str, device: str) -> list[describe.CardRef]:
    """Finds the device that was typed as NODE/INDEX."""
    devices = describe.devices_on(cluster, node)
    if device not in devices:
        remedy = f"The node has {some(list(devices), 16)}." if devices else None
        raise _not_found(cluster, f"no GPU {typed!r} was found", remedy)
    return [devices[device]]


def _by_identity(source: sources.Source, cluster: Cluster, typed: str) -> list[describe.CardRef]:
    """Finds cards by a serial or a UUID, which may be cut short as logs and tickets do."""
    known, pseudonyms = describe.identities(cluster.snapshot), source.redactor.pseudonyms
    as_uuid = describe.identity(pseudonyms.device_name(typed) if pseudonyms else typed)
    as_serial = describe.identity(pseudonyms.serial(typed) if pseudonyms else typed)
    matches = [identity for identity in (as_uuid, as_serial) if identity in known]
    if not matches and len(as_uuid) >= _MIN_PREFIX:
        uuids = [identity for identity in known if "-" in identity]
        matches = [uuid for uuid in uuids if uuid.startswith(as_uuid)]
    if not matches:
        remedy = _suggest_identity(names.Name(typed, as_uuid), () if source.redact else known)
        raise _not_found(cluster, f"no GPU has the UUID or serial {typed!r}", remedy)
    return list(dict.fromkeys(device for identity in matches for device in known[identity]))


def _suggest_identity(typed: names.Name, known: Iterable[str]) -> str:
    refs = [names.ObjectRef(None, "Gpu", identity) for identity in known]
    if len(typed.text) >= _MIN_PREFIX and (near := names.nearest(typed, refs)):
        return f"Did you mean {near[0]}?"
    return "Name a card as NODE/INDEX, or see kubectl gpu-top audit --inventory."


def _not_found(cluster: Cluster, reason: str, remedy: str | None) -> names.NotFoundError:
    """Returns the error for a missing card, naming the unread nodes on which it may well be."""
    statuses = [node_status.status(cluster.snapshot, node) for node in cluster.nodes.values()]
    output.conclude(cluster.snapshot, statuses)  # It warns of each node that was not read.
    if unread := [node.name for node in statuses if node.status != "ok"]:
        reason += f", but {some(unread)} could not be searched"
    return names.NotFoundError(
        reason, remedy if cluster.snapshot.probes else "Only a probe can tell cards apart: use --ephemeral."
    )
