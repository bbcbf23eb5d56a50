"""The water: eight tanks, and the pumps and valves that the PLCs switch to keep them filled."""

import math
from typing import NamedTuple

import numpy as np

from stillwell.core.terms import DAY_S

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
FILTER_PUMP, WASH_SOURCE = "Pump_5", "Tank_7"
WASH_RATE = 800  # in a flow sensor's units
_CLEAN_FILTER, _CLOGGED_FILTER, _CLOGGING = 200.0, 900.0, 0.005  # its pressure drop
_WASH_S = 120
_DEMAND, _DAILY_SWING = 18.0, 0.3
_LEVEL_NOISE, _FLOW_NOISE = 2.0, 12.0


class Process:
    """With `is_daily`, demand follows the clock and the filter clogs until it is backwashed."""

    def __init__(self, random: np.random.Generator, start_s: int, is_daily: bool) -> None:
        self._second, self._is_daily = start_s, is_daily
        self.leaks: dict[str, float] = {}  # level units a second, by tank
        self.broken: set[str] = set()  # pumps that move nothing, whatever they are told
        self.is_washing = False
        self._filter = random.uniform(_CLEAN_FILTER, _CLOGGED_FILTER if is_daily else _CLEAN_FILTER)
        self._random = random
        self.levels = {tank: random.uniform(LOW_MARK, HIGH_MARK) for tank in TANKS}
        self.set_points = dict.fromkeys(SET_POINTS, HIGH_MARK) | {"Wash_rate": 0}
        self._is_wanted = dict.fromkeys(TRANSFERS, False)
        self._is_starved = dict.fromkeys(TRANSFERS, False)
        self._demand = _DEMAND

    def step(self) -> dict[str, float]:
        """Run for one second. Returns what every instrument then shows."""
        noise = iter(self._random.normal(size=len(TANKS) + len(TRANSFERS) + 3).tolist())
        shown: dict[str, float] = dict(self.set_points)
        for transfer in TRANSFERS:
            is_running = self._control(transfer)
            shown |= dict.fromkeys(transfer.actuators, is_running)
            is_moving = is_running and transfer.actuators[0] not in self.broken
            moved = self._move(transfer.source, transfer.target, transfer.rate * is_moving)
            self._filter += (
                _CLOGGING * moved * (self._is_daily and FILTER_PUMP in transfer.actuators)
            )
            if transfer.flow_sensor:
                shown[transfer.flow_sensor] = moved and moved * FLOW_SCALE + _FLOW_NOISE * next(
                    noise
                )
        for tank, rate in self.leaks.items():
            self._move(tank, None, rate)
        self._backwash()
        shown |= {
            "Backwash": self.is_washing,
            "Filter_drop": self._filter + _LEVEL_NOISE * next(noise),
        }
        self._second += 1
        swing = self._is_daily * _DAILY_SWING * math.cos(2 * math.pi * self._second / DAY_S)
        self._demand += (_DEMAND * (1 - swing) - self._demand) / 120 + 0.3 * next(noise)
        drawn = self._move("Tank_8", None, max(self._demand, 0))
        shown["Valv_22"] = self.levels["Tank_8"] > 0
        shown["Flow_sensor_4"] = drawn * FLOW_SCALE + _FLOW_NOISE * next(noise)
        return shown | {tank: self.levels[tank] + _LEVEL_NOISE * next(noise) for tank in TANKS}

    def _backwash(self) -> None:
        """The PLC asks for a wash, and the HMI's sequence answers by setting `Wash_rate`."""
        self._move(WASH_SOURCE, None, self.set_points["Wash_rate"] / FLOW_SCALE)
        if self.is_washing and self.set_points["Wash_rate"]:
            self._filter -= (_CLOGGED_FILTER - _CLEAN_FILTER) / _WASH_S
        self.is_washing = self._filter > (_CLEAN_FILTER if self.is_washing else _CLOGGED_FILTER)

    def _control(self, transfer: Transfer) -> bool:
        level = self.levels[transfer.target]
        high_mark = self.set_points.get(transfer.set_point or "", HIGH_MARK)
        self._is_wanted[transfer] = level < (high_mark if self._is_wanted[transfer] else LOW_MARK)
        if transfer.source:
            needed = 2 * DRY_MARK if self._is_starved[transfer] else DRY_MARK
            self._is_starved[transfer] = self.levels[transfer.source] < needed
        is_held = self.is_washing and FILTER_PUMP in transfer.actuators
        return self._is_wanted[transfer] and not self._is_starved[transfer] and not is_held

    def _move(self, source: str | None, target: str | None, amount: float) -> float:
        if source:
            amount = min(amount, self.levels[source])
            self.levels[source] -= amount
        if target:
            self.levels[target] = min(self.levels[target] + amount, CAPACITY)
        return amount
