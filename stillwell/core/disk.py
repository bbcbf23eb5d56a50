"""Writing files so that a full disk, or a kill at any moment, leaves them whole."""

import ctypes
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """A failed write names no file of its own accord, or only a draft."""
    try:
        yield
    except OSError as error:
        error.filename = path
        raise


@contextmanager
def holding(descriptor: int) -> Iterator[None]:
    import fcntl  # which Windows lacks, and `detect` does not need

    fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The lock is on its parent, since the folder may be swapped, or not be there yet."""
    parent = folder.resolve().parent
    parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(parent, os.O_RDONLY)
    try:
        with holding(descriptor):
            yield
    finally:
        os.close(descriptor)


def draft_of(path: Path) -> Path:
    """Always the same name, so what a crash leaves there goes with the next attempt."""
    return path.with_name(f".{path.name}.draft")


def replace_file(path: Path, content: bytes, is_durable: bool = True, mode: int = 0o666) -> None:
    """Whole or not at all. It keeps its owner and mode, so whoever could read it still can."""
    with naming(path):
        if path.exists() and not path.is_file():  # such as /dev/null
            path.write_bytes(content)
            return
        path = path.resolve()
        draft = draft_of(path)
        draft.unlink(missing_ok=True)
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                with suppress(FileNotFoundError, PermissionError):
                    old = path.stat()
                    os.fchmod(file.fileno(), old.st_mode)
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                file.write(content)
                file.flush()
                if is_durable:
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def append(descriptor: int, content: bytes) -> None:
    """All of it, or else a file is left as it was."""
    before = os.fstat(descriptor)
    try:
        while content:
            content = content[os.write(descriptor, content) :]
    except OSError:
        if stat.S_ISREG(before.st_mode):
            os.ftruncate(descriptor, before.st_size)
        raise


def swap(first: Path, second: Path) -> None:
    """Exchange two folders: in one step where the system can, as Linux does on a local disk."""
    exchange = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if exchange and not exchange(
        _AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE
    ):
        return
    aside = first.rename(first.with_name(f"{first.name}.aside"))
    second.rename(first)
    aside.rename(second)
