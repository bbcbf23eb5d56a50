"""The sensor: frames in, alerts out. Every source goes through this one pipeline."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stillwell.alerts.eve import eve_record
from stillwell.alerts.incidents import Incidents
from stillwell.core.addresses import AddressBook
from stillwell.core.batches import Array, Frames, Traffic
from stillwell.core.errors import StillwellError
from stillwell.core.export import Export
from stillwell.core.model import Model
from stillwell.core.state import Stateful
from stillwell.detectors.combine import DETECTORS, Flag, vote
from stillwell.features import exports
from stillwell.features.extractor import PACKETS_ONLY, SCHEMA, Extractor, Feed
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
MAX_WAIT_S = 0.5  # how long closed windows may wait for their batch to fill


class Verdicts(NamedTuple):
    """What the sensor made of some consecutive windows."""

    seconds: Array
    votes: dict[str, Array]
    alerts: list[dict[str, Any]]
    flags: list[Flag]  # they hold on to their whole batch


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
        return Verdicts(seconds, votes, alerts, flags)


class Sensor(Stateful):
    """The verdicts depend on the frames alone: not on their batches, nor on how fast they come.

    The rows of `export` join the windows of the frames, or make their own if `has_packets` is off.
    """

    STATE = ("_decoder", "_windower", "judge")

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
        if self._export:
            windows = exports.joined(windows, self._export)
            self.windows_with_rows += int(
                np.count_nonzero(~np.isnan(windows.columns).all(axis=(1, 2)))
            )
        return self.judge.judge(windows)

    def _take(self, batches: Iterable[Traffic]) -> Iterator[Verdicts]:
        for traffic in batches:
            yield from map(self._judge, self._windower.push(traffic))
