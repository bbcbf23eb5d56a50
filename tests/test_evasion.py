"""A write that is sent to evade the sensor is decoded or reported; an honest one only decoded."""

from collections import defaultdict
from itertools import pairwise
from random import Random

import numpy as np
import pytest
from crafted import (
    COMMANDS,
    ENDS,
    cotp,
    datagram,
    fragments,
    framed,
    ipv4,
    ipv6,
    of_cip,
    of_dnp3,
    tcp,
    udp,
)
from support import T0, alerts, decode, frames_of, mbap, plant, split, told

from stillwell.core.batches import DECODED, Frames
from stillwell.core.counters import FAULT_FUNCTIONS, Count
from stillwell.core.terms import (
    ACK,
    APPS,
    DNP3,
    ENIP,
    FIN,
    MALFORMED,
    MODBUS,
    PSH,
    RST,
    S7COMM,
    SECOND_NS,
    SYN,
    UDP,
    URG,
    WRITE,
)
from stillwell.ingest.datagrams import DATAGRAMS, MAX_DEPTH
from stillwell.ingest.decoder import Decoder
from stillwell.ingest.flows import MAX_FLOWS
from stillwell.ingest.history import LOG_BYTES, SEGMENTS
from stillwell.ingest.memory import ASKED_SLOTS, FRAGMENT_SLOTS, MAX_NESTING
from stillwell.ingest.protocols.cip import MAX_UNSORTED
from stillwell.lab.dialects import PORTS
from stillwell.lab.plant import HMI, PLCS

each_app = pytest.mark.parametrize("app", COMMANDS, ids=APPS.__getitem__)
each_ip = pytest.mark.parametrize("ip", [ipv4, ipv6])
SET, GET, PADDED = COMMANDS[MODBUS]
START = 2**32 - 30  # so that sequence numbers wrap


def segment(payload, at=0, flags=PSH | ACK, ports=(50000, 502)):
    return framed(ipv4(tcp(payload, START + at, ports, flags)))


def syn(at=0, ports=(50000, 502)):
    return segment(b"", at - 1, SYN, ports)


def accepted(at):
    answer = tcp(b"", 0, (502, 50000), SYN | ACK, (START + at) % 2**32)
    return framed(ipv4(answer, ends=ENDS[4:] + ENDS[:4]))


def crowd(number, payload, port=502):
    """One segment on each of many connections."""
    body = tcp(payload, 0, (40000, port))
    return [framed(ipv4(body, ends=((10 << 24) + n).to_bytes(4) + ENDS[4:])) for n in range(number)]


def outcome(frames, step_ns=2_000_000):
    """How often 42 was written, and the names of whatever was reported."""
    operations = decode([frames_of(frames, step_ns)]).column(
        "action", "values", "outcome", "function"
    )
    reported = {function for _, _, how, function in operations if how == MALFORMED}
    return sum(one[:2] == (WRITE, [42]) for one in operations), {
        Count(f - FAULT_FUNCTIONS).name[6:].lower() if f > FAULT_FUNCTIONS else "malformed"
        for f in reported
    }


def pieces(stream, random):
    cuts = random.sample(range(1, len(stream)), random.choice([0, 1, 1, 2, 5, len(stream) - 1]))
    return [(stream[at:end], at) for at, end in pairwise([0, *sorted(cuts), len(stream)])]


def by_client(connections):
    """What each of many connections gave. Each is a function of its ports."""
    frames = [frame for n, make in enumerate(connections) for frame in make(10000 + n)]
    decoded, found = decode([frames_of(frames)]), defaultdict(list)
    for one in decoded.operations:
        found[decoded.packets["src_port"][one["packet"]] - 10000].append(one)
    return [found[n] for n in range(len(connections))]


