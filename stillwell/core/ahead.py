"""An iterator that works ahead in a thread of its own. Kernels release the interpreter's lock."""

import threading
from collections.abc import Iterable, Iterator
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")

_PATIENCE_S = 1  # for the thread to stop: it may be waiting on a pipe


def ahead(items: Iterable[Item], most: int) -> Iterator[Item]:
    """At most `most` items exist at once, counting the one in use. Errors come in their turn.

    >>> list(ahead(range(4), 2))
    [0, 1, 2, 3]
    """
    made, is_wanted = SimpleQueue[list[Item] | BaseException](), SimpleQueue[bool]()
    is_over = threading.Event()

    def work() -> None:
        try:
            for item in items:
                made.put([item])
                if not is_wanted.get() or is_over.is_set():
                    return
            made.put([])
        except BaseException as error:
            made.put(error)

    for _ in range(most - 1):
        is_wanted.put(True)
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        while result := made.get():
            if isinstance(result, BaseException):
                raise result
            yield result[0]
            is_wanted.put(True)
    finally:
        is_over.set()
        is_wanted.put(False)
        thread.join(_PATIENCE_S)
