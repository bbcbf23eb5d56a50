"""What many tests need: frames built with scapy, and the product's stages run to the end."""

import os
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether

from stillwell.core.batches import PACKET, Frames
from stillwell.core.counters import nested
from stillwell.core.terms import SECOND_NS
from stillwell.ingest.decoder import Decoder
from stillwell.ingest.writer import write_pcap
from stillwell.lab.attacks import Scene
from stillwell.lab.plant import HMI, PLCS, START_S, Plant
from stillwell.lab.story import INTRUDER
from stillwell.sensor.pipeline import Sensor

DATA = Path(os.environ.get("STILLWELL_DATA", Path(__file__).parents[2] / "shared" / "data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="no public data; set STILLWELL_DATA")

PACKETS_PER_S = 120
T0 = START_S * SECOND_NS
CLIENT, SERVER = "192.0.2.1", "192.0.2.2"


def ether():
    return Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")


def frames_of(packets, step_ns=2_000_000, link=1):
    return Frames.of(((T0 + n * step_ns, bytes(p)) for n, p in enumerate(packets)), link)


def mbap(body, transaction=1, unit=1):
    pdu = bytes.fromhex(body)
    return struct.pack(">HHHB", transaction, 0, len(pdu) + 1, unit) + pdu


class Talk:
    """The segments of one TCP connection."""

    def __init__(self, port=502, client_port=50000, handshake=True, seq=1000):
        self.ports, self.seq, self.packets = (client_port, port), [seq, 5000], []
        if handshake:
            self.packets += [self.segment(0, b"", -1, "S"), self.segment(1, b"", -1, "SA")]

    def segment(self, side, payload, offset=0, flags="PA"):
        ends = (CLIENT, SERVER)
        tcp = TCP(sport=self.ports[side], dport=self.ports[1 - side], flags=flags)
        tcp.seq = (self.seq[side] + offset) % 2**32
        return ether() / IP(src=ends[side], dst=ends[1 - side]) / tcp / payload

    def send(self, side, payload, lost=False):
        self.packets += [] if lost else [self.segment(side, payload)]
        self.seq[side] += len(payload)
        return self

    def ask(self, body, lost=False, **header):
        return self.send(0, mbap(body, **header), lost)

    def answer(self, body, lost=False, **header):
        return self.send(1, mbap(body, **header), lost)

    def decode(self):
        return decode([frames_of(self.packets)])


class Decoded(NamedTuple):
    packets: np.ndarray
    operations: list
    counts: dict
    book: object

    def column(self, *names):
        return [
            tuple(op[n] for n in names) if names[1:] else op[names[0]] for op in self.operations
        ]


def decode(batches, **options):
    decoder, packets, operations = Decoder(**options), [np.zeros(0, PACKET)], []
    for traffic in decoder.run(batches):
        for row in traffic.operations.tolist():
            operation = dict(zip(traffic.operations.dtype.names, row, strict=True))
            operation["packet"] += sum(map(len, packets))
            operation["values"] = traffic.values[operation["values"] :][
                : operation["n_values"]
            ].tolist()
            operations.append(operation)
        packets.append(traffic.packets.copy())
    return Decoded(np.concatenate(packets), operations, nested(decoder.counters), decoder.book)


def save(path, batches):
    with path.open("wb") as file:
        write_pcap(file, batches)
    return path


def plant(seconds=120, seed=2, **options):
    return Frames.merge(list(Plant(seed, PACKETS_PER_S, **options).run(seconds)))


def waterworks(rows, seed, stuck=range(0)):
    """A table's columns: a pump that keeps a tank between two marks, its flow, and a demand."""
    random, level, is_on, demand, table = np.random.default_rng(seed), 3.0, False, 0.0, []
    for row in range(rows):
        is_on = level < (4 if is_on else 2)
        demand += 0.1 * random.normal() - 0.1 * demand
        flow = 50 * is_on * (row not in stuck)
        level += (flow - 20 - 4 * demand) / 500
        noise = random.normal(size=4) * (0.003, 0.3 * bool(flow), 0.05, 0.02)
        table.append([is_on, *np.add(noise, (level, flow, 20 + 4 * demand, 30 + level))])
    names = ("Pump", "Level", "Inflow", "Outflow", "Pressure")
    return dict(zip(names, np.round(table, 4).T, strict=True)) | {"Spare": np.zeros(rows)}


def export_text(columns, start_s=START_S, period_s=60):
    rows = enumerate(zip(*columns.values(), strict=True))
    lines = [(np.datetime64(start_s + n * period_s, "s"), *row) for n, row in rows]
    return "".join(",".join(map(str, line)) + "\n" for line in [("Time", *columns), *lines])


def scene(at_s=60, duration_s=10, attacker=INTRUDER, plc=0, seed=0):
    start_ns = T0 + int((at_s + 0.1) * SECOND_NS)
    return Scene(attacker, HMI, PLCS[plc], start_ns, duration_s, np.random.default_rng(seed))


def split(frames, size):
    return [frames.take(slice(at, at + size)) for at in range(0, len(frames.records), size)]


def alerts(model, batches, settings=None, worst=2):
    verdicts = Sensor(model, settings).run(batches)
    return [a for v in verdicts for a in v.alerts if a["alert"]["severity"] <= worst]


def signatures(records):
    return [record["alert"]["signature"] for record in records]


def told(record, name):
    return record["alert"]["metadata"][name][0]
