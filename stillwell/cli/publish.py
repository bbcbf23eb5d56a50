"""`stillwell publish`."""

import encodings.idna  # noqa: F401  (sockets import it late, when root may be gone)
import time
from contextlib import closing
from pathlib import Path

from stillwell.cli.reading import reading
from stillwell.cli.terminal import say
from stillwell.core.batches import Delivery, Frames
from stillwell.core.errors import StillwellError
from stillwell.core.terms import SECOND_NS
from stillwell.detectors.phrases import counted, listing
from stillwell.ingest.inputs import Inputs
from stillwell.ingest.kafka.cluster import Cluster
from stillwell.ingest.kafka.publisher import Publisher
from stillwell.ingest.live import Mirror, check_capture
from stillwell.ingest.pacing import paced, steadied
from stillwell.ingest.writer import pcap_records
from stillwell.sensor.playback import open_inputs
from stillwell.sensor.privileges import become, pick_user
from stillwell.sensor.settings import Settings
from stillwell.sensor.watch import Signals

MIN_SPEED, MAX_SPEED = 0.001, 1e6


def run_publish(paths: list[Path], speed: float | None, settings: Settings) -> None:
    if not paths and not settings.capture.interfaces:
        raise StillwellError("name some captures, or an interface with -i")
    if not settings.kafka.topic:
        raise StillwellError("name the topic, with --topic or in stream.yaml")
    if speed is not None and not (paths and MIN_SPEED <= speed <= MAX_SPEED):
        raise StillwellError(f"--speed is for captures, and from {MIN_SPEED} to {MAX_SPEED:,.0f}")
    inputs = open_inputs(paths, settings) if paths else None
    if not inputs:
        check_capture(settings.capture)
    elif inputs.tables:
        raise StillwellError(f"{inputs.tables[0]} is a table; only captures can be published")
    topic, signals = settings.kafka.topic, Signals()
    with closing(Publisher(Cluster(settings.kafka), topic, settings.sensor)) as publisher:
        if inputs:
            _publish_captures(inputs, speed, publisher, signals, settings)
        else:
            _publish_span(publisher, signals, settings)
    say(f"Sent {counted(publisher.packets, 'packet')} to {topic} as {settings.sensor}.")
    if inputs:
        inputs.check_undamaged()


def _publish_captures(
    inputs: Inputs, speed: float | None, publisher: Publisher, signals: Signals, settings: Settings
) -> None:
    with reading(inputs, "Publishing") as source:
        steady = steadied(source, settings.max_gap_s)
        for delivery in paced(steady, speed) if speed else (Delivery([f]) for f in steady):
            if signals.is_stopping:
                break
            publisher.send(delivery)
    publisher.send(Delivery([], is_end=True))
    publisher.finish(settings.kafka.timeout_s if signals.is_stopping else None)
    for warning in inputs.warnings:
        say(f"warning: {warning}")


def _publish_span(publisher: Publisher, signals: Signals, settings: Settings) -> None:
    """Its stream has no end marker: a publisher that stops is a sensor gone silent."""
    user = pick_user(settings.user, None)
    pcap_records(Frames.tick(0))  # compiles what encoding needs
    mirror, was_losing = Mirror(settings.capture), False
    if user:
        become(user)
    say(f"Publishing {listing(settings.capture.interfaces)}.")
    while not signals.is_stopping:
        publisher.offer(mirror.read())
        if publisher.loss and not was_losing:
            say("warning: Kafka is taking nothing, and the backlog is full; dropping packets")
        was_losing = bool(publisher.loss)
    last = mirror.finish()
    publisher.offer(Delivery([*last.frames, Frames.tick(time.time_ns() + SECOND_NS)], last.loss))
    publisher.finish(settings.kafka.timeout_s)
