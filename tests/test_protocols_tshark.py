"""DNP3, CIP and S7 against Wireshark's dissectors, frame by frame, on public captures."""

import re
import shutil
import struct
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest
from support import DATA, decode, plant, save
from test_tshark import tshark

from stillwell.core import spaces
from stillwell.core.batches import Frames
from stillwell.core.terms import APPS, DNP3, ENIP, MALFORMED, REQUEST, S7COMM, TCP
from stillwell.ingest.files import Captures

pytestmark = pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")


@pytest.fixture
def path(request, tmp_path):
    if isinstance(request.param, int):
        return save(tmp_path / "plant.pcap", [plant(3, app=request.param)])
    return request.param


def captures(*apps):
    """The public ones, and the simulated plant's."""
    paths = sorted(path for app in apps for path in DATA.glob(f"protocols/{APPS[app]}/*.pcap*"))
    names = [path.name for path in paths] + [APPS[app] for app in apps]
    return pytest.mark.parametrize("path", [*paths, *apps], ids=names, indirect=True)


def side_by_side(path, fields, *options):
    """For each frame in which either finds a message: its number, our operations, their fields."""
    decoded, ours = decode(Captures([path]).read()), defaultdict(list)
    for operation in (one for one in decoded.operations if one["outcome"] <= MALFORMED):
        ours[operation["packet"]].append(
            operation | {"name": decoded.book.space(operation["space"])}
        )
    for number, row in enumerate(tshark(path, fields.split(), *options)):
        if ours[number] or any(row.values()):
            yield number + 1, ours[number], row


def numbers(row, *names):
    return [int(text, 0) for name in names for text in row[name]]


NUMBERS = "ana.int ana.float ana.double anaout.int anaout.float anaout.double cnt"
DNP3_VALUES = [f"dnp3.al.{name}" for name in f"{NUMBERS} bit 2bit biq.b7 boq.b7".split()]


@captures(DNP3)
def test_dnp3(path):
    fields = "dnp3.al.func dnp3.al.obj dnp3.al.point_index dnp3.al.index dnp3.ctl.op dnp3.ctl.trip"
    fields = " ".join([fields, "dnp3.tr.fir dnp3.tr.seq", *DNP3_VALUES])
    has_wrapped = False
    for number, ours, row in side_by_side(path, fields, "-d", "tcp.port==20001,dnp3"):
        # Wireshark cannot join frames 63 and 0, and then puts the leftovers before a later one.
        has_wrapped |= (row["dnp3.tr.fir"], row["dnp3.tr.seq"]) == (["0"], ["0"])
        if has_wrapped and row["dnp3.tr.seq"] == ["0"]:
            continue
        sound = [one for one in ours if one["outcome"] != MALFORMED]
        functions = set(numbers(row, "dnp3.al.func"))
        assert {one["function"] for one in sound} == functions, number
        if row["dnp3.al.obj"] == ["0x5001"] or (129 in functions and is_echo(row)):
            continue  # the restart flag is no point, and an echo gives no new value
        relays = zip(numbers(row, "dnp3.ctl.op"), numbers(row, "dnp3.ctl.trip"), strict=True)
        values = [float(text) for name in DNP3_VALUES for text in row[name]]
        values += [float(trip == 1 or (trip == 0 and op in (1, 3))) for op, trip in relays]
        points = [(one["address"] + n, v) for one in sound for n, v in enumerate(one["values"])]
        assert sorted(v for _, v in points) == pytest.approx(sorted(values), rel=1e-5), number
        indexes = sorted(numbers(row, "dnp3.al.point_index", "dnp3.al.index"))
        assert sorted(at for at, _ in points) == indexes[len(indexes) - len(points) :], number


def is_echo(row):
    return any(name.startswith(("0x0c", "0x29")) for name in row["dnp3.al.obj"])


@captures(ENIP)
def test_cip(path):
    fields = "cip.sc cip.class cip.instance cip.symbol cip.member cip.data"
    for number, ours, row in side_by_side(path, fields):
        services = [one for one in numbers(row, "cip.sc") if one not in (0x0A, 0x52)]
        assert [one["function"] & 0xFF for one in ours] == services, number
        if ours[0]["outcome"] == REQUEST:
            places = zip(numbers(row, "cip.class"), numbers(row, "cip.instance"), strict=True)
            names = [f"class {c} instance {i} attribute" for c, i in places if c not in (2, 6)]
            names += [f"tag '{symbol}'" for symbol in row["cip.symbol"]]
            assert sorted(one["name"] for one in ours) == sorted(names), number
            if row["cip.member"]:
                assert [one["address"] for one in ours] == numbers(row, "cip.member"), number
        if len(ours) == 1 and ours[0]["values"]:
            data = bytes.fromhex(row["cip.data"][0])[2 * bool(row["cip.symbol"]) :]
            assert ours[0]["values"] == [int.from_bytes(data, "little")], number


