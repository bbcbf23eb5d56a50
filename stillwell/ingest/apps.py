"""What people call each protocol and its functions, for the stages that know none of them."""

from collections.abc import Mapping
from typing import NamedTuple

from stillwell.core.batches import Array
from stillwell.core.terms import APPS, TCP, UDP
from stillwell.ingest.protocols import cip, dnp3, s7comm


class App(NamedTuple):
    title: str
    dissector: str = ""  # Wireshark's
    deeds: Mapping[int, str] = {}


_APPS = {
    "modbus": App("Modbus", "mbtcp"),
    "dnp3": App("DNP3", "dnp3", dnp3.DEEDS),
    "enip": App("CIP", "enip", cip.DEEDS),
    "s7comm": App("S7", "tpkt", s7comm.DEEDS),
    "s7comm-plus": App("S7comm-plus", "tpkt"),
}
_IMPLICIT_IO = (UDP, 2222)
# Known by their ports alone, and watched as conversations.
_UNDECODED = {
    (TCP, 4840): "opc ua",
    (TCP, 2404): "iec 104",
    (TCP, 19998): "iec 104 over tls",
    (UDP, 47808): "bacnet",
    (TCP, 802): "modbus over tls",
    (TCP, 19999): "dnp3 over tls",
    (TCP, 2221): "enip over tls",
    _IMPLICIT_IO: "enip i/o",
    (UDP, 44818): "enip discovery",
}


def app_named(name: str) -> App:
    return _APPS.get(name, App(name))


def app_numbered(number: int) -> App:
    return app_named(APPS[number])


def is_pushed(protocol: Array, port: Array) -> Array:
    """Services to which data is sent at a steady pace, unasked and unanswered."""
    pushed: Array = (protocol == _IMPLICIT_IO[0]) & (port == _IMPLICIT_IO[1])
    return pushed


def undecoded_name(protocol: int, port: int) -> str:
    return _UNDECODED.get((protocol, port), "")
