"""The columns that several tables have. A table that needs one with a difference uses `dataclasses.replace`."""

import functools

from kubectl_gpu_top.render import text
from kubectl_gpu_top.render.listing import Column

NODE = Column("NODE", "node", kind="node", priority="always")
NAMESPACE = Column("NAMESPACE", "namespace", kind="name", priority="always")
POD = Column("POD", "pod", kind="subject", priority="always")
WORKLOAD = Column("WORKLOAD", "workload", kind="name", priority="spare", none=text.NONE)
CONTAINER = Column("CONTAINER", "container", kind="name", priority="spare")
DEVICE = Column("DEVICE", "device", priority="always")
STATE = Column("STATE", "state", priority="always")
UUID = Column("UUID", "uuid", shown="wide")
MODEL = Column("GPU", "model", text.model, kind="phrase")
MODELS = Column("GPU", "models", text.models, kind="phrase")
GPUS = Column("GPUS", "gpus", priority="always")
UTIL = Column("UTIL", "utilization_percent", text.percent, priority="always")
AVG_UTIL = Column("AVG UTIL", "mean_utilization_percent", text.percent, priority="always")
PEAK_UTIL = Column("PEAK", "peak_utilization_percent", text.percent, priority="spare")
MEM_USED = Column("MEM USED", "memory_used_bytes", text.mebibytes, priority="always")
MEM_TOTAL = Column("MEM TOTAL", "memory_total_bytes", text.mebibytes)
POWER = Column("POWER", "power_watts", text.watts, priority="spare")
AGE = Column("AGE", "age_seconds", text.duration)
WINDOW = Column("WINDOW", "window_seconds", text.duration)
REASON = Column("REASON", "reason", kind="sentence", priority="always", empty="")
NOTES = Column("NOTE", "notes", text.notes, kind="sentence", priority="always", empty="")
REMEDY = Column("REMEDY", "remedy", kind="advice", priority="always")


def group_name(group_by: str) -> Column:
    """Returns the first column of a table that has a row for each group of --group-by."""
    header = text.inert(group_by.removeprefix("label:").upper())
    return Column(header, "name", kind="node" if group_by == "node" else "subject", priority="always")


def cost(header: str, key: str, currency: str | None) -> Column:
    """Returns a column of money in whole units, which is always shown."""
    return Column(header, key, functools.partial(text.money, currency=currency), priority="always")


def estimated_monthly_cost(currency: str | None) -> Column:
    return cost(f"EST {text.currency_sign(currency)}/MO", "monthly_cost", currency)


def hourly_cost(currency: str | None, key: str = "hourly_cost", label: str = "") -> Column:
    """Returns a column of money with cents, for -o wide."""
    header = f"{label} {text.currency_sign(currency)}/H".lstrip()
    return Column(header, key, functools.partial(text.money, currency=currency, digits=2), "wide")
