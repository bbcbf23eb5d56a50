"""The `--windows` table: one CSV row a window, saying which detectors flagged it."""

from collections.abc import Iterable, Mapping

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.text import csv_line
from stillwell.detectors.combine import DETECTORS


def _names(detectors: Iterable[str]) -> list[str]:
    """Our five, voting or not, and then any plugins."""
    return list(dict.fromkeys([*DETECTORS, *detectors]))


def vote_header(detectors: Iterable[str]) -> str:
    return csv_line(["time", "flagged", *_names(detectors)])


def vote_rows(seconds: Array, votes: Mapping[str, Array]) -> str:
    """
    >>> vote_rows(np.array([60]), {"local": np.array([True])})
    '1970-01-01T00:01:00+00:00,1,0,0,0,1,0\\n'
    """
    columns = [votes.get(name, np.zeros(len(seconds), bool)) for name in _names(votes)]
    lines = np.strings.add(np.datetime_as_string(seconds.astype("M8[s]")), "+00:00")
    for column in (np.any(columns, axis=0), *columns):
        lines = np.strings.add(lines, np.where(column, ",1", ",0"))
    return "\n".join(lines.tolist()) + "\n"
