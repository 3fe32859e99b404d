"""The flags that several commands share. They mean the same everywhere."""

import copy
import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from kubectl_gpu_top.cli import console, suggestions
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.names import parse as parse_name
from kubectl_gpu_top.core.facts import quantities, selectors
from kubectl_gpu_top.core.probe_runs import namespace_defaults, settings

T = TypeVar("T")

_COMMAND_LINE = click.core.ParameterSource.COMMANDLINE
SHARED_SECTIONS = ("Connection", "Probe")  # `kubectl gpu-top options` lists these, and a command's help doesn't.
_LONGEST_CLUSTER_NAME = 253
_CLUSTER_SETTINGS = ("image", "stock_image", "image_pull_secret", "runtime_class", "probe_namespace")


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """A value read by a function that raises ValueError."""

    def __init__(self, name: str, parse: Callable[[str], Any], offers: Iterable[str] = ()) -> None:
        self.name = name
        self._parse = parse
        self._offers = sorted(offers)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        return [CompletionItem(offer) for offer in self._offers if offer.startswith(incomplete)]

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _matching(name: str, pattern: str, what: str) -> Parsed:
    def parse(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} is not {what}")
        return value

    return Parsed(name, parse)


def duration(least_seconds: float = 0) -> Parsed:
    """Returns the type of a flag that is written like 90s or 1h30m, and whose value is in seconds."""

    def parse(value: str) -> float:
        if (seconds := quantities.duration_seconds(value)) < least_seconds:
            raise ValueError(f"{value} is too short; the least is {least_seconds:g}s")
        return seconds

    return Parsed("DURATION", parse)


def number(name: str, most: float) -> Parsed:
    def parse(value: str) -> float:
        if not re.fullmatch(r"\d+\.?\d*|\.\d+", value) or float(value) > most:
            raise ValueError(f"{value!r} is not a number from 0 to {most:,.0f}, written like 2.5")
        return float(value)

    return Parsed(name, parse)


NAME = _matching("NAME", namespace_defaults.NAME_PATTERN, "a Kubernetes name: lower-case letters, digits, - and .")
_NODE_PATH = _matching("PATH", r"/.*", "an absolute path on the node")
_SELECTOR = Parsed("SELECTOR", selectors.Selector)


class Flag(click.Option):
    """An option that knows its heading in the help."""

    def __init__(self, section: str, names: str, description: str, env: bool = False, **extra: Any) -> None:
        declarations = names.split()
        if env:
            long_name = next(name for name in declarations if name.startswith("--"))
            extra["envvar"] = "GPU_TOP_" + long_name[2:].upper().replace("-", "_")
        super().__init__(declarations, help=description, **extra)
        self.section = section

    def handle_parse_result(self, ctx: click.Context, opts: Mapping[str, Any], args: list[str]) -> Any:
        """Lets the last of several values win, as kubectl does. The warning quotes none, as a URL may be secret."""
        if isinstance(given := opts.get(self.name or ""), list) and not self.multiple:
            if len(set(given)) > 1 and not ctx.resilient_parsing:
                console.warn(errors.Problem(f"{self.opts[-1]} takes one value and got {len(given)}; the last is used"))
            opts = {**opts, self.name or "": given[-1]}
        return super().handle_parse_result(ctx, opts, args)

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        """Makes the parser keep every value of the flag, so that a repeated one is noticed."""
        if self.is_flag:
            super().add_to_parser(parser, ctx)
        else:
            parser.add_option(obj=self, opts=self.opts, dest=self.name, action="append", nargs=self.nargs)


# Each of these makes a flag under one heading of the help.
option = functools.partial(Flag, "Options")
_selection = functools.partial(Flag, "Selection")
_source_switch = functools.partial(Flag, "Source", is_flag=True)
_source_file = functools.partial(Flag, "Source", metavar="FILE", type=click.Path())
_connection = functools.partial(Flag, "Connection", env=True)
_probe = functools.partial(Flag, "Probe", env=True)


def time_option(name: str, purpose: str, default: str, least_seconds: float = 0) -> Flag:
    """Returns a flag that takes a duration, and whose help states its default."""
    return option(name, f"{purpose} (default {default}).", type=duration(least_seconds), default=default)


