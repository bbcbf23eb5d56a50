"""Clients of a Kafka cluster, and its failures as one clear line."""

import os
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from stillwell.core.errors import StillwellError
from stillwell.ingest.kafka.settings import Kafka

try:
    from kafka import (
        KafkaAdminClient,
        KafkaConsumer,
        KafkaProducer,
        OffsetAndMetadata,
        TopicPartition,
        errors,
    )
except ImportError:
    raise StillwellError("Kafka needs kafka-python: install Stillwell's `kafka` extra") from None

SASL_PASSWORD, SSL_PASSWORD = "STILLWELL_SASL_PASSWORD", "STILLWELL_SSL_PASSWORD"
_FOREVER_MS = (1 << 31) - 1


class Cluster:
    """Secrets and keys are read at once, so that root can be dropped before connecting."""

    def __init__(self, settings: Kafka) -> None:
        if not settings.brokers:
            raise StillwellError("name the Kafka brokers, with --brokers or in stream.yaml")
        self.settings, self.timeout_ms = settings, 1000 * settings.timeout_s
        self._options = _security(settings) | {
            "bootstrap_servers": list(settings.brokers),
            "bootstrap_timeout_ms": self.timeout_ms,
            "reconnect_backoff_max_ms": 2000,
            "client_id": "stillwell",
        }

    @contextmanager
    def asking(self) -> Iterator[None]:
        try:
            yield
        except errors.KafkaError as error:
            raise StillwellError(self.explain(error)) from None

    def explain(self, error: Exception) -> str:
        brokers, protocol = ", ".join(self.settings.brokers), self.settings.security_protocol
        if isinstance(error, errors.KafkaTimeoutError | errors.KafkaConnectionError):
            advice = "the address" + ", certificates and credentials" * (protocol != "PLAINTEXT")
            return f"cannot reach Kafka at {brokers} over {protocol}; check {advice}"
        return f"Kafka at {brokers}: {str(error)[:200]}"

    def consumer(self, **options: Any) -> KafkaConsumer:
        with self.asking():
            return KafkaConsumer(
                enable_auto_commit=False,
                allow_auto_create_topics=False,
                auto_offset_reset="earliest",
                max_partition_fetch_bytes=8 << 20,
                metrics_enabled=False,
                **self._options | options,
            )

    def producer(self) -> KafkaProducer:
        """It retries for as long as an outage lasts, in order. The caller bounds what waits."""
        with self.asking():
            return KafkaProducer(
                delivery_timeout_ms=_FOREVER_MS,
                max_block_ms=self.timeout_ms,
                max_in_flight_requests_per_connection=1,
                allow_auto_create_topics=False,
                metrics_enabled=False,
                **self._options,
            )

    def reader(self, topic: str) -> tuple[KafkaConsumer, TopicPartition]:
        """A topic's first partition from its start, outside any group."""
        consumer, place = self.consumer(), TopicPartition(topic, 0)
        consumer.assign([place])
        return consumer, place

    def commit(self, consumer: KafkaConsumer, offsets: dict[TopicPartition, int]) -> bool:
        """False if the group has changed meanwhile, which is no failure."""
        with suppress(errors.CommitFailedError, errors.RebalanceInProgressError):
            wrapped = {place: OffsetAndMetadata(at, "", -1) for place, at in offsets.items()}
            consumer.commit(wrapped, self.timeout_ms)
            return True
        return False

    def partitions_of(self, topic: str) -> int:
        with self.asking(), closing(self.consumer()) as consumer:
            if topic not in consumer.topics():
                raise StillwellError(
                    f"Kafka has no topic `{topic}`; `stillwell publish` creates it"
                )
            return len(consumer.partitions_for_topic(topic))

    def ensure_topic(self, topic: str, partitions: int, **configs: str) -> None:
        """One that exists is left as it is, and needs no right to create topics."""
        with self.asking(), closing(KafkaAdminClient(**self._options)) as admin:
            if topic not in admin.list_topics():
                wanted = {topic: {"num_partitions": partitions, "configs": configs}}
                with suppress(errors.TopicAlreadyExistsError):
                    admin.create_topics(wanted, self.timeout_ms, wait_for_metadata=True)


def _secret(file: Path | None, variable: str) -> str:
    return file.read_text(errors="replace").strip("\r\n") if file else os.environ.get(variable, "")


def _security(settings: Kafka) -> dict[str, Any]:
    protocol = settings.security_protocol
    options: dict[str, Any] = {"security_protocol": protocol}
    if "SSL" not in protocol and (settings.ssl_cafile or settings.ssl_certfile):
        raise StillwellError("kafka: certificates need `security_protocol: SSL` or `SASL_SSL`")
    if "SASL" not in protocol and settings.sasl_username:
        raise StillwellError("kafka: `sasl_username` needs `security_protocol: SASL_SSL`")
    if "SSL" in protocol:
        try:
            options["ssl_context"] = context = ssl.create_default_context(
                cafile=settings.ssl_cafile
            )
            if settings.ssl_certfile:
                password = _secret(settings.ssl_password_file, SSL_PASSWORD)
                context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, password)
        except OSError as error:
            raise StillwellError(f"kafka: cannot load a certificate or key: {error}") from None
    if "SASL" in protocol:
        password = _secret(settings.sasl_password_file, SASL_PASSWORD)
        if not settings.sasl_username or not password:
            raise StillwellError(
                f"kafka: SASL needs `sasl_username`, and `sasl_password_file` or {SASL_PASSWORD}"
            )
        options |= {
            "sasl_mechanism": settings.sasl_mechanism,
            "sasl_plain_username": settings.sasl_username,
            "sasl_plain_password": password,
        }
    return options
