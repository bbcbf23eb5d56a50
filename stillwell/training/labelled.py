"""What the user's own labelled attacks teach the classifier and the CRF."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.events import Event
from stillwell.core.tables import Index
from stillwell.detectors import phrases
from stillwell.features.extractor import SETTLING_WINDOWS, Extractor
from stillwell.features.rows import CLASSES, NORMAL
from stillwell.features.windows import Windows
from stillwell.training.examples import Examples, departing_rows

MAX_EVENT_WINDOWS = 600  # of each event, from its start
MIN_EVENTS = 3
MAX_OWN_CLASSES = 10  # the rest share the last
# Words that show a label to mean one of the injected classes.
_SYNONYMS = {
    "scan": ("scan", "recon", "probe"),
    "flood": ("flood", "dos"),
    "man in the middle": ("mitm", "middle", "poison"),
    "rogue read": ("read", "sweep"),
    "rogue write": ("write", "command"),
}


class Lesson(NamedTuple):
    event: Event
    windows: Windows
    approach: Windows  # those just before it


def lessons_of(windows: Windows, events: list[Event], window_s: int) -> list[Lesson]:
    lessons = []
    for event in events:
        inside = np.flatnonzero(event.covers(windows.windows["second"], window_s))
        if len(inside):
            part = windows.between(inside[0], min(inside[-1] + 1, inside[0] + MAX_EVENT_WINDOWS))
            approach = windows.between(max(inside[0] - SETTLING_WINDOWS, 0), inside[0])
            approach.windows["fresh"][:1] = True
            lessons.append(Lesson(event, part, approach))
    return lessons


def labelled_examples(
    lessons: list[Lesson], extractor: Extractor
) -> tuple[list[Examples], list[str]]:
    """The rows of each event that depart from the baseline, and the names of all the classes.

    New housekeeping, such as an ARP request, goes on during attacks too. It counts as part of
    one only where it comes with most events of that kind.
    """
    names = [_class_of(one.event.label) for one in lessons]
    found = [departing_rows(extractor.extract(one.windows)) for one in lessons]
    events = Counter(names)
    chores = Counter(
        (name, row.tobytes()) for name, (_, rows) in zip(names, found, strict=True) for row in rows
    )
    examples, classes = [], list(CLASSES)
    for name, (telltale, housekeeping), (_, windows, _) in zip(names, found, lessons, strict=True):
        needed = max(MIN_EVENTS, events[name] / 2)
        is_typical = [chores[name, row.tobytes()] >= needed for row in housekeeping]
        rows = np.concatenate([telltale, housekeeping[np.array(is_typical, bool)]])
        if not len(rows):
            continue
        if name not in classes and len(classes) >= len(CLASSES) + MAX_OWN_CLASSES - 1:
            name = "another labelled attack"
        classes += [name] * (name not in classes)
        second = np.full(len(rows), windows.windows["second"][0])
        examples.append(Examples(rows, np.full(len(rows), classes.index(name)), second))
    return examples, classes


def _class_of(label: str) -> str:
    named = (name for name, words in _SYNONYMS.items() if any(word in label for word in words))
    return next(named, label[:40])


def merged(injected: Examples, labelled: list[Examples]) -> Examples:
    """What the user has labelled an attack overrules what was injected as harmless."""
    attacks = np.concatenate([injected.rows[:0], *(one.rows for one in labelled)])
    is_overruled = (injected.label == NORMAL) & Index(*attacks.T).has(*injected.rows.T)
    kept = (part[~is_overruled] for part in injected)
    return Examples(*map(np.concatenate, zip(kept, *labelled, strict=True)))


def culprits(event: Event, extractor: Extractor) -> Array:
    """Which devices an event's `device` names: by address, by group, or by one of their signals."""
    book, layout, wanted = extractor.known.book, extractor.layout, event.device.casefold()
    is_named = np.array(
        [
            wanted in (book.text(key["server"]).casefold(), phrases.device(book, key))
            for key in layout.devices
        ]
    )
    if wanted:
        is_named[layout.traits["owner"][np.strings.lower(layout.names) == wanted]] = True
    return is_named
