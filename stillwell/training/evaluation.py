"""A run of the sensor scored against labelled events. No flag is credited to another window."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stillwell.alerts.incidents import Incidents
from stillwell.core.batches import Array
from stillwell.core.events import Event, covered, iso_time
from stillwell.core.terms import DAY_S, SECOND_NS
from stillwell.detectors.combine import NOTABLE
from stillwell.sensor.judge import Verdicts

GRACE_S = 60  # after an event, in which an incident is neither found nor false
ALL = "all"


class Outcome(NamedTuple):
    flagged: Array  # for each window
    openings: dict[str, tuple[int, str]]  # each notable incident's second, and what it said


class Run:
    """What the detectors did together, and what each would have done alone."""

    def __init__(
        self, verdicts: Iterable[Verdicts], detectors: Sequence[str], window_s: int, quiet_s: int
    ) -> None:
        teams = {ALL: detectors} | {name: [name] for name in detectors}
        incidents = {team: Incidents(quiet_s, window_s) for team in teams}
        openings: dict[str, dict[str, tuple[int, str]]] = {team: {} for team in teams}
        seconds, votes = [], []
        for batch in verdicts:
            seconds.append(batch.seconds)
            votes.append([batch.votes[name] for name in detectors])
            for team, members in teams.items():
                flags = [flag for flag in batch.flags if flag.detector in members]
                for alert in incidents[team].add(flags, batch.seconds):
                    if alert.subject.severity <= NOTABLE:
                        opening = (alert.subject.ts_ns // SECOND_NS, alert.reason.observed)
                        openings[team].setdefault(alert.incident, opening)
        self.seconds, self.window_s = np.concatenate(seconds), window_s
        flagged = dict(zip(detectors, np.hstack(votes), strict=True))
        flagged[ALL] = np.any(list(flagged.values()), axis=0)
        self.outcomes = {team: Outcome(flagged[team], openings[team]) for team in teams}


def evaluate(run: Run, events: Sequence[Event]) -> dict[str, Any]:
    """Events that lie outside the run are left out."""
    spans = [(event, np.flatnonzero(event.covers(run.seconds, run.window_s))) for event in events]
    truth = _Truth(run, [(event, windows) for event, windows in spans if len(windows)])
    alone = {name: outcome for name, outcome in run.outcomes.items() if name != ALL}
    listed = [truth.describe(event, windows, alone) for event, windows in truth.spans]
    always = Outcome(np.ones(len(run.seconds), bool), {})
    return truth.score(run.outcomes[ALL]) | {
        "window_s": run.window_s,
        "windows": len(run.seconds),
        "by_kind": {
            kind: truth.score_kind(kind) for kind in sorted({e.label for e, _ in truth.spans})
        },
        "detectors": {
            name: truth.score(outcome)
            | {"events_found_by_it_alone": sum(e["found_by"] == [name] for e in listed)}
            for name, outcome in alone.items()
        },
        "always_alarm": {
            name: value for name, value in truth.score(always).items() if "incident" not in name
        },
        "event_list": listed,
        "false_incident_list": [
            {"time": iso_time(second), "observed": text}
            for second, text in truth.false_openings(run.outcomes[ALL])
        ],
    }


def _ratio(part: Any, whole: Any) -> float | None:
    return round(float(part / whole), 4) if whole else None


class _Truth:
    def __init__(self, run: Run, spans: list[tuple[Event, Array]]) -> None:
        self.run, self.spans, self._events = run, spans, [event for event, _ in spans]
        self._is_attack = covered(self._events, run.seconds, run.window_s)
        self._is_clean = ~covered(self._events, run.seconds, run.window_s, GRACE_S)

    def _opened_in(self, event: Event, outcome: Outcome) -> list[str]:
        seconds = np.array([second for second, _ in outcome.openings.values()])
        texts = [text for _, text in outcome.openings.values()]
        return [texts[at] for at in np.flatnonzero(event.covers(seconds, self.run.window_s))]

    def false_openings(self, outcome: Outcome) -> list[tuple[int, str]]:
        openings = list(outcome.openings.values())
        is_due = covered(
            self._events, np.array([second for second, _ in openings]), self.run.window_s, GRACE_S
        )
        return [openings[at] for at in np.flatnonzero(~is_due)]

    def _found(
        self, outcome: Outcome, spans: list[tuple[Event, Array]], is_scored: Array
    ) -> dict[str, Any]:
        delays = [
            outcome.flagged[w].argmax() * self.run.window_s
            for _, w in spans
            if outcome.flagged[w].any()
        ]
        flagged, is_attack = outcome.flagged[is_scored], self._is_attack[is_scored]
        hits = np.count_nonzero(flagged & is_attack)
        return {
            "events": len(spans),
            "events_found": len(delays),
            "events_with_new_incident": sum(
                bool(self._opened_in(event, outcome)) for event, _ in spans
            ),
            "median_time_to_detect_s": float(np.median(delays)) if delays else None,
            "max_time_to_detect_s": float(max(delays)) if delays else None,
            "precision": _ratio(hits, flagged.sum()),
            "recall": _ratio(hits, is_attack.sum()),
            "f1": _ratio(2 * hits, flagged.sum() + is_attack.sum()),
        }

    def score_kind(self, kind: str) -> dict[str, Any]:
        """Against every window that is in no event at all."""
        spans = [(event, windows) for event, windows in self.spans if event.label == kind]
        is_scored = ~self._is_attack
        is_scored[np.concatenate([windows for _, windows in spans])] = True
        return self._found(self.run.outcomes[ALL], spans, is_scored)

    def score(self, outcome: Outcome) -> dict[str, Any]:
        flagged, false = outcome.flagged, len(self.false_openings(outcome))
        clean_s = int(self._is_clean.sum()) * self.run.window_s
        found = self._found(outcome, self.spans, np.ones(len(flagged), bool))
        tnr = _ratio(
            np.count_nonzero(~flagged & ~self._is_attack), np.count_nonzero(~self._is_attack)
        )
        waits = [flagged[w].argmax() / len(w) if flagged[w].any() else 1 for _, w in self.spans]
        is_scorable = waits and tnr is not None
        return found | {
            "false_incidents": false,
            "clean_hours": round(clean_s / 3600, 3),
            "false_incidents_per_day": _ratio(false * DAY_S, clean_s),
            "clean_flagged_share": _ratio(
                np.count_nonzero(flagged & self._is_clean), self._is_clean.sum()
            ),
            "tnr": tnr,
            "batadal_score": _ratio(1 - np.mean(waits) + (found["recall"] + tnr) / 2, 2)
            if is_scorable
            else None,
        }

    def describe(self, event: Event, windows: Array, alone: dict[str, Outcome]) -> dict[str, Any]:
        outcome = self.run.outcomes[ALL]
        flagged = outcome.flagged[windows]
        return {
            "start": iso_time(event.start_s),
            "end": iso_time(event.end_s),
            "label": event.label,
            "time_to_detect_s": int(flagged.argmax()) * self.run.window_s
            if flagged.any()
            else None,
            "flagged_share": _ratio(flagged.sum(), len(flagged)),
            "found_by": [name for name, one in alone.items() if one.flagged[windows].any()],
            "new_incidents": self._opened_in(event, outcome),
        }
