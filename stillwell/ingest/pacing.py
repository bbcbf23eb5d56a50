"""A recording played out at the pace at which it was captured, or a multiple of that."""

import time
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from stillwell.core.batches import Delivery, Frames
from stillwell.core.counters import new_counters
from stillwell.core.terms import SECOND_NS
from stillwell.ingest.clock import Clock
from stillwell.ingest.live import PAUSE_S


def steadied(source: Iterable[Frames], max_gap_s: int) -> Iterator[Frames]:
    clock = Clock(new_counters(), max_gap_s)
    for frames in source:
        yield from clock.push(frames)
    yield from clock.finish()


def paced(steady: Iterable[Frames], speed: float) -> Iterator[Delivery]:
    """Silence gets ticks, as it would live. A break between segments takes no time."""
    step_ns, step, due = max(int(PAUSE_S * speed * SECOND_NS), 1), 0, 0.0
    for data, records in steady:
        steps = records["ts_ns"] // step_ns
        starts = np.flatnonzero(np.diff(steps, prepend=-1) | records["fresh"])
        for start, end in pairwise([*starts, len(records)]):
            if records["fresh"][start]:
                step, due = int(steps[start]), time.monotonic()
            while step < steps[start]:
                step, due = step + 1, due + PAUSE_S
                time.sleep(max(due - time.monotonic(), 0))
                if step < steps[start]:
                    yield Delivery([Frames.tick(step * step_ns)])
            yield Delivery([Frames(data, records[start:end])])
