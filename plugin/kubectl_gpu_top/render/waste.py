"""The tables of `waste`."""

import functools

from kubectl_gpu_top.core.answers import prices, waste
from kubectl_gpu_top.render import listing, text
from kubectl_gpu_top.render.listing import Column


def columns(currency: str | None, group_by: str | None) -> tuple[Column, ...]:
    money = functools.partial(text.money, currency=currency)
    sign = text.currency_sign(currency)
    monthly = Column(f"EST {sign}/MO", "monthly_cost", money, keep="always")
    hourly = Column(f"{sign}/H", "hourly_cost", functools.partial(money, digits=2), "wide")
    if group_by:
        return (
            Column(text.inert(group_by.removeprefix("label:").upper()), "name"),
            Column("PODS", "pods"),
            Column("CARDS", "cards", text.number, keep="always"),
            monthly,
            hourly,
            Column("UNPRICED", "unpriced"),
            Column("UNMEASURED", "unmeasured"),
        )
    return (
        Column("NODE", "node", keep="useful"),
        Column("NAMESPACE", "namespace"),
        Column("POD", "pod"),
        Column("GPU", "model", text.model, keep="spare"),
        Column("AVG UTIL", "mean_utilization_percent", text.percent, keep="always"),
        Column("AVG MEM", "mean_memory_percent", text.percent),
        monthly,
        Column("REASON", "reason"),
        Column("PEAK", "peak_utilization_percent", text.percent, keep="spare"),
        Column("WINDOW", "window_seconds", text.duration),
        Column("AGE", "pod_age_seconds", text.duration, keep="spare"),
        Column("DEVICE", "device"),
        Column("SHARE", "card_fraction", text.number, keep="spare"),
        hourly,
        Column("AVG VIDEO", "mean_video_percent", text.percent, "wide"),
        Column("WORKLOAD", "workload", shown="wide", none=text.NONE),
        Column("UUID", "uuid", shown="wide"),
        Column("NOTE", "detail", none=""),
    )


def build(
    rows: list[waste.Row],
    groups: list[waste.Total] | None,
    group_by: str | None,
    currency: str | None,
    any_held: bool = True,
) -> listing.Listing:
    total = waste.total("total", rows)
    sources = sorted({row.price_source for row in rows if row.price_source})
    extra: dict[str, object] = {"total": total, "currency": currency, "hours_per_month": prices.HOURS_PER_MONTH}
    extra["price_sources"] = sources
    if groups is None:
        key, shown = (
            "rows",
            listing.one_row_each(rows, lambda row: {"reason": "dim" if row.reason == "unmeasured" else "warn"}),
        )
    else:
        key, shown = "groups", listing.one_row_each(groups)
        extra |= {"rows": rows, "group_by": group_by}
    for row in (group.rows[0] for group in shown if group.rows[0].get("profile")):
        row["model"] = f"{row['model']} {row['profile']}"
    empty = "No held GPU was found idle." if any_held else "No pod was found to hold a GPU, so nothing was judged."
    result = listing.Listing("waste", key, columns(currency, group_by), shown, empty, extra)
    if total.holdings:
        result.footer.append(summary(total, currency))
    if total.unpriced:
        result.footer.append(f"No price for {total.unpriced} of these rows: pass --prices FILE or --hourly-rate.")
    if total.unmeasured:
        result.footer.append(f"{text.plural(total.unmeasured, 'held device')} could not be measured, and may be busy.")
    if any(row.detail == waste.ONE_READING for row in rows):
        result.footer.append("A single reading can't show waste. Look over a longer window.")
    if sources:
        result.footer.append(f"Prices: {'; '.join(sources)}. A month is {prices.HOURS_PER_MONTH} hours.")
    return result


def summary(total: waste.Total, currency: str | None) -> str:
    cost = "an unknown cost" if total.monthly_cost is None else f"{text.money(total.monthly_cost, currency)} a month"
    or_more = " or more" if total.unpriced and total.monthly_cost is not None else ""
    cards = f"{text.number(total.cards)} card{'' if total.cards == 1 else 's'}"
    return f"Total: {cards} held by {text.plural(total.pods, 'pod')} without working, at {cost}{or_more}."
