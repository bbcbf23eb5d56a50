"""The entries of `baseline.yaml`: hosts, conversations, operations, signals and tolerances."""

import ipaddress
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from stillwell.core.addresses import FAMILY, MAC, host_id, mac_text
from stillwell.core.documents import Items, Strict
from stillwell.core.spaces import SPACES, space_id
from stillwell.core.terms import ACTIONS, APPS, PROTOCOLS, TYPES

ANY_HIGH_PORT = -1
_PROTOCOL_NUMBERS = {name: number for number, name in PROTOCOLS.items()}
_SPAN = re.compile(r"\s*(\d{1,10})\s*(?:-\s*(\d{1,10})\s*)?")


def protocol_number(name: str) -> int:
    try:
        return _PROTOCOL_NUMBERS.get(name.lower()) or int(name, 0) & 0xFFFF
    except ValueError:
        raise ValueError(f"expected a number or one of {', '.join(_PROTOCOL_NUMBERS)}") from None


def parse_spans(text: str) -> list[tuple[int, int]]:
    """
    >>> parse_spans("0-3, 8")
    [(0, 3), (8, 8)]
    """
    spans = []
    for part in text.split(",") if text else []:
        match = _SPAN.fullmatch(part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < 1 << 32:
            raise ValueError("expected addresses such as `0-3, 8`")
        spans.append((int(match[1]), int(match[2] or match[1])))
    return spans


def merge_spans(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(merged[-1][1], last))
        else:
            merged.append((first, last))
    return merged


def format_spans(spans: list[tuple[int, int]]) -> str:
    return ", ".join(f"{a}-{b}" if b > a else str(a) for a, b in merge_spans(spans))


def _address(text: str) -> str:
    host = host_id(text)
    return mac_text(host) if host & FAMILY == MAC else str(ipaddress.ip_address(text))


def _mac(text: str) -> str:
    if ":" not in text.replace("-", ":") or host_id(text) & FAMILY != MAC:
        raise ValueError("expected a MAC address")
    return _address(text)


def _protocol(text: str) -> str:
    protocol_number(text)
    return text.lower()


def _space(text: str) -> str:
    return text.lower() if space_id(text) < len(SPACES) else text


def one_of(names: tuple[str, ...]) -> AfterValidator:
    def check(text: str) -> str:
        if text.lower() not in names:
            raise ValueError(f"expected one of: {', '.join(filter(None, names))}")
        return text.lower()

    return AfterValidator(check)


Address = Annotated[str, AfterValidator(_address)]
Word = Annotated[int, Field(ge=0, le=0xFFFF)]
Space = Annotated[str, AfterValidator(_space)]
Name = Annotated[str, Field(max_length=200), AfterValidator(str.strip)]
Seconds = Annotated[int, Field(gt=0, lt=1 << 31)]


class Host(Strict):
    address: Address
    macs: Items[Annotated[str, AfterValidator(_mac)]] = Field(default_factory=list)


class Conversation(Strict):
    client: Address
    server: Address
    protocol: Annotated[str, AfterValidator(_protocol)]
    port: Word | Literal["high"] = 0
    app: Annotated[str, one_of(APPS)] = ""
    max_packets_per_s: float = Field(default=1000, gt=0)
    silent_after_s: Seconds | None = None
    may_be_silent: bool = False
    malformed: bool = False
    faults: bool = False


class Operation(Strict):
    client: Address
    server: Address
    port: Word
    unit: Word
    action: Annotated[str, one_of(ACTIONS)]
    function: Word
    space: Space = ""
    addresses: Annotated[str, AfterValidator(lambda text: format_spans(parse_spans(text)))] = ""
    settled: bool = True


class Point(Strict):
    """A place in a device, or else a table's column, which has only a name."""

    name: Name = ""
    server: Address | None = None
    port: Word = 502
    unit: Word | None = None
    space: Space = ""
    address: Annotated[int, Field(ge=0, lt=1 << 31)] | None = None
    type: Annotated[str, one_of(TYPES)] | None = None

    @model_validator(mode="after")
    def _identified(self) -> Self:
        given = [
            part not in (None, "") for part in (self.server, self.unit, self.space, self.address)
        ]
        if self.type and not any(given):
            raise ValueError("`type` is for registers; a table's column is a number already")
        if not all(given) and (any(given) or not self.name):
            raise ValueError(
                "expected `server`, `unit`, `space` and `address`, or a column's `name`"
            )
        return self


class Signal(Point):
    low: float | None = None
    high: float | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError("`low` is above `high`")
        return self


class Tolerance(Point):
    """A higher threshold for one measure: of a signal, a server, a client of it, or a group."""

    measure: Name
    up_to: float
    client: Address | None = None
    device: Name = ""

    @model_validator(mode="after")
    def _identified(self) -> Self:
        if self.name or self.space:
            Point(**self.model_dump(include=set(Point.model_fields)))
        elif not self.server and not self.device:
            raise ValueError("expected a signal, a `server` or a `device`")
        return self
