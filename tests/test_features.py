from collections import Counter

import numpy as np
import pytest
from support import T0, Talk, decode, frames_of, plant, split

from stillwell.core.batches import Frames
from stillwell.core.counters import Count
from stillwell.core.tables import Index
from stillwell.core.terms import SECOND_NS, SYN, WRITE
from stillwell.features.cells import MAX_CELLS
from stillwell.features.signals import Reader
from stillwell.features.symbols import Codebook, Symbols
from stillwell.features.windows import Windower, Windows
from stillwell.ingest.decoder import Decoder
from stillwell.lab import modbus, wire
from stillwell.lab.plant import HMI, PLCS
from stillwell.training.survey import survey_signals


def windows_of(batches, **options):
    decoder = Decoder()
    batches = list(Windower(decoder.counters, **options).run(decoder.run(batches)))
    return Windows.join(batches), decoder.counters


def test_index_agrees_with_a_dictionary():
    keys = np.random.default_rng(0).integers(-3, 4, (500, 3)) << 61
    index, first = Index(*keys[:200].T), {}
    for row, key in enumerate(map(tuple, keys[:200])):
        first.setdefault(key, row)
    assert index.first.tolist() == list(first.values())
    assert index.find(*keys.T).tolist() == [first.get(tuple(key), -1) for key in keys]


@pytest.mark.parametrize("max_windows", [1, 7, 4096])
def test_rows_agree_with_counting_packets_one_by_one(max_windows):
    names = ["src", "dst", "port", "flags", "size", "function"]
    packets = decode([plant(30)]).packets
    slow = Counter(
        zip((packets["ts_ns"] // SECOND_NS).tolist(), packets[names].tolist(), strict=True)
    )
    windows, _ = windows_of(split(plant(30), 500), max_windows=max_windows)
    keys, cells = windows.rows
    seconds = windows.windows["second"][cells["window"]].tolist()
    fast = zip(seconds, keys[cells["key"]][names].tolist(), strict=True)
    assert dict(zip(fast, cells["count"].tolist(), strict=True)) == slow


def test_silence_makes_empty_windows_and_a_jump_makes_none():
    frame = bytes(Talk().packets[0])
    pairs = [(T0 + second * SECOND_NS, frame) for second in (0, 3, 10**6, 10**6 + 1)]
    windows = windows_of([Frames.of(pairs)])[0].windows
    assert (windows["second"] - T0 // SECOND_NS).tolist() == [0, 1, 2, 3, 10**6, 10**6 + 1]
    assert windows["packets"].tolist() == [1, 0, 0, 1, 1, 1]
    assert windows["fresh"].tolist() == [1, 0, 0, 0, 1, 0]
    assert windows["partial"].tolist() == [1, 0, 0, 1, 1, 1]


def test_a_tick_closes_windows():
    decoder = Decoder()
    windower = Windower(decoder.counters)
    for frames in (frames_of(Talk().packets), Frames.tick(T0 + 5 * SECOND_NS)):
        for traffic in decoder.push(frames):
            assert not list(windower.push(traffic))
    assert next(windower.drain()).windows["packets"].tolist() == [2, 0, 0, 0, 0]
    assert decoder.counters[Count.PACKETS] == 2


def test_a_window_is_capped_and_keeps_room_for_writes():
    number, random = np.arange(2 * MAX_CELLS), np.random.default_rng(0)
    crowd = HMI._replace(ip=wire.big(0x0A000000 + number, 4))
    reads = modbus.reads(number, 1, 3 + number % 2, number // 2, np.zeros((len(number), 1), int))
    write = modbus.writes(np.ones(1), 1, 6, 9, 9)
    frames = [
        wire.tcp(T0 + number * 1000, crowd, PLCS[0], (40000, 502), SYN),
        *modbus.session(HMI, PLCS[1], T0 + number * 1000, reads, random),
        *modbus.session(HMI, PLCS[2], np.array([T0 + 900_000_000]), write, random),
    ]
    windows, counters = windows_of([Frames.merge(frames)])
    assert len(windows.rows.cells) == MAX_CELLS
    assert counters[Count.WINDOWS_DROPPED_PACKETS] > 0
    assert counters[Count.WINDOWS_DROPPED_OPERATIONS] > 0
    assert WRITE in windows.accesses.keys["action"]


def test_readings_keep_the_extremes_of_a_window_and_units_apart():
    talk = Talk()
    for unit, value in ((1, 5), (1, 900), (2, 77), (1, 6)):
        talk.ask("03 0001 0001", unit=unit).answer(f"03 02 {value:04x}", unit=unit)
    windows, _ = windows_of([frames_of(talk.packets)])
    readings = Reader(survey_signals(windows).signals).of(windows)
    assert np.stack(readings[:3])[:, 0].tolist() == [[5, 77], [900, 77], [6, 77]]


def test_symbols_are_the_nearest_centre_over_the_columns_present():
    random = np.random.default_rng(0)
    vectors, centres = (
        random.normal(size=shape).astype(np.float32) for shape in ((50, 3, 12), (3, 5, 12))
    )
    vectors[::2, :, 10] = np.nan
    symbols = Symbols.of(vectors, Codebook(centres, np.full(3, 5), np.full(3, 2.0)))
    distances = np.sqrt(np.nansum((vectors[:, :, None] - centres) ** 2, axis=-1))
    np.testing.assert_equal(symbols.nearest, distances.argmin(-1))
    np.testing.assert_allclose(symbols.distance, distances.min(-1) / 2, rtol=1e-5)
