"""One member of a Kafka consumer group, with a station for each partition that it is given."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from stillwell.core.errors import StillwellError
from stillwell.core.sparse import pack, unpack
from stillwell.core.state import Stateful
from stillwell.detectors import kinds
from stillwell.ingest.formats import DamageError
from stillwell.ingest.kafka.checkpoints import Checkpoints
from stillwell.ingest.kafka.cluster import Cluster
from stillwell.ingest.kafka.messages import Message
from stillwell.ingest.kafka.settings import NAME
from stillwell.sensor.pipeline import MAX_WAIT_S
from stillwell.sensor.watch import Duty, Watch

POLL_MS = 200
IDLE_S = 1  # with no message for this long, what is uncommitted is committed at once
_SETTLE_S = 2
_STATE_FORMAT = f"{version('stillwell')} {len(kinds.KINDS)}"


class Station(Stateful, ABC):
    @abstractmethod
    def take(self, sender: str, message: Message) -> None:
        """Raises DamageError for a bad message."""

    @abstractmethod
    def drain(self, is_caught_up: bool) -> None:
        """Judge what can be judged."""

    @abstractmethod
    def reload(self) -> None: ...


def checkpoint_of(station: Station) -> bytes:
    return pack(station.snapshot() | {"format": np.array(_STATE_FORMAT)})


def restored(make_station: Callable[[], Station], checkpoint: bytes | None) -> Station:
    """Raises DamageError. Names, shapes and types are checked, but not the tables' contents."""
    station = make_station()
    try:
        state = unpack(checkpoint) if checkpoint else {}
        if is_ours := str(state.get("format")) == _STATE_FORMAT:
            station.restore(state)
    except (ValueError, TypeError, LookupError, AttributeError, MemoryError) as error:
        raise DamageError(f"a damaged checkpoint ({str(error)[:100]})") from None
    if not is_ours:
        raise DamageError("no checkpoint of this release")
    return station


@dataclass
class _Seat:
    station: Station
    offset: int  # of the next message
    committed: int
    lag_s: float = 0