@captures(S7COMM)
def test_s7(path):
    item, user = "s7comm.param.item", "s7comm.param.userdata"
    fields = f"""s7comm.header.rosctr s7comm.param.func {user}.funcgroup {user}.subfunc {item}.db
        {item}.address {item}.dbread.db {item}.dbread.startaddress s7comm.resp.data"""

    def pairs(row, first, second):
        return list(zip(numbers(row, first), numbers(row, second), strict=True))

    had_blocks = False
    for number, ours, row in side_by_side(path, fields):
        groups = zip(
            numbers(row, f"{user}.funcgroup"), numbers(row, f"{user}.subfunc"), strict=False
        )
        functions = {
            *numbers(row, "s7comm.param.func"),
            *(0x4000 + (g << 8) + s for g, s in groups),
        }
        found = {f if (f := one["function"]) >= 0x4000 else f & 0xFF for one in ours}
        if row["s7comm.header.rosctr"] == ["7"] and not functions:
            assert all(function >= 0x4000 for function in found), number  # a push, named apart
            continue
        assert found == (functions or {0}), number
        if not functions <= {4, 5}:
            continue
        if ours[0]["outcome"] == REQUEST:
            blocks = pairs(row, f"{item}.dbread.db", f"{item}.dbread.startaddress")
            theirs = pairs(row, f"{item}.db", f"{item}.address")
            had_blocks |= bool(blocks)
            theirs += [(block, 8 * at) for block, at in blocks]
            assert sorted(map(pointer, ours)) == sorted(theirs), number
        # Wireshark leaves a block read whole, with a status byte before each part.
        sent = [as_sent(one).hex() for one in ours if one["values"]]
        pattern = "".join("(ff)?" * had_blocks + part for part in sent)
        assert re.fullmatch(pattern, "".join(row["s7comm.resp.data"])), number


def as_sent(operation):
    form = operation["name"].rpartition(" ")[2]
    code = {"number": "H", "word": "H", "int": "h", "dword": "I", "dint": "i", "real": "f"}.get(
        form, "B"
    )
    return b"".join(
        struct.pack(f">{code}", v if code == "f" else int(v)) for v in operation["values"]
    )


def pointer(operation):
    """A block's number, and an address in bits."""
    parts = list(map(int, re.findall(r"\d+", operation["name"])))
    block = parts[0] if operation["name"].startswith("D") else 0
    match spaces.form_of(operation["space"]):
        case spaces.BIT:
            return block, 8 * parts[-1] + operation["address"]
        case spaces.NUMBER:
            return block, operation["address"]
    return block, 8 * operation["address"]


@captures(DNP3, ENIP, S7COMM)
def test_any_split_of_the_streams_gives_the_same_operations(path):
    frames = Frames.merge([part.take(slice(None)) for part in Captures([path]).read()]).take(
        slice(1500)
    )
    whole, random, pieces = decode([frames]), np.random.default_rng(1), []
    for record, packet in zip(frames.records, whole.packets, strict=True):
        start, ts_ns = int(record["offset"]), int(record["ts_ns"])
        frame, head = (
            frames.data[start:][: record["captured"]].tobytes(),
            int(packet["payload"]) - start,
        )
        if packet["protocol"] != TCP or packet["size"] < 2 or frame[12:15] != b"\x08\x00\x45":
            pieces.append((ts_ns, frame))
            continue
        cuts = np.unique([0, packet["size"], *random.integers(packet["size"], size=4)]).tolist()
        for first, last in pairwise(cuts):
            piece = bytearray(frame[:head] + frame[head + first : head + last])
            piece[16:18] = (len(piece) - 14).to_bytes(2)
            piece[38:42] = ((int(packet["seq"]) + first) % 2**32).to_bytes(4)
            pieces.append((ts_ns, bytes(piece)))
    split = decode([Frames.of(pieces, int(frames.records["link"][0]))])

    def sound(decoded):
        found = decoded.column("outcome", "app", "function", "space", "address", "count", "values")
        return [repr(one) for one in found if one[0] != MALFORMED]

    assert sound(split) == sound(whole)
