"""Seeded mutants of all that the decoder reads, for `test_fuzz.py` and `benchmarks/fuzz.py`.

Each layer of the decoder gets an array that ends where its frame or message ends. With bounds
checking on, a read past that is an IndexError, so whole batches can be fuzzed at once.

A target takes a random generator and a number, and makes about that many mutants. Lengths and CRCs
around a mutated message are put right, or few would get past the framing.
"""

import gzip
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from crafted import COMMANDS, fragments, framed, ipv4, ipv6, tcp, udp
from support import T0, mbap
from test_files import FRAMES, block, pcap, section
from test_packets import WRAPPED

from stillwell.core.batches import DECODED, FRAME, Frames
from stillwell.core.counters import NAMES
from stillwell.core.errors import StillwellError
from stillwell.core.terms import APPS, DNP3, ENIP, MODBUS, S7COMM, SYN, UDP
from stillwell.ingest.decoder import Decoder
from stillwell.ingest.files import Captures
from stillwell.lab import dnp3
from stillwell.lab.dialects import PORTS
from stillwell.lab.wire import big, little

EDGES = np.array([0, 0, 1, 1, 2, 3, 4, 6, 7, 8, 16, 0x20, 0x7F, 0x80, 0xFE, 0xFF], np.uint8)
FLOW_LENGTH = 64  # messages on one connection

_FILE = "1a00 0300 000000000000 0000 0000000000000000 0200 0004 0100 616263"
_TAG, _PATH = "04 9105 5370656564 00", "02 2002 2401"
_PROGRAM = b"P_PROGRAM".hex()


def _enip(message, is_connected=False):
    body = bytes.fromhex("0100" * is_connected + message)
    items = "a100 0400 01000000 b100" if is_connected else "0000 0000 b200"
    rest = bytes.fromhex(f"00000000 0000 0200 {items}") + len(body).to_bytes(2, "little") + body
    return bytes([0x6F + is_connected]) + bytes(23) + rest


def _s7(role, parameters, data=""):
    parameters, data = bytes.fromhex(parameters), bytes.fromhex(data)
    sizes = len(parameters).to_bytes(2) + len(data).to_bytes(2) + bytes(2 * (role in (2, 3)))
    return bytes.fromhex(f"0300 0000 02f080 32 0{role} 0000 0001") + sizes + parameters + data


# Requests, each followed by its answer. Those of DNP3 are what a link frame carries.
_MODBUS = """01 0013 000a | 01 02 cd01 | 02 0013 0003 | 02 01 05 | 03 0013 0002 | 03 04 022b ffff
    | 04 0013 0001 | 84 02 | 05 0013 ff00 | 05 0013 ff00 | 06 0013 0003 | 06 0013 0003
    | 0f 0013 0003 01 06 | 0f 0013 0003 | 10 0013 0002 04 000a 0102 | 10 0013 0002
    | 16 0013 00f2 0025 | 16 0013 00f2 0025 | 17 0003 0002 000e 0001 02 00ff | 17 04 0001 0002
    | 08 0001 0000 | 08 0001 0000 | 15 09 06 0004 0007 0001 06af | 2b 0e 01 00"""
_DNP3 = f"""c0 c0 01 3c02 06 1e01 00 00 03 0102 17 02 01 05
    | c0 c0 81 0000 1e02 00 00 01 010500 010900 0101 00 00 09 5501 0301 00 00 04 1b02
    | c0 c0 03 0c01 28 0100 0700 03 01 64000000 64000000 00
    | c0 c0 81 0000 0c01 17 01 07 03 01 64000000 64000000 04
    | c0 c0 05 2903 39 01000000 07000000 00002842 00
    | c0 f0 82 0004 2008 17 01 03 01 0000000000004540 000000000000 0402 28 0100 0200 81 000000000000
    | c0 c0 19 4603 5b 01 1d00 {_FILE} | c0 c0 81 0000 4604 5b 01 0400 01000000
    | c0 c0 02 4605 5b 01 0900 01000000 00000000 61 | c0 c0 81 0000 00f5 00 0000 01 03 414243
    | c0 c0 02 3201 07 01 000000000000 5001 00 07 07 00 6e03 00 00 00 616263
    | c0 c0 81 0000 1401 01 0000 0000 01 07000000 1509 02 00000000 00000000 07000000
    | 41 c0 05 2901 28 01 | 41 c0 81 0000 1e01 00 | 82 00 0700 2a000000 00 | 82 00 00 01 07000000"""
