"""Sending one sensor's deliveries to a topic, with a bound on what waits for the broker."""

import time
from collections import deque
from typing import Any

from stillwell.core.batches import Delivery, Loss
from stillwell.core.errors import StillwellError
from stillwell.ingest.kafka.cluster import Cluster
from stillwell.ingest.kafka.messages import encode

FILE_BACKLOG_BYTES, LIVE_BACKLOG_BYTES = 16 << 20, 256 << 20
PATIENCE = 12  # times `timeout_s` that a file waits out an outage
_OVERHEAD_BYTES = 4096  # that the client holds for a waiting message


class Publisher:
    def __init__(self, cluster: Cluster, topic: str, sensor: str) -> None:
        cluster.ensure_topic(topic, cluster.settings.partitions)
        self._cluster, self._producer = cluster, cluster.producer()
        self._topic, self._key = topic, sensor.encode()
        self._waiting, self._waiting_bytes = deque[tuple[Any, int]](), 0
        self.packets = 0
        self.loss: Loss | None = None  # that the consumer has yet to be told of

    def send(self, delivery: Delivery) -> None:
        """For a file, which can wait."""
        self._put(delivery)
        self._settle(FILE_BACKLOG_BYTES)

    def offer(self, delivery: Delivery) -> None:
        """For an interface, which cannot: past the backlog, frames are reported as lost."""
        self._settle(float("inf"))
        self.loss = Loss.join([self.loss, delivery.loss])
        if self._waiting_bytes < LIVE_BACKLOG_BYTES:
            self._put(delivery._replace(loss=self.loss))
            self.loss = None
        else:
            times = [part.records["ts_ns"] for part in delivery.frames if len(part.records)]
            lost = Loss(delivery.packets, int(times[0][0]), int(times[-1][-1]))
            self.loss = Loss.join([self.loss, lost])

    def finish(self, patience_s: float | None) -> None:
        self._settle(0, patience_s)

    def close(self) -> None:
        self._producer.close(timeout=0)

    def _put(self, delivery: Delivery) -> None:
        self.packets += delivery.packets
        with self._cluster.asking():
            for value, headers in encode(delivery):
                sent = self._producer.send(self._topic, value, self._key, headers)
                self._waiting.append((sent, len(value) + _OVERHEAD_BYTES))
                self._waiting_bytes += len(value) + _OVERHEAD_BYTES

    def _settle(self, most_bytes: float, patience_s: float | None = None) -> None:
        patience_s = patience_s or PATIENCE * self._cluster.settings.timeout_s
        since = time.monotonic()
        while self._waiting and (self._waiting[0][0].is_done or self._waiting_bytes > most_bytes):
            if self._waiting[0][0].is_done:
                sent, size = self._waiting.popleft()
                self._waiting_bytes, since = self._waiting_bytes - size, time.monotonic()
                if sent.failed():
                    raise StillwellError(self._cluster.explain(sent.exception))
            elif time.monotonic() - since > patience_s:
                raise StillwellError(
                    f"Kafka took nothing for {patience_s:g} s; "
                    f"the last {len(self._waiting):,} messages may not have arrived"
                )
            else:
                time.sleep(0.005)
