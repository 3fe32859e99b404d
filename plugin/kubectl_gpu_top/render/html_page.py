"""Fills the templates. A page is one file that needs nothing else, and may run only its own style and script."""

import base64
import functools
import hashlib
from datetime import timezone
from importlib import resources

import jinja2
import markupsafe

import gpu_probe
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import noun_for, plural, some
from kubectl_gpu_top.render import text


def render(template: str, snapshot: Snapshot, currency: str | None, **variables: object) -> str:
    """Returns the page of a template that extends page.html."""
    filled = _environment(currency).get_template(template)
    page = filled.render(
        version=gpu_probe.__version__,
        snapshot=snapshot,
        **_asset_variables(),
        **variables,
    )
    # As ASCII, the file survives whatever encoding a shell gives to redirected output.
    return page.encode("ascii", "xmlcharrefreplace").decode("ascii") + "\n"


def sentences(problem: errors.Problem) -> str:
    """Returns a problem as a line of the page's caveats."""
    return f"{problem.reason}. {problem.remedy or ''}"


def _environment(currency: str | None) -> jinja2.Environment:
    """Returns the templates with their filters. Each filter passes None on, so that it is printed as unknown."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name, show in {
        "money": functools.partial(text.money, currency=currency),
        "hourly": functools.partial(text.money, currency=currency, digits=2),
        "utc": lambda time: time.astimezone(timezone.utc).strftime("%d %B %Y, %H:%M UTC").lstrip("0"),
        "percent": text.percent,
        "number": text.number,
        "cards": lambda count: f"{round(count, 2):,g} {noun_for(count, 'card')}",
        "duration": text.duration,
        "model": text.model,
        "short": lambda name: name if len(name) <= 32 else f"{name[:8]}…{name[-22:]}",  # Long names differ at the end.
        "count": "{:,}".format,
        "gibibytes": lambda value: f"{value / 2**30:,.0f} GiB",
    }.items():
        environment.filters[name] = lambda value, show=show: None if value is None else show(value)
    environment.globals.update(plural=plural, some=some)
    return environment


def _asset_variables() -> dict[str, markupsafe.Markup]:
    """Returns the page's style and script, and the content security policy that allows just those."""
    style, script = _asset("page.css"), _asset("page.js")
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    return {"style": markupsafe.Markup(style), "script": markupsafe.Markup(script), "policy": markupsafe.Markup(policy)}


def _as_text(value: object) -> object:
    """Prints None as unknown and makes text inert. Every `{{ }}` passes through here before it is escaped."""
    if value is None:
        return text.UNKNOWN
    return text.inert(value) if isinstance(value, str) and not isinstance(value, markupsafe.Markup) else value


def _asset(name: str) -> str:
    return (resources.files("kubectl_gpu_top.render") / "templates" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
