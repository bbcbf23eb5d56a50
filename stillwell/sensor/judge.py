"""The half of the sensor that turns windows into verdicts."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stillwell.alerts.eve import eve_record
from stillwell.alerts.incidents import Alert, Incidents
from stillwell.alerts.open_incident import Incident
from stillwell.core.addresses import AddressBook
from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError
from stillwell.core.model import Model
from stillwell.core.state import Stateful, under
from stillwell.detectors.combine import DETECTORS, REGISTRY, Flag, vote
from stillwell.detectors.rules import Rules
from stillwell.detectors.tolerances import Tolerances
from stillwell.features.extractor import PACKETS_ONLY, SCHEMA, Extractor, Features, Feed
from stillwell.features.history import N_VIEWS
from stillwell.features.known import Known
from stillwell.features.layout import Layout
from stillwell.features.predictor import Predictors
from stillwell.features.signals import Readings
from stillwell.features.symbols import N_SYMBOLS, Codebook, Scaling
from stillwell.features.windows import Windows
from stillwell.sensor.budget import thresholds_for
from stillwell.sensor.health import Health
from stillwell.sensor.settings import Settings

MAX_BATCH_WINDOWS = 4096
MAX_BATCH_NUMBERS = 1 << 22  # windows, times what each signal, expert and device needs of one


class Verdicts(NamedTuple):
    """What the sensor made of some consecutive windows."""

    seconds: Array
    votes: dict[str, Array]
    alerts: list[dict[str, Any]]
    flags: list[Flag]
    features: Features
    windows: Windows  # as they came: in `features`, a host may go by its redundant partner
    news: list[tuple[Alert, dict[str, Any]]]  # each alert and its record, muted ones too
    incidents: dict[str, Incident]  # that were flagged, by id


def batch_size(layout: Layout, predictors: Predictors) -> int:
    width = 2 * N_VIEWS * (len(layout.signals) + len(predictors.experts))
    width += 4 * N_SYMBOLS * len(layout.devices)
    return min(max(MAX_BATCH_NUMBERS // width, 1), MAX_BATCH_WINDOWS)


class Judge(Stateful):
    STATE = ("extractor", "_detectors", "_incidents")

    def __init__(self, model: Model, settings: Settings, feed: Feed = PACKETS_ONLY) -> None:
        if model.feature_schema != SCHEMA:
            raise StillwellError("the model was learned on other features; learn it again")
        model = replace(model, thresholds=thresholds_for(model, settings))
        self.known, layout = Known(model.baseline, AddressBook()), model.part(Layout)
        self._thresholds, self.window_s = model.thresholds, int(layout.window_s)
        self.extractor = Extractor(
            self.known, layout, feed, (model.part(Scaling), model.part(Codebook))
        )
        kinds = {name: REGISTRY.get(name) for name in settings.detectors}
        self._detectors = {
            n: k(model, self.extractor) for n, k in kinds.items() if k.applies(model, feed)
        }
        self._detectors[Health.name] = self._health = Health(model, self.extractor)
        self._health.plugin_errors = {name: "" for name in kinds if name not in DETECTORS}
        self._tolerances = Tolerances(self.extractor)
        self._incidents = Incidents(settings.incident_quiet_s, self.window_s, self.extractor)
        self.quiet_s, self.mutes = self._incidents.quiet_s, self._incidents.mutes
        self.max_windows = batch_size(layout, model.part(Predictors))
        learned = json.dumps(model.learned, sort_keys=True).encode() + model.graphs["gru"]
        talks = repr(self.known.conversations.tolist()).encode()
        self._origin = np.array([hashlib.sha256(part).hexdigest() for part in (learned, talks)])

    def snapshot(self) -> dict[str, Array]:
        return super().snapshot() | {"origin": self._origin}

    def restore(self, state: Mapping[str, Array]) -> None:
        """The model may have changed since. Open incidents go on, and all else that still fits."""
        is_same_fit, is_same_baseline = state["origin"] == self._origin
        self._incidents.restore(under("_incidents", state))
        if is_same_fit:
            self.extractor.restore(under("extractor", state))
        for name, detector in self._detectors.items():
            own = under(f"_detectors.{name}", state)
            if own and is_same_fit and (is_same_baseline or name != Rules.name):
                detector.restore(own)

    @property
    def detectors(self) -> list[str]:
        """Those that vote. The row detectors need packets, both to learn from and to judge."""
        return [name for name in self._detectors if name != Health.name]

    def judge(self, windows: Windows, tamper: Callable[[Readings], None] | None = None) -> Verdicts:
        features, seconds = self.extractor.extract(windows, tamper), windows.windows["second"]
        judges = (self._detectors, self._thresholds, self._tolerances, self._health.plugin_errors)
        flags, votes = vote(features, *judges)
        del votes[Health.name]
        news = [
            (one, eve_record(one, self.known.book)) for one in self._incidents.add(flags, seconds)
        ]
        alerts = [record for alert, record in news if not alert.is_muted]
        return Verdicts(
            seconds, votes, alerts, flags, features, windows, news, self._incidents.touched
        )
