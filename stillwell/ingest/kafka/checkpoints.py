"""A worker's state, kept in Kafka so that whichever worker comes next carries on exactly.

The state at an offset goes to a topic of its own, in chunks, before that offset is committed. Its
key names the offset: not every broker keeps a commit's metadata.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from kafka import KafkaConsumer, TopicPartition

from stillwell.core.errors import StillwellError
from stillwell.ingest.kafka.cluster import Cluster

CHUNK_BYTES = 900_000
_STRIDE = 16  # messages read at a time, from the end
_KEPT = {"retention.ms": "-1", "retention.bytes": str(1 << 29), "segment.bytes": str(1 << 26)}


class Checkpoints:
    def __init__(self, cluster: Cluster, topic: str, partitions: int) -> None:
        self._cluster, self.topic = cluster, f"{topic}.{cluster.settings.group}.checkpoints"
        cluster.ensure_topic(self.topic, partitions, **_KEPT)
        self._producer = cluster.producer()
        with cluster.asking():
            self._partitions = len(self._producer.partitions_for(self.topic))

    def save(self, partition: int, offset: int, state: bytes) -> None:
        """After a failure, nothing more is queued until that has cleared."""
        timeout_s, key = self._cluster.settings.timeout_s, _key(partition, offset, state)
        self._producer.flush(timeout_s)
        chunks = (state[at : at + CHUNK_BYTES] for at in range(0, len(state), CHUNK_BYTES))
        place = partition % self._partitions
        for sent in [self._producer.send(self.topic, c, key, partition=place) for c in chunks]:
            sent.get(timeout_s)

    def load(self, partition: int, offset: int) -> bytes | None:
        """None if there is no such state, or it has been deleted."""
        prefix, tails = b"%d %d " % (partition, offset), dict[bytes, bytes]()
        with closing(self._cluster.consumer()) as consumer:
            for record in self._backwards(consumer, partition % self._partitions):
                if record.value and (record.key or b"").startswith(prefix):
                    is_last_chunk = len(record.value) < CHUNK_BYTES
                    state = record.value + (b"" if is_last_chunk else tails.get(record.key, b""))
                    if record.key == _key(partition, offset, state):
                        return state
                    tails[record.key] = state
        return None

    def _backwards(self, consumer: KafkaConsumer, partition: int) -> Iterator[Any]:
        place, wait_ms = TopicPartition(self.topic, partition), self._cluster.timeout_ms
        first = consumer.beginning_offsets([place], wait_ms)[place]
        consumer.assign([place])
        for end in range(consumer.end_offsets([place], wait_ms)[place], first, -_STRIDE):
            consumer.seek(place, max(end - _STRIDE, first))
            records, deadline = list[Any](), time.monotonic() + wait_ms / 1000
            while not records or records[-1].offset < end - 1:
                if time.monotonic() > deadline:
                    raise StillwellError(f"cannot read the checkpoints in {self.topic}")
                if more := consumer.poll(200).get(place):
                    records, deadline = records + more, time.monotonic() + wait_ms / 1000
            yield from (record for record in reversed(records) if record.offset < end)

    def close(self) -> None:
        self._producer.close(timeout=0)


def _key(partition: int, offset: int, state: bytes) -> bytes:
    return f"{partition} {offset} {hashlib.sha256(state).hexdigest()[:16]}".encode()
