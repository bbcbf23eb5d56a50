import pytest
from scapy.contrib.erspan import ERSPAN_II, ERSPAN_III
from scapy.layers.inet import GRE, ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrHopByHop
from scapy.layers.l2 import ARP, CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN
from support import CLIENT, SERVER, T0, Talk, decode, ether, frames_of, mbap

from stillwell.core.addresses import host_id
from stillwell.core.batches import DECODED, DUPLICATE, PACKET, PIECE, Frames
from stillwell.core.terms import SECOND_NS

WRITE = TCP(sport=50000, dport=502, flags="PA") / mbap("06 0007 002a")
UNSUMMED = TCP(sport=50000, dport=502, flags="PA", chksum=1) / mbap("06 0007 002a")
INNER = IP(src=CLIENT, dst=SERVER) / WRITE
OUTER = ether() / IP(src="198.51.100.1", dst="198.51.100.2")
WRAPPED = {
    "ethernet": (1, ether() / INNER),
    "padded": (1, bytes(ether() / INNER) + bytes(20)),
    "vlan": (1, ether() / Dot1Q(vlan=7) / INNER),
    "qinq": (1, ether() / Dot1AD(vlan=1) / Dot1Q(vlan=7) / INNER),
    "cooked": (113, CookedLinux(proto=0x800) / INNER),
    "cooked v2": (276, CookedLinuxV2(proto=0x800) / INNER),
    "raw": (101, INNER),
    "loopback": (0, b"\2\0\0\0" + bytes(INNER)),
    "gre": (1, OUTER / GRE(chksum_present=1, key_present=1) / INNER),
    "erspan I": (1, OUTER / GRE(proto=0x88BE) / bytes(ether() / INNER)),
    "erspan II": (1, OUTER / GRE(seqnum_present=1) / ERSPAN_II() / ether() / INNER),
    "erspan III": (1, OUTER / GRE(seqnum_present=1) / ERSPAN_III() / ether() / INNER),
    "vxlan": (1, OUTER / UDP(sport=1, dport=4789) / VXLAN(flags=8) / ether() / INNER),
    "offloaded": (1, ether() / IP(src=CLIENT, dst=SERVER, len=0, chksum=0) / WRITE),
    "wrong checksums": (1, ether() / IP(src=CLIENT, dst=SERVER, chksum=1) / UNSUMMED),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_a_write_is_found_in_any_wrapping(name):
    link, packet = WRAPPED[name]
    decoded = decode([frames_of([packet], link=link)])
    assert decoded.packets[["src", "dst", "size"]].tolist() == [
        (host_id(CLIENT), host_id(SERVER), 12)
    ]
    assert decoded.column("address", "values") == [(7, [42])]


@pytest.mark.parametrize("name", WRAPPED)
def test_a_frame_cut_at_any_byte_is_read_within_bounds(name):
    link, whole = WRAPPED[name][0], bytes(WRAPPED[name][1])
    for size in range(0, len(whole) - 20 * (name == "padded")):
        frames = frames_of([whole[:size]], link=link)
        frames.records["length"] = len(whole)
        decoded = decode([frames])
        assert decoded.counts["capture"]["truncated"] == 1
        assert not any(decoded.column("values"))


def test_ipv6_with_extension_headers():
    packet = ether() / IPv6(src="2001:db8::1", dst="2001:db8::2") / IPv6ExtHdrHopByHop() / WRITE
    decoded = decode([frames_of([packet])])
    assert decoded.book.text(decoded.packets["src"][0]) == "2001:db8::1"
    assert decoded.column("values") == [[42]]


def test_the_ids_that_models_store_do_not_change():
    assert host_id("192.0.2.1") == 0x10000000C0000201
    assert host_id("2001:db8::1") == 0x43252F86C93D94F5


def test_replies_belong_to_the_conversation_of_their_request():
    there, back = IP(src=CLIENT, dst=SERVER), IP(src=SERVER, dst=CLIENT)
    packets = [
        *(
            ARP(op=1, psrc=CLIENT, pdst=SERVER, hwsrc=ether().src),
            ARP(op=2, psrc=SERVER, pdst=CLIENT, hwsrc=ether().dst),
        ),
        *(there / ICMP(type=8), back / ICMP(type=0)),
        *(there / UDP(sport=1100, dport=47808), back / UDP(sport=47808, dport=1100)),
    ]
    found = decode([frames_of(ether() / packet for packet in packets)]).packets
    assert found["to_server"].tolist() == [1, 0] * 3
    assert found["port"].tolist() == [0, 0, 8, 8, 47808, 47808]


def test_the_fragment_that_completes_a_datagram_stands_for_it():
    parts = fragment(IP(src=CLIENT, dst=SERVER) / UDP(sport=5, dport=4) / bytes(100), 64)
    decoded = decode([frames_of(ether() / part for part in parts)])
    assert decoded.packets[["status", "port", "size"]].tolist() == [
        (PIECE, 0, 0),
        (DECODED, 4, 100),
    ]
    assert decoded.counts["capture"]["fragments"] == 2


@pytest.mark.parametrize(
    ("second", "step_ns", "status"),
    [
        (ether() / INNER, 500_000, DUPLICATE),
        (ether() / Dot1Q(vlan=9) / IP(src=CLIENT, dst=SERVER, ttl=9) / WRITE, 500_000, DUPLICATE),
        (Ether(src="02:00:00:00:00:66", dst=ether().dst) / INNER, 500_000, DECODED),
        (ether() / INNER, 2_000_000, DECODED),
    ],
    ids=["same", "other tag and ttl", "relayed", "late"],
)
def test_copies_from_a_span_port(second, step_ns, status):
    decoded = decode([frames_of([ether() / INNER, second], step_ns)])
    assert decoded.packets["status"].tolist() == [DECODED, status]
    assert decoded.counts["capture"]["duplicates"] == (status == DUPLICATE)
    assert len(decoded.operations) == 1


@pytest.mark.parametrize("link", [1, 113, 276])
def test_loopback_shows_each_packet_leaving_and_arriving(link):
    def shown(kind):
        cooked = CookedLinux if link == 113 else CookedLinuxV2
        blank = Ether(src="00:00:00:00:00:00", dst="00:00:00:00:00:00")
        return (blank if link == 1 else cooked(proto=0x800, pkttype=kind, lladdrtype=772)) / INNER

    decoded = decode([frames_of([shown(4), shown(0)], 5000, link)])
    assert decoded.packets["status"].tolist() == [DECODED, DUPLICATE]


def test_a_vlan_tag_in_one_direction_changes_nothing():
    plain = Talk().ask("03 0009 0001").answer("03 02 0007").packets
    tagged = [ether() / Dot1Q(vlan=7) / p[IP] if p[IP].src == CLIENT else p for p in plain]
    stripped, kept = (decode([frames_of(packets)]) for packets in (plain, tagged))
    names = [name for name in PACKET.names if name != "payload"]
    assert kept.packets[names].tolist() == stripped.packets[names].tolist()
    assert kept.operations == stripped.operations
    assert kept.column("address", "values")[1] == (9, [7])


YEAR = 365 * 86_400


@pytest.mark.parametrize("batch", [1, 99])
@pytest.mark.parametrize(
    ("seconds", "steady", "starts"),
    [
        ([0, 1, YEAR, 2, 3], [0, 1, 1, 2, 3], [0]),
        ([0, 1, 900, 2, 3], [0, 1, 1, 2, 3], [0]),
        ([0, 1, -YEAR, 2], [0, 1, 1, 2], [0]),
        ([YEAR, 0, 1], [0, 0, 1], [0]),
        ([0, 1, YEAR], [0, 1, 1], [0]),
        ([0, 5, 4, 6], [0, 5, 5, 6], [0]),
        ([0, 10, 20, 30], [0, 10, 20, 30], [0]),
        ([0, 1, YEAR, YEAR + 1], [0, 1, YEAR, YEAR + 1], [0, 2]),
        ([50, 51, 0, 1], [50, 51, 0, 1], [0, 2]),
    ],
)
def test_time_is_made_steady(seconds, steady, starts, batch):
    pairs = [(T0 + second * SECOND_NS, bytes(ether() / INNER)) for second in seconds]
    packets = decode(
        Frames.of(pairs[at : at + batch]) for at in range(0, len(pairs), batch)
    ).packets
    assert ((packets["ts_ns"] - T0) // SECOND_NS).tolist() == steady
    assert packets["fresh"].nonzero()[0].tolist() == starts
