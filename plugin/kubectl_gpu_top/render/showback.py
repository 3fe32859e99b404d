"""The table of `pods --group-by`, and the advice on MIG slices that `history` gives too."""

from kubectl_gpu_top.core.answers import mig_advice, prices, showback, summaries
from kubectl_gpu_top.core.text import noun_for, plural, some
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing, text
from kubectl_gpu_top.render.listing import Column

_MOST_FITS_LISTED = 5


def columns(currency: str | None, group_by: str, any_unpriced: bool = False) -> tuple[Column, ...]:
    return (
        common.group_name(group_by),
        Column("PODS", "pods"),
        Column("HELD", "gpus_held", text.number),
        Column("USED", "gpus_used", text.number),
        Column("WASTED", "gpus_wasted", text.number),
        Column("UNMEASURED", "gpus_unmeasured", text.number),
        common.cost("COST/MO", "monthly_cost", currency),
        common.cost("WASTED/MO", "wasted_monthly_cost", currency),
        common.hourly_cost(currency),
        common.hourly_cost(currency, "wasted_hourly_cost", "WASTED"),
        Column("UNPRICED", "gpus_unpriced", text.number, "always" if any_unpriced else "wide"),
        Column("UNSIZED", "unsized", shown="wide"),
    )


def build(bill: showback.Bill, pods: list[summaries.PodUse], group_by: str, currency: str | None) -> listing.Listing:
    total, fits, window_seconds = bill.total, mig_advice.proven(bill.fits), bill.window_seconds
    extra = {"pods": pods, "total": total, "group_by": group_by, "mig_fits": fits, "window_seconds": window_seconds}
    extra |= {"currency": currency, "hours_per_month": prices.HOURS_PER_MONTH, "price_sources": bill.price_sources}
    shown = listing.one_row_each(bill.groups)
    headings = columns(currency, group_by, bool(total.gpus_unpriced))
    result = listing.Listing("pods", "groups", headings, shown, "No pod holds or uses a GPU.", extra)
    if bill.groups:
        result.footer = _footer(bill, fits, currency)
    return result


def _footer(bill: showback.Bill, fits: list[mig_advice.Fit], currency: str | None) -> list[str]:
    total, window_seconds = bill.total, bill.window_seconds
    lines = [_summary(total, currency)]
    if total.gpus_unmeasured:
        lines.append(f"Not measured, and left out of WASTED: {_gpus(total.gpus_unmeasured)}.")
    if total.gpus_unpriced:
        lines.append(f"No price for {_gpus(total.gpus_unpriced)}: pass --prices FILE or --hourly-rate.")
    if total.unsized:
        lines.append(f"Left out, as an unknown part of a card: {plural(total.unsized, 'holding')}.")
    if total.gpus_used is not None:
        lines.append(
            f"Waste is judged over {text.duration(window_seconds)}."
            if window_seconds
            else "A single reading can't tell whether a running pod wastes its GPUs. Sample a window, or use history."
        )
    lines += advice(fits, currency, "a month")
    if brief := list(dict.fromkeys(f"{fit.namespace}/{fit.workload}" for fit in bill.fits if fit not in fits)):
        least = text.duration(mig_advice.LEAST_SECONDS)
        lines.append(f"May fit a MIG slice: {some(brief)}. To be sure of the peak, use --duration {least} or history.")
    if bill.price_sources:
        lines.append(f"Prices: {'; '.join(bill.price_sources)}. A month is {prices.HOURS_PER_MONTH} hours.")
    return lines


def _gpus(number: float) -> str:
    return f"{text.number(number)} {noun_for(number, 'GPU')}"


def _summary(total: showback.Group, currency: str | None) -> str:
    parts = ["an unknown number of GPUs held" if total.gpus_held is None else f"{_gpus(total.gpus_held)} held"]
    for word, cards in (("used", total.gpus_used), ("wasted", total.gpus_wasted)):
        parts += [] if cards is None else [f"{text.number(cards)} {word}"]
    if total.monthly_cost is not None:
        at_least = "at least " if total.gpus_unpriced or total.unsized else ""
        parts.append(f"costing {at_least}{text.money(total.monthly_cost, currency)} a month")
    if total.wasted_monthly_cost is not None:
        is_partial = total.gpus_unpriced or total.unsized or total.gpus_unmeasured
        parts.append(wasted_share(total.wasted_monthly_cost, currency, bool(is_partial)))
    return f"Total: {', '.join(parts)}."


def wasted_share(cost: float, currency: str | None, is_partial: bool) -> str:
    """Returns the clause on waste that follows a total cost. `is_partial` means that some waste may be uncounted."""
    if is_partial and not cost:
        return "with no waste in what could be measured and priced"
    return f"of which {'at least ' if is_partial else ''}{text.money(cost, currency)} is waste"


def advice(fits: list[mig_advice.Fit], currency: str | None, period: str) -> list[str]:
    """Returns a sentence for each workload that would fit a MIG slice, with what that saves in the period."""
    lines = []
    for fit in fits[:_MOST_FITS_LISTED]:
        cards = f"{text.number(1 - fit.card_fraction)} of each card"
        saving = cards if fit.saving is None else f"{text.money(fit.saving, currency)} {period}"
        peaks = f"{text.percent(fit.peak_utilization_percent)} and {text.mebibytes(fit.peak_memory_used_bytes)}"
        lines.append(
            f"{fit.namespace}/{fit.workload} would fit a {fit.profile} MIG slice of its {text.model(fit.model)} and "
            f"save {saving}: it peaked at {peaks} in {text.duration(fit.window_seconds)}."
        )
    if len(fits) > _MOST_FITS_LISTED:
        lines.append(f"{len(fits) - _MOST_FITS_LISTED} more would fit a slice: -o json lists them in mig_fits.")
    return lines
