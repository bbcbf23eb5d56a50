"""Reads and writes in whichever protocol a plant speaks. Each is named by its Modbus function."""

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.terms import DNP3, ENIP, MODBUS, S7COMM
from stillwell.ingest.protocols import dnp3_link, enip, modbus, s7comm
from stillwell.lab import dnp3 as lab_dnp3
from stillwell.lab import enip as lab_enip
from stillwell.lab import modbus as lab_modbus
from stillwell.lab import s7comm as lab_s7comm
from stillwell.lab.wire import Exchange, Numbers, Payloads

PORTS = {MODBUS: modbus.PORT, DNP3: dnp3_link.PORT, ENIP: enip.PORT, S7COMM: s7comm.PORT}
_BUILDERS = {DNP3: lab_dnp3, ENIP: lab_enip, S7COMM: lab_s7comm}
_MOST_VALUES = 40  # so that a reply fits in one DNP3 frame


def reads(
    app: int, ids: Array, unit: int, function: Numbers, address: Numbers, values: Array
) -> Exchange:
    if app == MODBUS:
        return lab_modbus.reads(ids, unit, function, address, values)
    bits = _BUILDERS[app].reads(ids, unit, True, address, values[:, :1] & 1)
    words = _BUILDERS[app].reads(ids, unit, False, address, values[:, :_MOST_VALUES])
    is_bit = np.broadcast_to(function < modbus.READ_HOLDING, len(ids))
    return _either(is_bit, bits[0], words[0]), _either(is_bit, bits[1], words[1])


def writes(
    app: int, ids: Array, unit: int, function: int, address: Numbers, value: Numbers
) -> Exchange:
    if app == MODBUS:
        return lab_modbus.writes(ids, unit, function, address, value)
    is_bit = function in (modbus.WRITE_COIL, modbus.WRITE_COILS)
    exchange: Exchange = _BUILDERS[app].writes(
        ids, unit, is_bit, address, np.minimum(value, 1) if is_bit else value
    )
    return exchange


def _either(is_first: Array, first: Payloads, second: Payloads) -> Payloads:
    width = max(first.octets.shape[1], second.octets.shape[1])
    one, other = (
        np.pad(p.octets, ((0, 0), (0, width - p.octets.shape[1]))) for p in (first, second)
    )
    lengths = np.where(is_first, first.lengths, second.lengths)
    return Payloads(np.where(is_first[:, None], one, other), lengths)