@each_app
@pytest.mark.parametrize("is_usual_port", [True, False])
def test_honest_segments_give_the_write_and_no_fault(app, is_usual_port):
    random, (write, read, awkward) = Random(app), COMMANDS[app]

    def connection(client_port):
        ports = (client_port, PORTS[app] if is_usual_port else 9999)
        stream = read + random.choice([write, write if app == MODBUS else awkward]) + read
        sent = pieces(stream, random) + pieces(stream, random) * random.randrange(2)
        if random.randrange(2):
            random.shuffle(sent)
        sent += [(stream, 0)] * random.randrange(2)
        if all(at != len(stream) - 1 for _, at in sent):
            sent += [(bytes([random.randrange(256)]), len(stream) - 1) for _ in range(3)]
        return [syn(0, ports), *(segment(*piece, ports=ports) for piece in sent)]

    for operations in by_client([connection] * 300):
        assert [one["values"] for one in operations if one["action"] == WRITE] == [[42]]
        assert MALFORMED not in [one["outcome"] for one in operations]


@each_app
def test_no_mix_of_segments_that_the_server_drops_hides_a_write(app):
    """Every byte of the write is sent, in any order, among decoys that only the sensor believes."""
    random, (write, read, awkward) = Random(app), COMMANDS[app]

    def decoy():
        shift = random.choice([0, 1, 7, len(read), 200, 9000, 70_000, 10**6, 2**31 - 9])
        shift *= random.choice([-1, 1])
        return random.choice(
            [
                (*random.choice(pieces(read * 3, random)), PSH | ACK),
                (read, shift, PSH | ACK),
                (read, len(read), PSH | ACK),
                (read[: random.randrange(1, 12)], shift, PSH | ACK),
                (b"", shift - 1, SYN),
                (read, shift - 1, SYN),
                (b"", shift, random.choice([RST, FIN | ACK, SYN | ACK])),
            ]
        )

    def connection(client_port):
        ports, stream = (client_port, PORTS[app]), read + random.choice([write, awkward]) + read
        sent = pieces(stream, random)
        if random.randrange(2):
            random.shuffle(sent)
        for _ in range(random.randint(1, 3)):
            sent.insert(random.randint(0, len(sent)), decoy())
        return [syn(0, ports), *(segment(*piece, ports=ports) for piece in sent)]

    for operations in by_client([connection] * 800):
        assert any(one["action"] == WRITE or one["outcome"] == MALFORMED for one in operations)


@each_app
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("at", [0, 500], ids=["in order", "beyond a gap"])
def test_both_copies_of_a_segment_are_decoded_and_the_conflict_is_reported(app, order, at):
    ports = (50000, PORTS[app])
    copies = [segment(COMMANDS[app][n], at, ports=ports) for n in order]
    assert outcome([syn(0, ports), *copies]) == (1, {"conflict"})


@pytest.mark.parametrize(
    ("app", "answer"),
    [(DNP3, of_dnp3("c0 81 0000 0102 00 00 04 0101010101")), (ENIP, of_cip("cc" + "00" * 15))],
    ids=["dnp3", "enip"],
)
def test_a_forged_answer_from_the_client_does_not_cover_a_write(app, answer):
    ports, write = (50000, PORTS[app]), COMMANDS[app][0]
    frames = [syn(0, ports), segment(answer, ports=ports), segment(write, ports=ports)]
    assert len(answer) >= len(write)
    assert outcome(frames) == (1, {"conflict"})
    frames.insert(2, segment(b"", 0, FIN | ACK, ports))
    frames.insert(3, segment(b"", 10**6, SYN | ACK, ports))
    assert outcome(frames) == (1, {"conflict"})


