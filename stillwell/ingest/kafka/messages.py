"""A delivery as Kafka messages: each value a small pcap, and the rest in headers."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import FRAME, Delivery, Frames, Loss
from stillwell.core.terms import ETHERNET_LINK, SECOND_NS, TICK
from stillwell.ingest.formats import LAST_SECOND, DamageError, format_of
from stillwell.ingest.writer import by_link, pcap_header, pcap_records

MESSAGE_BYTES = 1 << 18  # and one frame more: within a broker's default limit of 1 MB
MAX_BYTES = 8 << 20  # of a message from any other producer
TICK_HEADER, LOSS_HEADER, END_HEADER = "stillwell.tick", "stillwell.loss", "stillwell.end"
_SMALLEST_RECORD = 16


class Message(NamedTuple):
    value: bytes
    headers: Sequence[tuple[str, bytes | None]] = ()


def encode(delivery: Delivery) -> Iterator[Message]:
    """A loss goes with the first message, and a tick with the frames that it follows."""
    value, headers = b"", {}
    if delivery.loss:
        headers[LOSS_HEADER] = b"%d %d %d" % delivery.loss
    for link, frames in (run for part in delivery.frames for run in by_link(part, MESSAGE_BYTES)):
        if link == TICK:
            headers[TICK_HEADER] = b"%d" % frames.records["ts_ns"][-1]
            continue
        if value or TICK_HEADER in headers:
            yield _message(value, headers)
            headers = {}
        value = pcap_header(link) + pcap_records(frames)
    if delivery.is_end:
        headers[END_HEADER] = b""
    if value or headers:
        yield _message(value, headers)


def _message(value: bytes, headers: dict[str, bytes]) -> Message:
    return Message(value or pcap_header(ETHERNET_LINK), list(headers.items()))


def decode(message: Message) -> Delivery:
    """Raises DamageError, having given none of its frames."""
    value, headers = message.value or b"", dict(message.headers)
    if len(value) > MAX_BYTES:
        raise DamageError(f"it is larger than {MAX_BYTES >> 20} MB")
    reader, data = format_of(value[:4]), np.frombuffer(bytearray(value), np.uint8)
    if reader is None:
        raise DamageError("it is not a pcap")
    records = np.empty(len(data) // _SMALLEST_RECORD + 1, FRAME)
    at = count = 0
    while at < len(data):
        before, (at, found) = at, reader.index(data, at, records[count:])
        if at == before:
            raise DamageError("its pcap is cut short")
        count += found
    frames = [Frames(data, records[:count])]
    if TICK_HEADER in headers:
        frames.append(Frames.tick(_numbers(headers[TICK_HEADER], 1)[0]))
    loss = Loss(*_numbers(headers[LOSS_HEADER], 3)) if LOSS_HEADER in headers else None
    return Delivery(frames, loss, END_HEADER in headers)


def _numbers(text: bytes | None, count: int) -> list[int]:
    words = (text or b"").split(b" ")
    if len(words) == count and all(re.fullmatch(rb"\d{1,19}", word) for word in words):
        numbers = list(map(int, words))
        if max(numbers) < LAST_SECOND * SECOND_NS:
            return numbers
    raise DamageError("a header holds an impossible number")
