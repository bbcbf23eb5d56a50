from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import T0, Talk, decode, frames_of, mbap

from stillwell.core.batches import Frames
from stillwell.core.terms import PSH, SYN
from stillwell.ingest.flows import MAX_FLOWS
from stillwell.ingest.reassembly import BUFFERS
from stillwell.lab import wire
from stillwell.lab.plant import HMI, PLCS

WRITES = [mbap(f"10 00{n:02x} 0002 04 1111 22{n:02x}", transaction=n + 300) for n in range(6)]
STREAM = b"".join(WRITES)
EXPECTED = [(n, [0x1111, 0x2200 + n]) for n in range(6)]
CUTS = st.sets(st.integers(1, len(STREAM) - 1), max_size=12).map(
    lambda cuts: [0, *sorted(cuts), len(STREAM)]
)


def written(spans, stream=STREAM, **options):
    talk = Talk(**options)
    talk.packets += [talk.segment(0, stream[start:end], start) for start, end in spans]
    return talk.decode().column("address", "values")


@pytest.mark.parametrize("options", [{}, {"handshake": False}, {"port": 5020}, {"seq": 2**32 - 20}])
def test_a_split_at_any_byte(options):
    for cut in range(1, 2 * len(WRITES[0])):
        assert written([(0, cut), (cut, len(STREAM))], **options) == EXPECTED
    assert written([(at, at + 1) for at in range(len(STREAM))], **options) == EXPECTED


@settings(max_examples=150)
@given(CUTS, CUTS, st.randoms(use_true_random=False))
def test_each_message_comes_out_once_however_segments_repeat_overlap_and_swap(cuts, again, random):
    spans = [*pairwise(cuts), *pairwise(again[:-2])]
    random.shuffle(spans)
    assert sorted(written(spans)) == EXPECTED


@pytest.mark.parametrize("gap", [(17, 34), (20, 25), (17, 20), (30, 34), (25, 40)])
def test_back_in_step_after_a_gap(gap):
    size = len(WRITES[0])
    whole = [
        entry for n, entry in enumerate(EXPECTED) if (n + 1) * size <= gap[0] or n * size >= gap[1]
    ]
    assert written([(0, gap[0]), (gap[1], len(STREAM))]) == whole


def test_a_gap_that_is_given_up_can_still_be_filled():
    stream = b"".join(mbap(f"06 {n:04x} 0001", transaction=n) for n in range(900))
    spans = [(0, 12), *((at, at + 500) for at in range(24, len(stream), 500)), (12, 24), (12, 24)]
    assert sorted(address for address, _ in written(spans, stream)) == list(range(900))


def test_a_message_planted_in_a_write_does_not_hide_the_write():
    stream = mbap("10 0005 0006 0c" + mbap("03 0001 0001").hex())
    assert 5 in [address for address, _ in written([(13, len(stream)), (0, 13)], stream)]


def test_a_reused_port_starts_afresh():
    packets = [*Talk().ask("06 0001 0001").packets, *Talk(seq=500).ask("06 0002 0001").packets]
    assert decode([frames_of(packets)]).column("address") == [1, 2]


def strangers(count, flags, payload=b""):
    number = np.arange(count)
    crowd = HMI._replace(ip=wire.big(0x0A000000 + number, 4))
    payloads = wire.Payloads(np.frombuffer(payload, np.uint8), len(payload))
    return wire.tcp(T0 + 5_000_000 + number, crowd, PLCS[0], (40000, 502), flags, payloads=payloads)


def test_a_flood_of_connections_does_not_evict_a_polled_one():
    talk = Talk().ask("03 0009 0001").answer("03 02 0001")
    frames = Frames.merge([frames_of(talk.packets), strangers(4 * MAX_FLOWS, SYN)])
    assert decode([frames]).column("address", "values")[-1] == (9, [1])


def test_the_buffer_pool_is_capped_and_says_when_it_ran_out():
    talk = Talk().send(0, WRITES[0][:9]).send(0, WRITES[0][9:]).send(0, WRITES[1])
    crowd = strangers(6 * BUFFERS, PSH, WRITES[0][:9])
    decoded = decode([Frames.merge([frames_of(talk.packets), crowd])])
    assert decoded.counts["tcp"]["evicted"] == 1
    assert decoded.counts["fault"]["crowded"] > 0
    assert decoded.column("address", "values")[-1] == EXPECTED[1]