class Worker(Duty):
    """It needs no word of a rebalance: offsets show whether another worker has moved on."""

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        partitions: int,
        watch: Watch,
        make_station: Callable[[], Station],
    ) -> None:
        self._cluster, self._watch, self._make_station = cluster, watch, make_station
        self._checkpoints = Checkpoints(cluster, topic, partitions)
        session_ms = 1000 * cluster.settings.session_timeout_s
        self._consumer = cluster.consumer(
            group_id=cluster.settings.group,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=session_ms // 6,
        )
        self._consumer.subscribe([topic])
        self._seats, self._owned = dict[Any, _Seat](), set[Any]()
        self._last_heard = self._last_drain = self._last_checkpoint = time.monotonic()

    def step(self) -> None:
        with self._surviving():
            self._read()
        now, seats = time.monotonic(), self._seats.values()
        self.lag_s = max((seat.lag_s for seat in seats), default=0)
        is_due = now - self._last_drain >= MAX_WAIT_S
        for seat in (seat for seat in seats if is_due or not seat.lag_s):
            seat.station.drain(is_caught_up=not seat.lag_s)
        self._last_drain = now if is_due else self._last_drain
        is_idle = now - max(self._last_heard, self._last_checkpoint) >= IDLE_S
        if (is_idle and any(seat.offset > seat.committed for seat in seats)) or (
            now - self._last_checkpoint >= self._cluster.settings.checkpoint_s
        ):
            self._checkpoint()

    def reload(self) -> None:
        for seat in self._seats.values():
            seat.station.reload()

    def finish(self) -> None:
        """An open window is not judged: it is in the checkpoint, for the next worker."""
        self._checkpoint()
        self._checkpoints.close()
        with self._surviving():
            self._consumer.close(timeout_ms=1000 * _SETTLE_S)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            with self._cluster.asking():
                yield
        except StillwellError as error:
            self._watch.trouble(kinds.SOURCE_LOST, str(error), "a broker that answers")
            time.sleep(POLL_MS / 1000)

    def _read(self) -> None:
        consumer = self._consumer
        is_crowded = any(outlet.is_crowded for outlet in self._watch.outlets)
        (consumer.pause if is_crowded else consumer.resume)(*consumer.assignment())
        batches, owned = consumer.poll(POLL_MS), consumer.assignment()
        if owned and owned != self._owned:
            numbers = ", ".join(map(str, sorted(place.partition for place in owned)))
            self._watch.say(f"Reading partitions {numbers}.")
        self._seats = {place: seat for place, seat in self._seats.items() if place in owned}
        unread = {place: records for place, records in batches.items() if place in owned}
        try:
            for place, records in list(unread.items()):
                self._take(place, self._seat_for(place, records[0].offset), records)
                del unread[place]
            for place in owned - self._owned - self._seats.keys():  # its sensors may be dead
                if committed := consumer.committed(place, timeout_ms=self._cluster.timeout_ms):
                    self._seat_for(place, committed)
            self._owned = owned
        finally:
            for place in unread.keys() & consumer.assignment():
                consumer.seek(place, unread[place][0].offset)
        if not batches and not is_crowded and time.monotonic() - self._last_heard >= IDLE_S:
            for seat in self._seats.values():
                seat.lag_s = 0

    def _seat_for(self, place: Any, offset: int) -> _Seat:
        seat = self._seats.get(place)
        if seat and seat.offset == offset:
            return seat
        committed = self._consumer.committed(place, timeout_ms=self._cluster.timeout_ms) or 0
        if seat and offset >= seat.committed and committed <= seat.offset:
            return seat
        if committed and committed >= offset:
            seat = _Seat(self._restored(place.partition, committed), committed, committed)
        else:
            seat = _Seat(self._make_station(), offset, offset)
        if 0 < committed < offset:
            observed = f"Kafka deleted {offset - committed:,} messages before they were read"
            self._watch.trouble(kinds.DROPS, observed, "a longer retention, or a shorter stop")
        self._seats[place] = seat
        return seat

    def _restored(self, partition: int, offset: int) -> Station:
        try:
            return restored(self._make_station, self._checkpoints.load(partition, offset))
        except DamageError as error:
            self._watch.say(f"Partition {partition} has {error}; starting afresh.")
            return self._make_station()

    def _take(self, place: Any, seat: _Seat, records: list[Any]) -> None:
        for record in (record for record in records if record.offset >= seat.offset):
            sender = (record.key or b"").decode(errors="replace")
            try:
                if not NAME.fullmatch(sender):
                    raise DamageError("its key is not a sensor's name")
                seat.station.take(sender, Message(record.value, record.headers))
            except DamageError as error:
                self._watch.skipped += 1
                where = f"message {record.offset} of {place.topic} partition {place.partition}"
                self._watch.trouble(kinds.SKIPPED, f"{where}: {error}", "messages from Stillwell")
            seat.offset = record.offset + 1
        self._last_heard = time.monotonic()
        is_behind = place in self._consumer.assignment() and (
            records[-1].offset + 1 < (self._consumer.highwater(place) or 0)
        )
        seat.lag_s = is_behind * max(time.time() - records[-1].timestamp / 1000, 1e-3)

    def _checkpoint(self) -> None:
        """Where nothing is new, it still asks the broker, so that an outage is noticed."""
        due = {place: seat for place, seat in self._seats.items() if seat.offset > seat.committed}
        for seat in due.values():
            seat.station.drain(is_caught_up=False)
        with self._surviving():
            if not due:
                self._consumer.end_offsets(
                    list(self._consumer.assignment()), self._cluster.timeout_ms
                )
            elif all(outlet.settle(_SETTLE_S) for outlet in self._watch.outlets):
                self._commit(due)
        self._last_checkpoint = time.monotonic()

    def _commit(self, due: dict[Any, _Seat]) -> None:
        for place, seat in due.items():
            state = checkpoint_of(seat.station)
            self._checkpoints.save(place.partition, seat.offset, state)
        if self._cluster.commit(self._consumer, {p: seat.offset for p, seat in due.items()}):
            for seat in due.values():
                seat.committed = seat.offset
