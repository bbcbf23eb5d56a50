"""The columnar batches that ingest passes along."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from stillwell.core.terms import ETHERNET_LINK, TICK

Array = npt.NDArray[Any]
Record = Any  # one element of a structured array; kernels read its fields as attributes


def record(**names_by_type: str) -> np.dtype[np.void]:
    """An aligned structured type: `record(i8="start end", u1="flags")`."""
    fields = [(name, kind) for kind, names in names_by_type.items() for name in names.split()]
    return np.dtype(fields, align=True)


NO_TIME = -1

# `captured` bytes at `offset`, of `length` on the wire. `fresh` marks a segment's first.
FRAME = record(i8="ts_ns offset", i4="captured length link fresh")

# A packet's `status`. Only DECODED packets have the fields below it; the others just mark time.
# BODILESS becomes DECODED within ingest: it has those fields, and no payload to read.
# So does FLAWED, whose `function` is a fault to report. A PIECE is an IP fragment that completes
# no datagram, and a DOUBTFUL one may belong to either of two.
DECODED, DUPLICATE, UNDECODABLE, CLOCK_ONLY, BODILESS, FLAWED, PIECE, DOUBTFUL = range(8)

# Addresses are ids (see `addresses`), and a MAC is 0 where the link has none. `flags` holds TCP's
# flags, the ICMP type or the ARP operation. The payload is `size` bytes long, of which `captured`
# lie at `payload`. `port` names the service: the server's port, or the ICMP request's type.
# `action` and `function` are those of the packet's most dangerous operation.
# `is_cut` says that the snap length may have hidden one.
PACKET = record(
    i8="ts_ns src dst src_mac dst_mac payload size",
    u4="seq ack",
    i4="captured protocol",
    u2="src_port dst_port port ip_id function",
    u1="status fresh flags to_server action is_cut",
)

# One request or response, completed by packet number `packet`. It covers `count` addresses from
# `address`, and its `n_values` values start at `values`. Where they do not fill those addresses,
# they are operands such as bit masks. `code` says why a request was refused.
OPERATION = record(
    i8="latency_ns space",
    i4="packet address count values n_values unit",
    u2="function code",
    u1="app action outcome",
)


class Frames(NamedTuple):
    """Captured frames. A live source may reuse both arrays: copy what must outlive the batch."""

    data: Array
    records: Array

    @classmethod
    def of(cls, frames: Iterable[tuple[int, bytes]], link: int = ETHERNET_LINK) -> "Frames":
        """Frames from `(ts_ns, bytes)` pairs."""
        pairs = list(frames)
        records = np.zeros(len(pairs), FRAME)
        records["ts_ns"] = [ts_ns for ts_ns, _ in pairs]
        records["captured"] = records["length"] = [len(frame) for _, frame in pairs]
        records["offset"] = np.cumsum(records["captured"]) - records["captured"]
        records["link"] = link
        data = bytearray().join(frame for _, frame in pairs)
        return cls(np.frombuffer(data, np.uint8), records)

    @classmethod
    def tick(cls, ts_ns: int, is_break: bool = False) -> "Frames":
        """Word from a live source that time has reached `ts_ns`, so that silence closes windows.

        A break says that nobody was listening until then, and starts a segment.
        """
        tick = cls.of([(ts_ns, b"")], TICK)
        tick.records["fresh"] = is_break
        return tick

    @classmethod
    def merge(cls, parts: Sequence["Frames"]) -> "Frames":
        """All frames of `parts`, copied, in time order."""
        records = np.concatenate([part.records for part in parts], dtype=FRAME)
        sizes = np.array([len(part.data) for part in parts])
        starts = np.cumsum(sizes) - sizes
        records["offset"] += np.repeat(starts, [len(part.records) for part in parts])
        order = np.argsort(records["ts_ns"], kind="stable")
        return cls(np.concatenate([part.data for part in parts]), records[order])

    def take(self, which: Array | slice) -> "Frames":
        """A compact copy of some frames."""
        records = self.records[which].copy()
        data = self.data[ranges(records["offset"], records["captured"])]
        records["offset"] = np.cumsum(records["captured"]) - records["captured"]
        return Frames(data, records)


class Loss(NamedTuple):
    """Packets that were on the wire between two times, and never reached the sensor."""

    packets: int
    first_ns: int
    last_ns: int

    @classmethod
    def join(cls, losses: Iterable["Loss | None"]) -> "Loss | None":
        if not (given := [loss for loss in losses if loss]):
            return None
        packets, firsts, lasts = zip(*given, strict=True)
        return cls(sum(packets), min(firsts), max(lasts))


class Delivery(NamedTuple):
    """What a running source hands over at once. Its loss lies among these frames, or after them."""

    frames: Sequence[Frames]
    loss: Loss | None = None
    is_end: bool = False

    @property
    def packets(self) -> int:
        return sum(int(np.count_nonzero(part.records["link"] != TICK)) for part in self.frames)


class Traffic(NamedTuple):
    """Decoded frames, a packet for each."""

    frames: Frames
    packets: Array
    operations: Array
    values: Array


def copied(records: Array) -> Array:
    """As bytes, since NumPy copies records one field at a time."""
    return np.ascontiguousarray(records).view(np.uint8).copy().view(records.dtype)


def ranges(starts: Array, lengths: Array) -> Array:
    """`arange(start, start + length)` for each pair, end to end."""
    before = np.cumsum(lengths) - lengths
    indexes: Array = np.repeat(starts - before, lengths) + np.arange(lengths.sum())
    return indexes
