"""Writes `report` as Markdown for a ticket. What a tenant wrote can't become a link, a mention or markup."""

import re
from datetime import datetime

from kubectl_gpu_top.core.answers.report.model import Item, Report
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.render import formats, text
from kubectl_gpu_top.render import report as words

# Trackers make links of addresses, mentions and ticket numbers even after a backslash, but never within code.
_LINK = re.compile(r"[@#]|://|www\.", re.IGNORECASE)
_WORD = re.compile(r"([\w@#:/.%?=+-]+)")


def ticket(report: Report, scope: str, top: int | None, snapshot: Snapshot) -> str:
    """Returns the report with its first `top` items, or else with all."""
    count = top or len(report.items)
    blocks = [f"# GPU report, {snapshot.taken_at:%Y-%m-%d %H:%M} UTC", f"**{_prose(words.verdict(report, scope))}**"]
    if snapshot.sample_data:
        blocks.append("This is sample data, from a test cluster with simulated GPUs.")
    for item in report.items[:count]:
        blocks += _item(item, report.currency, snapshot.taken_at)
    if rest := report.items[count:]:
        blocks.append(words.left_out(rest))
    blocks += ["---", *(_prose(words.not_seen(problem)) for problem in report.unseen), words.total(report)]
    return "\n\n".join(blocks) + "\n"


def _item(item: Item, currency: str | None, now: datetime) -> list[str]:
    facts = [f"Owner: {_prose(item.owner)}" if item.owner else "", ", ".join(words.figures(item, currency))]
    facts += [words.past(item, currency, now), f"Snoozed until {item.snoozed_until}" if item.snoozed_until else ""]
    bullets = [f"Trouble: {_prose(item.summary)}", *filter(None, facts)]
    blocks = [
        f"## {item.severity.capitalize()}, {item.category}: {_prose(words.subject(item))}",
        "\n".join(f"- {bullet}" for bullet in bullets),
    ]
    for step in item.steps:  # Each has a block of its own, so that copying a look never copies an action.
        blocks += filter(None, [_prose(step.caption), _code_block(step.command)])
    return blocks


def _prose(sentence: str) -> str:
    """Escapes all markup, and writes as code the words of which a tracker would make a link."""
    parts = _WORD.split(text.inert(sentence))
    return "".join(f"`{part}`" if _LINK.search(part) else formats.escape_markdown(part) for part in parts)


def _code_block(command: str) -> str:
    """Fences the command with more backticks than it has in a row, so that it can't end the block."""
    content = text.inert(command)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    return f"{fence}sh\n{content}\n{fence}"
