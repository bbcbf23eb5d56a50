"""Address spaces as 64-bit ids: a few that protocols share, and any number that the wire names.

A named space, such as `DB5 real` or `tag 'Level'`, is a digest of its text, whatever the letter
case. Its lowest bits give its form, which the end of that text decides.
"""

import re
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import helper, kernel
from stillwell.core.tables import Cache, claim, mix

SPACES = (
    *("", "coil", "discrete input", "holding register", "input register"),
    *("binary input", "binary output", "double-bit input", "counter", "frozen counter"),
    *("analogue input", "frozen analogue input", "analogue output", "deadband"),
)
NO_SPACE, COIL, DISCRETE_INPUT, HOLDING_REGISTER, INPUT_REGISTER = range(5)
# These are reported by exception: each point keeps its value until the next report.
BINARY_INPUT, BINARY_OUTPUT, DOUBLE_BIT_INPUT, COUNTER_POINT, FROZEN_COUNTER = range(5, 10)
ANALOGUE_INPUT, FROZEN_ANALOGUE_INPUT, ANALOGUE_OUTPUT, DEADBAND = range(10, 14)

# A NAME's addresses are those of an array. From a BYTE to a REAL, an address counts bytes.
FORMS = ("'", " number", " attribute", " bit", " byte", " word", " int", " dword", " dint", " real")
NAME, NUMBER, ATTRIBUTE, BIT, BYTE, WORD, INT, DWORD, DINT, REAL = range(len(FORMS))
_STRIDES = np.array([1, 1, 1, 1, 1, 2, 2, 4, 4, 4, 1, 1, 1, 1, 1, 1])
_ENDINGS = np.array([np.frombuffer(end.encode().ljust(16, b"\0"), np.uint8) for end in FORMS])
_IS_NAMED, _FORM = 1 << 62, 15

SLOTS, MAX_TEXT = 1 << 16, 127
_ROOM = MAX_TEXT - 24  # the rest is for a digest of what did not fit, and for the ending


@helper
def stride_of(space: int) -> int:
    """How many addresses one value takes."""
    return int(_STRIDES[space & _FORM]) if space >= _IS_NAMED else 1


def strides(space: Array) -> Array:
    return np.where(space >= _IS_NAMED, _STRIDES[space & _FORM], 1)


def form_of(space: Array | int) -> Array:
    return np.where(np.greater_equal(space, _IS_NAMED), np.bitwise_and(space, _FORM), -1)


def is_bit(space: Array | int) -> Array:
    return np.isin(space, (COIL, DISCRETE_INPUT, BINARY_INPUT, BINARY_OUTPUT)) | (
        form_of(space) == BIT
    )


def is_raw_word(space: Array | int) -> Array:
    """Sixteen bits with no type on the wire: they may be signed, or half of a pair."""
    return np.isin(space, (HOLDING_REGISTER, INPUT_REGISTER)) | (form_of(space) == WORD)


def is_held(space: Array) -> Array:
    return (space >= BINARY_INPUT) & (space <= ANALOGUE_OUTPUT)


@helper
def _digest(text: Array, form: int) -> int:
    digest = len(text)
    for letter in text:
        digest = mix(digest, np.int64(letter) + 32 * (65 <= letter <= 90))
    return _IS_NAMED | (digest & (_IS_NAMED - 1) & ~_FORM) | form


@kernel
def _id_of(text: Array, form: int) -> int:
    return _digest(text, form)


def space_id(text: str) -> int:
    """Raises ValueError for what names no space."""
    if text.lower() in SPACES:
        return SPACES.index(text.lower())
    if re.fullmatch("#[4-7][0-9a-f]{15}", text):
        return int(text[1:], 16)
    for form, ending in enumerate(FORMS):
        if text.lower().endswith(ending) and text.isascii():
            return _id_of(np.frombuffer(bytearray(text.encode()), np.uint8), form)
    raise ValueError(
        f"expected such as `DB5 real` or `tag 'Level'`, or one of: {', '.join(SPACES[1:])}"
    )


class SpaceNames(NamedTuple):
    """The texts of the named spaces seen most recently, by a digest of their bytes on the wire."""

    cache: Cache
    ids: Array
    texts: Array  # each one's length, and then its letters

    @classmethod
    def empty(cls) -> "SpaceNames":
        return cls(
            Cache.empty(SLOTS), np.zeros(SLOTS, np.int64), np.zeros((SLOTS, MAX_TEXT + 1), np.uint8)
        )

    def text(self, space: int) -> str:
        """One that has been forgotten goes by its id, which `space_id` takes too."""
        if space < len(SPACES):
            return SPACES[space]
        for text in self.texts[self.ids == space]:
            return text[1 : 1 + text[0]].tobytes().decode()
        return f"#{space:x}"


@helper
def look_up(names: SpaceNames, digest: int, stamp: int) -> tuple[int, int]:
    """A slot and its space. If that is NO_SPACE, write the slot's text and then `finish` it."""
    slot, is_new = claim(names.cache, digest, stamp)
    if is_new:
        names.ids[slot], names.texts[slot, 0] = NO_SPACE, 0
    return slot, names.ids[slot]


@helper
def _length(text: Array) -> int:
    return np.int64(text[0])  # type: ignore[return-value]


@helper
def _append(text: Array, letter: int) -> None:
    text[0] += 1
    text[text[0]] = letter


@kernel
def write(text: Array, source: Array, at: int, end: int) -> None:
    """Whatever is not plain ASCII, or would end a quotation, becomes a question mark."""
    for place in range(at, min(end, at + _ROOM - _length(text))):
        _append(text, source[place] if 32 <= source[place] < 127 and source[place] != 39 else 63)


@kernel
def write_words(text: Array, words: Array) -> None:
    for letter in words:
        if letter and text[0] < _ROOM:
            _append(text, letter)


@kernel
def write_number(text: Array, number: int) -> None:
    power = 1
    while number // power >= 10:
        power *= 10
    while power and text[0] < _ROOM:
        _append(text, 48 + number // power % 10)
        power //= 10


@kernel
def finish(names: SpaceNames, slot: int, form: int) -> int:
    text = names.texts[slot]
    if text[0] == _ROOM:
        _append(text, 126)
        for shift in range(8, 48, 4):
            _append(text, 97 + (names.cache.tags[slot] >> shift & 15))
    for letter in _ENDINGS[form]:
        if letter:
            _append(text, letter)
    names.ids[slot] = _digest(text[1 : 1 + _length(text)], form)
    return int(names.ids[slot])


def letters(text: str) -> Array:
    """A constant for `write_words`."""
    return np.frombuffer(text.encode(), np.uint8)
