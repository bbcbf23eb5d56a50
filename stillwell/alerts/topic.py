"""Records sent to a Kafka topic, keyed by the sensor that they come from."""

import json
from collections.abc import Callable
from typing import Any

from stillwell.alerts.outputs import Document, Output
from stillwell.ingest.kafka.cluster import Cluster


def _as_json(record: Document) -> bytes:
    return json.dumps(record).encode()


class Topic(Output):
    """It connects when it first has to, so a sensor can start while its broker is down."""

    def __init__(
        self, cluster: Cluster, topic: str, encode: Callable[[Document], bytes] = _as_json
    ) -> None:
        self.name, self._cluster, self._topic = f"Kafka topic {topic}", cluster, topic
        self._encode = encode
        self._producer: Any = None
        self._sent: list[Any] = []  # for the first records of the batch in hand

    def send(self, records: list[Document]) -> None:
        if not self._producer:
            self._cluster.ensure_topic(self._topic, partitions=1)
            self._producer = self._cluster.producer()
        with self._cluster.asking():
            # The producer is still trying those of a call that timed out.
            self._sent = [] if any(one.failed() for one in self._sent) else self._sent
            for record in records[len(self._sent) :]:
                value, key = self._encode(record), record["host"].encode()
                self._sent.append(self._producer.send(self._topic, value, key, partition=0))
            for one in self._sent:
                one.get(self._cluster.settings.timeout_s)
        self._sent = []

    def close(self) -> None:
        if self._producer:
            self._producer.close(timeout=0)