_CIP = f"""4c {_TAG} 0200 | cc 000000 c400 01000000 02000000
    | 52 {_TAG} 0400 04000000 | d2 000600 ca00 00002842
    | 4d {_TAG} c300 0100 2a00 | cd 00 ff 01 0521 | 53 {_TAG} cb00 0100 00000000 0000000000004540
    | d3 000000 | 4d 05 206b 2500 0100 2900 0200 a002 3412 0100 0102 | cd 000000
    | 0e 03 2001 2401 3007 | 8e 000000 0700 | 10 09 34 04 0000000000000000 2100 8b00 2401 3003 0100
    | 90 000000 | 0a {_PATH} 0200 0600 0e00 4c 02 6341 4243 0100 0a {_PATH} 0100 0400 0e {_PATH}
    | 8a 000000 0200 0600 0d00 cc 000000 c100 01 8a 000000 0100 0400 8e 000000 01
    | 52 02 2006 2401 0a05 0c00 4c {_TAG} 0100 0100 0100 | cc 000000 c200 07
    | 54 02 2006 2401 0a05 00000000 01000000 | d4 000000 01000000 01000000
    | 4b 02 2067 2401 07 000000000000 0f 00 0100 aa 02 | cb 000000
    | 4c 05 9101 4100 2803 9101 4200 0100 | cc 000000 d300 01000000"""
_S7 = [
    _s7(1, "04 02 120a10 02 0004 0001 84 000000 120a10 01 0001 0000 83 000011"),
    _s7(3, "04 02", "ff 04 0020 00010002 ff 03 0001 01"),
    _s7(1, "04 01 120c b0 02 02 0001 0000 03 0002 0004"),
    _s7(3, "04 01", "ff 09 0007 ff 0001 ff 010203"),
    _s7(
        1,
        "05 02 120a10 08 0001 0005 84 000020 120a10 1c 0001 0000 1c 000002",
        "00 07 0004 42280000 00 09 0002 0007",
    ),
    _s7(3, "05 02", "ff 0a"),
    _s7(1, "1a 00 0100 00000000 09" + b"_0800001P".hex()),
    _s7(2, ""),
    _s7(1, "28 000000000000fd 000a 0100" + b"0A00001P\5_INSE".hex()),
    _s7(3, "28"),
    _s7(1, f"29 0000000000 09 {_PROGRAM}"),
    _s7(1, "1b 00 0000 00000000 09" + b"_0A00001P".hex()),
    _s7(7, "000112 04 11 44 01 00", "ff 09 0004 0011 0000"),
    _s7(7, "000112 08 12 84 01 01 00000000", "ff 09 0002 0011"),
    COMMANDS[S7COMM][2][:12],
    bytes.fromhex("0300 0000 02f080 72 01 0000"),
    COMMANDS[S7COMM][2][12:],
    bytes.fromhex("0300 0000 06 d0 0001 0001 00"),
]
MESSAGES = {
    MODBUS: [mbap(body) for body in _MODBUS.split("|")],
    DNP3: [bytes.fromhex(body) for body in _DNP3.split("|")],
    ENIP: [_enip(body, is_connected) for is_connected in (0, 1) for body in _CIP.split("|")],
    S7COMM: _S7,
}
_SHORTEST = {MODBUS: 8, DNP3: 1, ENIP: 24, S7COMM: 7}


def rows_of(seeds, which):
    """Chosen seeds, each followed by another's bytes so that it can be lengthened; their sizes."""
    width = max(map(len, seeds)) + 8
    table = [
        np.resize(np.frombuffer(seed + seeds[n - 1], np.uint8), width)
        for n, seed in enumerate(seeds)
    ]
    which = which % len(seeds)
    return np.stack(table)[which], np.array(list(map(len, seeds)))[which]


