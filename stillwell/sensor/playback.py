"""A model and some inputs, checked against each other, and the sensor for them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from stillwell.core.errors import StillwellError
from stillwell.core.model import Model
from stillwell.detectors import phrases
from stillwell.detectors.soundness import load_model
from stillwell.ingest.inputs import Inputs
from stillwell.sensor.pipeline import Sensor
from stillwell.sensor.settings import Settings

_PERIOD_SLACK = 0.25


def open_inputs(paths: list[Path], settings: Settings, usual_order: str | None = None) -> Inputs:
    return Inputs(
        paths, timezone=settings.timezone, date_order=settings.date_order, usual_order=usual_order
    )


class Playback:
    def __init__(
        self,
        paths: list[Path],
        settings: Settings,
        say: Callable[[str], None],
        model: Model | None = None,
    ) -> None:
        self.folder, self._say = settings.model_folder, say
        self.model = model or load_model(self.folder)
        self.inputs = open_inputs(paths, settings, self.model.learned["date_order"])
        if self.inputs.has_packets:
            self.model.check_judges_packets(self.folder)
        self.sensor = Sensor(self.model, settings, self.inputs.export, self.inputs.has_packets)
        if not self.sensor.judge.detectors:
            raise StillwellError(
                f"{phrases.listing(settings.detectors)} cannot judge a table: it has no packets"
            )
        self._check_signals()

    def _check_signals(self) -> None:
        extractor, export = self.sensor.judge.extractor, self.inputs.export
        if export:
            unknown = np.array(export.names)[extractor.reader.fed < 0].tolist()
            if len(unknown) == len(export.names):
                raise StillwellError(
                    f"the model knows none of the table's columns: {phrases.listing(unknown)}"
                )
            if unknown:
                self._say(f"warning: not in the model, so not watched: {phrases.listing(unknown)}")
            period_s, learned_s = export.period_s, self.model.learned["sample_period_s"]
            if period_s and learned_s and abs(period_s / learned_s - 1) > _PERIOD_SLACK:
                raise StillwellError(
                    f"the table has a row every {period_s:,} s and the model learned one every "
                    f"{learned_s:,} s; export it at that period"
                )
        absent = np.flatnonzero(extractor.is_absent).tolist()
        if absent:
            names = phrases.listing(phrases.short_signal(extractor, signal) for signal in absent)
            total = len(extractor.signals)
            self._say(
                f"Using {total - len(absent):,} of the model's {total:,} signals; "
                f"the input lacks {names}."
            )

    def conclude(self) -> None:
        """Call it once the sensor has run."""
        self.inputs.check_understood(self.sensor.counters, self.sensor.windows_with_rows)
        self.inputs.warn_of_blind_spots(self.sensor.counters, self._say)
