"""Stillwell inside another program, and all that a plugin needs. See docs/extending.md."""

import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from stillwell.alerts.outputs import Output
from stillwell.core.batches import Frames
from stillwell.core.errors import StillwellError
from stillwell.core.terms import ETHERNET_LINK, SECOND_NS
from stillwell.detectors.contract import Detector
from stillwell.detectors.plugin import Finding, SignalDetector
from stillwell.detectors.soundness import load_model
from stillwell.ingest.formats import LAST_SECOND, MAX_FRAME_BYTES
from stillwell.sensor.judge import Verdicts
from stillwell.sensor.pipeline import Sensor
from stillwell.sensor.playback import Playback
from stillwell.sensor.settings import Settings

__all__ = [
    "Detector",
    "Finding",
    "Incident",
    "Monitor",
    "Output",
    "SignalDetector",
    "StillwellError",
]

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Incident:
    """An incident as it opens. It comes again, with the same `id`, if its severity rises."""

    id: str
    time: datetime
    severity: int
    signature: str
    observed: str
    expected: str
    detectors: tuple[str, ...]
    source: str | None
    target: str | None
    eve: dict[str, Any]

    @classmethod
    def of(cls, record: dict[str, Any]) -> Self:
        alert, facts = record["alert"], record["alert"]["metadata"]
        return cls(
            facts["incident"][0],
            datetime.fromisoformat(record["timestamp"]),
            alert["severity"],
            alert["signature"],
            facts["observed"][0],
            facts["expected"][0],
            tuple(facts["detectors"]),
            record.get("src_ip"),
            record.get("dest_ip") or facts.get("device", [None])[0],
            record,
        )


class Monitor:
    """A sensor for one stream of frames, in one thread. It writes no file and sends nothing."""

    def __init__(
        self, model: AnyPath, config: AnyPath | None = None, detectors: Iterable[str] | None = None
    ) -> None:
        names = detectors if detectors is None or isinstance(detectors, str) else list(detectors)
        self._settings = Settings.load(
            Path(config) if config else None, model=model, detectors=names
        )
        self._model = load_model(Path(model))
        self._sensor: Sensor | None = None

    def read(self, *inputs: AnyPath) -> Iterator[Incident]:
        """Judge captures or tables, as `stillwell detect` does. Each call starts afresh."""
        playback = Playback(list(map(Path, inputs)), self._settings, warnings.warn, self._model)
        yield from _incidents(playback.sensor.run(playback.inputs.frames()))
        playback.conclude()
        playback.inputs.check_undamaged()

    def feed(
        self, frames: Iterable[tuple[float, bytes]], link: int = ETHERNET_LINK
    ) -> list[Incident]:
        """Take `(epoch seconds, bytes)` pairs. Returns the incidents of windows that they close."""
        batch = Frames.of(((_nanoseconds(time), frame) for time, frame in frames), link)
        if batch.records["captured"].max(initial=0) > MAX_FRAME_BYTES or link < 0:
            raise StillwellError(
                f"expected frames of a pcap link type, up to {MAX_FRAME_BYTES:,} bytes"
            )
        return self._push(batch)

    def tick(self, time: float) -> list[Incident]:
        """Say that no more frames will come from before `time`, so that silence closes windows."""
        return self._push(Frames.tick(_nanoseconds(time)))

    def finish(self) -> list[Incident]:
        """Judge the last window. Frames fed after this start afresh."""
        sensor, self._sensor = self._sensor, None
        return list(_incidents(sensor.finish())) if sensor else []

    def _push(self, frames: Frames) -> list[Incident]:
        if not self._sensor:
            self._model.check_judges_packets(self._settings.model_folder)
            self._sensor = Sensor(self._model, self._settings)
        return [*_incidents(self._sensor.push(frames)), *_incidents(self._sensor.drain())]


def _incidents(all_verdicts: Iterable[Verdicts]) -> Iterator[Incident]:
    return (Incident.of(record) for verdicts in all_verdicts for record in verdicts.alerts)


def _nanoseconds(time: float) -> int:
    if not 0 <= time < LAST_SECOND:
        raise StillwellError(f"{time} is not a time in seconds since 1970")
    return round(time * 1_000_000) * (SECOND_NS // 1_000_000)
