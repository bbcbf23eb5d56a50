"""A table's rows as windows: its own, or those of the packets that it goes with."""

from dataclasses import replace

import numpy as np

from stillwell.core.batches import Array, ranges
from stillwell.core.export import Export
from stillwell.core.terms import SECOND_NS
from stillwell.features.cells import HIGH, LAST, LOW, WINDOW
from stillwell.features.windows import Windows

MIN_GAP_WINDOWS = 5  # however short `max_gap_s` is, a few missing rows break no segment
MAX_EMPTINESS = 64  # windows for each row


def own_windows(export: Export, window_s: int, max_gap_s: int) -> Windows:
    """Each segment's windows count from its first row, and a row goes to the nearest."""
    window_ns, ts_ns = window_s * SECOND_NS, export.ts_ns
    longest_ns = (
        min(max(max_gap_s, MIN_GAP_WINDOWS * window_s), MAX_EMPTINESS * window_s) * SECOND_NS
    )
    is_first = np.diff(ts_ns, prepend=-2 * longest_ns) > longest_ns
    segment, origins = np.cumsum(is_first) - 1, ts_ns[is_first] // SECOND_NS * SECOND_NS
    number = (ts_ns - origins[segment] + window_ns // 2 * (window_s > 1)) // window_ns
    lengths = number[np.append(is_first[1:], True)] + 1
    starts = np.cumsum(lengths) - lengths
    windows = np.zeros(lengths.sum(), WINDOW)
    windows["second"] = (
        np.repeat(origins // SECOND_NS, lengths) + ranges(0 * lengths, lengths) * window_s
    )
    windows["fresh"][starts] = True
    windows["packets"] = np.bincount(starts[segment] + number)
    return Windows.of_table(
        windows, _columns(export.values, starts[segment] + number, len(windows))
    )


def joined(windows: Windows, export: Export) -> Windows:
    """One-second windows of packets, with the rows that fall in them."""
    seconds = windows.windows["second"]
    firsts, lasts = (np.searchsorted(export.ts_ns, at * SECOND_NS) for at in (seconds, seconds + 1))
    values, window = (
        export.values[ranges(firsts, lasts - firsts)],
        np.repeat(np.arange(len(seconds)), lasts - firsts),
    )
    return replace(windows, columns=_columns(values, window, len(windows)))


def _columns(values: Array, window: Array, count: int) -> Array:
    columns = np.full((count, values.shape[1], 3), np.nan)
    starts = np.flatnonzero(np.diff(window, prepend=-1))
    if len(starts) == len(values):
        columns[window] = values[..., None]
        return columns
    latest = np.where(np.isnan(values), -1, np.arange(len(values))[:, None])
    latest = np.maximum.reduceat(latest, starts)
    columns[window[starts], :, LOW] = np.fmin.reduceat(values, starts)
    columns[window[starts], :, HIGH] = np.fmax.reduceat(values, starts)
    columns[window[starts], :, LAST] = np.where(
        latest < 0, np.nan, np.take_along_axis(values, latest, 0)
    )
    return columns
