"""One pass over an input, keeping what `learn` and `drill` need of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from stillwell.core.addresses import AddressBook
from stillwell.core.batches import Array, Frames
from stillwell.core.counters import new_counters
from stillwell.core.errors import StillwellError
from stillwell.core.events import Event, covered
from stillwell.core.export import Export
from stillwell.core.terms import SECOND_NS
from stillwell.features import exports
from stillwell.features.extractor import PACKETS_ONLY, Feed
from stillwell.features.windows import Windower, Windows
from stillwell.ingest.decoder import Decoder

MIN_WINDOWS, MIN_BUSY_WINDOWS = 60, 12
LABEL_MARGIN = 2  # windows
# Tomorrow a burst of polls will straddle the window boundary in a way that it never did today.
# Long recordings show that by themselves.
OFFSETS_NS = (0, SECOND_NS // 3, 2 * SECOND_NS // 3)
SHORT_WINDOWS, SHORT_VALUES = 7200, 1 << 21
MAX_EXCERPTS, EXCERPT_FRAMES, EXCERPT_S = 32, 4000, 20
MAX_VALUES = 2_000_000_000  # a cell finds its values by a 32-bit number
_JOINED_AT_ONCE = 48


@dataclass(frozen=True)
class Recording:
    views: list[Windows]  # the same traffic at each window offset; the first is the sensor's own
    excerpts: list[Frames]
    book: AddressBook
    counters: Array
    feed: Feed = PACKETS_ONLY
    window_s: int = 1
    export: Export | None = None
    events: list[Event] = field(default_factory=list)

    def _is_clean(self, seconds: Array) -> Array:
        """Labels are seldom exact to the second."""
        margin_s = LABEL_MARGIN * self.window_s
        return ~covered(self.events, seconds + margin_s, self.window_s, 2 * margin_s)

    def clean_views(self) -> list[Windows]:
        if not self.events:
            return self.views
        return [view.where(self._is_clean(view.windows["second"])) for view in self.views]

    def clean_excerpts(self) -> list[Frames]:
        """Where none is clean, attacks are injected into silence."""
        parts = (
            one.take(self._is_clean(one.records["ts_ns"] // SECOND_NS)) for one in self.excerpts
        )
        start_ns = int(self.views[0].windows["second"][0]) * SECOND_NS
        return [part for part in parts if len(part.records)] or [Frames.tick(start_ns)]


class _Excerpts:
    """The starts of evenly spaced stretches of the capture, however long it turns out to be."""

    def __init__(self) -> None:
        self._parts: dict[int, list[Frames]] = {}
        self._stride, self._stretch, self._last = 1, -1, -1

    def push(self, frames: Frames) -> None:
        periods = frames.records["ts_ns"] // (EXCERPT_S * SECOND_NS)
        bounds = [0, *np.flatnonzero(np.diff(periods)) + 1, len(periods)]
        for start, end in pairwise(bounds):
            self._stretch += periods[start] != self._last
            self._last = periods[start]
            if self._stretch % self._stride == 0:
                parts = self._parts.setdefault(self._stretch, [])
                room = EXCERPT_FRAMES - sum(len(part.records) for part in parts)
                if room:
                    parts.append(frames.take(slice(start, min(end, start + room))))
            if len(self._parts) > MAX_EXCERPTS:
                self._stride *= 2
                self._parts = {n: p for n, p in self._parts.items() if n % self._stride == 0}

    def finish(self) -> list[Frames]:
        return [Frames.merge(parts) for parts in self._parts.values()]


class _Reel:
    """Batches are joined as they come, or the allocator would keep the room of each."""

    def __init__(self, windower: Windower) -> None:
        self.windower, self._joined, self._batches = windower, list[Windows](), list[Windows]()
        self._windows = self._values = 0

    @property
    def is_short(self) -> bool:
        return self._windows <= SHORT_WINDOWS and self._values <= SHORT_VALUES

    def add(self, batches: Iterable[Windows]) -> None:
        for batch in batches:
            self._batches.append(_narrowed(batch))
            self._windows += len(batch)
            self._values += len(batch.values)
            if self._values > MAX_VALUES:
                raise StillwellError(
                    f"too much to learn from at once: over {MAX_VALUES:,} readings "
                    f"in the first {self._windows:,} s; give a shorter stretch"
                )
            if len(self._batches) == _JOINED_AT_ONCE:
                self._joined.append(Windows.join(self._batches))
                self._batches = []

    def finish(self) -> Windows:
        self.add(self.windower.finish())
        return Windows.join(self._joined + self._batches)


def record_table(export: Export, window_s: int, max_gap_s: int) -> Recording:
    views, feed = [exports.own_windows(export, window_s, max_gap_s)], Feed(False, export.names)
    return Recording(views, [], AddressBook(), new_counters(), feed, window_s, export)


def record(source: Iterable[Frames], decoder: Decoder, export: Export | None = None) -> Recording:
    excerpts = _Excerpts()
    reels = [
        _Reel(Windower(new_counters() if offset_ns else decoder.counters, offset_ns=offset_ns))
        for offset_ns in OFFSETS_NS
    ]
    for traffic in decoder.run(source):
        excerpts.push(traffic.frames)
        for reel in reels:
            reel.add(reel.windower.push(traffic))
        if not reels[0].is_short:
            del reels[1:]
    joined = [reel.finish() for reel in reels][: None if reels[0].is_short else 1]
    if export:
        joined = [exports.joined(view, export) for view in joined]
    feed = Feed(True, export.names if export else ())
    return Recording(joined, excerpts.finish(), decoder.book, decoder.counters, feed, 1, export)


def _narrowed(windows: Windows) -> Windows:
    """Most protocols send 16-bit words, which need only a quarter of the room."""
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = (windows.values.astype(kind) for kind in (np.uint16, np.float32))
        exact = (one for one in narrow if np.array_equal(one, windows.values, equal_nan=True))
        return replace(windows, values=next(exact, windows.values))


def check_enough(recording: Recording) -> None:
    packets = recording.clean_views()[0].windows["packets"]
    windows, busy = len(packets), np.count_nonzero(packets)
    outside = " that no label or label column calls an attack" * bool(recording.events)
    if not recording.feed.has_packets and busy < MIN_WINDOWS:
        raise StillwellError(
            f"too few rows to learn from: {busy}{outside}; it takes at least {MIN_WINDOWS}"
        )
    if windows < MIN_WINDOWS or busy < MIN_BUSY_WINDOWS:
        raise StillwellError(
            f"too little traffic to learn from: {windows} s{outside}, {busy} of them with packets; "
            f"it takes at least {MIN_WINDOWS} s, {MIN_BUSY_WINDOWS} of them with packets"
        )
