"""Frames as the rows of the Water Distribution Testbed's network CSV."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import polars as pl

from stillwell.core.addresses import mac_text
from stillwell.core.batches import Array, Frames
from stillwell.core.events import Event
from stillwell.core.terms import ARP, SECOND_NS, TCP, UDP, protocol_name
from stillwell.ingest.decoder import Decoder
from stillwell.ingest.sheets.testbed import FUNCTIONS, HEADER_BYTES, MIN_FRAME_BYTES

_COUNTED_NS = 2 * SECOND_NS  # over which `n_pkt_src` and `n_pkt_dst` count


def network_rows(batches: Iterable[Frames], events: Sequence[Event] = ()) -> pl.DataFrame:
    """A row for each packet. As in the testbed, every packet during an event has its label."""
    decoder = Decoder()
    packets = np.concatenate([traffic.packets.copy() for traffic in decoder.run(batches)])
    protocol, is_modbus = packets["protocol"], packets["action"] > 0
    has_ports, label = np.isin(protocol, (TCP, UDP)), np.full(len(packets), "normal", object)
    for event in events:
        label[event.covers(packets["ts_ns"] // SECOND_NS, 1)] = event.label
    names = {code: name.title() for name, code in FUNCTIONS.items()}
    headers = np.select([protocol == one for one in HEADER_BYTES], [*HEADER_BYTES.values()])
    columns = {
        "Time": np.strings.replace(
            (packets["ts_ns"] // 1000).astype("M8[us]").astype(str), "T", " "
        ),
        "mac_s": _texts(packets["src_mac"], mac_text),
        "mac_d": _texts(packets["dst_mac"], mac_text),
        "ip_s": _texts(packets["src"], decoder.book.text, protocol != ARP),
        "ip_d": _texts(packets["dst"], decoder.book.text, protocol != ARP),
        "sport": _texts(packets["src_port"], "{}.0".format, has_ports),
        "dport": _texts(packets["dst_port"], str, has_ports),
        "proto": np.where(is_modbus, "Modbus", np.strings.upper(_texts(protocol, protocol_name))),
        "flags": _texts(packets["flags"], "{:b}.0".format, protocol == TCP),
        "size": np.maximum(headers + packets["size"], MIN_FRAME_BYTES),
        "modbus_fn": _texts(packets["function"], lambda code: names.get(code, "Other"), is_modbus)
        + np.where(is_modbus & (packets["to_server"] == 0), " Response", ""),
        "n_pkt_src": _recent(packets["ts_ns"], packets["src"]),
        "n_pkt_dst": _recent(packets["ts_ns"], packets["dst"]),
        "modbus_response": np.full(len(packets), "NaN"),
        "label_n": (label != "normal").astype(np.int64),
        "label": label.astype(str),
    }
    return pl.DataFrame(columns).with_columns(pl.col(pl.String).replace("", None))


def _texts(numbers: Array, text: Callable[[int], str], is_given: Array | bool = True) -> Array:
    distinct, which = np.unique(numbers, return_inverse=True)
    return np.where(is_given, np.array(list(map(text, distinct.tolist())))[which], "")


def _recent(ts_ns: Array, host: Array) -> Array:
    """How many packets of the same host came shortly before each."""
    apart_ns = np.ptp(ts_ns) + 2 * _COUNTED_NS
    places = (np.unique(host, return_inverse=True)[1] * (apart_ns // 1000)) + ts_ns // 1000
    ordered = np.sort(places)
    return np.searchsorted(ordered, places) - np.searchsorted(ordered, places - _COUNTED_NS // 1000)
