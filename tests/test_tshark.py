"""The decoders against Wireshark's, on public captures."""

import shutil
import subprocess
from collections import Counter, defaultdict
from decimal import Decimal

import pytest
from support import DATA, decode, needs_data, plant, save

from stillwell.core.addresses import mac_text
from stillwell.core.batches import UNDECODABLE
from stillwell.core.terms import (
    APPS,
    ARP,
    ICMP,
    ICMPV6,
    MALFORMED,
    READ,
    REFUSED,
    REQUEST,
    TCP,
    UDP,
    WRITE,
)
from stillwell.ingest.files import Captures

pytestmark = pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")

FORMATS = sorted(DATA.glob("capture-formats/**/*.pcap*"))
MODBUS = sorted(
    path
    for folder in ("protocols/modbus", "lemay", "unlabelled")
    for path in DATA.glob(f"{folder}/*.pcap")
)


def tshark(path, fields, *options):
    command = ["tshark", "-n", "-r", path, "-T", "fields", *options]
    command += [part for field in fields for part in ("-e", field)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for line in lines:
        values = (text.split(",") if text else [] for text in line.split("\t"))
        yield dict(zip(fields, values, strict=True))


HEADERS = """frame.protocols frame.time_epoch frame.len frame.cap_len eth.src eth.dst ip.src ip.dst
    ipv6.src ipv6.dst tcp.srcport tcp.dstport tcp.seq_raw tcp.ack_raw tcp.flags tcp.len udp.srcport
    udp.dstport icmp.type icmpv6.type arp.opcode arp.src.hw_mac arp.src.proto_ipv4
    arp.dst.proto_ipv4"""


def innermost(row):
    """tshark's fields for the packet inside any tunnels that we open."""
    seen, fields = Counter(), {}
    layers = row["frame.protocols"][0].split(":")
    for layer, following in zip(layers, [*layers[1:], ""], strict=True):

        def field(name, layer=layer):
            return row[f"{layer}.{name}"][seen[layer]]

        if layer == "eth":
            fields = {"src_mac": field("src"), "dst_mac": field("dst")}
        elif layer in ("ip", "ipv6"):
            fields |= {"src": field("src"), "dst": field("dst")}
        elif layer == "arp":
            ends = {"src": field("src.proto_ipv4"), "dst": field("dst.proto_ipv4")}
            return (
                fields
                | ends
                | {"protocol": ARP, "flags": int(field("opcode")), "src_mac": field("src.hw_mac")}
            )
        elif layer in ("icmp", "icmpv6"):
            return fields | {
                "protocol": ICMP if layer == "icmp" else ICMPV6,
                "flags": int(field("type")),
            }
        elif layer in ("tcp", "udp") and following not in ("vxlan", "geneve"):
            fields |= {"src_port": int(field("srcport")), "dst_port": int(field("dstport"))}
            if layer == "udp":
                return fields | {"protocol": UDP}
            names = {"seq": "seq_raw", "ack": "ack_raw", "size": "len"}
            fields |= {ours: int(field(name)) for ours, name in names.items() if row[f"tcp.{name}"]}
            return fields | {"protocol": TCP, "flags": int(field("flags"), 16) & 0xFF}
        seen[layer] += 1
    return fields


@needs_data
@pytest.mark.parametrize("path", FORMATS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_packets_and_headers_agree(path):
    # tshark numbers pcapng's custom blocks as frames, though they hold no packet.
    rows = [row for row in tshark(path, HEADERS.split()) if row["frame.protocols"] != ["data"]]
    records = [record for batch in Captures([path]).read() for record in batch.records.copy()]
    decoded = decode(Captures([path]).read())
    assert decoded.counts["packets"] == len(rows)
    for row, record, packet in zip(rows, records, decoded.packets, strict=True):
        assert [record["length"], record["captured"]] == [
            int(*row["frame.len"]),
            int(*row["frame.cap_len"]),
        ]
        if row["frame.time_epoch"] and record["ts_ns"] >= 0:
            assert record["ts_ns"] == Decimal(*row["frame.time_epoch"]) * 10**9
        assert packet["status"] != UNDECODABLE
        theirs = innermost(row)
        text = {
            "src": decoded.book.text,
            "dst": decoded.book.text,
            "src_mac": mac_text,
            "dst_mac": mac_text,
        }
        assert {name: text.get(name, int)(packet[name]) for name in theirs} == theirs


MESSAGES = """frame.number mbtcp.unit_id modbus.func_code modbus.exception_code modbus.reference_num
    modbus.read_reference_num modbus.write_reference_num modbus.regnum16 modbus.regval_uint16
    modbus.bitnum modbus.bitval modbus.data modbus.and_mask modbus.or_mask tcp.dstport"""


def ours_by_frame(decoded):
    frames = defaultdict(list)
    for operation in decoded.operations:
        if operation["outcome"] != MALFORMED and APPS[operation["app"]] == "modbus":
            frames[operation["packet"] + 1].append(operation)
    return frames


def compare(row, operations):
    """The names of the fields that differ in one frame."""
    numbers = {name: [int(text, 0) for text in row[name]] for name in row if name != "modbus.data"}
    messages = [op for op in operations if (op["function"], op["action"]) != (23, WRITE)]
    requests = [op for op in operations if op["outcome"] == REQUEST]
    registers = [op for op in operations if op["values"] and op["function"] in (3, 4, 16)]
    bits = [op for op in operations if op["values"] and op["action"] == READ and op["function"] < 3]

    def values(chosen):
        return [value for op in chosen for value in op["values"]]

    def addresses(chosen):
        return [max(op["address"], 0) + n for op in chosen for n in range(op["n_values"])]

    ours = {
        "mbtcp.unit_id": [op["unit"] for op in messages],
        "modbus.func_code": [op["function"] for op in messages],
        "modbus.exception_code": [op["code"] for op in messages if op["outcome"] == REFUSED],
        "modbus.regval_uint16": values(registers),
        "modbus.regnum16": addresses(registers),
        "modbus.bitval": values(bits),
        "modbus.bitnum": addresses(bits),
    }
    if requests and all(op["address"] >= 0 for op in requests):
        kinds = ("", "read_", "write_")
        numbers["address"] = [n for kind in kinds for n in numbers[f"modbus.{kind}reference_num"]]
        ours["address"] = [op["address"] for op in requests]
        numbers["masks"] = numbers["modbus.and_mask"] + numbers["modbus.or_mask"]
        ours["masks"] = values(op for op in requests if op["function"] == 22)
    # tshark leaves the values of these functions as bytes.
    if raw := [op for op in operations if op["values"] and op["function"] in (5, 6, 15, 23)]:
        numbers["data"] = list(map(bytes.fromhex, row["modbus.data"]))
        ours["data"] = list(map(as_bytes, raw))
    return sorted(name for name in ours if ours[name] != numbers[name])


def as_bytes(operation):
    values = [int(value) for value in operation["values"]]
    if operation["function"] == 15:
        return sum(bit << n for n, bit in enumerate(values)).to_bytes(
            -(-len(values) // 8), "little"
        )
    return b"".join((v * (0xFF00 if operation["function"] == 5 else 1)).to_bytes(2) for v in values)


# The frames in which we differ, and why. docs/protocols.md repeats these reasons.
DIFFERENCES = {
    # Function 6 with two bytes too many: we keep the value and count the message as malformed.
    "iti_modbus_test_data_part2.pcap": {22},
    # A response captured just after its own ACK, which tshark skips as a spurious retransmission.
    "zeek_modbusBig.pcap": {3150},
}


@needs_data
@pytest.mark.parametrize("path", MODBUS, ids=lambda path: path.name)
def test_modbus_messages_and_values_agree(path):
    ours = ours_by_frame(decode(Captures([path]).read()))
    theirs = {
        int(*row["frame.number"]): row for row in tshark(path, MESSAGES.split(), "-Y", "mbtcp")
    }
    differing = {frame: ["missing"] for frame in ours.keys() ^ theirs.keys()}
    differing |= {
        f: names for f in ours.keys() & theirs.keys() if (names := compare(theirs[f], ours[f]))
    }
    assert theirs
    assert set(differing) == DIFFERENCES.get(path.name, set()), str(sorted(differing.items())[:24])


def test_the_simulated_plant_speaks_valid_modbus(tmp_path):
    path = save(tmp_path / "plant.pcap", [plant(200)])
    checks = ("-o", "tcp.check_checksum:TRUE", "-o", "ip.check_checksum:TRUE")
    faults = "_ws.malformed or _ws.expert.severity >= warning or tcp.analysis.flags"
    assert not list(tshark(path, ["frame.number"], *checks, "-Y", faults))
    functions = {
        int(*row["modbus.func_code"]) for row in tshark(path, ["modbus.func_code"], "-Y", "modbus")
    }
    assert functions == {1, 3, 6}
