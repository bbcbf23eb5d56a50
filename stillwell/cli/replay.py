"""A model and some inputs, checked against each other and run through the sensor."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from stillwell.cli.reading import (
    check_overlap,
    check_readable,
    open_inputs,
    reading,
    warn_of_blind_spots,
)
from stillwell.cli.terminal import say
from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError
from stillwell.core.model import Model
from stillwell.detectors import phrases
from stillwell.sensor.pipeline import Sensor, Verdicts
from stillwell.sensor.settings import Settings

_PERIOD_SLACK = 0.25


class Replay:
    def __init__(self, paths: list[Path], settings: Settings) -> None:
        self.folder, self.model = settings.model_folder, Model.load(settings.model_folder)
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
                say(f"warning: not in the model, so not watched: {phrases.listing(unknown)}")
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
            say(
                f"Using {total - len(absent):,} of the model's {total:,} signals; "
                f"the input lacks {names}."
            )

    @contextmanager
    def run(self, title: str) -> Iterator[Iterator[Verdicts]]:
        with reading(self.inputs, title) as frames:
            yield self.sensor.run(frames)
        check_readable(self.sensor.counters)
        check_overlap(self.inputs, self.sensor.windows_with_rows)
        warn_of_blind_spots(self.inputs, self.sensor.counters)

    def warn_if_learned(self, seconds: Array) -> bool:
        learned = self.model.learned
        is_learned = (learned["first_second"] <= seconds) & (seconds <= learned["last_second"])
        if is_learned.any():
            say(
                f"warning: {is_learned.mean():.0%} of the input lies in the time that the model "
                "was learned from, which flatters these figures"
            )
        return bool(is_learned.any())
