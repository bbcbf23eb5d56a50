"""Several sites' device states, lined up by window."""

import time
from collections.abc import Mapping, Sequence

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.state import Stateful
from stillwell.features.cells import WINDOW
from stillwell.features.windows import Windows
from stillwell.sensor.states import States, site_of

MAX_WAITING = 1 << 23  # readings; past it, the oldest windows go on without their late sites
_NEVER = -2


class Lineup(Stateful):
    """A window goes on once every site has passed it, or it has waited `wait_s` for them."""

    def __init__(self, signals: Sequence[str], wait_s: float, max_gap_s: int) -> None:
        self._signals, self._wait_s, self._max_gap_s = list(signals), wait_s, max_gap_s
        self._column = {name: number for number, name in enumerate(signals)}
        self._reached = dict.fromkeys(map(site_of, signals), _NEVER)
        self._rows: dict[int, tuple[Array, float]] = {}  # by second, with when each began to wait
        self.released_s = _NEVER

    @property
    def is_full(self) -> bool:
        return len(self._rows) > self._most_rows

    @property
    def _most_rows(self) -> int:
        return MAX_WAITING // max(len(self._signals), 32)

    def add(self, states: States) -> bool:
        """False if it has no signal that is known."""
        own = [at for at, name in enumerate(states.signals) if name in self._column]
        columns = [self._column[states.signals[at]] for at in own]
        if not own:
            return False
        if states.start_s < self.released_s - self._max_gap_s:  # its clock was set back
            self.released_s = _NEVER
        for second, values in enumerate(states.values[:, own], states.start_s):
            if second > self.released_s:
                blank = np.full(len(self._signals), np.nan), time.monotonic()
                self._rows.setdefault(second, blank)[0][columns] = values
        self._reached[states.site] = states.start_s + len(states.values) - 1
        return True

    def release(self, is_caught_up: bool) -> Windows | None:
        """Nobody is late while there are messages yet to read."""
        seconds, overdue = sorted(self._rows), time.monotonic() - self._wait_s
        limits = [min(self._reached.values()), *seconds[: -self._most_rows][-1:]]
        limits += [s for s in seconds if self._rows[s][1] <= overdue] if is_caught_up else []
        limit = max(limits)
        if not (seconds := [second for second in seconds if second <= limit]):
            return None
        windows = np.zeros(len(seconds), WINDOW)
        windows["second"], windows["packets"] = seconds, 1
        windows["fresh"], self.released_s = np.diff([self.released_s, *seconds]) != 1, seconds[-1]
        values = np.array([self._rows.pop(second)[0] for second in seconds])
        return Windows.of_table(windows, np.repeat(values[..., None], 3, axis=2))

    def late_sites(self) -> list[str]:
        return [site for site, s in self._reached.items() if s < self.released_s - self._wait_s]

    def snapshot(self) -> dict[str, Array]:
        rows = [row for row, _ in self._rows.values()]
        return {
            "signals": np.array(self._signals),
            "seconds": np.array(list(self._rows), np.int64),
            "rows": np.reshape(rows, (len(rows), len(self._signals))),
            "sites": np.array(list(self._reached)),
            "reached": np.array([*self._reached.values(), self.released_s]),
        }

    def restore(self, state: Mapping[str, Array]) -> None:
        """It may be of a model with other signals."""
        *reached, self.released_s = state["reached"].tolist()
        saved = dict(zip(state["sites"].tolist(), reached, strict=True))
        self._reached = {site: saved.get(site, _NEVER) for site in self._reached}
        column = {name: number for number, name in enumerate(state["signals"].tolist())}
        rows = np.pad(state["rows"], ((0, 0), (0, 1)), constant_values=np.nan)
        rows = rows[:, [column.get(name, -1) for name in self._signals]]
        waiting = zip(state["seconds"].tolist(), rows, strict=True)
        self._rows = {second: (row, time.monotonic()) for second, row in waiting}
