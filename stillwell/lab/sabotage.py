"""Attacks on the simulated plant that add no host, conversation or function, and its breakdowns."""

from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

from stillwell.lab.process import Process

REPLAY_LAG_S = 600
PATIENCE_S = 600  # an act that cannot start within this time is dropped


class Sabotage(NamedTuple):
    """`amount` is in the point's units: an offset, a whole drift, a rate or a set point."""

    kind: Literal[
        "forged value",
        "forged state",
        "frozen value",
        "replayed values",
        "drift",
        "leak",
        "stuck pump",
        "trusted write",
    ]
    point: str
    start_s: int  # into the run
    duration_s: int
    amount: float = 0


class Saboteur:
    """Carries out a script on a process, one act at a time. `orders` are for the HMI to write."""

    def __init__(self, script: Sequence[Sabotage], process: Process) -> None:
        self._due, self._process = deque(sorted(script, key=lambda act: act.start_s)), process
        self._act: Sabotage | None = None
        self._past = deque[dict[str, float]](maxlen=REPLAY_LAG_S)
        self._before = 0.0
        self.done: list[Sabotage] = []
        self.orders: dict[str, int] = {}

    def step(self, second: int) -> dict[str, float]:
        """Run the process for a second. Returns what the PLCs then report."""
        self.orders = {}
        if self._act and second >= self._act.start_s + self._act.duration_s:
            self._end(self._act)
        while self._due and second > self._due[0].start_s + PATIENCE_S:
            self._due.popleft()
        is_due = not self._act and self._due and self._due[0].start_s <= second
        if is_due and self._is_ripe(self._due[0]):
            self._begin(self._due.popleft()._replace(start_s=second))
        true = self._process.step()
        self._past.append(true)
        return true | {self._act.point: self._reported(self._act, second)} if self._act else true

    def _is_ripe(self, act: Sabotage) -> bool:
        """A pump's failure starts to matter when the pump is needed."""
        if act.kind == "stuck pump":
            return bool(self._past and self._past[-1][act.point])
        return bool(self._past) and not (act.kind == "trusted write" and self._process.is_washing)

    def _begin(self, act: Sabotage) -> None:
        self._act, self._before = act, self._past[-1][act.point]
        self.done.append(act)
        if act.kind == "leak":
            self._process.leaks[act.point] = act.amount
        elif act.kind == "stuck pump":
            self._process.broken.add(act.point)
        elif act.kind == "trusted write":
            self.orders[act.point] = int(act.amount)

    def _end(self, act: Sabotage) -> None:
        self._act = None
        self._process.leaks.clear()
        self._process.broken.clear()
        if act.kind == "trusted write" and not self._process.is_washing:
            self.orders[act.point] = int(self._before)

    def _reported(self, act: Sabotage, second: int) -> float:
        true = self._past[-1][act.point]
        return {
            "forged value": true + act.amount,
            "forged state": 1 - true,
            "frozen value": self._before,
            "replayed values": self._past[0][act.point],
            "drift": true + act.amount * (second + 1 - act.start_s) / act.duration_s,
        }.get(act.kind, true)
