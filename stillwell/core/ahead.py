"""An iterator that works ahead in a thread of its own. Kernels release the interpreter's lock."""

import threading
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")

_PATIENCE_S = 1  # for the thread to stop: it may be waiting on a pipe


def ahead(items: Iterable[Item], most: int, weigh: Callable[[Item], int]) -> Iterator[Item]:
    """It pauses while the items made and not yet used up weigh `most`. Errors come in their turn.

    >>> list(ahead(["one", "two", "three"], 5, len))
    ['one', 'two', 'three']
    """
    made = SimpleQueue[tuple[Item, int] | BaseException | None]()
    freed, is_over = SimpleQueue[int](), threading.Event()

    def work() -> None:
        held = 0
        try:
            for item in items:
                held += (weight := weigh(item))
                made.put((item, weight))
                while held >= most and not is_over.is_set():
                    held -= freed.get()
                if is_over.is_set():
                    return
            made.put(None)
        except BaseException as error:
            made.put(error)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        while result := made.get():
            if isinstance(result, BaseException):
                raise result
            yield result[0]
            freed.put(result[1])
    finally:
        is_over.set()
        freed.put(0)
        thread.join(_PATIENCE_S)
