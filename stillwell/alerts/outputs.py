"""Where records go: the contract for an output, and the thread that keeps one from blocking."""

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from stillwell.core.documents import Strict
from stillwell.core.errors import describe

Document = dict[str, Any]

MAX_BACKLOG = 50_000  # records; past it, the newest are counted and dropped
RETRY_S, STUCK_S = 1.0, 30
_BATCH = 256


class Output(ABC):
    """Runs in a thread of its own, so it may block. After a failure it gets the same again."""

    name = ""  # for messages

    class Options(Strict):
        """Its settings in `stream.yaml`."""

    def __init__(self, options: Any, folder: Path) -> None:
        """`folder` is for any files of its own."""
        self.options = options

    @abstractmethod
    def send(self, records: list[Document]) -> None:
        """Return once the records are safe, or raise."""

    def tend(self) -> None:  # noqa: B027
        """Called about once a second, and after `send`. Raise if the output is failing."""

    def reopen(self) -> None:  # noqa: B027
        """Called on SIGHUP."""

    def close(self) -> None:  # noqa: B027
        """Called last."""


class Outlet:
    def __init__(self, output: Output, max_backlog: int = MAX_BACKLOG) -> None:
        self.name, self._output, self._max_backlog = output.name, output, max_backlog
        self.backlog, self.dropped = deque[Document](), 0
        self.problem, self._sending_since = "", float("inf")  # why it is failing
        self._change, self._wants_reopening, self._is_closing = threading.Condition(), False, False
        self._thread = threading.Thread(target=self._run, name=self.name, daemon=True)
        self._thread.start()

    @property
    def is_crowded(self) -> bool:
        """A source that can wait should, from here on."""
        return len(self.backlog) > self._max_backlog // 4

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() - self._sending_since > STUCK_S

    def put(self, records: list[Document]) -> None:
        with self._change:
            room = self._max_backlog - len(self.backlog)
            self.backlog += records[:room]
            self.dropped += len(records[room:])
            self._change.notify_all()

    def reopen(self) -> None:
        with self._change:
            self._wants_reopening = True
            self._change.notify_all()

    def settle(self, patience_s: float) -> bool:
        """Whether all that it was given is safely out."""
        with self._change:
            return self._change.wait_for(lambda: not self.backlog, patience_s)

    def close(self, patience_s: float) -> int:
        """Returns how many records it lost."""
        is_settled = self.settle(patience_s)
        with self._change:
            self._is_closing = True
            self._change.notify_all()
        self._thread.join(patience_s * is_settled)
        return len(self.backlog) + self.dropped

    def _run(self) -> None:
        while not self._is_closing:
            with self._change:
                self._change.wait_for(self._has_work, RETRY_S)
                records = list(islice(self.backlog, _BATCH))
                is_reopening, self._wants_reopening = self._wants_reopening, False
            reopening = _attempt(self._output.reopen) if is_reopening else ""
            self._sending_since = time.monotonic()
            sending = _attempt(self._output.send, records) if records else ""
            with self._change:
                for _ in () if sending else records:
                    self.backlog.popleft()
                self._change.notify_all()
            tending = _attempt(self._output.tend)
            self.problem, self._sending_since = sending or tending or reopening, float("inf")
            with self._change:
                self._change.wait_for(lambda: self._is_closing, RETRY_S * bool(self.problem))
        self.problem = _attempt(self._output.close) or self.problem * bool(self.backlog)

    def _has_work(self) -> bool:
        return bool(self.backlog) or self._wants_reopening or self._is_closing


def _attempt(job: Callable[..., None], *arguments: Any) -> str:
    """Why it failed, if it did. An output's failure is never the sensor's."""
    try:
        job(*arguments)
    except Exception as error:
        return describe(error)
    return ""
