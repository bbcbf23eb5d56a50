"""Capture time made steady: it never runs backwards within a segment.

A stamp that is out of step is judged by the next one. If that returns to the old time, the stamp
was wild, and the frame takes its neighbours' time. If not, time really moved; a step back or a
very long step forward then starts a new segment.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from stillwell.core.batches import FRAME, NO_TIME, Array, Frames
from stillwell.core.counters import Count
from stillwell.core.jit import helper, kernel
from stillwell.core.state import Stateful
from stillwell.core.terms import SECOND_NS, TICK

SLACK_NS = 2 * SECOND_NS  # disorder that merging interfaces or queues can cause
DEFAULT_MAX_GAP_S = 3600
_UNSEEN, _END = -2, -3  # in place of the stamp that follows a batch


class Clock(Stateful):
    STATE = ("_now_ns",)

    def __init__(self, counters: Array, max_gap_s: int) -> None:
        self._counters = counters
        self._max_gap_ns = max_gap_s * SECOND_NS
        self._now_ns = np.full(1, NO_TIME, np.int64)
        self._held = Frames.of([])

    def push(self, frames: Frames) -> Iterator[Frames]:
        """Correct `frames` in place. The last is held back if it needs the next to judge it."""
        if not len(frames.records):
            return
        yield from self._release(int(frames.records["ts_ns"][0]))
        done = self._steady(frames, _UNSEEN)
        if done < len(frames.records):
            self._held = frames.take(slice(done, None))
        yield Frames(frames.data, frames.records[:done])

    def finish(self) -> Iterator[Frames]:
        return self._release(_END)

    def _release(self, following_ns: int) -> Iterator[Frames]:
        if len(self._held.records):
            held, self._held = self._held, Frames.of([])
            self._steady(held, following_ns)
            yield held

    def _steady(self, frames: Frames, following_ns: int) -> int:
        return _steady(frames.records, following_ns, self._now_ns, self._max_gap_ns, self._counters)

    def snapshot(self) -> dict[str, Array]:
        return super().snapshot() | {name: a.copy() for name, a in self._held._asdict().items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        super().restore(state)
        self._held = Frames(state["data"].copy(), state["records"].astype(FRAME))


@helper
def _is_wild(now_ns: int, ts_ns: int, next_ns: int, max_gap_ns: int) -> bool:
    if now_ns == NO_TIME:
        return next_ns >= 0 and not -SLACK_NS <= next_ns - ts_ns <= max_gap_ns
    if next_ns < 0:
        return not 0 <= ts_ns - now_ns <= max_gap_ns
    returns = -SLACK_NS <= next_ns - now_ns <= max_gap_ns
    return returns and (ts_ns < now_ns or next_ns < ts_ns - SLACK_NS)


@kernel
def _steady(records: Array, following_ns: int, now: Array, max_gap_ns: int, counters: Array) -> int:
    """Returns how many frames it could judge."""
    for number in range(len(records)):
        frame, now_ns = records[number], now[0]
        ts_ns = max(now_ns, 0) if frame.ts_ns < 0 else frame.ts_ns
        if frame.link != TICK and (now_ns == NO_TIME or abs(ts_ns - now_ns) > SLACK_NS):
            next_ns = records[number + 1].ts_ns if number + 1 < len(records) else following_ns
            if next_ns == _UNSEEN:
                return number
            if _is_wild(now_ns, ts_ns, next_ns, max_gap_ns):
                counters[Count.TIME_WILD] += 1
                ts_ns = next_ns if now_ns == NO_TIME else now_ns
        is_first = now_ns == NO_TIME or (frame.link == TICK and frame.fresh != 0)
        frame.fresh = is_first or not -SLACK_NS <= ts_ns - now_ns <= max_gap_ns
        counters[Count.TIME_SEGMENTS] += frame.fresh
        frame.ts_ns = now[0] = ts_ns if frame.fresh else max(ts_ns, now_ns)
    return len(records)
