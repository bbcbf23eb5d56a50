"""The protocol-neutral vocabulary. Plain integers, so that kernels can use them."""

SECOND_NS = 1_000_000_000
DAY_S = 86_400

# A packet's `protocol`: an IP protocol number, LLC, or the EtherType of a frame without IP.
ICMP, IGMP, TCP, UDP, ICMPV6, LLC, ARP = 1, 2, 6, 17, 58, 256, 0x0806
PROTOCOLS = {
    ICMP: "icmp",
    IGMP: "igmp",
    TCP: "tcp",
    UDP: "udp",
    47: "gre",
    ICMPV6: "icmpv6",
    112: "vrrp",
    LLC: "llc",
    ARP: "arp",
    0x8892: "profinet",
    0x88CC: "lldp",
}

FIN, SYN, RST, PSH, ACK, URG = 1, 2, 4, 8, 16, 32
ARP_REQUEST, ARP_REPLY = 1, 2

# Link types, as pcap numbers them. A TICK is no frame: it only says that time has passed.
# A DESCRIBED one holds a packet record, from a source that has only the dissection.
NULL_LINK, ETHERNET_LINK, TICK, DESCRIBED = 0, 1, -1, -2

# An operation's `app`.
NO_APP, MODBUS, DNP3, ENIP, S7COMM, S7COMM_PLUS = range(6)
LAST_DECODED = S7COMM
APPS = ("", "modbus", "dnp3", "enip", "s7comm", "s7comm-plus")

# An operation's `action`. From WRITE on, each is a command. PROGRAM changes a device's logic or
# files, and UPLOAD copies them out. With NO_ACTION, a message only keeps its session going.
NO_ACTION, READ, OTHER, WRITE, CONTROL, UPLOAD, PROGRAM = range(7)
ACTIONS = ("", "read", "other", "write", "control", "upload", "program")

# An operation's `outcome`. UNPAIRED is a response whose request was not captured. An OPAQUE
# message is of a protocol that is recognised, and not decoded.
REQUEST, RESPONSE, REFUSED, UNPAIRED, MALFORMED, OPAQUE = range(6)

NO_ADDRESS = NO_UNIT = -1

# A signal's `type`: how its words make a number. A 32-bit one takes two registers, with the high
# word first unless swapped.
TYPES = (
    *("uint16", "int16", "uint32", "int32", "float32"),
    *("uint32 swapped", "int32 swapped", "float32 swapped"),
)
UINT16, INT16, UINT32, INT32, FLOAT32 = range(5)
SWAPPED = 3  # added to a 32-bit type

# A signal's `kind`.
STATE, COUNTER, ANALOGUE, IGNORED = range(4)
SIGNAL_KINDS = ("state", "counter", "analogue", "ignored")


def protocol_name(protocol: int) -> str:
    return PROTOCOLS.get(protocol, f"{protocol:#06x}" if protocol > LLC else str(protocol))
