"""One named sensor on watch, with a model that can be swapped under it."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from stillwell.core.batches import Array, Delivery
from stillwell.core.errors import StillwellError, describe
from stillwell.core.state import Stateful
from stillwell.detectors import kinds, phrases
from stillwell.detectors.soundness import load_model
from stillwell.sensor.edits import Edits
from stillwell.sensor.health import Health
from stillwell.sensor.judge import Verdicts
from stillwell.sensor.pipeline import Sensor
from stillwell.sensor.settings import Settings
from stillwell.sensor.staleness import Staleness
from stillwell.sensor.states import Reporter
from stillwell.sensor.watch import Watch


def load_sensor(folder: Path, settings: Settings) -> Sensor:
    model = load_model(folder)
    model.check_judges_packets(folder)
    return Sensor(model, settings)


class Post(Stateful):
    def __init__(self, name: str, folder: Path, watch: Watch) -> None:
        self.name, self._folder, self._watch = name, folder, watch
        self._staleness, self._edits = Staleness(), Edits(folder)
        self._keeper = watch.keeper(name, has_packets=True)
        self._mount(load_sensor(folder, watch.settings))

    def _mount(self, sensor: Sensor) -> None:
        self.sensor, self._counted = sensor, sensor.counters.copy()
        self._watch.troubles.mutes[self.name] = sensor.judge.mutes
        if self._keeper:
            sensor.keep_with(self._keeper)
        self._reporter = self._watch.states and Reporter(self.name, sensor.judge.extractor)

    def take(self, delivery: Delivery) -> None:
        if loss := delivery.loss:
            self.sensor.lose(loss)
            self._watch.dropped(self.name, loss)
        for frames in delivery.frames:
            self._report(self.sensor.push(frames))
        if delivery.is_end:
            self._report(self.sensor.finish())

    def drain(self) -> None:
        if self._edits.are_due():
            self.reload()
        self._report(self.sensor.drain())

    def reload(self) -> None:
        """The open window, the flows and the open incidents all carry on."""
        self._report(self.sensor.drain())
        self._edits = Edits(self._folder)
        try:
            sensor = load_sensor(self._folder, self._watch.settings)
        except (StillwellError, OSError) as error:
            self._watch.kept_model(self.name, describe(error))
            return
        sensor.restore(self.sensor.snapshot())
        self._mount(sensor)
        self._staleness = Staleness()
        self._watch.say(f"Loaded {self._folder} again.")

    def snapshot(self) -> dict[str, Array]:
        return self.sensor.snapshot()

    def restore(self, state: Mapping[str, Array]) -> None:
        self.check_alike(state)
        self.sensor.restore(state)
        self._counted = self.sensor.counters.copy()

    def _report(self, all_verdicts: Iterable[Verdicts]) -> None:
        watch = self._watch
        for verdicts in all_verdicts:
            watch.emit([record | {"host": self.name} for record in verdicts.alerts])
            watch.judged_until_s[self.name] = int(verdicts.seconds[-1])
            for kind in {f.subject.kind for f in verdicts.flags if f.detector == Health.name}:
                watch.troubles.note(kind, self.name)
            if watch.states and self._reporter:
                watch.states.put(self._reporter.of(verdicts.features))
            self._check_staleness(np.any(list(verdicts.votes.values()), axis=0))
        watch.counters[self.name] += self.sensor.counters - self._counted
        self._counted[:] = self.sensor.counters

    def _check_staleness(self, is_flagged: Array) -> None:
        self._staleness.add(is_flagged)
        if stretch := self._staleness.stretch():
            self._watch.troubles.report(
                kinds.STALE,
                self.name,
                f"{stretch[0]:.0%} of the last {phrases.duration(stretch[1])} has been flagged",
                "a quiet plant; if this is no attack, change the baseline or learn again",
            )
