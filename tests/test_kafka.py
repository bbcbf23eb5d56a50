"""`publish` and `watch`, through a real broker."""

import json
import shutil
import signal
import ssl
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import rig
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from rig import Running, alerts_in, unique
from support import T0, alerts, plant, save, scene, signatures, split, told

from stillwell.cli.main import run
from stillwell.core.batches import Delivery
from stillwell.core.model import Model
from stillwell.ingest.kafka.checkpoints import Checkpoints
from stillwell.ingest.kafka.cluster import Cluster
from stillwell.ingest.kafka.publisher import Publisher
from stillwell.ingest.kafka.settings import Kafka
from stillwell.lab import attacks
from stillwell.lab.sabotage import Sabotage


@pytest.fixture(scope="module")
def attacked():
    """The scan lasts from 40 s to 140 s, so it spans any cut in between."""
    injected = [
        attacks.port_scan(scene(40, 100)),
        *(attacks.one_write(scene(at_s, plc=at_s % 4), 5, at_s, 0) for at_s in (21, 150, 299)),
    ]
    forgery = Sabotage("forged value", "Tank_7", 240, 10, 300)
    return next(attacks.inject([plant(300, sabotage=[forgery])], injected))


@pytest.fixture
def expected(model, attacked):
    return alerts(model, [attacked], worst=3)


class Site:
    def __init__(self, brokers, model):
        self.brokers, self.topic, self.model = brokers, unique("packets"), model
        self.where = ["--brokers", brokers, "--topic", self.topic]

    def publish(self, frames, *options):
        assert run(["publish", str(save(Path("sent.pcap"), [frames])), *self.where, *options]) == 0

    def publisher(self, sensor):
        return closing(
            Publisher(Cluster(Kafka(brokers=self.brokers, partitions=2)), self.topic, sensor)
        )

    def watch(self, output, *options, kafka="", more="metrics: off"):
        config = Path(f"{output}.yaml")
        config.write_text(f"{more}\nkafka: {{session_timeout_s: 6, timeout_s: 3, {kafka}}}")
        return Running.stillwell(
            "watch", "-m", self.model, "-o", output, "-c", config, *self.where, *options
        )

    def is_all_committed(self):
        with closing(KafkaConsumer(bootstrap_servers=self.brokers)) as reader:
            return self.committed() == sum(reader.end_offsets(self.places(reader)).values())

    def places(self, reader):
        return [TopicPartition(self.topic, n) for n in reader.partitions_for_topic(self.topic)]

    def committed(self):
        with closing(KafkaConsumer(bootstrap_servers=self.brokers, group_id="stillwell")) as reader:
            return sum(reader.committed(place) or 0 for place in self.places(reader))


