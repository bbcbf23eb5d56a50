"""Seeded mutations, with bounds checking on: any stray read is an IndexError."""

import numba
import numpy as np
import pytest
from support import decode, frames_of, plant
from test_files import FORMS
from test_packets import WRAPPED

from stillwell.core.batches import Frames
from stillwell.core.counters import NAMES, Count
from stillwell.core.errors import StillwellError
from stillwell.ingest.files import Captures
from stillwell.sensor.pipeline import Sensor

pytestmark = pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="NUMBA_BOUNDSCHECK is off")


def mutated(data, random, rate):
    noise = random.choice(
        np.array([0, 1, 255, *random.integers(256, size=13)], np.uint8), len(data)
    )
    return np.where(random.random(len(data)) < rate, noise, data)


@pytest.mark.parametrize("form", ["little-endian", "pcapng", "gzip"])
def test_capture_files(tmp_path, form):
    random, path, outcomes = np.random.default_rng(1), tmp_path / "mutant", set()
    for _ in range(400):
        path.write_bytes(mutated(np.frombuffer(FORMS[form], np.uint8), random, 0.02).tobytes())
        try:
            captures = Captures([path])
            for data, records in captures.read():
                assert (records["offset"] + records["captured"] <= len(data)).all()
            outcomes.add("damaged" if captures.damage else "read")
        except StillwellError:
            outcomes.add("refused")
    assert outcomes == {"read", "damaged", "refused"}


def test_headers_with_each_frame_in_an_array_of_its_own():
    random, wrapped = np.random.default_rng(2), list(WRAPPED.values())
    originals = [frames_of([packet], link=link) for link, packet in wrapped]

    def mutants():
        for number in range(20_000):
            data, records = originals[number % len(originals)]
            records = records.copy()
            records["captured"] -= random.integers(len(data)) * (number % 3 == 0)
            yield Frames(mutated(data[: records["captured"][0]], random, 0.04), records)

    counts = decode(mutants()).counts
    assert counts["packets"] == 20_000
    assert counts["capture"]["undecodable"] > 0


def test_the_whole_sensor(model):
    data, records = plant(300)
    sensor = Sensor(model)
    verdicts = list(sensor.run([Frames(mutated(data, np.random.default_rng(3), 0.01), records)]))
    assert sensor.counters[Count.PACKETS] == len(records)
    assert sensor.counters[NAMES.index("modbus_invalid_length")] > 0
    assert sum(len(batch.seconds) for batch in verdicts) == 300
