"""The flags that say what waste is and what it costs, which `waste`, `audit`, `pods` and `history` share."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import click

from kubectl_gpu_top.cli import acquire, console, flags, sources
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import names, prices, waste
from kubectl_gpu_top.core.answers.prices import Table as PriceTable
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import join, model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.history import past_use
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.files.prices import price_file

WASTE_WINDOW = "60s"  # `waste` and `pods --group-by` share this default, so that the two give one figure.
_HOURLY_RATE = "--hourly-rate"


@dataclass(frozen=True)
class Options:
    rules: waste.Rules
    duration: float = 0.0
    interval: float = 5.0
    hourly_rate: float | None = None
    prices: str | None = None
    group_by: str | None = None

    @functools.cached_property
    def price_table(self) -> PriceTable:
        """Reads --prices and --hourly-rate. That happens once, as the file may be standard input."""
        rate = () if self.hourly_rate is None else (prices.Price("", self.hourly_rate, _HOURLY_RATE),)
        if self.prices is None:
            return PriceTable(rate)
        table = price_file.load(self.prices)
        return PriceTable((*table.user_prices, *rate), table.currency)


PRICES = [
    flags.option(
        "--hourly-rate",
        "US dollars per card and hour. With --prices, it prices the other models, in the file's currency.",
        type=flags.number("PRICE", 1e9),
    ),
    flags.option("--prices", "Hourly prices by model, as CSV, YAML or JSON.", metavar="FILE", type=click.Path()),
]


PERCENT = flags.number("PERCENT", 100)
UTIL_THRESHOLD = flags.option("--util-threshold", "A lower mean utilisation is waste (default 5).", type=PERCENT)


def group_by(purpose: str) -> flags.Flag:
    """Returns the flag --group-by, which takes the same keys in every command."""
    choices = f"{', '.join(waste.GROUPINGS)} or label:KEY"

    def parse(value: str) -> str:
        if value not in waste.GROUPINGS and not (value.startswith("label:") and value != "label:"):
            hint = f"; for a label of the pods, write label:{value}" if value and ":" not in value else ""
            raise ValueError(f"{value!r} is not one of {choices}{hint}")
        return value

    return flags.option("--group-by", f"{purpose}: {choices}.", type=flags.Parsed("KEY", parse, waste.GROUPINGS))


def sample(options: Options, source: sources.Source) -> tuple[Cluster, Selection, model.View]:
    """Samples for the window, joins the result, and checks that --group-by and the prices fit it."""
    window = sampling_window(options, source)
    cluster, selection = acquire.cluster(
        source, window, settles_stalls=not flags.was_typed("duration"), reads_servers=reads_servers(options, source)
    )
    _warn_if_no_pod_has_label(source, options, cluster.snapshot)
    view = join.view(cluster)
    check_prices_fit(options.price_table, view)
    return cluster, selection, view


def reads_servers(options: Options, source: sources.Source) -> bool:
    """Tells whether to ask inference servers for their metrics. Only a run that can find idle pods contacts them."""
    return options.duration > 0 and not source.api_only


def _warn_if_no_pod_has_label(source: sources.Source, options: Options, snapshot: Snapshot) -> None:
    """Warns of a mistyped key in --group-by, which puts the whole bill in one row and looks like an answer."""
    kind, _, key = (source.redactor.grouping(options.group_by) or "").partition(":")
    known_keys = {known_key for pod in snapshot.pods for known_key in pod.metadata.labels}
    if kind == "label" and snapshot.pods and key not in known_keys:
        candidates = () if source.redact else known_keys
        remedy = names.suggest(key, "Label", candidates, "See kubectl get pods -A --show-labels.")
        console.warn(errors.Problem(f"no pod that was read has the label {key!r}", remedy))


def sampling(duration: str, interval: str) -> list[flags.Flag]:
    """Returns --duration and --interval, with these defaults."""
    return [
        flags.time_option("--duration", "How long to sample", duration),
        flags.time_option("--interval", "The time between samples", interval, 0.2),
    ]


def all_flags(duration: str, grouping_help: str) -> list[flags.Flag]:
    """Returns the flags for the window, the thresholds, the prices and --group-by."""
    return [
        *sampling(duration, "5s"),
        UTIL_THRESHOLD,
        flags.option(
            "--mem-threshold",
            "Waste with less memory in use is idle, and with more compute-idle (default 10).",
            type=PERCENT,
        ),
        *PRICES,
        group_by(grouping_help),
    ]


def check_prices_fit(table: PriceTable, view: model.View) -> None:
    _refuse_unused_file(table, ((gpu.model, table.find(gpu.model, gpu.memory_total_bytes)) for gpu in view.gpus))


def check_prices_fit_past(table: PriceTable, past: past_use.History) -> None:
    held = [(holding.device.model, holding.price(table)) for holding in past.holdings]
    _refuse_unused_file(table, [*held, *((card.model, table.find(card.model)) for card in past.cards)])


def _refuse_unused_file(table: PriceTable, cards: Iterable[tuple[str | None, prices.Price | None]]) -> None:
    """Refuses a price file that matches no card: it spells the models in another way, or is the wrong file."""
    if not table.user_prices or (file_name := table.user_prices[0].source) == _HOURLY_RATE:
        return
    models = set()
    for name, price in cards:
        if price and price.source == file_name:
            return
        models.add(name)
    if listed := ", ".join(sorted(filter(None, models))):
        raise errors.GpuTopError(
            f"no price in {file_name} matches a card. The cards are: {listed}",
            "Name each model by words that are all in the card's name, or add the model * for any card.",
        )


def sampling_window(options: Options, source: sources.Source, reads_servers: bool = False) -> settings.Window:
    """Returns the sampling window, and warns if the source samples nothing. Servers are read through the API too."""
    samples_nothing = source.name in ("--from", "--demo") or (source.api_only and not reads_servers)
    if flags.was_typed("duration") and samples_nothing:
        console.warn(errors.Problem(f"--duration has no effect with {source.name}, which samples nothing"))
    return settings.Window(options.duration, options.interval)