def name_argument(
    field: str, complete: suggestions.Callback, kind: str | None = None, many: bool = False
) -> click.Argument:
    """Returns an optional argument, NAME or KIND/NAME, whose value is a tuple of `Name`. A bare name is of `kind`."""
    return click.Argument(
        [field],
        required=False,
        nargs=-1 if many else 1,
        metavar="[NAME]..." if many else "[NAME]",
        type=Parsed("NAME", lambda text: parse_name(text, kind)),
        callback=lambda _, __, given: given if many else (given,) if given else (),
        shell_complete=complete,
    )


def unlisted(*accepted: Flag) -> list[Flag]:
    """Hides flags that a command has no use for, but takes, so that one shell alias serves every command."""
    copies = [copy.copy(flag) for flag in accepted]
    for flag in copies:
        flag.hidden = True
    return copies


def as_options(*shared: Flag) -> list[Flag]:
    """Lists shared flags among a command's own, for a command that is about them."""
    copies = [copy.copy(flag) for flag in shared]
    for flag in copies:
        flag.section = "Options"
    return copies


def was_typed(name: str | None) -> bool:
    """Tells whether a flag was on the command line. A GPU_TOP_* variable doesn't count: it serves all commands."""
    return click.get_current_context().get_parameter_source(name or "") is _COMMAND_LINE


def refuse(names: Collection[str | None], why: str) -> None:
    """Raises a usage error if any of these flags was on the command line."""
    for param in click.get_current_context().command.params:
        if param.name in names and was_typed(param.name):
            raise click.UsageError(f"{param.opts[-1]} {why}.")


def build(kind: type[T], values: Mapping[str, Any]) -> T:
    """Fills a dataclass whose fields are named after flags, or are such dataclasses themselves."""
    fields = {}
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        if values.get(field.name) is not None:
            fields[field.name] = values[field.name]
        elif isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            fields[field.name] = build(field.type, values)
    return kind(**fields)


NODE_SELECTION = [
    _selection(
        "--node", "Only this node. Can be repeated.", multiple=True, metavar="NAME", shell_complete=suggestions.nodes
    ),
    _selection("--node-selector", "Only nodes with these labels.", type=_SELECTOR),
]
SELECTION = [
    _selection(
        "-n --namespace",
        "Only pods in this namespace. The default is all.",
        type=NAME,
        shell_complete=suggestions.namespaces,
    ),
    _selection("-A --all-namespaces", "Pods in all namespaces, whatever -n says.", is_flag=True),
    _selection("-l --selector", "Only pods with these labels.", type=_SELECTOR),
    *NODE_SELECTION,
]
EPHEMERAL = _source_switch("--ephemeral", "Launch a short-lived probe on each GPU node (the default).")
API_ONLY = _source_switch("--api-only", "Launch nothing, and show only what the API knows.")
EXEC = _source_switch("--exec", "Run nvidia-smi in one namespace's GPU pods, or in all with -A.")
FROM = _source_file("--from from_file", "Read a snapshot, or a dump or its folder; - is standard input.")
LOCAL = _source_switch("--local", "Read this machine's GPUs, without a cluster.")
DEMO = _source_switch("--demo", "Replay sample data, recorded with simulated GPUs.")
SAVE = _source_file("--save", "Also save the snapshot, gzipped if FILE ends in .gz.")
REDACT = _source_switch("--redact", "Use pseudonyms. GPU_TOP_REDACT_KEY keeps them from run to run.")
SOURCE = [EPHEMERAL, API_ONLY, EXEC, FROM, LOCAL, DEMO, SAVE, REDACT]


def _kubeconfig_entry(kind: str, description: str) -> Flag:
    return _connection(f"--{kind}", description, metavar="NAME", shell_complete=suggestions.in_kubeconfig(f"{kind}s"))


def _cluster_name(value: str) -> str:
    if len(value) > _LONGEST_CLUSTER_NAME:
        raise ValueError(f"it is longer than {_LONGEST_CLUSTER_NAME} characters")
    return value.encode(errors="replace").decode().strip()  # JSON can't hold bytes that are not UTF-8.