def mutate(rows, sizes, random, first=0):
    """From one to six bytes of each row become an edge case, a neighbour or anything."""
    for turn in range(6):
        row = np.flatnonzero(random.random(len(rows)) < 0.55**turn)
        column = random.integers(np.minimum(first, sizes[row] - 1), sizes[row])
        old, noise = rows[row, column], random.integers(256, size=len(row), dtype=np.uint8)
        options = [EDGES[noise % 16], noise, old + 1, old - 1, old ^ 1 << noise % 8]
        rows[row, column] = np.choose(random.integers(5, size=len(row)), options)


def resized(sizes, random, shortest=0):
    anywhere = random.integers(shortest, sizes + 9)
    return np.where(random.random(len(sizes)) < 0.25, anywhere, sizes)


def as_frames(rows, captured, length=None, link=1):
    records = np.zeros(len(rows), FRAME)
    records["offset"], records["link"] = np.arange(len(rows)) * rows.shape[1], link
    records["captured"], records["length"] = captured, captured if length is None else length
    return Frames(rows.ravel(), records)


def sealed(app, rows, sizes):
    """Messages of these sizes, with sound framing."""
    if app == DNP3:
        framed_rows, framed_sizes = np.zeros((len(rows), 2 * rows.shape[1]), np.uint8), sizes.copy()
        for size in np.unique(sizes):
            frames = dnp3.frames(True, 1, rows[sizes == size, :size]).octets
            framed_rows[sizes == size, : frames.shape[1]] = frames
            framed_sizes[sizes == size] = frames.shape[1]
        return framed_rows, framed_sizes
    if app == MODBUS:
        rows[:, 2:6] = big(sizes - 6, 4)
    else:
        rows[:, 2:4] = little(sizes - 24, 2) if app == ENIP else big(sizes, 2)
    return rows, sizes


