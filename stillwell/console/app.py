"""The console's pages. It is a process of its own, so no browser can slow the sensor."""

import json
from collections.abc import Collection, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, g, redirect, request, send_file
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response as AnyResponse

from stillwell.alerts.archive import Archive, Query
from stillwell.alerts.deciding import Case, Decider
from stillwell.alerts.outputs import Document
from stillwell.console.guard import Guard
from stillwell.console.views import TEMPLATES, overview
from stillwell.core.decisions import Decision, in_force, with_fates
from stillwell.core.errors import StillwellError, describe
from stillwell.core.events import iso_time
from stillwell.core.model import BASELINE, MANIFEST, folder_for, read_decisions
from stillwell.core.text import csv_line

PAGE = 50
MUTE_HOURS = {1: "an hour", 8: "8 hours", 24: "a day", 168: "a week"}
_COLUMNS = "time incident sensor severity signature source device observed expected"
_NAME_COOKIE = "stillwell-name"


class Pages:
    def __init__(self, store: Path, models: Path, token: str, hosts: Collection[str] = ()) -> None:
        self._store, self._models = store, models
        self.app = app = Flask(__name__, static_folder=None)
        app.config["MAX_CONTENT_LENGTH"] = 1 << 17
        self._guard = Guard(app, token, hosts)
        app.teardown_request(lambda _: g.archive.close() if "archive" in g else None)
        for kind in (HTTPException, StillwellError, OSError):
            app.register_error_handler(kind, self._problem)
        number = "<int(max=999999999999):number>"
        app.get("/")(self.incidents)
        app.get("/incidents.csv")(self.table)
        app.get(f"/incident/{number}")(self.incident)
        app.get(f"/incident/{number}/evidence")(self.evidence)
        app.post(f"/incident/{number}/<any(accept, mute):action>")(self.decide)
        app.get("/<any(inventory, map):view>")(self.network)
        app.get("/health")(self.health)
        app.get("/decisions")(self.decisions)
        app.post("/undo")(self.undo)

    @property
    def _archive(self) -> Archive:
        if "archive" not in g:
            g.archive = Archive(self._store)
        return g.archive

    def _page(self, name: str, **values: Any) -> str:
        who = {"key": self._guard.form_key, "by": request.cookies.get(_NAME_COOKIE, "")}
        healths = self._archive.sensors("health")
        return TEMPLATES.get_template(f"{name}.html").render(
            values, view=name, healths=healths, **who
        )

    def _problem(self, error: Exception) -> tuple[str, int]:
        is_http = isinstance(error, HTTPException)
        message = error.description if isinstance(error, HTTPException) else describe(error)
        status = getattr(error, "code", 500) if is_http else 409
        return TEMPLATES.get_template("problem.html").render(message=message), status

    def incidents(self) -> str:
        query, page = _query(), min(max(request.args.get("page", 1, int), 1), 1 << 20)
        found = list(self._archive.incidents(query, PAGE, (page - 1) * PAGE))
        decided = {s: self._decided(s) for s in {incident["sensor"] for incident in found}}
        for incident in found:
            incident["decision"] = decided[incident["sensor"]].get(incident["id"])
        summary = overview(self._archive, query)
        pages = -(-sum(summary["counts"].values()) // PAGE)
        return self._page(
            "incidents", **summary, incidents=found, query=query, page=page, pages=pages
        )

    def table(self) -> Response:
        def lines(query: Query) -> Iterator[str]:
            yield csv_line(_COLUMNS.split())
            with closing(Archive(self._store)) as archive:
                for one in archive.incidents(query):
                    case = Case(one["record"], ())
                    head = [iso_time(one["opened_s"]), one["id"], one["sensor"], one["severity"]]
                    who = [
                        case.record["alert"]["signature"],
                        case.record.get("src_ip", ""),
                        case.device,
                    ]
                    yield csv_line([*head, *who, case.told("observed"), case.told("expected")])

        disposition = {"Content-Disposition": "attachment; filename=incidents.csv"}
        return Response(lines(_query()), mimetype="text/csv", headers=disposition)

    def incident(self, number: int) -> str:
        incident = self._find(number)
        incident["decision"] = self._decided(incident["sensor"]).get(incident["id"])
        incident["pcap"] = self._archive.evidence(incident) and f"/incident/{number}/evidence"
        device = Case(incident["record"], ()).muted_on
        shown = json.dumps(incident["grants"] or [])
        return self._page(
            "incident", incident=incident, device=device, hours=MUTE_HOURS, shown=shown
        )

    def evidence(self, number: int) -> Response:
        incident = self._find(number)
        path = self._archive.evidence(incident) or abort(404, "Its packets are no longer kept.")
        return send_file(
            path.absolute(), "application/vnd.tcpdump.pcap", True, f"{incident['id']}.pcap"
        )

    def decide(self, number: int, action: str) -> AnyResponse:
        incident, form = self._find(number), request.form
        case = Case(incident["record"], incident["grants"] or [])
        decider = self._decider(folder_for(incident["sensor"], self._models))
        if action == "accept":
            if form.get("shown") != json.dumps(case.grants):
                abort(409, "The incident has grown since you opened it. Go back and look again.")
            decider.accept(case)
        else:
            hours, is_of_kind = form.get("hours", 0, int), form.get("scope") != "device"
            if hours not in MUTE_HOURS:
                abort(400, "Choose how long to mute it for.")
            until = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=hours)
            if not case.is_placed:
                raise StillwellError("it has no IP address; mute it on the command line")
            decider.mute(until, case, case.muted_on, is_of_kind)
        return _back_to(f"/incident/{number}")

    def network(self, view: str) -> str:
        healths = self._archive.sensors("health")
        latest = max(healths, key=lambda name: healths[name]["written_s"], default="")
        sensor = request.args.get("sensor", latest)
        return self._page(view, sensor=sensor, inventory=self._archive.inventory(sensor))

    def health(self) -> str:
        return self._page("health", inventories=self._archive.sensors("inventory"))

    def decisions(self) -> str:
        logs = {name: read_decisions(folder / BASELINE) for name, folder in self._folders().items()}
        return self._page("decisions", logs={name: with_fates(log) for name, log in logs.items()})

    def undo(self) -> AnyResponse:
        folder = self._folders().get(request.form.get("model", "")) or abort(404, "No such model.")
        self._decider(folder).undo(request.form.get("number", ""))
        return _back_to("/decisions")

    def _find(self, number: int) -> Document:
        return self._archive.numbered(number) or abort(404, "There is no such incident.")

    def _folders(self) -> dict[str, Path]:
        if (self._models / MANIFEST).exists():
            return {"": self._models}
        folders = (path.parent for path in sorted(self._models.glob(f"*/{MANIFEST}")))
        return {folder.name: folder for folder in folders if folder.suffix != ".previous"}

    def _decided(self, sensor: str) -> dict[str, Decision]:
        """A baseline that is broken for now must not hide the incidents."""
        try:
            log = read_decisions(folder_for(sensor, self._models) / BASELINE)
        except (StillwellError, OSError):
            return {}
        return {d.incident: d for d in in_force(log)}

    def _decider(self, folder: Path) -> Decider:
        if not (by := request.form.get("by", "").strip()):
            abort(400, "Give your name, for the log.")
        return Decider(folder, f"{by} (console)", request.form.get("why", "").strip())


def _query() -> Query:
    given = request.args
    state = given.get("state", "")
    return Query(
        min(max(given.get("severity", 3, int), 1), 3),
        state * (state in ("open", "ended")),
        given.get("q", "")[:200],
    )


def _back_to(path: str) -> AnyResponse:
    response = redirect(path, 303)
    response.set_cookie(_NAME_COOKIE, request.form["by"][:100], httponly=True, samesite="Strict")
    return response
