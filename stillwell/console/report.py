"""One HTML file that needs nothing else: no server, no script, no internet."""

import base64
from typing import NamedTuple

from stillwell.alerts.archive import Archive, Query
from stillwell.alerts.outputs import Document
from stillwell.console.views import POLICY, TEMPLATES, overview
from stillwell.detectors.combine import NOTABLE

MOST_TOLD, MOST_LISTED = 50, 2000  # the gravest notable ones are told in full


class Comparison(NamedTuple):
    model: str
    added: list[Document]  # EVE records
    removed: list[Document]


def render_report(archive: Archive, title: str, model: str, comparison: Comparison | None) -> str:
    incidents = list(archive.incidents(Query(), MOST_LISTED, gravest_first=True))
    told = [incident for incident in incidents[:MOST_TOLD] if incident["severity"] <= NOTABLE]
    for incident in told:
        path = archive.evidence(incident)
        content = base64.b64encode(path.read_bytes()).decode() if path else ""
        incident["pcap"] = content and f"data:application/vnd.tcpdump.pcap;base64,{content}"
    return TEMPLATES.get_template("report.html").render(
        overview(archive, Query()),
        title=title,
        model=model,
        policy=POLICY,
        told=told,
        listed=incidents[len(told) :],
        comparison=comparison,
        most_listed=MOST_LISTED,
        inventories=archive.sensors("inventory"),
        healths=archive.sensors("health"),
    )
