"""EVE records as lines, added to a file or sent to standard output."""

import json
import os
import stat
import sys
from pathlib import Path

from stillwell.alerts.outputs import Document, Output


def _lines(records: list[Document]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


class StandardOutput(Output):
    name = "standard output"

    def send(self, records: list[Document]) -> None:
        print(_lines(records), end="", file=sys.stdout, flush=True)


class EveFile(Output):
    """It only ever holds whole lines, whether the disk fills up or the process is killed."""

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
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

    def reopen(self) -> None:
        """If that fails, records go on to the old file."""
        old, self._descriptor = self._descriptor, self._open()
        os.close(old)

    def close(self) -> None:
        os.close(self._descriptor)
