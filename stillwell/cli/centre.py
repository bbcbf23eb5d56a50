"""Learning the central model from the states that the sites have left in their topic."""

import time
from collections import defaultdict

import numpy as np

from stillwell.cli.learn import check_can_learn, fit_and_save
from stillwell.cli.terminal import say
from stillwell.core.errors import StillwellError
from stillwell.core.export import MAX_CELLS, Export
from stillwell.core.model import check_destination
from stillwell.core.terms import SECOND_NS
from stillwell.detectors.phrases import duration, listing
from stillwell.ingest.formats import DamageError
from stillwell.ingest.kafka.cluster import Cluster
from stillwell.ingest.kafka.settings import NAME
from stillwell.sensor import states
from stillwell.sensor.settings import SignalSetting
from stillwell.sensor.states import States
from stillwell.sensor.watch import Duty, Watch
from stillwell.training.recording import record_table

_NEWS_S = 3600


class Gathering(Duty):
    """The topic is its journal: after a restart it reads that again."""

    def __init__(self, cluster: Cluster, topic: str, watch: Watch) -> None:
        check_can_learn()
        check_destination(watch.settings.model_folder)
        self._cluster, self._watch, self._settings = cluster, watch, watch.settings
        self._consumer, self._place = cluster.reader(topic)
        self._parts = defaultdict[str, list[States]](list)
        self._cells, self._told = 0, -float("inf")
        watch.is_learning = True

    def step(self) -> None:
        with self._cluster.asking():
            records = self._consumer.poll(200).get(self._place, [])
        for record in records:
            self._add((record.key or b"").decode(errors="replace"), record.value)
        if self._parts and self._consumer.position(self._place) >= self._consumer.highwater(
            self._place
        ):
            first_s, last_s = self._shared_span()
            self.is_done = last_s - first_s >= self._settings.learn_for_s
            if not self.is_done and time.monotonic() - self._told >= _NEWS_S:
                self._told, shared = time.monotonic(), duration(max(last_s - first_s, 0))
                wanted = duration(self._settings.learn_for_s)
                say(f"Learning: {listing(self._parts)} have sent {shared} together, of {wanted}.")

    def reload(self) -> None:
        """There is no model yet."""

    def finish(self) -> None:
        self._consumer.close()

    def _add(self, site: str, value: bytes) -> None:
        try:
            if not NAME.fullmatch(site):
                raise DamageError
            part = states.decode(site, value)
        except DamageError:
            return  # it is reported when the same messages are judged
        if not part.values.size:
            return
        if (earlier := self._parts[site]) and earlier[-1].signals == part.signals:
            part = part._replace(signals=earlier[-1].signals, devices=earlier[-1].devices)
        earlier.append(part)
        self._cells += part.values.size
        if self._cells > MAX_CELLS:
            raise StillwellError(f"the topic holds more than {MAX_CELLS:,} readings; use a new one")

    def _shared_span(self) -> tuple[int, int]:
        first_s = max(parts[0].start_s for parts in self._parts.values())
        return first_s, min(p[-1].start_s + len(p[-1].values) for p in self._parts.values())

    def fit(self) -> None:
        """On the first `learn_for_s` in which all sites were sending."""
        first_s, settings = self._shared_span()[0], self._settings
        latest = [parts[-1] for parts in self._parts.values()]
        devices = {s: d for part in latest for s, d in zip(part.signals, part.devices, strict=True)}
        column = {name: number for number, name in enumerate(devices)}
        values = np.full(
            (settings.learn_for_s + 1, len(column) + 1), np.nan
        )  # the last take strays
        for part in (part for parts in self._parts.values() for part in parts):
            rows = np.clip(
                part.start_s - first_s + np.arange(len(part.values)), -1, len(values) - 1
            )
            values[rows[:, None], [column.get(name, -1) for name in part.signals]] = part.values
        self._parts.clear()
        is_read = ~np.isnan(values[:-1, :-1])
        rows, columns = (np.flatnonzero(is_read.any(axis)) for axis in (1, 0))
        names = np.array(list(devices))[columns].tolist()
        export = Export(names, (first_s + rows) * SECOND_NS, values[np.ix_(rows, columns)], 1)
        signals = {name: SignalSetting(name=name, device=devices[name]) for name in names}
        signals |= {one.name: one for one in settings.signals if one.name in signals}
        recording = record_table(export, 1, settings.max_gap_s)
        fit_and_save(recording, settings.model_copy(update={"signals": tuple(signals.values())}))
