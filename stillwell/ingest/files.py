"""Capture files, folders of them and standard input, read as batches of frames."""

import gzip
import io
import os
import select
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from stillwell.core.batches import FRAME, Array, Frames, copied
from stillwell.core.errors import StillwellError
from stillwell.ingest.formats import DamageError, format_of

STDIN = Path("-")
BATCH_FRAMES = 1 << 14
READ_BYTES = 1 << 20
PIPE_PATIENCE_S = 0.25
MAX_GZIP_RATIO, FREE_GZIP_BYTES = 500, 1 << 24  # a bomb of zeros shrinks 1,000 times
_GZIP = b"\x1f\x8b"


class NotACaptureError(StillwellError):
    pass


class Captures:
    """Every frame of the given files and folders, file by file in time order.

    Trouble part-way through a file costs only the rest of that file. It is listed afterwards,
    in `warnings` if the file just ends early, and in `damage` otherwise.
    """

    def __init__(self, inputs: Sequence[Path], stdin_head: bytes = b"") -> None:
        self._stdin_head = stdin_head  # what was already taken from standard input
        self.warnings: list[str] = []
        self.damage: list[str] = []
        dated = [found for path in inputs for found in self._expand(path)]
        self.paths = [path for _, path in sorted(dated, key=lambda found: found[0])]
        sizes = [path.stat().st_size if _is_file(path) else 0 for path in self.paths]
        self.total_bytes = sum(sizes) if all(sizes) else None

    def read(self, on_bytes: Callable[[int], None] = lambda _: None) -> Iterator[Frames]:
        for path in self.paths:
            try:
                yield from _read(path, READ_BYTES, on_bytes, self._stdin_head * (path == STDIN))
            except EOFError:
                self.warnings.append(f"{_name(path)} is cut short; all whole packets were read")
            except (DamageError, zlib.error, gzip.BadGzipFile) as error:
                self.damage.append(f"{_name(path)} is damaged: {error}; read up to there")

    def _expand(self, path: Path) -> list[tuple[float, Path]]:
        if path == STDIN or not path.is_dir():
            return [(_first_time(path), path)]
        found, skipped = [], []
        for child in sorted(filter(Path.is_file, path.iterdir())):
            try:
                found.append((_first_time(child), child))
            except NotACaptureError:
                skipped.append(child.name)
        if not found:
            raise StillwellError(f"{path} holds no pcap, pcapng or CSV file")
        if skipped:
            more = f" and {len(skipped) - 1} more" if len(skipped) > 1 else ""
            self.warnings.append(f"skipped {skipped[0]}{more} in {path}: not pcap or pcapng")
        return found


def is_capture(path: Path) -> bool:
    return _is_file(path) and not is_foreign(path)


def is_foreign(path: Path) -> bool:
    """Whether it is a plain file, and not a capture."""
    try:
        if _is_file(path):
            _first_time(path)
    except NotACaptureError:
        return True
    return False


def has_capture_magic(head: bytes) -> bool:
    return head.startswith(_GZIP) or format_of(head) is not None


def read_head(descriptor: int, head: bytes = b"") -> bytes:
    while len(head) < 4 and (more := os.read(descriptor, 4 - len(head))):
        head += more
    return head


def _is_file(path: Path) -> bool:
    return path != STDIN and path.is_file()


def _name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def _first_time(path: Path) -> float:
    """When a file starts. A pipe can be read only once, so it goes last."""
    if path != STDIN and not path.exists():
        raise StillwellError(f"{path} does not exist")
    if not _is_file(path):
        return np.inf
    try:
        for frames in _read(path, io.DEFAULT_BUFFER_SIZE, lambda _: None):
            # The median, since the very first stamp may be a wild one.
            return float(np.sort(frames.records["ts_ns"][:3])[len(frames.records[:3]) // 2])
    except (EOFError, DamageError, zlib.error, gzip.BadGzipFile):
        pass  # reported when the file's turn comes
    return np.inf


class _Input(io.RawIOBase):
    """A file or pipe that reports its progress, and whose first bytes can be seen in advance."""

    def __init__(self, descriptor: int, on_bytes: Callable[[int], None], head: bytes) -> None:
        self._file = io.FileIO(descriptor, closefd=False)
        self._on_bytes, self._position = on_bytes, 0
        self.head = read_head(descriptor, head)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        """Fill `buffer`, but do not keep what a slow pipe has sent waiting for more."""
        size = min(len(self.head), len(buffer))
        buffer[:size], self.head = self.head[:size], self.head[size:]
        deadline = time.monotonic() + PIPE_PATIENCE_S
        while size < len(buffer) and (not size or self._ready_by(deadline)):
            more = self._file.readinto(buffer[size:])
            if not more:
                break
            size += more
        self._on_bytes(size)
        self._position += size
        return size

    def _ready_by(self, deadline: float) -> bool:
        patience_s = deadline - time.monotonic()
        return self._file.seekable() or (
            patience_s > 0 and bool(select.select([self._file], [], [], patience_s)[0])
        )


def _read(
    path: Path, read_bytes: int, on_bytes: Callable[[int], None], head: bytes = b""
) -> Iterator[Frames]:
    with ExitStack() as stack:
        file = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
        source = _Input(file.fileno(), on_bytes, head)
        if source.head.startswith(_GZIP):
            zipped = io.BufferedReader(source, read_bytes)
            yield from _frames(_name(path), _reader_of(zipped), read_bytes)
        else:
            yield from _frames(_name(path), source.readinto, read_bytes)


def _reader_of(zipped: io.BufferedIOBase) -> Callable[[memoryview], int]:
    """Reads in large batches, yet hands over all that precedes a cut or a bad checksum."""
    failure: list[Exception] = []
    unzipped, total = gzip.GzipFile(fileobj=zipped), 0

    def read(buffer: memoryview) -> int:
        nonlocal total
        if total > FREE_GZIP_BYTES + MAX_GZIP_RATIO * zipped.tell():
            raise DamageError(f"it unzips to over {MAX_GZIP_RATIO} times its size")
        size = 0
        try:
            while not failure and size < len(buffer):
                more = unzipped.readinto1(buffer[size:])
                if not more:
                    break
                size += more
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            failure.append(error)
        if failure and not size:
            raise failure[0]
        total += size
        return size

    return read


def _frames(name: str, read: Callable[[memoryview], int], read_bytes: int) -> Iterator[Frames]:
    """Each batch has arrays of its own."""

    def extended(rest: Array) -> Array:
        buffer = np.empty(len(rest) + read_bytes, np.uint8)
        buffer[: len(rest)] = rest
        size = len(rest) + read(buffer.data[len(rest) :])
        return buffer[:size] if 2 * size > len(buffer) else buffer[:size].copy()

    data, records = extended(np.zeros(0, np.uint8)), np.zeros(BATCH_FRAMES, FRAME)
    reader = format_of(data[:4].tobytes())
    if reader is None:
        foreign = (
            "not a pcap or pcapng file; a table must be a file, or plain text on standard input"
        )
        raise NotACaptureError(f"{name} is {foreign if len(data) else 'empty'}")
    while True:
        at, before = 0, -1
        while at > before:
            before = at
            at, count = reader.index(data, at, records)
            if count:
                yield Frames(data, copied(records[:count]))
        left, data = len(data) - at, extended(data[at:])
        if len(data) == left:
            if left:
                raise EOFError
            return
