"""Frames written as pcap."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import BinaryIO

import numpy as np

from stillwell.core.batches import Array, Frames
from stillwell.core.jit import kernel
from stillwell.core.terms import ETHERNET_LINK, SECOND_NS
from stillwell.ingest.formats import MAX_FRAME_BYTES, PCAP_MAGIC, PCAP_RECORD
from stillwell.ingest.octets import copy

MICROSECONDS, NANOSECONDS = 1000, 1
_MAGIC = {unit_ns: magic for magic, unit_ns in PCAP_MAGIC.items()}


def pcap_header(link: int, unit_ns: int = NANOSECONDS) -> bytes:
    return np.array([_MAGIC[unit_ns], 0x40002, 0, 0, MAX_FRAME_BYTES // 2, link], "<u4").tobytes()


def pcap_records(frames: Frames, unit_ns: int = NANOSECONDS) -> bytes:
    out = np.empty(PCAP_RECORD * len(frames.records) + frames.records["captured"].sum(), np.uint8)
    _write(frames.data, np.ascontiguousarray(frames.records), unit_ns, out)
    return out.tobytes()


def write_pcap(file: BinaryIO, batches: Iterable[Frames]) -> None:
    """Ethernet frames, with microsecond stamps."""
    file.write(pcap_header(ETHERNET_LINK, MICROSECONDS))
    for frames in batches:
        file.write(pcap_records(frames, MICROSECONDS))


def by_link(frames: Frames, most_bytes: int = 1 << 62) -> Iterator[tuple[int, Frames]]:
    """Runs of frames that one pcap can hold. Each is within a frame of `most_bytes`."""
    data, records = frames
    sizes = records["captured"].astype(np.int64) + PCAP_RECORD
    part = (np.cumsum(sizes) - sizes) // most_bytes
    starts = np.flatnonzero(np.diff(part, prepend=-1) | np.diff(records["link"], prepend=0))
    for start, end in pairwise([*starts, len(records)]):
        yield int(records["link"][start]), Frames(data, records[start:end])


@kernel
def _write(data: Array, records: Array, unit_ns: int, out: Array) -> None:
    at = 0
    for frame in records:
        second, fraction = frame.ts_ns // SECOND_NS, frame.ts_ns % SECOND_NS // unit_ns
        for word in (second, fraction, np.int64(frame.captured), np.int64(frame.length)):
            for shift in range(0, 32, 8):
                out[at] = word >> shift & 0xFF
                at += 1
        copy(data, frame.offset, out, at, frame.captured)
        at += frame.captured
