"""The sensor: frames in, alerts out. Every source goes through this one pipeline."""

import time
from collections.abc import Iterable, Iterator

import numpy as np

from stillwell.core.batches import Frames, Loss, Traffic
from stillwell.core.counters import Count
from stillwell.core.export import Export
from stillwell.core.model import Model
from stillwell.core.state import Stateful
from stillwell.core.terms import SECOND_NS
from stillwell.features import exports
from stillwell.features.cells import Familiar
from stillwell.features.extractor import Feed
from stillwell.features.known import Known
from stillwell.features.windows import Windower, Windows
from stillwell.ingest.decoder import Decoder
from stillwell.sensor.judge import MAX_BATCH_WINDOWS, Judge, Verdicts
from stillwell.sensor.keeper import Keeper
from stillwell.sensor.settings import Settings

MAX_LOSSES = 64  # remembered until their windows are judged
MAX_WAIT_S = 0.5  # how long closed windows may wait for their batch to fill


def capture_stages(
    known: Known, max_gap_s: int, max_windows: int = MAX_BATCH_WINDOWS
) -> tuple[Decoder, Windower]:
    """Ingest and windows, told which hosts and services a baseline knows."""
    decoder = Decoder(known.services(), known.book, max_gap_s)
    familiar = Familiar(known.host_index.table, decoder.services.table)
    return decoder, Windower(decoder.counters, familiar, max_windows)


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
        self._keeper: Keeper | None = None

    def keep_with(self, keeper: Keeper) -> None:
        self._keeper = keeper
        keeper.attend(self.judge, self.counters)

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
        if self._keeper:
            self._keeper.finish()

    def run(self, source: Iterable[Frames]) -> Iterator[Verdicts]:
        """A whole input. Unlike one that is pushed, it must not reuse its arrays."""
        if self._export and not self.judge.extractor.feed.has_packets:
            windows = exports.own_windows(
                self._export, self.judge.window_s, self._settings.max_gap_s
            )
            yield from (
                self._kept(self.judge.judge(w)) for w in windows.batches(self.judge.max_windows)
            )
        due = time.monotonic() + MAX_WAIT_S
        for traffic in self._decoder.run_ahead(source):
            yield from self._take([traffic], is_lasting=True)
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
        return self._kept(self.judge.judge(windows))

    def _kept(self, verdicts: Verdicts) -> Verdicts:
        if self._keeper:
            self._keeper.keep(verdicts)
        return verdicts

    def _take(self, batches: Iterable[Traffic], is_lasting: bool = False) -> Iterator[Verdicts]:
        keeper = self._keeper
        tape = keeper and keeper.tape
        for traffic in batches:
            if tape:
                tape.add(traffic.frames, is_lasting)
            yield from map(self._judge, self._windower.push(traffic))
            if keeper and tape and tape.is_due:
                yield from self.drain()
                keeper.make_room()
