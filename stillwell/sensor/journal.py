"""Traffic kept on disk while `watch` learns, so that a restart loses none of it."""

import gzip
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from stillwell.core.batches import Delivery, Frames
from stillwell.core.disk import replace_file
from stillwell.core.terms import SECOND_NS, TICK
from stillwell.ingest.formats import DamageError
from stillwell.ingest.kafka.messages import Message, decode, encode

SPARE_BYTES = 1 << 28  # of the disk, left for alerts and the model
_SAVE_S = 1


class Journal:
    """A file for each unbroken stretch: pcaps with their lengths before them, gzipped."""

    def __init__(self, folder: Path, max_gap_s: int) -> None:
        self.folder, self._max_gap_ns = folder, max_gap_s * SECOND_NS
        self._progress = folder / "seconds"
        self._file: gzip.GzipFile | None = None
        self._last_ns, self._saved, self.seconds = 0, 0.0, 0.0
        with suppress(FileNotFoundError, ValueError):
            self.seconds = float(self._progress.read_text())

    @property
    def has_room(self) -> bool:
        return shutil.disk_usage(self.folder).free > SPARE_BYTES

    def add(self, delivery: Delivery) -> None:
        parts = [p for p in delivery.frames if len(p.records) and p.records["link"][0] != TICK]
        for part in parts:
            times = part.records["ts_ns"]
            steps = np.diff(times, prepend=self._last_ns or times[0])
            self.seconds += int(steps[abs(steps) <= self._max_gap_ns].sum()) / SECOND_NS
            self._last_ns = int(times[-1])
        for message in encode(Delivery(parts)):
            if not self._file:
                number = len(list(self.folder.glob("*.gz")))
                self._file = gzip.GzipFile(self.folder / f"{number:08}.gz", "xb", compresslevel=1)
            self._file.write(len(message.value).to_bytes(4) + message.value)
        if self._file and time.monotonic() - self._saved >= _SAVE_S:
            self._file.flush()
            self._save_progress()

    def cut(self) -> None:
        """End the stretch: what comes next may not follow straight on, and that is no silence."""
        file, self._file, self._last_ns = self._file, None, 0
        if file:
            file.close()
            self._save_progress()

    def clear(self) -> None:
        for path in self.folder.iterdir():
            path.unlink()
        self.seconds = 0

    def read(self) -> Iterator[Frames]:
        """A stretch that was cut off by a crash is read as far as it goes."""
        for path in sorted(self.folder.glob("*.gz")):
            is_first = True
            with (
                gzip.open(path) as file,
                suppress(EOFError, gzip.BadGzipFile, zlib.error, DamageError),
            ):
                while size := int.from_bytes(file.read(4)):
                    (frames,) = decode(Message(file.read(size))).frames
                    if is_first:
                        yield Frames.tick(frames.records["ts_ns"][0], is_break=True)
                    yield frames
                    is_first = False

    def _save_progress(self) -> None:
        self._saved = time.monotonic()
        replace_file(self._progress, str(self.seconds).encode(), is_durable=False)
