"""What the templates are given. Every value in a template is escaped, and made printable."""

import time
from datetime import UTC, datetime
from typing import Any

import jinja2
from markupsafe import Markup

from stillwell.alerts.archive import STALE_S, Archive, Query
from stillwell.alerts.outputs import Document
from stillwell.console import charts, network
from stillwell.core.errors import printable
from stillwell.detectors import phrases

# Pages need no script, and nothing from anywhere else.
POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    "form-action 'self'; base-uri 'none'"
)
TIMELINE_BINS = 120


def _shown(value: Any) -> Any:
    is_plain = isinstance(value, str) and not isinstance(value, Markup)
    return printable(value) if is_plain and not value.isprintable() else value


def _when(second: float | datetime) -> str:
    time = second if isinstance(second, datetime) else datetime.fromtimestamp(second, UTC)
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def _cadence(period_s: float | None) -> str:
    if not period_s:
        return ""
    return (
        f"{1 / period_s:,.0f} a second" if period_s < 0.6 else f"every {phrases.duration(period_s)}"
    )


def _plot(incident: Document) -> str:
    plot = incident["plot"]
    return (
        charts.around(plot, incident["severity"], incident["last_s"])
        if plot and plot["points"]
        else ""
    )


def _condition(health: Document) -> str:
    if not health["is_running"]:
        return "finished"
    return (
        "silent"
        if time.time() - health["written_s"] > STALE_S
        else "troubled"
        if health["troubles"]
        else "healthy"
    )


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("stillwell.console"),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "when": _when,
    "cadence": _cadence,
    "plot": _plot,
    "condition": _condition,
    "duration": phrases.duration,
    "listing": phrases.listing,
    "counted": phrases.counted,
    "number": "{:,}".format,
    "hosts": network.hosts,
    "network_map": network.network_map,
}


def overview(archive: Archive, query: Query) -> Document:
    first_s, width_s, counts = archive.timeline(query, TIMELINE_BINS)
    return {
        "counts": archive.count(query),
        "open": sum(archive.count(query._replace(state="open")).values())
        * (query.state != "ended"),
        "timeline": counts and charts.timeline(first_s, width_s, counts, TIMELINE_BINS),
    }
