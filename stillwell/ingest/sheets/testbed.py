"""The network CSV of the Water Distribution Testbed: a row for each packet, already dissected.

It gives no register addresses, so its values are not used. The physical table has them.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

from stillwell.core.addresses import FAMILY, MAC, host_id, is_group_mac
from stillwell.core.batches import FRAME, PACKET, Array, Frames
from stillwell.core.errors import StillwellError
from stillwell.core.events import Event
from stillwell.core.terms import (
    ARP,
    ARP_REPLY,
    ARP_REQUEST,
    DESCRIBED,
    ICMP,
    IGMP,
    OTHER,
    READ,
    TCP,
    UDP,
    WRITE,
)
from stillwell.ingest.sheets.labels import LABEL_TITLES, attack_names, events_of_rows
from stillwell.ingest.sheets.numbers import BLANKS
from stillwell.ingest.sheets.sheet import ROW, Sheet
from stillwell.ingest.sheets.times import Calendar, parse_times

_TITLES = [
    "time",
    "mac_s",
    "mac_d",
    "ip_s",
    "ip_d",
    "sport",
    "dport",
    "proto",
    "flags",
    "size",
    "modbus_fn",
]
_PROTOCOLS = {"modbus": TCP, "tcp": TCP, "udp": UDP, "arp": ARP, "icmp": ICMP, "igmp": IGMP}
_UNKNOWN_PROTOCOL, _ECHO = 255, 8
HEADER_BYTES = {TCP: 54, UDP: 42, ICMP: 38}
FUNCTIONS = {
    **{"read coils": 1, "read discrete": 2, "read holding": 3, "read input": 4},
    **{"write single coil": 5, "write single register": 6},
    **{"write multiple coils": 15, "write multiple registers": 16},
}
MAX_REVERSED_ROWS = 1 << 20  # all that a spreadsheet can sort
MIN_FRAME_BYTES = 60  # a shorter frame is padded, so its size says nothing of its payload


def is_network_sheet(sheet: Sheet) -> bool:
    return bool(sheet.find("mac_s") and sheet.find("modbus_fn"))


class NetworkSheet:
    """Yields frames that hold a packet record each. `events` fills as they are read."""

    def __init__(self, sheet: Sheet, calendar: Calendar) -> None:
        self._sheet, self._calendar = sheet, calendar
        self._titles = {name: sheet.find(name) or "" for name in _TITLES}
        for name in (name for name, title in self._titles.items() if not title):
            raise StillwellError(f"{sheet.name} lacks the testbed's column `{name}`")
        self._label = sheet.find(*LABEL_TITLES)
        self.events: list[Event] | None = [] if self._label else None

    def read(self) -> Iterator[Frames]:
        for batch in self._oldest_first():
            cells = pl.DataFrame({name: batch[title] for name, title in self._titles.items()})
            cells = cells.select(pl.all().str.to_lowercase().replace(list(BLANKS), None))
            records = np.zeros(len(cells), FRAME)
            records["ts_ns"] = parse_times(
                cells["time"], batch[ROW], self._sheet.name, self._calendar
            )[0]
            records["offset"] = np.arange(len(cells)) * PACKET.itemsize
            records["captured"] = records["length"] = PACKET.itemsize
            records["link"] = DESCRIBED
            if self._label:
                self._note(events_of_rows(records["ts_ns"], attack_names(batch[self._label])))
            yield Frames(self._packets(cells, batch[ROW]).view(np.uint8), records)

    def _oldest_first(self) -> Iterator[pl.DataFrame]:
        """Only a file that is sorted newest first is held whole."""
        sheet, batches = self._sheet, self._sheet.batches()
        if (first := next(batches, None)) is None:
            return iter(())
        ts_ns = parse_times(first[self._titles["time"]], first[ROW], sheet.name, self._calendar)[0]
        if np.sign(np.diff(ts_ns)).sum() >= 0:
            return chain([first], batches)
        try:
            sheet.check_size(MAX_REVERSED_ROWS, MAX_REVERSED_ROWS * 32)
        except StillwellError as error:
            raise StillwellError(f"{error}, or sort it oldest first") from None
        return (batch.reverse() for batch in reversed([first, *batches]))

    def _note(self, events: list[Event]) -> None:
        """Rows of one event may have normal ones between them."""
        assert self.events is not None
        for event in events:
            last = self.events[-1] if self.events else None
            if last and last.label == event.label and event.start_s - last.end_s <= 1:
                self.events[-1] = last._replace(end_s=event.end_s)
            else:
                self.events.append(event)

    def _packets(self, cells: pl.DataFrame, rows: pl.Series) -> Array:
        packets = np.zeros(len(cells), PACKET)
        for side, letter in (("src", "s"), ("dst", "d")):
            mac = self._hosts(cells[f"mac_{letter}"], rows) & ~FAMILY
            host = self._hosts(cells[f"ip_{letter}"], rows)
            packets[f"{side}_mac"], packets[side] = mac, np.where(host, host, MAC | mac)
            packets[f"{side}_port"] = self._whole(cells[f"{letter}port"], rows)
        digits = _numbers(cells["flags"]).cast(pl.Int64, strict=False).cast(pl.String)
        flags = digits.str.to_integer(base=2, strict=False).fill_null(0).to_numpy()
        has_ports = packets["src_port"] | packets["dst_port"] > 0
        named = cells["proto"].replace_strict(_PROTOCOLS, default=0).fill_null(0).to_numpy()
        packets["protocol"] = protocol = np.select(
            [named > 0, has_ports & (flags > 0), has_ports], [named, TCP, UDP], _UNKNOWN_PROTOCOL
        )
        is_asking = is_group_mac(packets["dst_mac"])
        packets["flags"] = np.select(
            [protocol == ICMP, protocol == ARP],
            [_ECHO, np.where(is_asking, ARP_REQUEST, ARP_REPLY)],
            flags,
        )
        size = self._whole(cells["size"], rows)
        headers = np.select(
            [protocol == one for one in HEADER_BYTES], [*HEADER_BYTES.values()], size
        )
        function = cells["modbus_fn"]
        is_modbus = function.is_not_null().to_numpy()
        packets["size"] = np.where(
            is_modbus | (size > MIN_FRAME_BYTES), np.maximum(size - headers, 0), 0
        )
        name = function.str.extract(f"^({'|'.join(FUNCTIONS)})")
        packets["function"] = code = (
            name.replace_strict(FUNCTIONS, default=0).fill_null(0).to_numpy()
        )
        packets["action"] = is_modbus * np.select([code == 0, code <= 4], [OTHER, READ], WRITE)
        return packets

    def _whole(self, cells: pl.Series, rows: pl.Series) -> Array:
        numbers = _numbers(cells)
        for at in ((numbers % 1).ne_missing(0) & cells.is_not_null()).arg_true()[:1]:
            raise StillwellError(
                f"{self._sheet.name} row {rows[at]}: `{cells[at][:40]}` is not a whole number"
            )
        return numbers.fill_null(0).clip(0, 0xFFFF).cast(pl.Int64).to_numpy()

    def _hosts(self, cells: pl.Series, rows: pl.Series) -> Array:
        ids = {}
        for text in cells.drop_nulls().unique():
            try:
                ids[text] = host_id(text)
            except ValueError:
                row = rows.filter(cells == text)[0]
                raise StillwellError(
                    f"{self._sheet.name} row {row}: `{text[:40]}` is not an address"
                ) from None
        if not ids:
            return np.zeros(len(cells), np.int64)
        return cells.replace_strict(ids, default=0, return_dtype=pl.Int64).fill_null(0).to_numpy()


def _numbers(cells: pl.Series) -> pl.Series:
    """These numbers are whole, so a mark before three digits can only be grouping them."""
    digits = cells.str.replace_all(r"[.,\s'](\d{3})\b", "$1").str.replace(r"[.,]0+$", "")
    return digits.cast(pl.Float64, strict=False)
