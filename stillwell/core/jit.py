"""How every Numba function is compiled and cached.

Kernels never allocate: callers own all buffers. That lets us turn off reference counting, which
otherwise costs more than decoding a packet. Numba checks no bounds unless `NUMBA_BOUNDSCHECK=1`,
which the tests set, so a kernel must check a length before each read.
"""

import hashlib
import logging
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_LOG, _ANNOUNCE_S = logging.getLogger("stillwell"), 10


@cache
def _cache_folder() -> str | None:
    """A writable folder named after all that a kernel can inline, or None.

    Numba only watches the file that defines a kernel, so it would miss a changed helper.
    """
    digest = hashlib.sha256(str(numba.config.BOUNDSCHECK).encode())
    package = Path(__file__).parents[1]
    for path in sorted(package.rglob("*.py")):
        source = path.read_bytes()
        if b"core.jit import" in source or path.stem in ("batches", "counters", "terms"):
            digest.update(source)
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(numba.config.CACHE_DIR or home, "stillwell", digest.hexdigest()[:16])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return str(folder)


class _Cache(FunctionCache):  # type: ignore[misc]
    """A folder that fills up, or is out of reach once root is dropped, costs only time."""

    def load_overload(self, *arguments: Any) -> Any:
        # Numba would first import its whole compiler, which takes longer than all the loading.
        with suppress(OSError):
            return self._load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)


class _Announcer(event.Listener):  # type: ignore[misc]
    """Logs that the compiler is at work, and now and then how far it has come."""

    def __init__(self) -> None:
        self._done, self._due = 0, 0.0

    def on_start(self, started: event.Event) -> None:
        is_ours = started.data["dispatcher"].py_func.__module__.startswith("stillwell.")
        if is_ours and time.monotonic() >= self._due:
            fate = "Later runs reuse it" if _cache_folder() else "No cache folder is writable"
            first = f"Compiling machine code, which can take a minute or two. {fate}."
            _LOG.info(f"Compiling: {self._done} functions are done." if self._due else first)
            self._due = time.monotonic() + _ANNOUNCE_S

    def on_end(self, _: event.Event) -> None:
        self._done += 1


event.register("numba:compile", _Announcer())


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code between runs."""
    dispatcher, theirs = numba.njit(**_OPTIONS)(function), numba.config.CACHE_DIR
    if folder := _cache_folder():
        numba.config.CACHE_DIR = folder
        try:
            dispatcher._cache = _Cache(function)
        finally:
            numba.config.CACHE_DIR = theirs
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call, into each of them."""
    # register_jitable leaves a plain function behind, so Python can call it too.
    compile_inline = numba.extending.register_jitable(forceinline=True, **_OPTIONS)
    return cast(Function, compile_inline(function))


def section(function: Function) -> Function:
    """A helper with much beneath it, which each further level of helpers would compile again."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))
