"""A CIP path as an address: an element of a tag, or an attribute of an object."""

from stillwell.core import spaces
from stillwell.core.batches import Array, Record
from stillwell.core.jit import helper, kernel
from stillwell.core.spaces import SpaceNames, finish, letters, write, write_number, write_words
from stillwell.ingest.exchange import digest_of
from stillwell.ingest.octets import le_n, u8

SYMBOL, SYMBOL_CLASS, NO_CLASS = 0x91, 0x6B, -1
CLASS, INSTANCE, ELEMENT, ATTRIBUTE = 0x20, 0x24, 0x28, 0x30
KEY, _OTHER = 0x34, -1
_TAG, _DOT, _OPEN, _CLOSE, _SPACE = map(letters, ("tag '", ".", "[", "]", " "))
_CLASS, _INSTANCE, _SEGMENT = map(letters, ("class ", "instance ", "segment "))


@helper
def _segment(data: Array, at: int, end: int) -> tuple[int, int, int]:
    """Its kind; its number, or the length of its name; and where it ends, perhaps past `end`."""
    kind = u8(data, at)
    if at + 2 > end:
        return _OTHER, 0, end + 1
    if kind == SYMBOL:
        return SYMBOL, u8(data, at + 1), at + 2 + (u8(data, at + 1) + 1) // 2 * 2
    if kind >> 5 == 3 and kind & 31:  # the older way to spell a name
        return SYMBOL, -(kind & 31), at + ((kind & 31) + 2) // 2 * 2
    if kind == KEY:
        return KEY, 0, at + 10
    if kind >> 5 != 1 or kind & 3 == 3:
        return _OTHER, kind << 8 | u8(data, at + 1), at + 2
    size = 1 << (kind & 3)
    first = at + min(size, 2)
    return kind & 0xFC, le_n(data, first, size) if first + size <= end else 0, first + size


@helper
def locate(
    data: Array, at: int, end: int, names: SpaceNames, packet: Record
) -> tuple[int, int, int]:
    """The path's class, its space and its address. A tag's class is SYMBOL_CLASS."""
    class_id, address, named_until, place, is_tag = NO_CLASS, 0, end, at, False
    while place < end:
        kind, number, following = _segment(data, place, end)
        is_tag |= kind == SYMBOL
        class_id = number if kind == CLASS else class_id
        if following == end and kind in (ELEMENT, ATTRIBUTE):
            address, named_until = min(number, 1 << 30), place
            is_tag = is_tag or (class_id == SYMBOL_CLASS and kind == ELEMENT)
        elif following == end:
            is_tag = is_tag or class_id == SYMBOL_CLASS
        place = following
    if place != end or at == end:
        return NO_CLASS, spaces.NO_SPACE, 0
    slot, space = spaces.look_up(names, digest_of(data, at, named_until, 2 + is_tag), packet.ts_ns)
    if space == spaces.NO_SPACE:
        _spell(data, at, named_until, is_tag, names.texts[slot])
        space = finish(names, slot, spaces.NAME if is_tag else spaces.ATTRIBUTE)
    return SYMBOL_CLASS if is_tag else class_id, space, address


@kernel
def _spell(data: Array, at: int, end: int, is_tag: bool, text: Array) -> None:
    """Such as `tag 'Tanks[2].Level` or `class 139 instance 1`, with its ending yet to come."""
    if is_tag:
        write_words(text, _TAG)
    start = text[0]
    while at < end:
        kind, number, following = _segment(data, at, end)
        if kind == SYMBOL:
            write_words(text, _DOT[: int(text[0] > start)])
            write(text, data, at + 1 + (number >= 0), at + 1 + (number >= 0) + abs(number))
        elif kind == ELEMENT:
            write_words(text, _OPEN)
            write_number(text, number)
            write_words(text, _CLOSE)
        elif kind != KEY and not (is_tag and kind == CLASS and number == SYMBOL_CLASS):
            write_words(text, _SPACE[: int(text[0] > start)])
            write_words(
                text, _CLASS if kind == CLASS else _INSTANCE if kind == INSTANCE else _SEGMENT
            )
            write_number(text, number)
        at = following
