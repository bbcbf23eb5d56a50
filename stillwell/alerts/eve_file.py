"""EVE records as lines, added to a file or sent to standard output."""

import json
import os
import stat
import sys
from pathlib import Path

from pydantic import Field

from stillwell.alerts.outputs import Document, Output
from stillwell.core.documents import Strict


def _lines(records: list[Document]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


class StandardOutput(Output):
    name = "standard output"

    def __init__(self) -> None:
        """It has no options."""

    def send(self, records: list[Document]) -> None:
        print(_lines(records), end="", file=sys.stdout, flush=True)


class EveFile(Output):
    """It only ever holds whole lines, whether the disk fills up or the process is killed."""

    class Options(Strict):
        path: Path
        rotate_mb: float = Field(default=100, ge=0)  # 0 leaves that to logrotate
        keep: int = Field(default=10, ge=1, le=1000)  # older files, PATH.1 and so on

    def __init__(self, options: Options, folder: Path | None = None) -> None:
        self.name, self._path, self._options = str(options.path), options.path, options
        self._descriptor = self._open()

    def _open(self) -> int:
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o640)
        size = os.fstat(descriptor).st_size
        if size and os.pread(descriptor, 1, size - 1) != b"\n":  # a power cut took the rest
            os.write(descriptor, b"\n")
        return descriptor

    def send(self, records: list[Document]) -> None:
        before, content = os.fstat(self._descriptor), _lines(records).encode()
        is_file = stat.S_ISREG(before.st_mode)
        try:
            while content:
                content = content[os.write(self._descriptor, content) :]
            if is_file:
                os.fsync(self._descriptor)
        except OSError:
            if is_file:
                os.ftruncate(self._descriptor, before.st_size)
            raise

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
