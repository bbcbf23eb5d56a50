"""How far each device's values are from what other signals predict, for the CRF to weigh."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, record
from stillwell.core.jit import kernel
from stillwell.detectors.strain import tempered
from stillwell.features.layout import Layout
from stillwell.features.predictor import Predictors

ACCUSED, ACCUSING = 0, 1  # an expert predicts one of the device's signals, or draws on one
_ROLE = record(i8="role device row")


class Witnesses(NamedTuple):
    roles: Array
    devices: int

    @classmethod
    def of(cls, predictors: Predictors, chosen: Array, layout: Layout) -> "Witnesses":
        owners, roles = layout.traits["owner"].tolist(), []
        for row, expert in enumerate(chosen):
            inputs = {owners[one] for one in predictors.inputs(expert) if one < len(owners)}
            roles.append((ACCUSED, owners[predictors.experts["signal"][expert]], row))
            roles += [(ACCUSING, device, row) for device in sorted(inputs)]
        return cls(np.array(roles, _ROLE), len(layout.devices))

    def tension(self, z: Array) -> Array:
        """`[role, device, window]`: the log of 1 plus the experts' mean squared error."""
        total, count = np.zeros((2, 2, self.devices, z.shape[1]), np.float32)
        _add(self.roles, z, total, count)
        return np.log1p(total / np.maximum(count, 1))

    def worst(self, device: int, z: Array) -> int:
        """The expert on one of a device's signals that is furthest out, in one window."""
        rows = self.roles["row"][(self.roles["role"] == ACCUSED) & (self.roles["device"] == device)]
        return int(rows[np.nanargmax(abs(z[rows]))])


@kernel
def _add(roles: Array, z: Array, total: Array, count: Array) -> None:
    for entry in roles:
        for window in range(z.shape[1]):
            if not np.isnan(z[entry.row, window]):
                total[entry.role, entry.device, window] += tempered(z[entry.row, window]) ** 2
                count[entry.role, entry.device, window] += 1