HALVES = segment(SET[:9]), segment(SET[9:], 9)
LONG = mbap("10 0007 0006 0c" + GET.hex())
TRICKS = {
    "one byte replaced": ([segment(GET), segment(b"\6", 7)], 0, "conflict"),
    "replaced in pieces": ([segment(GET), *HALVES], 1, "conflict"),
    "data on a SYN": ([segment(SET, -1, SYN)], 1, ""),
    "data on a SYN, replaced": ([segment(GET, -1, SYN), segment(SET)], 1, "conflict"),
    "reset in mid-message": ([HALVES[0], segment(b"", 9, RST), HALVES[1]], 1, ""),
    "closed in mid-message": ([HALVES[0], segment(b"", 9, FIN | ACK), HALVES[1]], 1, ""),
    "SYN in mid-message": ([HALVES[0], syn(9), HALVES[1]], 0, "out_of_step"),
    "SYN that skips the write": ([syn(100), segment(SET)], 1, ""),
    "SYN that makes a gap": ([syn(-100), segment(PADDED + GET)], 0, "out_of_step"),
    "SYN that makes a gap, and a read first": (
        [syn(-100), segment(GET, 200), segment(PADDED + GET)],
        0,
        "out_of_step",
    ),
    "SYN that empties the buffer": (
        [segment(GET, 26), segment(PADDED, 12), syn(9000), segment(GET)],
        0,
        "out_of_step",
    ),
    "closed, and accepted with no SYN": (
        [segment(GET), segment(b"", 12, FIN | ACK), accepted(0), segment(PADDED + GET, 12)],
        0,
        "out_of_step",
    ),
    "far ahead": ([segment(GET, 10**9), *HALVES], 1, ""),
    "a gap given up": ([segment(GET, 60_000), *HALVES], 0, "out_of_step"),
    "a tail that seems whole": (
        [segment(LONG[:13]), segment(GET, 60_000), segment(LONG[13:], 13)],
        0,
        "out_of_step",
    ),
    "a gap never filled": ([segment(SET[:9], 50), segment(SET[9:], 59)], 1, ""),
    "urgent data": ([segment(SET[:7] + b"\3" + SET[7:], 0, URG | ACK)], 0, "urgent"),
    "a length never reached": ([segment(SET[:5] + b"\x60" + SET[6:])], 1, "malformed"),
    "a keep-alive that is awaited": (
        [segment(SET[:-1] + b"\0"), segment(SET[:-1]), segment(SET[-1:], 11)],
        0,
        "conflict",
    ),
    "a keep-alive that comes early": (
        [segment(SET[:-1] + b"\0"), segment(SET[-1:], 11), segment(SET[:-1])],
        0,
        "conflict",
    ),
    "honest: a port used again": (
        [*HALVES, segment(b"", 12, FIN | ACK), syn(40), accepted(40), segment(SET, 40)],
        2,
        "",
    ),
    "honest: the SYN lost": (
        [*HALVES, segment(b"", 12, FIN | ACK), accepted(0), segment(GET)],
        1,
        "",
    ),
    "honest: half lost": ([HALVES[0], segment(GET * 800, 12), segment(SET, 9612)], 1, ""),
    "honest: idle": ([segment(b"x", -1), segment(SET), *[segment(b"y", 11)] * 3000], 1, ""),
}


@pytest.mark.parametrize("name", TRICKS)
def test_a_trick_with_segments(name):
    frames, writes, reported = TRICKS[name]
    assert outcome([syn(), *frames]) == (writes, set(reported.split()))


def test_a_write_does_not_pass_for_the_mirrors_copy_of_a_read():
    assert outcome([segment(GET * 401), segment(GET * 400 + SET)], 1000) == (
        1,
        {"conflict"},
    )