def carried(app, rows, sizes, random, over_udp=False):
    """Each row in a packet, to the server and back by turns, on connections that open with data."""
    number, ports = np.arange(len(rows)), (0, 0)
    head = framed(ipv4(udp(b"", ports), UDP) if over_udp else ipv4(tcp(b"", 0, ports)))
    heads = np.tile(np.frombuffer(head, np.uint8), (len(rows), 1))
    flows = len(rows) // FLOW_LENGTH + 1
    client = (random.integers(1024, 16384) + np.arange(flows))[number // FLOW_LENGTH]
    server = np.where(random.random(flows) < 0.8, PORTS[app], 999)[number // FLOW_LENGTH]
    heads[:, 27:29] = random.integers(256, size=2)
    heads[:, 16:18], heads[:, 18:20] = big(len(head) - 14 + sizes, 2), big(number, 2)
    heads[:, 34:36], heads[:, 36:38] = big(client, 2), big(server, 2)
    heads[1::2, 26:38] = heads[1::2][:, [30, 31, 32, 33, 26, 27, 28, 29, 36, 37, 34, 35]]
    for side in () if over_udp else (0, 1):
        seq = np.cumsum(sizes[side::2]) - sizes[side::2] + 2**32 - 5000
        is_first = number[side::2] % FLOW_LENGTH == side
        heads[side::2, 38:42] = big(seq - is_first, 4)
        heads[side::2, 47] = np.where(is_first, SYN + 16 * side, heads[side::2, 47])
    return np.hstack([heads, rows]), len(head) + sizes


def messages(app, random, number, over_udp=False):
    rows, sizes = rows_of(MESSAGES[app], np.arange(number))
    # Every other exchange keeps its request, so that the answer has something to pair with.
    changed = (np.arange(number) % 2 == 1) | (random.random(number) < 0.5)
    mutants = rows[changed]
    mutate(mutants, sizes[changed], random, {MODBUS: 6, DNP3: 0, ENIP: 30, S7COMM: 6}[app])
    rows[changed] = mutants
    sizes = np.where(changed, resized(sizes, random, _SHORTEST[app]), sizes)
    return as_frames(*carried(app, *sealed(app, rows, sizes), random, over_udp)), changed.sum()


def cuts(app):
    """Every message cut at every byte: as its sender might, and as the snap length might."""
    random, seeds = np.random.default_rng(0), MESSAGES[app]
    longest = 2 * max(map(len, seeds))
    rows, whole = rows_of(seeds, np.arange(longest * len(seeds) * 2))
    cut = np.arange(len(rows)) // (2 * len(seeds))
    is_cut = (np.arange(len(rows)) + np.arange(len(rows)) // len(seeds)) % 2 == 0
    sizes = np.where(is_cut, np.clip(cut, _SHORTEST[app], whole), whole)
    yield as_frames(*carried(app, *sealed(app, rows.copy(), sizes), random))
    rows, sizes = carried(app, *sealed(app, rows, whole), random)
    yield as_frames(rows, np.where(is_cut, np.minimum(sizes, 54 + cut), sizes), sizes)


def streams(app, random, number):
    """Segments with any sequence number and flags, out of order, cut short or with bad framing."""
    rows, sizes = sealed(app, *rows_of(MESSAGES[app], np.arange(number)))
    rows, sizes = carried(app, rows, sizes, random)
    which = np.sort(random.integers(number, size=number))
    which = np.clip(which + random.integers(-3, 4, size=number), 0, number - 1)
    rows, sizes = rows[which], sizes[which]
    mutate(rows, sizes, random, 38)
    sizes = resized(sizes, random, 54).clip(max=rows.shape[1])
    rows[:, 16:18] = big(sizes - 14, 2)
    snap = np.where(random.random(number) < 0.03, random.integers(54, sizes + 1), sizes)
    return as_frames(rows, snap, sizes), number


_WRITE = tcp(COMMANDS[MODBUS][0], 0)
_INNER = framed(ipv4(_WRITE))
_EXTENSIONS = bytes.fromhex("2b00 000000000000 3300 000000000000 0601 00000000000000000000")
LAYERS = [
    *((link, bytes(frame)) for link, frame in WRAPPED.values()),
    (1, framed(ipv6(_EXTENSIONS + _WRITE, 0))),
    (1, framed(ipv6(bytes(8), 58))),
    (1, framed(ipv4(bytes(8), 1))),
    (1, framed(ipv4(ipv6(_WRITE), 41))),
    (1, framed(ipv4(udp(bytes.fromhex("0100 6558 00000000 00000000") + _INNER, (1, 6081)), UDP))),
    (1, _INNER[:12] + bytes.fromhex("8847 00000000 00000100") + _INNER[14:]),
    (1, _INNER[:12] + bytes.fromhex("0040 aaaa03000000") + _INNER[12:]),
    (1, _INNER[:12] + bytes.fromhex("0806 0001 0800 0604 0001") + bytes(20)),
]


def layers(random, number):
    which = random.integers(len(LAYERS), size=number)
    rows, sizes = rows_of([frame for _, frame in LAYERS], which)
    mutate(rows, sizes, random)
    captured, links = resized(sizes, random), np.array([link for link, _ in LAYERS])[which]
    return as_frames(rows, captured, np.where(which % 2, sizes, captured), links), number


def cuts_of_layers():
    seeds = [frame for _, frame in LAYERS]
    which = np.arange(len(seeds) * max(map(len, seeds)))[::-1]
    rows, sizes = rows_of(seeds, which)
    captured = np.minimum(which // len(seeds), sizes)
    links = np.array([link for link, _ in LAYERS])[which % len(seeds)]
    return [as_frames(rows, captured, length, links) for length in (captured, sizes)]


_PIECES = [
    *fragments(_WRITE, 8),
    *fragments(_WRITE, 16, ipv6),
    *fragments(udp(COMMANDS[DNP3][0]), 16, protocol=UDP),
    *(
        outer
        for part in fragments(_WRITE, 24, ident=1)
        for outer in fragments(part, 24, protocol=4)
    ),
]


def datagrams(random, number):
    """A third of the fragments are mutants, so that many datagrams are completed."""
    rows, sizes = rows_of(list(map(framed, _PIECES)), np.arange(3 * number))
    ident = np.arange(len(rows)) // len(_PIECES) % random.choice([1, 50, 5000])
    is_ipv6 = rows[:, 12] == 0x86
    rows[~is_ipv6, 18:20], rows[is_ipv6, 60:62] = big(ident[~is_ipv6], 2), big(ident[is_ipv6], 2)
    changed = random.choice(len(rows), number, replace=False)
    mutants, captured = rows[changed], sizes.copy()
    mutate(mutants, sizes[changed], random, 14)
    rows[changed], captured[changed] = mutants, resized(sizes[changed], random)
    order = np.argsort(np.arange(len(rows)) + random.integers(6, size=len(rows)))
    return as_frames(rows[order], captured[order], np.where(order % 2, sizes[order], 0)), number


class Checked:
    """A decoder whose output must stay within its arrays. `counts` shows how far mutants got."""

    def __init__(self):
        self._decoder, self._now_ns, self._counts = Decoder(), T0, Counter()

    def push(self, frames):
        frames.records["ts_ns"] = self._now_ns + 2_000_000 * np.arange(len(frames.records))
        self._now_ns += 2_000_000 * len(frames.records)
        for (data, _), packets, operations, values in self._decoder.push(frames):
            read = packets[(packets["status"] == DECODED) & (packets["captured"] > 0)]
            assert (read["payload"] + read["captured"] <= len(data)).all()
            assert (read["captured"] <= read["size"]).all()
            assert (np.diff(operations["packet"], append=len(packets) - 1) >= 0).all()
            assert (operations["values"] + operations["n_values"] <= len(values)).all()
            assert (operations["count"] >= 0).all()
            self._counts.update(
                operations=len(operations), values=int(operations["n_values"].sum())
            )

    @property
    def counts(self):
        return self._counts + Counter(
            dict(zip(NAMES, self._decoder.counters.tolist(), strict=True))
        )


def fuzz_frames(make, random, number, batch=20_000):
    checked, mutants = Checked(), 0
    while mutants < number:
        frames, made = make(random, min(batch, number))
        checked.push(frames)
        mutants += int(made)
    return checked.counts + Counter(mutants=mutants)


_PACKETS = [(ts_ns, _INNER) for ts_ns, _ in FRAMES]
_OLD_BLOCKS = block("<", 3, b"\4\0\0\0abcd") + block("<", 2, bytes(12) + b"\4\0\0\0" * 2 + b"abcd")
FILES = {
    "pcap": [pcap(_PACKETS), pcap(_PACKETS, ">", 1)],
    "pcapng": [section("<", _PACKETS) + _OLD_BLOCKS + section(">", _PACKETS[:1])],
    "gzip": [gzip.compress(form, mtime=0) for form in (pcap(_PACKETS), section("<", _PACKETS))],
}


def fuzz_files(form, random, number):
    rows, sizes = rows_of(FILES[form], np.arange(number))
    mutate(rows, sizes, random)
    counts, checked = Counter(mutants=number), Checked()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mutant")
        for row, size in zip(rows, resized(sizes, random), strict=True):
            path.write_bytes(row[:size].tobytes())
            try:
                captures = Captures([path])
                for frames in captures.read():
                    assert (
                        frames.records["offset"] + frames.records["captured"] <= len(frames.data)
                    ).all()
                    checked.push(frames)
                counts[
                    "damaged" if captures.damage else "cut" if captures.warnings else "read"
                ] += 1
            except StillwellError:
                counts["refused"] += 1
    return counts + checked.counts


FILE_TARGETS = {form: partial(fuzz_files, form) for form in FILES}
FRAME_TARGETS = {
    name: partial(fuzz_frames, make)
    for name, make in {
        "layers": layers,
        "fragments": datagrams,
        **{f"{APPS[app]} messages": partial(messages, app) for app in MESSAGES},
        "dnp3 over udp": partial(messages, DNP3, over_udp=True),
        **{f"{APPS[app]} streams": partial(streams, app) for app in MESSAGES},
    }.items()
}
