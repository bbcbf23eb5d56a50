"""A quick run of `fuzzing`, with bounds checking on: any stray read is an IndexError."""

import fuzzing
import numba
import numpy as np
import pytest
from support import plant

from stillwell.core.batches import Frames
from stillwell.core.counters import NAMES, Count
from stillwell.core.terms import APPS
from stillwell.sensor.pipeline import Sensor

pytestmark = pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="NUMBA_BOUNDSCHECK is off")

# What at least one mutant in 500 must give, or they have stopped reaching the deep parsers.
_OF_MESSAGES = "requests responses exceptions unpaired invalid_length"
REACHED = {
    "layers": "capture_undecodable capture_fragments modbus_requests values",
    "fragments": "capture_datagrams fault_fragments modbus_requests dnp3_requests",
    "dnp3 over udp": "dnp3_requests dnp3_responses dnp3_invalid_length values",
}
for app, group in zip(APPS[1:5], ("modbus", "dnp3", "cip", "s7comm"), strict=True):
    REACHED[f"{app} messages"] = " ".join(f"{group}_{name}" for name in _OF_MESSAGES.split())
    REACHED[f"{app} streams"] = f"{group}_requests tcp_gaps fault_conflict fault_out_of_step values"


@pytest.mark.parametrize("target", fuzzing.FRAME_TARGETS)
def test_frames(target):
    counts = fuzzing.FRAME_TARGETS[target](np.random.default_rng(1), 20_000)
    assert [
        name for name in REACHED[target].split() if counts[name] < counts["mutants"] / 500
    ] == []


@pytest.mark.parametrize("target", fuzzing.FILE_TARGETS)
def test_capture_files(target):
    counts = fuzzing.FILE_TARGETS[target](np.random.default_rng(1), 400)
    assert all(counts[name] for name in ("read", "cut", "damaged", "refused", "modbus_requests"))


@pytest.mark.parametrize("app", [0, *fuzzing.MESSAGES], ids=lambda app: APPS[app] or "layers")
def test_a_cut_at_every_byte(app):
    for frames in fuzzing.cuts(app) if app else fuzzing.cuts_of_layers():
        checked = fuzzing.Checked()
        checked.push(frames)
        assert checked.counts["values"] > 0


def test_the_whole_sensor(model):
    (data, records), random = plant(300), np.random.default_rng(3)
    noisy = np.where(random.random(len(data)) < 0.01, random.choice(fuzzing.EDGES, len(data)), data)
    sensor = Sensor(model)
    verdicts = list(sensor.run([Frames(noisy, records)]))
    assert sensor.counters[Count.PACKETS] == len(records)
    assert sensor.counters[NAMES.index("modbus_invalid_length")] > 0
    assert sum(len(batch.seconds) for batch in verdicts) == 300