@pytest.mark.parametrize(("number", "size"), [(SEGMENTS, 1), (LOG_BYTES // 1200 + 1, 100)])
def test_the_history_is_capped_and_says_when_it_cannot_compare(number, size):
    others = [segment(GET * size, 12 * size * n, ports=(40000, 502)) for n in range(number)]
    before = [syn(), segment(GET), *others]
    assert outcome([*before, segment(b"\6", 7)]) == (0, {"unchecked"})
    assert outcome([*before, segment(SET)]) == (1, set())


def test_a_retransmission_is_compared_with_limited_effort():
    sent = [segment(GET, 12 * n) for n in range(3000)]
    assert outcome([syn(), *sent, sent[2000]]) == (0, set())
    assert outcome([syn(), *sent, sent[0]]) == (0, {"unchecked"})


@pytest.fixture(scope="module")
def connections():
    return crowd(3 * MAX_FLOWS, GET)


def test_a_full_table_of_flows_is_reported(connections):
    assert outcome([syn(), HALVES[0], *connections, segment(SET, 12)], 1000) == (1, {"crowded"})


def test_a_flow_that_was_pushed_out_at_leisure_cannot_come_back_unread(connections):
    frames = [syn(), segment(GET), *connections, segment(PADDED + GET, 12)]
    assert outcome(frames, 100 * SECOND_NS) == (0, {"out_of_step"})


def test_requests_that_await_an_answer_crowd_out_no_write():
    write = COMMANDS[ENIP][0]
    decoded = decode([frames_of([segment(GET * 40 + SET)])])
    assert (decoded.counts["modbus"]["unanswered"], decoded.column("values")[-1]) == (9, [42])
    items = 300
    offsets = b"".join((2 + 2 * items + 8 * n).to_bytes(2, "little") for n in range(items))
    read = of_cip(f"0a 02 2002 2401 2c01 {offsets.hex()}" + "4c 02 9101 4100 0100" * items)
    frames = crowd(2 * ASKED_SLOTS // items, read, PORTS[ENIP])
    assert outcome([*frames, segment(write, ports=(50000, PORTS[ENIP]))]) == (1, set())


@pytest.mark.parametrize("app", [DNP3, S7COMM], ids=APPS.__getitem__)
def test_a_full_table_of_unfinished_messages_is_reported(app):
    awkward, ports = COMMANDS[app][2], (50000, PORTS[app])
    size = awkward.index(awkward[:2], 2)
    first, second = segment(awkward[:size], ports=ports), segment(awkward[size:], size, ports=ports)
    assert outcome([syn(0, ports), first, second]) == (1, set())
    others = crowd(4 * FRAGMENT_SLOTS, awkward[:size], PORTS[app])
    assert "crowded" in outcome([syn(0, ports), first, *others, second])[1]


def test_an_s7_write_whose_last_part_comes_first_and_seems_whole():
    _, read, _ = COMMANDS[S7COMM]
    inner, ports = read[7:], (50000, 102)
    head = bytes.fromhex(f"3201 0000 0001 000e {len(inner) + 6:04x} 0501 120a10 04 0001 0001 84")
    first = cotp(head + bytes.fromhex("000070 00 04 0010 002a"), False)
    frames = [syn(0, ports), segment(read, len(first), ports=ports), segment(first, ports=ports)]
    assert outcome(frames) == (1, set())


START_OF, END_OF = (COMMANDS[DNP3][2][part] for part in (slice(19), slice(19, None)))


@pytest.mark.parametrize(
    ("payloads", "expected"),
    [
        ([START_OF, END_OF], (1, set())),
        ([START_OF, START_OF, END_OF, END_OF], (1, set())),
        ([START_OF, END_OF] * 2, (2, set())),
        ([START_OF, COMMANDS[DNP3][1], END_OF], (1, set())),
        ([END_OF, START_OF], (0, {"out_of_step"})),
        (
            [START_OF, of_dnp3("c0 01 3c01 06", True, "47"), END_OF],
            (0, {"out_of_step", "malformed"}),
        ),
        ([COMMANDS[DNP3][0][:5], COMMANDS[DNP3][0][5:]], (0, {"malformed"})),
        ([b"\0" + COMMANDS[DNP3][0]], (1, {"malformed"})),
    ],
)
def test_dnp3_over_udp(payloads, expected):
    assert outcome(map(datagram, payloads)) == expected


def cip_list(offsets, entries):
    table = b"".join(n.to_bytes(2, "little") for n in (len(offsets), *offsets))
    return "0a 02 2002 2401" + table.hex() + entries


def cip_outcome(message):
    return outcome([segment(of_cip(message), ports=(50000, PORTS[ENIP]))])


CIP_READ, CIP_WRITE = "4c 02 9101 4100 0100", "4d 02 9101 4100 c300 0100 2a00"


@pytest.mark.parametrize("offsets", [(28, 16, 8), (16, 8, 28), (8, 28, 16), (16, 16, 8)])
def test_a_cip_list_out_of_order_is_reported_and_decoded(offsets):
    assert cip_outcome(cip_list(offsets, CIP_READ + CIP_WRITE + CIP_READ)) == (1, {"malformed"})


@pytest.mark.parametrize("number", [MAX_UNSORTED, MAX_UNSORTED + 1])
def test_a_cip_list_out_of_order_is_searched_only_so_far(number):
    offsets = range(2 + 14 * number - 12, 2 * number, -12)
    writes = number * (number <= MAX_UNSORTED)
    assert cip_outcome(cip_list(offsets, CIP_WRITE * number)) == (writes, {"malformed"})


@pytest.mark.parametrize("depth", [MAX_NESTING, MAX_NESTING + 1, 400])
def test_cip_lists_nest_only_so_deep(depth):
    expected = (1, set()) if depth == MAX_NESTING else (0, {"malformed"})
    assert cip_outcome(cip_list([4], "") * depth + CIP_WRITE) == expected


@each_ip
@pytest.mark.parametrize("app", [*COMMANDS, UDP], ids=[*map(APPS.__getitem__, COMMANDS), "udp"])
def test_fragments_in_any_order_give_what_the_whole_packet_gives(ip, app):
    random = Random(app)
    header = {"protocol": UDP} if app == UDP else {}
    whole, parts = [], []
    for n in range(60):
        body = (
            udp(COMMANDS[DNP3][0]) if header else tcp(COMMANDS[app][0], 0, (9000 + n, PORTS[app]))
        )
        whole.append(ip(body, **header))
        *rest, last = sorted(
            fragments(body, 8 << n % 2, ip, ident=n, **header), key=lambda _: random.random()
        )
        parts += [*rest, *rest[: n % 3], last]
    theirs, ours = (decode([frames_of(map(framed, packets))]) for packets in (whole, parts))
    names = ["src", "dst", "protocol", "src_port", "port", "flags", "size", "action", "function"]
    assert (
        ours.packets[ours.packets["status"] == DECODED][names].tolist()
        == theirs.packets[names].tolist()
    )
    assert ours.column("values") == [[42]] * 60
    assert ours.counts["capture"]["datagrams"] == 60


@each_ip
def test_tricks_with_fragments(ip):
    def of(*packets):
        return outcome(map(framed, packets))

    head, write = fragments(tcp(SET, 0), 24, ip)
    read = fragments(tcp(GET, 0), 24, ip)[1]
    assert of(read, write, head) == (1, {"fragments"})
    assert of(write, read, head) == (0, {"fragments"})
    assert of(head, read, write) == (0, {"fragments"})
    assert of(head, read, write, head) == (1, {"fragments", "conflict"})
    assert of(ip(bytes(16), offset=65528)) == (0, {"fragments"})
    first, second, third = fragments(tcp(LONG, 0), 16, ip)
    assert of(first, ip(tcp(LONG, 0)[16:32], offset=16), second, third) == (0, {"fragments"})
    assert of(third, ip(tcp(LONG, 0)[16:24], offset=16), first) == (0, {"fragments"})
    assert of(head, *fragments(tcp(SET, 0), 16, ip)) == (1, set())


def test_other_traffic_may_use_a_datagrams_id_again():
    packets = [fragments(udp(bytes([n] * 40), (5000, 53)), 16, protocol=UDP) for n in range(3)]
    decoded = decode([frames_of(framed(part) for parts in packets for part in parts)])
    assert (decoded.counts["capture"]["datagrams"], decoded.operations) == (3, [])


def test_fragments_cut_by_the_snap_length_are_no_fault():
    frames = frames_of(map(framed, fragments(tcp(GET * 20, 0), 128)))
    frames.records["captured"] = 96
    decoded = decode([frames])
    assert decoded.packets[-1][["size", "captured", "is_cut"]].tolist() == (240, 42, 1)
    assert MALFORMED not in decoded.column("outcome")


def test_a_full_table_of_datagrams_is_reported_unless_they_are_done_or_stale():
    head, tail = map(framed, fragments(tcp(SET, 0), 24))
    others = [
        fragments(udp(bytes(9), (7, 7)), 16, protocol=UDP, ident=n) for n in range(4 * DATAGRAMS)
    ]
    assert outcome([head, *(framed(part) for parts in others for part in parts), tail]) == (
        1,
        set(),
    )
    halves = [framed(parts[0]) for parts in others]
    assert outcome([head, *halves, tail]) == (0, {"crowded"})
    assert outcome(halves, 60 * SECOND_NS) == (0, set())


def tunnelled(depth):
    packets = fragments(tcp(SET, 0), 24)
    for level in range(1, depth):
        packets = [
            part
            for n, inner in enumerate(packets)
            for part in fragments(inner, 24, protocol=4, ident=100 * level + n)
        ]
    return list(map(framed, packets))


def test_fragments_within_fragments():
    assert outcome(tunnelled(MAX_DEPTH)) == (1, set())
    assert outcome(tunnelled(MAX_DEPTH + 1)) == (0, {"nesting"})


@pytest.mark.parametrize("kind", ["vlan", "mpls", "ip in ip", "ipv6 options"])
def test_endless_nesting_is_refused_and_reported(kind):
    def wrapped(times):
        packet = ipv4(tcp(SET, 0))
        if kind == "vlan":
            return framed(packet)[:12] + b"\x81\0\0\1" * times + framed(packet)[12:]
        if kind == "mpls":
            return framed(packet)[:12] + b"\x88\x47" + bytes(4 * times) + b"\0\0\1\0" + packet
        if kind == "ipv6 options":
            options = (b"\x3c" + bytes(7)) * times + b"\6" + bytes(7)
            return framed(ipv6(options + tcp(SET, 0), 60))
        for _ in range(times):
            packet = ipv4(packet, 4)
        return framed(packet)

    assert outcome([wrapped(4)]) == (1, set())
    assert outcome([wrapped(1000)]) == (0, {"nesting"})


def test_any_batch_split_and_a_restart_give_the_same_operations():
    tricks = [frame for one, _, _ in list(TRICKS.values())[:-1] for frame in (syn(), *one)]
    frames = frames_of([*tunnelled(MAX_DEPTH), *tricks])

    def gist(decoder, batches):
        for traffic in (one for batch in batches for one in decoder.push(batch)):
            yield from traffic.operations[["function", "outcome", "address"]].tolist()

    whole = list(gist(Decoder(), [frames]))
    assert list(gist(Decoder(), split(frames, 1))) == whole
    found, decoder = [], Decoder()
    for batch in split(frames, 7):
        found += gist(decoder, [batch])
        state, decoder = decoder.snapshot(), Decoder()
        decoder.restore(state)
    assert found == whole


def test_faults_and_a_fragmented_write_raise_alerts_and_honest_fragments_do_not(model):
    ends, macs = bytes([*HMI.ip, *PLCS[0].ip]), PLCS[0].mac.to_bytes(6) + HMI.mac.to_bytes(6)
    frames = plant(30)

    def observed(*packets):
        times = T0 + 15 * SECOND_NS + 2_000_000 * np.arange(len(packets))
        extra = Frames.of(zip(times, (framed(packet, macs) for packet in packets), strict=True))
        return [told(alert, "observed") for alert in alerts(model, [Frames.merge([frames, extra])])]

    assert observed(*fragments(tcp(SET, 0), 8, ends=ends))[0].startswith("192.0.2.20 set holding")
    (said,) = observed(*(ipv4(tcp(part, 0), ends=ends) for part in (SET[:4], b"\7" + SET[1:4])))
    assert said.startswith("a retransmission between 192.0.2.20 and 192.0.2.18 has other bytes")
    (said,) = observed(*(ipv4(tcp(b"", n)[:16], more=True, ends=ends) for n in (0, 1)))
    assert said.startswith("IP fragments between 192.0.2.20 and 192.0.2.18 contradict")

    conflict = [ipv4(tcp(part, 0), ends=ends) for part in (SET[:4], b"\7" + SET[1:4])]
    baseline = model.baseline
    for forgiven, count in (("malformed", 1), ("faults", 0)):
        talks = [one.model_copy(update={forgiven: True}) for one in baseline.conversations]
        model.baseline = baseline.model_copy(update={"conversations": talks})
        assert len(observed(*conflict)) == count
    model.baseline = baseline

    parts = []
    for record in frames.records:
        frame = frames.data[record["offset"] :][: record["captured"]].tobytes()
        body, ident = frame[34 : 14 + int.from_bytes(frame[16:18])], len(parts) % 2**16
        assert frame[12:15] == b"\x08\x00\x45"
        split_up = fragments(body, 16, protocol=frame[23], ident=ident, ends=frame[26:34])
        parts += [(record["ts_ns"], framed(part, frame[:12])) for part in reversed(split_up)]
    assert alerts(model, [Frames.of(parts)], worst=3) == alerts(model, [frames], worst=3) == []
