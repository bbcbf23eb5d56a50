"""EVE records as lines, added to a file or sent to standard output."""

import json
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from stillwell.alerts.outputs import Document, Output
from stillwell.core.disk import append, holding
from stillwell.core.documents import Strict

OPENING, _LONGEST = b'{"timestamp": ', 1 << 18  # of a record


def eve_lines(records: list[Document]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def _mend(descriptor: int) -> None:
    """Remove half a record that a crash left at the end. Any other last line is kept."""
    size = os.fstat(descriptor).st_size
    if not size or os.pread(descriptor, 1, size - 1) == b"\n":
        return
    line = os.pread(descriptor, _LONGEST, max(size - _LONGEST, 0)).rpartition(b"\n")[2]
    if _is_torn(line):
        os.ftruncate(descriptor, size - len(line))
    else:
        os.write(descriptor, b"\n")


def _is_torn(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return OPENING.startswith(line.rstrip(b"\0")[: len(OPENING)])  # a power cut pads it
    return False


class StandardOutput(Output):
    name = "standard output"

    def __init__(self) -> None:
        """It has no options."""

    def send(self, records: list[Document]) -> None:
        print(eve_lines(records), end="", file=sys.stdout, flush=True)


class EveFile(Output):
    """It holds whole lines, whether the disk fills up or a process that shares it is killed."""

    class Options(Strict):
        path: Path
        rotate_mb: float = Field(default=100, ge=0)  # 0 leaves that to logrotate
        keep: int = Field(default=10, ge=1, le=1000)  # older files, PATH.1 and so on

    def __init__(self, options: Options, folder: Path | None = None) -> None:
        self.name, self._path, self._options = str(options.path), options.path, options
        self._descriptor = self._open()

    def _open(self) -> int:
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o640)
        with holding(descriptor), suppress(OSError):  # `send` tries again, and reports it
            _mend(descriptor)
        return descriptor

    def send(self, records: list[Document]) -> None:
        with holding(self._descriptor):
            _mend(self._descriptor)
            append(self._descriptor, eve_lines(records).encode())
        if stat.S_ISREG(os.fstat(self._descriptor).st_mode):
            os.fsync(self._descriptor)

    def tend(self) -> None:
        if 0 < self._options.rotate_mb * 2**20 <= os.fstat(self._descriptor).st_size:
            path = self._path.resolve()
            names = [path, *(Path(f"{path}.{n + 1}") for n in range(self._options.keep))]
            # Only up to the first gap, so that a failure part-way costs no further file.
            gap = next((n for n, name in enumerate(names) if not name.exists()), len(names) - 1)
            if gap and os.path.samestat(path.stat(), os.fstat(self._descriptor)):
                for number in range(gap, 0, -1):
                    names[number - 1].replace(names[number])
            self.reopen()

    def reopen(self) -> None:
        """If that fails, records go on to the old file."""
        old, self._descriptor = self._descriptor, self._open()
        os.close(old)

    def close(self) -> None:
        os.close(self._descriptor)
