"""Frames from network interfaces, through libpcap. Nothing here can transmit."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from stillwell.core.batches import FRAME, Delivery, Frames, Loss
from stillwell.core.documents import Names, Strict
from stillwell.core.errors import StillwellError
from stillwell.core.terms import SECOND_NS
from stillwell.ingest.files import BATCH_FRAMES

SNAP_BYTES = 1 << 18
PAUSE_S = 0.1  # between reads, while they keep up
_BLOCK_MS = 50  # the kernel hands over a block of frames at least this often
_SETTLED_NS = 4 * _BLOCK_MS * 1_000_000  # so every frame older than this has been handed over
_MOST_BATCHES = 8  # in one read of one interface
_IS_DOWN = -9
_NO_PERMISSION = "permission denied; run as root, or with CAP_NET_RAW"
_REFUSALS = {-5: "there is no such interface", -8: _NO_PERMISSION, -11: _NO_PERMISSION}


class Capture(Strict):
    interfaces: Names = ()
    filter: str = ""
    buffer_mb: Annotated[int, Field(ge=2, le=2000)] = 128


class Interface:
    """While it is down or gone, each read tries to open it again."""

    def __init__(self, name: str, settings: Capture) -> None:
        try:
            import pcapy
        except ImportError:
            raise StillwellError("live capture needs Linux; pipe tcpdump into `detect -`") from None
        self.name, self._settings, self._pcapy = name, settings, pcapy
        self.waiting = deque[Frames]()  # read, but not yet known to be the oldest
        self.read_until_ns = self.heard_ns = self._checked_ns = time.time_ns()
        self._handle: Any = None
        self._dropped = 0
        self._open()

    @property
    def is_up(self) -> bool:
        return self._handle is not None

    def _open(self) -> None:
        handle = self._pcapy.create(self.name)
        handle.set_snaplen(SNAP_BYTES)
        handle.set_promisc(self.name != "any")
        handle.set_timeout(_BLOCK_MS)
        handle.set_buffer_size(self._settings.buffer_mb << 20)
        status = handle.activate()
        if status == _IS_DOWN:
            return
        if status < 0:
            cause = _REFUSALS.get(status, f"libpcap's error {status}")
            raise StillwellError(f"cannot capture on {self.name}: {cause}")
        try:
            if self._settings.filter:
                handle.setfilter(self._settings.filter)
        except self._pcapy.PcapError as error:
            raise StillwellError(f"the capture filter `{self._settings.filter}`: {error}") from None
        handle.setnonblock(1)
        self._handle, self._dropped = handle, 0

    def read(self) -> tuple[bool, Loss | None]:
        """Add to `waiting`. Returns whether that emptied the kernel's buffer, and what it lost."""
        started_ns, is_emptied, loss = time.time_ns(), True, None
        try:
            if self.is_up:
                is_emptied, loss = self._read_batches(), self._loss()
            else:
                self._open()
        except (self._pcapy.PcapError, StillwellError):
            self.close()
        self.read_until_ns = started_ns - _SETTLED_NS if is_emptied else self.heard_ns
        return is_emptied, loss

    def _read_batches(self) -> bool:
        for _ in range(_MOST_BATCHES):
            data, facts = self._handle.next_batch(BATCH_FRAMES)
            if not facts:
                return True
            second, microsecond, offset, size = np.frombuffer(facts, np.uint32).reshape(-1, 4).T
            records = np.zeros(len(second), FRAME)
            records["ts_ns"] = second.astype(np.int64) * SECOND_NS + microsecond * 1000
            records["offset"], records["link"] = offset, self._handle.datalink()
            records["captured"] = records["length"] = size
            self.waiting.append(Frames(np.frombuffer(bytearray(data), np.uint8), records))
            self.heard_ns = int(records["ts_ns"][-1])
        return False

    def _loss(self) -> Loss | None:
        """A full buffer turns away the newest frames, so these came since the last check."""
        total, since_ns, self._checked_ns = (
            self._handle.stats()[1],
            self._checked_ns,
            time.time_ns(),
        )
        dropped, self._dropped = (total - self._dropped) % (1 << 32), total
        return Loss(dropped, since_ns, self._checked_ns) if dropped else None

    def release(self, until_ns: int) -> list[Frames]:
        """The waiting frames up to a time, and those from before the clock was set back."""
        released = []
        while self.waiting:
            data, records = self.waiting.popleft()
            is_early = (until_ns < records["ts_ns"]) & (records["ts_ns"] <= time.time_ns())
            count = int(is_early.argmax()) if is_early.any() else len(records)
            released.append(Frames(data, records[:count]))
            if count < len(records):
                self.waiting.appendleft(Frames(data, records[count:]))
                break
        return released

    def close(self) -> None:
        if self.is_up:
            self._handle.close()
        self._handle = None


def check_capture(settings: Capture) -> None:
    """Refuse a wrong name, filter or permission at once, and not after compiling."""
    for name in settings.interfaces:
        Interface(name, settings.model_copy(update={"buffer_mb": 2})).close()


class Mirror:
    """Some interfaces as one stream in time order, as the two halves of a tap need."""

    def __init__(self, settings: Capture) -> None:
        self.interfaces = [Interface(name, settings) for name in settings.interfaces]
        self.lag_s, self._is_behind = 0.0, False

    def read(self) -> Delivery:
        """Takes about `PAUSE_S`, and ends with a tick."""
        if not self._is_behind:
            time.sleep(PAUSE_S)
        emptied, losses = zip(*(interface.read() for interface in self.interfaces), strict=True)
        until_ns = min(interface.read_until_ns for interface in self.interfaces)
        self._is_behind, self.lag_s = not all(emptied), (time.time_ns() - until_ns) / SECOND_NS
        return Delivery([*self._release(until_ns), Frames.tick(until_ns)], Loss.join(losses))

    def finish(self) -> Delivery:
        """All that was captured until now."""
        time.sleep(_SETTLED_NS / SECOND_NS)
        loss = Loss.join([interface.read()[1] for interface in self.interfaces])
        for interface in self.interfaces:
            interface.close()
        return Delivery(self._release(time.time_ns()), loss, is_end=True)

    def _release(self, until_ns: int) -> Sequence[Frames]:
        parts = [part for interface in self.interfaces for part in interface.release(until_ns)]
        return [Frames.merge(parts)] if parts and self.interfaces[1:] else parts
