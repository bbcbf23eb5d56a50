"""A recording's signals, a few at a time: as one table of windows by signals it would not fit."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.features.extractor import Course
from stillwell.features.history import N_VIEWS, History
from stillwell.features.layout import Layout
from stillwell.features.signals import Reader, Readings
from stillwell.features.windows import Windows
from stillwell.training.relatives import spread_out

MAX_STRIP = 1 << 21  # windows times signals
MAX_SAMPLE = 1 << 24  # the same
_STRETCH, _MOST_STRETCHES = 32, 1024  # twice the windows that an expert takes
_MOST_STRIPS = 64  # about; each is a pass over the recording


class Strip(NamedTuple):
    first: int  # the number of its first signal
    layout: Layout  # of its own signals
    course: Course


def readings_by_strip(
    windows: Windows,
    signals: Array,
    names: Sequence[str] = (),
    columns: Sequence[str] = (),
    overlap: int = 0,
) -> Iterator[tuple[slice, Readings]]:
    """Each strip's signals, and their readings with `overlap` more. There is always one strip."""
    width = max(MAX_STRIP // max(len(windows), 1), len(signals) // _MOST_STRIPS, 1)
    for first in range(0, max(len(signals), 1), width):
        read = slice(first, first + width + overlap)
        reader = Reader(signals[read], names[read], columns)
        yield slice(first, min(first + width, len(signals))), reader.of(windows)


def readings_by_signal(
    windows: Windows, signals: Array, names: Sequence[str] = (), columns: Sequence[str] = ()
) -> Iterator[Readings]:
    for _, readings in readings_by_strip(windows, signals, names, columns):
        yield from (Readings(*parts) for parts in np.stack([part.T for part in readings], axis=1))


def strips(windows: Windows, layout: Layout, columns: Sequence[str]) -> Iterator[Strip]:
    for own, readings in readings_by_strip(windows, layout.signals, layout.names.tolist(), columns):
        part = layout._replace(
            signals=layout.signals[own], names=layout.names[own], traits=layout.traits[own]
        )
        views = History(part).of(windows.windows, readings)
        yield Strip(own.start, part, Course(windows, readings, views))


def views_at(windows: Windows, layout: Layout, columns: Sequence[str], chosen: Array) -> Array:
    """`[column, chosen window]`, as `history` describes."""
    views = np.empty(((len(layout.signals) + 1) * N_VIEWS, len(chosen)), np.float32)
    for first, _, course in strips(windows, layout, columns):
        # Each strip ends with the time of day, which the next one overwrites.
        views[first * N_VIEWS :][: len(course.views)] = course.views.take(chosen, axis=1)
    return views


def sampled_views(windows: Windows, layout: Layout, columns: Sequence[str]) -> Array:
    """Of every window, or of stretches from all over if that would be too many."""
    chosen, most = np.arange(len(windows)), MAX_SAMPLE // (len(layout.signals) + 1)
    if len(chosen) > most:
        count = int(np.clip(most // _STRETCH, 1, _MOST_STRETCHES))
        stretch = chosen // _STRETCH
        chosen = chosen[np.isin(stretch, spread_out(stretch[::_STRETCH], count))]
    return views_at(windows, layout, columns, chosen)
