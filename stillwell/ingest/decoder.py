"""The whole of ingest as one stage: frames in, traffic out."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from stillwell.core.addresses import AddressBook
from stillwell.core.ahead import ahead
from stillwell.core.batches import PACKET, Frames, Traffic, copied
from stillwell.core.counters import new_counters
from stillwell.core.state import Stateful
from stillwell.core.tables import Index
from stillwell.core.terms import LAST_DECODED, NO_APP
from stillwell.ingest.clock import DEFAULT_MAX_GAP_S, Clock
from stillwell.ingest.datagrams import Datagrams
from stillwell.ingest.exchange import Output
from stillwell.ingest.files import BATCH_FRAMES
from stillwell.ingest.flows import Flows, follow, room_for
from stillwell.ingest.formats import MAX_FRAME_BYTES
from stillwell.ingest.memory import Memory
from stillwell.ingest.packets import Recent, decode_frames
from stillwell.ingest.roles import Services

_AHEAD_BYTES = 24 << 20


class Decoder(Stateful):
    """The caller owns each `Traffic` that it yields, but for the frames, which are the source's.

    `services` maps the `(host, protocol, port)` of known servers to the app that each speaks. It
    settles who is the client when a capture starts in mid-connection.
    """

    STATE = ("counters", "_clock", "_recent", "_ipv6_seen", "_datagrams", "_flows", "_memory")

    def __init__(
        self,
        services: Mapping[tuple[int, int, int], int] | None = None,
        book: AddressBook | None = None,
        max_gap_s: int = DEFAULT_MAX_GAP_S,
    ) -> None:
        self.counters = new_counters()
        self.book = book or AddressBook()
        services = services or {}
        endpoints = np.array(list(services), np.int64).reshape(-1, 3)
        apps = np.array(
            [app if app <= LAST_DECODED else NO_APP for app in services.values()], np.int64
        )
        self.services = Services(Index(*endpoints.T).table, apps)
        self._clock = Clock(self.counters, max_gap_s)
        self._recent, self._datagrams = Recent.empty(), Datagrams.empty()
        self._ipv6_seen = self.book.seen
        self._flows, self._memory = Flows.empty(), Memory.empty(self.book.spaces)
        self._out = Output.empty(*room_for(MAX_FRAME_BYTES), self.counters, self._memory)

    def push(self, frames: Frames) -> Iterator[Traffic]:
        for steady in self._clock.push(frames):
            yield from self._decode(steady)

    def finish(self) -> Iterator[Traffic]:
        for steady in self._clock.finish():
            yield from self._decode(steady)

    def run(self, source: Iterable[Frames]) -> Iterator[Traffic]:
        for frames in source:
            yield from self.push(frames)
        yield from self.finish()

    def run_ahead(self, source: Iterable[Frames]) -> Iterator[Traffic]:
        """`run` in a thread, for a source that does not reuse its arrays."""
        return ahead(self.run(source), _AHEAD_BYTES, _size)

    def _decode(self, frames: Frames) -> Iterator[Traffic]:
        out, seen = self._out, self._ipv6_seen
        for start in range(0, len(frames.records), BATCH_FRAMES):
            records = frames.records[start : start + BATCH_FRAMES]
            packets = np.zeros(len(records), PACKET)
            pieces = decode_frames(frames.data, records, packets, self._recent, seen, self.counters)
            data = self._datagrams.join(frames.data, packets, pieces, seen, self.counters)
            while len(records):
                done = follow(data, packets, self._flows, self.services, out)
                if not done:
                    raise ValueError(f"a frame is longer than {MAX_FRAME_BYTES:,} bytes")
                used = out.used[0]
                operations = copied(out.operations[: used["operations"]])
                values = out.values[: used["values"]].copy()
                yield Traffic(Frames(data, records[:done]), packets[:done], operations, values)
                records, packets = records[done:], packets[done:]


def _size(traffic: Traffic) -> int:
    """Many batches may share one large array of frames, which must not count for each."""
    data, records = traffic.frames
    parts = (records, traffic.packets, traffic.operations, traffic.values)
    return sum(part.nbytes for part in parts) + min(len(data), _AHEAD_BYTES // 8)
