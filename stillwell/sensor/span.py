"""Watching a span port."""

import time
from typing import Protocol

from stillwell.core.batches import Delivery
from stillwell.core.terms import SECOND_NS
from stillwell.detectors import kinds, phrases
from stillwell.ingest.live import Mirror
from stillwell.sensor.post import Post
from stillwell.sensor.watch import Duty, Watch

SILENT_S = 300  # of one interface, where the baseline does not tell sooner


class Learner(Protocol):
    def take(self, delivery: Delivery, is_link_up: bool) -> Post | None:
        """Returns a post once it has made a model."""


class Span(Duty):
    def __init__(self, mirror: Mirror, watch: Watch, taker: Post | Learner) -> None:
        self._mirror, self._watch, self._taker = mirror, watch, taker
        self._down: set[str] = set()

    def step(self) -> None:
        self._take(self._mirror.read())
        self.lag_s = self._mirror.lag_s
        self._check_links()

    def reload(self) -> None:
        if isinstance(self._taker, Post):
            self._taker.reload()

    def finish(self) -> None:
        self._take(self._mirror.finish())

    def _take(self, delivery: Delivery) -> None:
        if isinstance(self._taker, Post):
            self._taker.take(delivery)
            self._taker.drain()
        else:
            self._taker = self._taker.take(delivery, not self._down) or self._taker
        self._watch.is_learning = not isinstance(self._taker, Post)

    def _check_links(self) -> None:
        """When all goes quiet, a baseline that expects polling says so, and once is enough."""
        interfaces, taker, now_ns = self._mirror.interfaces, self._taker, time.time_ns()
        down = {one.name for one in interfaces if not one.is_up}
        for name in sorted(down ^ self._down):
            self._watch.say(f"{name} is {'down' if name in down else 'up again'}.")
        self._down = down
        dead = [i for i in interfaces if not i.is_up or now_ns - i.heard_ns > SILENT_S * SECOND_NS]
        is_polled = isinstance(taker, Post) and taker.sensor.judge.known.baseline.quiet_after_s
        for one in () if is_polled and dead == interfaces else dead:
            state = f"has been silent for {phrases.duration(SILENT_S)}" if one.is_up else "is down"
            expected = "traffic; check the cable and the mirror port"
            self._watch.trouble(kinds.SOURCE_LOST, f"{one.name} {state}", expected, one.name)