@pytest.fixture
def site(brokers, model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Site(brokers, model_folder)


def found(host, *paths):
    """A sensor's alerts without repeats, which must be exact, and without health alerts."""
    records = [r for path in paths for r in alerts_in(path) if r.pop("host") == host]
    lines = {json.dumps(r) for r in records if told(r, "detectors") != "health"}
    return sorted(map(json.loads, lines), key=json.dumps)


def same(records):
    return sorted(records, key=json.dumps)


def cut(frames, *at_s):
    times, bounds = frames.records["ts_ns"], T0 + (np.array(at_s) * 1e9 + 5e8).astype(int)
    return [frames.take(np.searchsorted(bounds, times) == n) for n in range(len(at_s) + 1)]


def send(publisher, parts, is_end=False):
    publisher.send(Delivery(parts, is_end=is_end))
    publisher.finish(None)


def test_each_sensor_gives_the_incidents_of_its_file_by_its_own_model(site, attacked, expected):
    site.publish(attacked, "--sensor", "north")
    site.publish(attacked, "--sensor", "south", "--speed", "300")
    site.publish(attacked, "--sensor", "west")
    for name in ("north", "south"):
        shutil.copytree(site.model, f"models/{name}")
    baseline, site.model = Path("models/south/baseline.yaml"), "models"
    baseline.write_text(baseline.read_text().replace("00:00:00:00:20", "00:00:00:00:21"))
    southern, topic = alerts(Model.load(baseline.parent), [attacked], worst=3), unique("alerts")
    assert len(expected) >= 5
    assert southern != expected
    with site.watch("eve", "--alerts-topic", topic) as watch:
        watch.until(lambda: len(alerts_in("eve")) == len(expected) + len(southern) + 1)
        watch.stop()
    assert (found("north", "eve"), found("south", "eve")) == (same(expected), same(southern))
    assert "west is not being watched" in watch.said
    with closing(
        KafkaConsumer(topic, bootstrap_servers=site.brokers, auto_offset_reset="earliest")
    ) as reader:
        assert [json.loads(next(reader).value) for _ in alerts_in("eve")] == alerts_in("eve")


def test_bad_messages_are_counted_and_skipped(site, attacked, expected):
    parts, address = split(attacked, 20_000), f"127.0.0.1:{rig.free_port()}"
    pcap = save(Path("some.pcap"), split(attacked, 9)[:1]).read_bytes()
    with (
        site.publisher("north") as publisher,
        closing(KafkaProducer(bootstrap_servers=site.brokers)) as raw,
    ):
        send(publisher, parts[:1])
        for key, value, headers in [
            (b"north", b"not a capture", []),
            (b"north", pcap[:-3], []),
            (b"north", None, []),
            (b"north", pcap, [("stillwell.tick", b"soon")]),
            (b"../model", pcap, []),
            (None, pcap, []),
        ]:
            raw.send(site.topic, value, key, headers).get(10)
        send(publisher, parts[1:], is_end=True)
    with site.watch("eve", more=f"metrics: {address}\nheartbeat_s: 1") as watch:
        watch.until(lambda: found("north", "eve") == same(expected))
        watch.until(lambda: rig.metric(address, "stillwell_bad_messages_total") == 6)
        assert rig.metric(address, "stillwell_packets_total") == len(attacked.records)
        assert rig.metric(address, "stillwell_healthy") == 0
        watch.until(lambda: "stats" in rig.records_in("eve")[-1])
    assert signatures(alerts_in("eve")).count("Bad Kafka message skipped") == 1


def test_kill_9_loses_no_alert_and_repeats_keep_their_ids(site, attacked, expected):
    parts = cut(attacked, 80, 200)
    with site.publisher("north") as publisher:
        send(publisher, parts[:1])
        with site.watch("first") as watch:
            watch.until(site.committed)
            before = len(alerts_in("first"))
            send(publisher, parts[1:2])
            watch.until(lambda: len(alerts_in("first")) > before)
        send(publisher, parts[2:], is_end=True)
    with site.watch("second") as watch:
        watch.until(lambda: found("north", "first", "second") == same(expected))
        watch.stop()
    assert len(alerts_in("second")) <= len(expected) - before
    assert "afresh" not in watch.said


def test_a_damaged_checkpoint_costs_only_a_fresh_start(site, attacked):
    before, after = cut(attacked, 200)
    cluster = Cluster(Kafka(brokers=site.brokers, partitions=2))
    with site.publisher("north") as publisher:
        send(publisher, [before])
        with closing(cluster.consumer(group_id="stillwell")) as reader:
            ends = reader.end_offsets(site.places(reader))
            with closing(Checkpoints(cluster, site.topic, len(ends))) as checkpoints:
                for place, offset in ends.items():
                    checkpoints.save(place.partition, offset, b"no snapshot")
            reader.assign(list(ends))
            assert cluster.commit(reader, ends)
        send(publisher, [after], is_end=True)
    with site.watch("eve") as watch:
        watch.until(lambda: "coil 299 " in str(alerts_in("eve")))
    assert "has a damaged checkpoint" in watch.said
    assert "coil 150 " not in str(alerts_in("eve"))


def test_a_sensor_that_died_is_missed_by_the_next_worker_too(site, attacked):
    with site.publisher("north") as publisher:
        send(publisher, cut(attacked, 10)[:1])
    with site.watch("first") as watch:
        watch.until(site.committed)
        watch.stop()
    with site.watch("second", more="metrics: off\nincident_quiet_s: 5") as watch:
        watch.until("north has sent nothing")
        watch.stop()
    assert [record["host"] for record in alerts_in("second")] == ["north"]


def test_nothing_is_committed_until_its_alerts_are_out(site, attacked):
    site.publish(attacked)
    Path("full").symlink_to("/dev/full")
    with site.watch("full", kafka="checkpoint_s: 0.2") as watch:
        watch.until("No space left on device")
        time.sleep(4)
        assert site.committed() == 0


def test_a_rebalance_and_an_eviction_lose_nothing(site, attacked, expected):
    """The two names fall in different partitions, so each is idle while the other is sent."""
    parts, names = cut(attacked, 80, 200), ("north", "south")

    def send_all(number, **options):
        for name in names:
            with site.publisher(name) as publisher:
                send(publisher, [parts[number]], **options)

    send_all(0)
    with site.watch("first") as first:
        first.until(lambda: all(found(name, "first") for name in names) and site.committed())
        with site.watch("second") as second:
            second.until("Reading partitions")
            send_all(1)
            second.until(site.is_all_committed)
            stories = [told(r, "observed") for r in alerts_in("first") + alerts_in("second")]
            assert sum("coil 150 " in story for story in stories) == len(names)  # each judged once
            first.process.send_signal(signal.SIGSTOP)
            send_all(2, is_end=True)
            second.until(lambda: all(found(n, "first", "second") == same(expected) for n in names))
            second.until(site.is_all_committed)
            first.process.send_signal(signal.SIGCONT)
            second.stop()
        site.publish(attacked, "--sensor", "west")
        first.until(lambda: found("west", "first") == same(expected))
        first.until(site.is_all_committed)
        first.stop()
    assert all(found(name, "first", "second") == same(expected) for name in names)


def test_a_broker_outage_is_reported_and_loses_nothing(site, attacked, expected):
    parts, relay = cut(attacked, 80), rig.Relay()
    with rig.tansu(advertised=relay.port) as port:
        relay.join(port)
        site = Site(f"127.0.0.1:{relay.port}", site.model)
        with (
            site.publisher("north") as publisher,
            site.watch("eve", kafka="checkpoint_s: 1") as watch,
        ):
            send(publisher, parts[:1])
            watch.until(lambda: alerts_in("eve"))
            relay.cut()
            publisher.send(Delivery(parts[1:], is_end=True))
            watch.until("Source lost")
            relay.join(port)
            publisher.finish(None)
            watch.until(lambda: found("north", "eve") == same(expected))
            watch.stop()
        relay.cut()


def test_tls_is_verified(site, capsys):
    rig.make_certificate()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert", "key")
    relay = rig.Relay(lambda plain: context.wrap_socket(plain, server_side=True))
    Path("trusting").write_text("kafka: {security_protocol: ssl, ssl_cafile: cert}")
    Path("wary").write_text("kafka: {security_protocol: ssl, timeout_s: 1}")
    with rig.tansu(advertised=relay.port) as port:
        relay.join(port)
        site = Site(f"127.0.0.1:{relay.port}", site.model)
        site.publish(plant(2), "-c", "trusting")
        assert run(["publish", "sent.pcap", *site.where, "-c", "wary"]) == 2
        relay.cut()
    assert "certificates" in capsys.readouterr().err.splitlines()[-1]


def test_a_password_comes_from_a_file_or_the_environment(site, monkeypatch, capsys):
    settings = {
        "brokers": site.brokers,
        "security_protocol": "sasl_plaintext",
        "sasl_username": "me",
    }
    monkeypatch.setattr("stillwell.ingest.kafka.cluster.KafkaProducer", dict)
    monkeypatch.setenv("STILLWELL_SASL_PASSWORD", "hush-1")
    Path("secret").write_text("hush-2\r\n")
    for file, password in ((None, "hush-1"), ("secret", "hush-2")):
        options = Cluster(Kafka(**settings, sasl_password_file=file)).producer()
        assert (options["sasl_plain_username"], options["sasl_plain_password"]) == ("me", password)
    Path("sasl.yaml").write_text(json.dumps({"kafka": settings | {"timeout_s": 1}}))
    assert (
        run(["publish", str(save(Path("a.pcap"), [plant(1)])), *site.where, "-c", "sasl.yaml"]) == 2
    )
    assert "hush" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("watch -m {model} --brokers {brokers} --topic absent", "Kafka has no topic `absent`"),
        ("watch -m {model} --brokers {closed} --topic t", "cannot reach Kafka at 127.0.0.1"),
        ("publish a.pcap --brokers {closed} --topic t", "cannot reach Kafka at 127.0.0.1"),
        ("publish a.pcap --brokers http://x --topic t", "expected host:port"),
        ("publish a.pcap --brokers {closed} --topic t --sensor a/b", "sensor: expected"),
        ("publish a.pcap --brokers {closed} --topic t --speed 0", "--speed"),
        ("watch -m {model}", "name an interface"),
    ],
)
def test_a_mistake_gets_one_clear_line(site, capsys, command, message):
    save(Path("a.pcap"), [plant(1)])
    Path("quick.yaml").write_text("kafka: {timeout_s: 1}")
    command = command.format(**vars(site), closed=f"127.0.0.1:{rig.free_port()}")
    assert run([*command.split(), "-c", "quick.yaml"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
