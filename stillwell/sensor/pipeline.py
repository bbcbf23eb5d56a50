"""The sensor: frames in, alerts out. Every source goes through this one pipeline."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stillwell.alerts.eve import eve_record
from stillwell.alerts.incidents import Incidents
from stillwell.core.addresses import AddressBook
from stillwell.core.batches import Array, Frames, Loss, Traffic
from stillwell.core.counters import Count
from stillwell.core.errors import StillwellError
from stillwell.core.export import Export
from stillwell.core.model import Model
from stillwell.core.state import Stateful, under
from stillwell.core.terms import SECOND_NS
from stillwell.detectors.combine import DETECTORS, Flag, vote
from stillwell.detectors.rules import Rules
from stillwell.features import exports
from stillwell.features.extractor import PACKETS_ONLY, SCHEMA, Extractor, Features, Feed
from stillwell.features.history import N_VIEWS
from stillwell.features.known import Known
from stillwell.features.layout import Layout
from stillwell.features.predictor import Predictors
from stillwell.features.signals import Readings
from stillwell.features.symbols import N_SYMBOLS, Codebook, Scaling
from stillwell.features.tally import Familiar
from stillwell.features.windows import Windower, Windows
from stillwell.ingest.decoder import Decoder
from stillwell.sensor.budget import thresholds_for
from stillwell.sensor.health import Health
from stillwell.sensor.settings import Settings

MAX_BATCH_WINDOWS = 4096
MAX_BATCH_NUMBERS = 1 << 22  # windows, times what each signal, expert and device needs of one
MAX_LOSSES = 64  # remembered until their windows are judged
MAX_WAIT_S = 0.5  # how long closed windows may wait for their batch to fill


class Verdicts(NamedTuple):
    """What the sensor made of some consecutive windows."""

    seconds: Array
    votes: dict[str, Array]
    alerts: list[dict[str, Any]]
    flags: list[Flag]
    features: Features


def capture_stages(
    known: Known, max_gap_s: int, max_windows: int = MAX_BATCH_WINDOWS
) -> tuple[Decoder, Windower]:
    """Ingest and windows, told which hosts and services a baseline knows."""
    decoder = Decoder(known.services(), known.book, max_gap_s)
    familiar = Familiar(known.host_index.table, decoder.services.table)
    return decoder, Windower(decoder.counters, familiar, max_windows)


def batch_size(layout: Layout, predictors: Predictors) -> int:
    width = 2 * N_VIEWS * (len(layout.signals) + len(predictors.experts))
    width += 4 * N_SYMBOLS * len(layout.devices)
    return min(max(MAX_BATCH_NUMBERS // width, 1), MAX_BATCH_WINDOWS)


class Judge(Stateful):
    """The half of the sensor that turns windows into verdicts."""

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
        kinds = [DETECTORS[name] for name in settings.detectors] + [Health]
        self._detectors = {
            k.name: k(model, self.extractor) for k in kinds if k.applies(model, feed)
        }
        self._incidents = Incidents(settings.incident_quiet_s, self.window_s)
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
        flags, votes = vote(features, list(self._detectors.values()), self._thresholds)
        del votes[Health.name]
        alerts = [
            eve_record(alert, self.known.book) for alert in self._incidents.add(flags, seconds)
        ]
        return Verdicts(seconds, votes, alerts, flags, features)


class Sensor(Stateful):
    """The verdicts depend on the frames alone: not on their batches, nor on how fast they come.

    The rows of `export` join the windows of the frames, or make their own if `has_packets` is off.
    """

    STATE = ("_decoder", "_windower", "judge", "_lossy_s")

    def __init__(
        self,
        model: Model,
        settings: Settings | None = None,
        export: Export | None = None,
        has_packets: bool = True,
    ) -> None:
        self._settings = settings = settings or Settings()
        self._export, self.windows_with_rows = export, 0
        self.judge = Judge(model, settings, Feed(has_packets, export.names if export else ()))
        self._decoder, self._windower = capture_stages(
            self.judge.known, settings.max_gap_s, self.judge.max_windows
        )
        self.counters = self._decoder.counters
        self._lossy_s = np.full((MAX_LOSSES, 2), -1, np.int64)  # the first and last of each

    def lose(self, loss: Loss) -> None:
        """Take word of dropped packets. What seems to be missing in their windows is no alarm."""
        self.counters[Count.CAPTURE_DROPPED] += loss.packets
        first_s, last_s = loss.first_ns // SECOND_NS, loss.last_ns // SECOND_NS + 1
        if self._lossy_s[0, 0] <= first_s <= self._lossy_s[0, 1]:
            self._lossy_s[0, 1] = max(self._lossy_s[0, 1], last_s)
        else:
            self._lossy_s[1:], self._lossy_s[0] = self._lossy_s[:-1], (first_s, last_s)

    def push(self, frames: Frames) -> Iterator[Verdicts]:
        """Take in frames. Windows are judged once a batch of them is full."""
        return self._take(self._decoder.push(frames))

    def drain(self) -> Iterator[Verdicts]:
        """Judge the windows that have closed, without waiting for a full batch."""
        return map(self._judge, self._windower.drain())

    def finish(self) -> Iterator[Verdicts]:
        yield from self._take(self._decoder.finish())
        yield from map(self._judge, self._windower.finish())

    def run(self, source: Iterable[Frames]) -> Iterator[Verdicts]:
        if self._export and not self.judge.extractor.feed.has_packets:
            windows = exports.own_windows(
                self._export, self.judge.window_s, self._settings.max_gap_s
            )
            yield from map(self.judge.judge, windows.batches(self.judge.max_windows))
        due = time.monotonic() + MAX_WAIT_S
        for frames in source:
            yield from self.push(frames)
            if time.monotonic() >= due:
                yield from self.drain()
                due = time.monotonic() + MAX_WAIT_S
        yield from self.finish()

    def _judge(self, windows: Windows) -> Verdicts:
        second, (first_s, last_s) = windows.windows["second"][:, None], self._lossy_s.T
        is_lossy = ((first_s <= second) & (second <= last_s)).any(axis=1)
        windows.windows["fresh"] |= is_lossy
        windows.windows["partial"] |= is_lossy
        if self._export:
            windows = exports.joined(windows, self._export)
            self.windows_with_rows += int(
                np.count_nonzero(~np.isnan(windows.columns).all(axis=(1, 2)))
            )
        return self.judge.judge(windows)

    def _take(self, batches: Iterable[Traffic]) -> Iterator[Verdicts]:
        for traffic in batches:
            yield from map(self._judge, self._windower.push(traffic))
