"""How far each device's values are from what other signals predict, for the CRF to weigh."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, record
from stillwell.core.jit import kernel
from stillwell.core.model import Model
from stillwell.detectors.strain import UNREST, Units, tempered
from stillwell.features.layout import Layout
from stillwell.features.predictor import Predictors

ACCUSED, ACCUSING = 0, 1  # an expert predicts one of the device's signals, or draws on one
_GAIN = 4  # an error of one unit is already a large one
_ROLE = record(i8="role device row", f8="unit")


class Witnesses(NamedTuple):
    roles: Array
    devices: int

    @classmethod
    def of(cls, model: Model, chosen: Array) -> "Witnesses":
        predictors, layout, units = (
            model.part(Predictors),
            model.part(Layout),
            model.part(Units).usual,
        )
        owners, roles = layout.traits["owner"].tolist(), []
        for row, expert in enumerate(chosen):
            inputs = {owners[one] for one in predictors.inputs(expert) if one < len(owners)}
            roles.append(
                (ACCUSED, owners[predictors.experts["signal"][expert]], row, units[expert, UNREST])
            )
            roles += [(ACCUSING, device, row, units[expert, UNREST]) for device in sorted(inputs)]
        return cls(np.array(roles, _ROLE), len(layout.devices))

    def tension(self, z: Array) -> Array:
        """`[role, device, window]`: the log of 1 plus the experts' mean square, in units."""
        total, count = np.zeros((2, 2, self.devices, z.shape[1]), np.float32)
        _add(self.roles, z, total, count)
        return np.log1p(_GAIN * total / np.maximum(count, 1))

    def worst(self, device: int, z: Array) -> int:
        """The expert on one of a device's signals that is furthest out, in one window."""
        roles = self.roles[(self.roles["role"] == ACCUSED) & (self.roles["device"] == device)]
        return int(roles["row"][np.nanargmax(np.arcsinh(abs(z[roles["row"]])) / roles["unit"])])


@kernel
def _add(roles: Array, z: Array, total: Array, count: Array) -> None:
    for entry in roles:
        for window in range(z.shape[1]):
            if not np.isnan(z[entry.row, window]):
                total[entry.role, entry.device, window] += (
                    tempered(z[entry.row, window]) / entry.unit
                ) ** 2
                count[entry.role, entry.device, window] += 1