CONNECTION = [
    _connection("--kubeconfig", "The kubeconfig file, in place of KUBECONFIG.", metavar="FILE", type=click.Path()),
    _kubeconfig_entry("context", "The kubeconfig's context."),
    _kubeconfig_entry("cluster", "The kubeconfig's cluster, in place of the context's."),
    _connection(
        "--cluster-name",
        "What alerts, documents and reports call the cluster (default: the context's name).",
        type=Parsed("NAME", _cluster_name),
    ),
    _kubeconfig_entry("user", "The kubeconfig's user, in place of the context's."),
    _connection("--as as_user", "A user to impersonate.", metavar="USER"),
    _connection("--as-group", "A group to impersonate. Can be repeated.", multiple=True, metavar="GROUP"),
    _connection("--request-timeout", "The limit for one API request, with its retries (default 30s).", type=duration()),
]


def probe_settings(ctx: click.Context) -> dict[str, Any]:
    """Returns the values of the probe flags that the cluster decides if the user doesn't, and how each was chosen.

    Of --image and --stock-image, a flag beats a variable, and else --image wins.
    """
    values: dict[str, Any] = {}
    origins: dict[str, settings.Origin] = {}
    for name in _CLUSTER_SETTINGS:
        value = ctx.params.get(name)
        values[name] = value or None
        if value or (name, value) == ("runtime_class", ""):  # An empty runtime class is the choice of none.
            origins[name] = "flag" if ctx.get_parameter_source(name) is _COMMAND_LINE else "variable"
    if "image" in origins and (origins["image"], origins.get("stock_image")) != ("variable", "flag"):
        origins.pop("stock_image", None)
    else:
        origins.pop("image", None)
        values["image"] = None if "stock_image" in origins else settings.DEFAULT_IMAGE
    return values | {"chosen_by": origins}


PROBE_NAMESPACE = _probe(
    "--probe-namespace",
    "Where probes run: gpu-top if it exists, else kube-system.",
    type=NAME,
    shell_complete=suggestions.namespaces,
)
PROBE = [
    _probe(
        "--image",
        f"The probe image (default {settings.DEFAULT_IMAGE}). --stock-image chooses a stock Python image instead."
        if settings.DEFAULT_IMAGE
        else "The probe image. Without one, the probe is put into a stock Python image.",
        metavar="IMAGE",
    ),
    _probe(
        "--stock-image",
        f"The stock image: any with Python 3.10 or later and glibc (default {settings.STOCK_IMAGE}).",
        metavar="IMAGE",
    ),
    _probe("--image-pull-secret", "A pull secret in the probe's namespace. Can be repeated.", multiple=True, type=NAME),
    _probe(
        "--image-pull-policy",
        "Always, IfNotPresent or Never.",
        type=click.Choice(["Always", "IfNotPresent", "Never"]),
        metavar="POLICY",
    ),
    _probe(
        "--runtime-class",
        "A runtime class that injects the NVIDIA driver; empty for none.",
        type=Parsed("NAME", lambda value: value and NAME(value)),
    ),
    _probe("--service-account", "The probe's service account. Its token is never mounted.", type=NAME),
    PROBE_NAMESPACE,
    _probe("--driver-root", "Where the NVIDIA driver is installed, if it isn't found.", type=_NODE_PATH),
    _probe("--kubelet-root", "The kubelet's --root-dir, if it isn't found.", type=_NODE_PATH),
    _probe("--timeout", "How long to wait for the probes (default 90s, and more for many nodes).", type=duration(1)),
    _probe(
        "--launcher",
        "jobs (a Job per node), pods (one Job owns all pods), or auto: pods above 12 nodes.",
        type=click.Choice(["auto", "jobs", "pods"]),
        metavar="KIND",
    ),
    _probe(
        "--cmdline",
        "Also collect command lines. They may hold secrets, and pass through the probe's log.",
        is_flag=True,
    ),
]
DRY_RUN = _source_switch("--dry-run", "Print the probes' Jobs, and create nothing.")
COLLECTING = [*SELECTION, *SOURCE, *CONNECTION, *PROBE, DRY_RUN]
# A command that needs whole nodes takes --exec only to say why it can't be used.
COLLECTING_WHOLE_NODES = [*(flag for flag in COLLECTING if flag is not EXEC), *unlisted(EXEC)]
