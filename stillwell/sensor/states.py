"""What an edge sensor tells the centre: each device's readings, window by window."""

import gzip
import io
import json
import zlib
from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, ValidationError

from stillwell.alerts.outputs import Document
from stillwell.core.batches import Array
from stillwell.core.documents import Items, Strict, first_problem
from stillwell.detectors import phrases
from stillwell.features.extractor import Extractor, Features
from stillwell.ingest.formats import LAST_SECOND, DamageError

MAX_READINGS = 1 << 15  # in a message of more than one window
MAX_BYTES = 32 << 20  # of a message, once unzipped
MAX_VALUES = 1 << 19  # lists and mappings too; they are counted before they are parsed
_LARGEST = 1e30

_Reading = Annotated[float, Field(ge=-_LARGEST, le=_LARGEST)] | None
_Text = Annotated[str, Field(min_length=1, max_length=300)]


class _Content(Strict):
    start: int = Field(ge=0, lt=LAST_SECOND)
    devices: dict[_Text, dict[_Text, Items[_Reading]]]


class States(NamedTuple):
    """One site's consecutive windows. Its name is in front of each signal's and device's."""

    site: str
    start_s: int
    signals: list[str]
    devices: list[str]  # of each signal
    values: Array  # [window, signal]


def site_of(signal: str) -> str:
    return signal.partition(": ")[0]


class Reporter:
    def __init__(self, site: str, extractor: Extractor) -> None:
        self._site, self._numbers = site, np.flatnonzero(~extractor.is_absent)
        self._names = [
            (phrases.device(extractor.known.book, extractor.homes[n]), phrases.signal(extractor, n))
            for n in self._numbers.tolist()
        ]

    def of(self, features: Features) -> list[Document]:
        """Records for `encode`, which runs later and in another thread."""
        seconds, readings = features.windows.windows["second"], features.readings
        values = np.where(np.isnan(readings.last), readings.written, readings.last)
        is_first = np.diff(seconds, prepend=-2) != 1
        is_first[:: max(MAX_READINGS // max(len(self._names), 1), 1)] = True
        common = {"host": self._site, "names": self._names}
        return [
            common | {"start": int(seconds[first]), "values": values[first:last, self._numbers]}
            for first, last in pairwise([*np.flatnonzero(is_first), len(seconds)])
        ]


def encode(record: Document) -> bytes:
    devices: dict[str, dict[str, list[float | None]]] = {}
    values = record["values"].astype(object)
    values[np.isnan(record["values"])] = None
    for (device, signal), column in zip(record["names"], values.T.tolist(), strict=True):
        devices.setdefault(device, {})[signal] = column
    return gzip.compress(json.dumps({"start": record["start"], "devices": devices}).encode(), 4)


def decode(site: str, value: bytes | None) -> States:
    try:
        text = gzip.GzipFile(fileobj=io.BytesIO(value or b"")).read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES or sum(map(text.count, b",[{")) > MAX_VALUES:
            raise DamageError(f"it holds more than {MAX_BYTES >> 20} MB or {MAX_VALUES:,} values")
        content = _Content.model_validate_json(text)
    except ValidationError as error:
        raise DamageError(f"it holds no device states: {first_problem(error)[:100]}") from None
    except (OSError, EOFError, zlib.error):
        raise DamageError("it holds no device states") from None
    found = [
        (d, s, column) for d, signals in content.devices.items() for s, column in signals.items()
    ]
    lengths = {len(column) for *_, column in found}
    if len(lengths) > 1 or max(lengths, default=0) > MAX_READINGS:
        raise DamageError("its signals are too long, or differ in length")
    return States(
        site,
        content.start,
        [f"{site}: {signal}"[:200].strip() for _, signal, _ in found],
        [f"{site}: {device}"[:200] for device, _, _ in found],
        np.array([column for *_, column in found], float).reshape(len(found), sum(lengths)).T,
    )
