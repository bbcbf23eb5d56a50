"""The items of an S7 read or write: where each lies in the PLC's memory, and its values."""

import numpy as np

from stillwell.core import spaces
from stillwell.core.batches import Array, Record
from stillwell.core.jit import helper, kernel
from stillwell.core.spaces import SpaceNames, finish, letters, stride_of, write_number, write_words
from stillwell.core.tables import mix
from stillwell.ingest import octets
from stillwell.ingest.exchange import Output, add_value
from stillwell.ingest.octets import be16, be32, big, u8

COUNTERS, TIMERS, BLOCKS, INSTANCE_BLOCKS = 0x1C, 0x1D, 0x84, 0x85
IS_BIT, IS_BYTE, IS_WORD = 1, 2, 4
_AREAS = {COUNTERS: "C", TIMERS: "T", 0x80: "P", 0x81: "I", 0x82: "Q", 0x83: "M", BLOCKS: "DB"}
_AREAS |= {INSTANCE_BLOCKS: "DI", 0x86: "L", 0x87: "V"}
_AREA_NAMES = np.array(
    [letters(_AREAS.get(area, f"area {area}").ljust(8, "\0")) for area in range(256)]
)
_DOT = letters(".")

# By a request's transport size. Bytes, and the sizes not listed, have no type.
_FORMS = np.full(256, spaces.BYTE)
_FORMS[[IS_BIT, IS_WORD, 5, 6, 7, 8]] = (
    spaces.BIT,
    spaces.WORD,
    spaces.INT,
    spaces.DWORD,
    spaces.DINT,
    spaces.REAL,
)
_FORMS[[10, 11, 12, 28, 29, 30, 31]] = spaces.DWORD, spaces.DINT, spaces.WORD, *[spaces.NUMBER] * 4
# And by form, how its values are spelled.
_KINDS = np.full(len(spaces.FORMS), octets.UINT8)
_KINDS[[spaces.NUMBER, spaces.WORD, spaces.INT]] = octets.UINT16, octets.UINT16, octets.INT16
_KINDS[[spaces.DWORD, spaces.DINT, spaces.REAL]] = octets.UINT32, octets.INT32, octets.FLOAT32


Where = tuple[int, int, int, int, int]  # area, block, transport size, address in bits, and count


@helper
def pointer(data: Array, at: int) -> Where:
    area, address = u8(data, at + 8), be32(data, at + 8) & 0xFFFFFF
    return area, be16(data, at + 6), u8(data, at + 3), address, be16(data, at + 4)


@helper
def block_part(data: Array, at: int) -> Where:
    return BLOCKS, be16(data, at + 1), IS_BYTE, 8 * be16(data, at + 3), u8(data, at)


@helper
def place(where: Where, names: SpaceNames, packet: Record, operation: Record) -> int:
    """Set an operation's addresses, and return the kind of its values.

    Most clients read whole blocks as bytes. Where those line up, they are taken as words, whose
    types `learn` can then guess.
    """
    area, block, size, bit_address, number = where
    form, address = _FORMS[size], bit_address >> 3
    block, byte = block * (area in (BLOCKS, INSTANCE_BLOCKS)), 0
    if form == spaces.BYTE and not (address | number) & 1:
        form, number = spaces.WORD, number // 2
    elif form == spaces.BIT:
        byte, address = address, bit_address & 7
    elif form == spaces.NUMBER:
        address = bit_address & 0xFFFF
    digest = mix(mix(4, byte << 32 | block << 16 | area << 8 | form), 4)
    slot, space = spaces.look_up(names, digest, packet.ts_ns)
    if space == spaces.NO_SPACE:
        _spell(area, block, byte if form == spaces.BIT else -1, names.texts[slot])
        space = finish(names, slot, form)
    operation.space, operation.address, operation.count = space, address, number * stride_of(space)
    return int(_KINDS[form])


@kernel
def _spell(area: int, block: int, byte: int, text: Array) -> None:
    """Such as `DB5`, or for a bit, `DB5.2` or `M2`."""
    write_words(text, _AREA_NAMES[area])
    if area in (BLOCKS, INSTANCE_BLOCKS):
        write_number(text, block)
        write_words(text, _DOT[: int(byte >= 0)])
    if byte >= 0:
        write_number(text, byte)


@helper
def data_size(data: Array, at: int) -> int:
    """Of the data item at `at`, whose length is in bits for some transport sizes."""
    return (be16(data, at + 2) + 7) // 8 if u8(data, at + 1) in (3, 4, 5) else be16(data, at + 2)


@helper
def read_values(data: Array, at: int, end: int, kind: int, operation: Record, out: Output) -> None:
    size, number = octets.SIZES[kind], operation.count // stride_of(operation.space)
    for position in range(number if at + number * size <= end else 0):
        add_value(out, operation, big(data, at + position * size, kind))
