"""The sensor: frames in, alerts out. Every source goes through this one pipeline."""

import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from stillwell.alerts.eve import eve_record
from stillwell.alerts.incidents import Incidents
from stillwell.core.addresses import AddressBook
from stillwell.core.batches import Array, Frames, Traffic
from stillwell.core.errors import StillwellError
from stillwell.core.model import Model
from stillwell.core.state import Stateful
from stillwell.detectors.combine import DETECTORS, vote
from stillwell.features.extractor import SCHEMA, Extractor
from stillwell.features.known import Known, Layout
from stillwell.features.symbols import N_SYMBOLS, Codebook, Scaling
from stillwell.features.tally import Familiar
from stillwell.features.windows import Windower, Windows
from stillwell.ingest.decoder import Decoder
from stillwell.sensor.health import Health
from stillwell.sensor.settings import Settings

MAX_BATCH_WINDOWS = 4096
MAX_BATCH_NUMBERS = 1 << 20  # windows times signals, or times devices and symbols
MAX_WAIT_S = 0.5  # how long closed windows may wait for their batch to fill


class Verdicts(NamedTuple):
    """What the sensor made of some consecutive windows."""

    seconds: Array
    votes: dict[str, Array]
    alerts: list[dict[str, Any]]


def capture_stages(known: Known, max_gap_s: int, max_windows: int) -> tuple[Decoder, Windower]:
    """Ingest and windows, told which hosts and services a baseline knows."""
    decoder = Decoder(known.services(), known.book, max_gap_s)
    familiar = Familiar(known.host_index.table, decoder.services.table)
    return decoder, Windower(decoder.counters, familiar, max_windows)


class Judge(Stateful):
    """The half of the sensor that turns windows into verdicts."""

    STATE = ("_extractor", "_detectors", "_incidents")

    def __init__(self, model: Model, settings: Settings) -> None:
        if model.feature_schema != SCHEMA:
            raise StillwellError("the model was learned on other features; learn it again")
        self.known, layout = Known(model.baseline, AddressBook()), model.part(Layout)
        self._thresholds = model.thresholds
        self._extractor = Extractor(self.known, layout, (model.part(Scaling), model.part(Codebook)))
        kinds = [DETECTORS[name] for name in settings.detectors] + [Health]
        self._detectors = {kind.name: kind(model, self._extractor) for kind in kinds}
        self._incidents = Incidents(settings.incident_quiet_s)
        width = len(self._extractor.signals) + N_SYMBOLS * len(layout.devices)
        self.max_windows = min(max(MAX_BATCH_NUMBERS // width, 1), MAX_BATCH_WINDOWS)

    def judge(self, windows: Windows) -> Verdicts:
        features, seconds = self._extractor.extract(windows), windows.windows["second"]
        flags, votes = vote(features, list(self._detectors.values()), self._thresholds)
        del votes[Health.name]
        alerts = self._incidents.add(flags, seconds)
        return Verdicts(seconds, votes, [eve_record(alert, self.known.book) for alert in alerts])


class Sensor(Stateful):
    """The verdicts depend on the frames alone: not on their batches, nor on how fast they come."""

    STATE = ("_decoder", "_windower", "_judge")

    def __init__(self, model: Model, settings: Settings | None = None) -> None:
        settings = settings or Settings()
        self._judge = Judge(model, settings)
        self._decoder, self._windower = capture_stages(
            self._judge.known, settings.max_gap_s, self._judge.max_windows
        )
        self.counters = self._decoder.counters

    def push(self, frames: Frames) -> Iterator[Verdicts]:
        """Take in frames. Windows are judged once a batch of them is full."""
        return self._take(self._decoder.push(frames))

    def drain(self) -> Iterator[Verdicts]:
        """Judge the windows that have closed, without waiting for a full batch."""
        return map(self._judge.judge, self._windower.drain())

    def finish(self) -> Iterator[Verdicts]:
        yield from self._take(self._decoder.finish())
        yield from map(self._judge.judge, self._windower.finish())

    def run(self, source: Iterable[Frames]) -> Iterator[Verdicts]:
        due = time.monotonic() + MAX_WAIT_S
        for frames in source:
            yield from self.push(frames)
            if time.monotonic() >= due:
                yield from self.drain()
                due = time.monotonic() + MAX_WAIT_S
        yield from self.finish()

    def _take(self, batches: Iterable[Traffic]) -> Iterator[Verdicts]:
        for traffic in batches:
            yield from map(self._judge.judge, self._windower.push(traffic))
