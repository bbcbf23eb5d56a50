"""Habits of single signals: how long states last, what obeys writes, and what is noisy."""

from collections.abc import Iterable

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.terms import ANALOGUE, DAY_S, IGNORED, STATE
from stillwell.detectors.dwell import BLIP, CONSTANT, SPELL, Runs, Spells
from stillwell.detectors.readback import MAX_LAG, Commanded, Orders
from stillwell.detectors.replay import Noisy, Repeats
from stillwell.features.extractor import Course
from stillwell.features.layout import Layout
from stillwell.training.strips import Strip

MIN_SPELLS = 8
DOUBT = 32  # spells: with only this many, their spread is taken to be twice what they showed
MIN_WIDTH, REGULAR_WIDTH = 0.1, 0.2  # of a spell's length, on a log scale
CONSTANT_DAYS = 3  # less cannot show that first changes come under once a day
MIN_WRITES = 5
REPLAY_NATS, MIN_NOISE_NATS, MIN_NOISY_READINGS = 64, 1.25, 100


def fit_habits(strips: Iterable[Strip]) -> tuple[Spells, Commanded, Noisy]:
    found = [(_spells(*strip), _commanded(*strip), _noisy(*strip)) for strip in strips]
    spells, commanded, noisy = (
        map(np.concatenate, zip(*parts, strict=True)) for parts in zip(*found, strict=True)
    )
    return Spells(*spells), Commanded(*commanded), Noisy(*noisy)


def _spells(first: int, layout: Layout, course: Course) -> Spells:
    states = np.flatnonzero(layout.traits["kind"] == STATE)
    spells, constants = [], []
    is_long = len(course.windows) * layout.window_s >= CONSTANT_DAYS * DAY_S
    for signal, values, lengths, is_over in zip(
        first + states, *Runs(states).of(course), strict=True
    ):
        levels = np.unique(values[~np.isnan(values)])
        if len(levels) == 1 and is_long:
            constants.append((signal, levels[0], 0.01 * abs(levels[0]) * (levels[0] % 1 != 0)))
        for level in levels if len(levels) == 2 else ():
            whole = lengths[is_over & (values == level) & (lengths > BLIP)]
            if len(whole) >= MIN_SPELLS:
                spread = max(np.log(whole).std(), MIN_WIDTH)
                width, shortest = (
                    spread * (1 + DOUBT / len(whole)),
                    whole.min() * (spread < REGULAR_WIDTH),
                )
                spells.append((signal, level, shortest, lengths[values == level].max(), width))
    return Spells(np.array(spells, SPELL), np.array(constants, CONSTANT))


def _commanded(first: int, layout: Layout, course: Course) -> Commanded:
    traits, readings = layout.traits, course.readings
    writes = np.count_nonzero(~np.isnan(readings.written), axis=0)
    signals = np.flatnonzero(
        (writes > 0) & (traits["kind"] != IGNORED) & ~np.isnan(readings.last).all(axis=0)
    )
    obeys, holds = (
        Orders(Commanded(signals, np.full(len(signals), strict))).of(course)["disputes"].max(axis=0)
        <= MAX_LAG
        for strict in (False, True)
    )
    # A command that the device clears by itself is never read back at all.
    is_shown = [
        np.isin(readings.written[:, signal], readings.last[:, signal]).sum() >= 0.8 * writes[signal]
        for signal in signals
    ]
    obeys &= np.array(is_shown, bool)
    return Commanded(first + signals[obeys], (holds & (writes[signals] >= MIN_WRITES))[obeys])


def _noisy(first: int, layout: Layout, course: Course) -> Noisy:
    traits = layout.traits
    signals = np.flatnonzero(traits["kind"] == ANALOGUE)
    found = [_noise(course.readings.last[:, s], traits["resolution"][s]) for s in signals]
    nats, blurs = np.reshape(found, (-1, 2)).T
    is_noisy = nats >= MIN_NOISE_NATS
    lengths = np.ceil(REPLAY_NATS / np.minimum(nats[is_noisy], REPLAY_NATS / 8)).astype(np.int64)
    noisy = Noisy(signals[is_noisy], lengths, blurs[is_noisy])
    is_fresh = ~Repeats(noisy).of(course)[0].any(axis=0)
    return Noisy(*(part[is_fresh] for part in noisy._replace(signals=first + noisy.signals)))


def _noise(values: Array, resolution: float) -> tuple[float, float]:
    """How surprising it is for two steps on end to be alike, and how alike that is."""
    steps = np.diff(values[~np.isnan(values)])
    bends = np.diff(steps[steps != 0])
    # Noise bends back and forth. A smooth curve, such as a schedule, may well repeat.
    if len(bends) < MIN_NOISY_READINGS or np.mean(np.sign(bends[1:] * bends[:-1])) > -0.15:
        return 0, 0
    alike = max(resolution, np.median(abs(bends)) / 16)
    shares = np.unique(np.rint(bends / alike), return_counts=True)[1] / len(bends)
    return -np.log(shares @ shares) - np.log(6) / 2, alike  # differencing twice widens noise so
