"""The water: eight tanks, and the pumps and valves that the PLCs switch to keep them filled."""

from typing import NamedTuple

import numpy as np

CAPACITY = 4000  # of each tank, in the level sensors' units
LOW_MARK, HIGH_MARK, DRY_MARK = 1200, 3000, 400
FLOW_SCALE = 100  # a flow sensor's units in one level unit a second


class Transfer(NamedTuple):
    """Runs from when its target falls to the low mark until it reaches the high one."""

    actuators: tuple[str, ...]
    source: str | None  # None is the river
    target: str
    rate: float
    flow_sensor: str | None = None
    set_point: str | None = None  # replaces the high mark


TRANSFERS = (
    Transfer(("Pump_1",), None, "Tank_1", 34, set_point="Tank_1_high"),
    Transfer(("Pump_2",), None, "Tank_2", 30),
    Transfer(("Pump_3",), None, "Tank_3", 26),
    Transfer(("Valv_10", "Valv_11"), "Tank_1", "Tank_4", 19),
    Transfer(("Valv_12", "Valv_13"), "Tank_2", "Tank_4", 15),
    Transfer(("Valv_14", "Valv_15"), "Tank_3", "Tank_5", 13),
    Transfer(("Pump_4", "Valv_17"), "Tank_4", "Tank_5", 27),
    Transfer(("Valv_18", "Valv_20"), "Tank_5", "Tank_6", 38),
    Transfer(("Pump_5",), "Tank_6", "Tank_7", 42, "Flow_sensor_1", "Tank_7_high"),
    Transfer(("Pump_6",), "Tank_7", "Tank_8", 46, "Flow_sensor_2", "Tank_8_high"),
)
TANKS = tuple(f"Tank_{number}" for number in range(1, 9))
SET_POINTS = tuple(transfer.set_point for transfer in TRANSFERS if transfer.set_point)
_DEMAND = 18.0
_LEVEL_NOISE, _FLOW_NOISE = 2.0, 12.0


class Process:
    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self.levels = {tank: random.uniform(LOW_MARK, HIGH_MARK) for tank in TANKS}
        self.set_points = dict.fromkeys(SET_POINTS, HIGH_MARK)
        self._is_wanted = dict.fromkeys(TRANSFERS, False)
        self._is_starved = dict.fromkeys(TRANSFERS, False)
        self._demand = _DEMAND

    def step(self) -> dict[str, float]:
        """Run for one second. Returns what every instrument then shows."""
        noise = iter(self._random.normal(size=len(TANKS) + len(TRANSFERS) + 2).tolist())
        shown: dict[str, float] = dict(self.set_points)
        for transfer in TRANSFERS:
            is_running = self._control(transfer)
            shown |= dict.fromkeys(transfer.actuators, is_running)
            moved = self._move(transfer.source, transfer.target, transfer.rate * is_running)
            if transfer.flow_sensor:
                shown[transfer.flow_sensor] = moved and moved * FLOW_SCALE + _FLOW_NOISE * next(
                    noise
                )
        self._demand += (_DEMAND - self._demand) / 120 + 0.3 * next(noise)
        drawn = self._move("Tank_8", None, max(self._demand, 0))
        shown["Valv_22"] = self.levels["Tank_8"] > 0
        shown["Flow_sensor_4"] = drawn * FLOW_SCALE + _FLOW_NOISE * next(noise)
        return shown | {tank: self.levels[tank] + _LEVEL_NOISE * next(noise) for tank in TANKS}

    def _control(self, transfer: Transfer) -> bool:
        level = self.levels[transfer.target]
        high_mark = self.set_points.get(transfer.set_point or "", HIGH_MARK)
        self._is_wanted[transfer] = level < (high_mark if self._is_wanted[transfer] else LOW_MARK)
        if transfer.source:
            needed = 2 * DRY_MARK if self._is_starved[transfer] else DRY_MARK
            self._is_starved[transfer] = self.levels[transfer.source] < needed
        return self._is_wanted[transfer] and not self._is_starved[transfer]

    def _move(self, source: str | None, target: str | None, amount: float) -> float:
        if source:
            amount = min(amount, self.levels[source])
            self.levels[source] -= amount
        if target:
            self.levels[target] = min(self.levels[target] + amount, CAPACITY)
        return amount
