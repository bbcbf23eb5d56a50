"""Registers as signals: their types and kinds, their history, and what they were told to be."""

import numpy as np
import pytest
from support import T0, Talk, alerts, frames_of, plant, scene, signatures, told
from test_features import windows_of

from stillwell.core.batches import Frames
from stillwell.core.errors import StillwellError
from stillwell.core.terms import SECOND_NS, SIGNAL_KINDS, TYPES
from stillwell.features.cells import WINDOW
from stillwell.features.history import BLUR, N_VIEWS, NOW, STEP, History
from stillwell.features.known import SIGNAL
from stillwell.features.layout import TRAITS, Layout
from stillwell.features.signals import Reader, Readings
from stillwell.lab import modbus
from stillwell.lab.attacks import inject, one_write
from stillwell.lab.plant import HMI, PLCS
from stillwell.lab.sabotage import Sabotage
from stillwell.sensor.settings import SignalSetting
from stillwell.training.survey import survey_signals

READS = 400
RANDOM = np.random.default_rng(0)
WAVE = 50 + 20 * np.sin(np.arange(READS) / 20) + RANDOM.normal(size=READS)


def words(values, kind):
    return np.asarray(values).astype(kind)[:, None].view(">u2").astype(int)


def survey(*columns, settings=()):
    number = np.arange(READS)
    exchange = modbus.reads(number, 1, 3, 0, np.hstack(columns))
    frames = modbus.session(HMI, PLCS[0], T0 + number * SECOND_NS, exchange, RANDOM)
    windows = windows_of([Frames.merge(frames)])[0]
    found = survey_signals(windows, (), settings)
    return found, np.array([readings.last for readings in found.readings(windows)])


def test_types_and_kinds_are_told_apart():
    total = np.cumsum(RANDOM.integers(500, 900, READS)) + 3_000_000
    columns = [
        (words(WAVE, ">f4"), "float32", "analogue"),
        (words(-3 * WAVE, ">f4"), "float32", "analogue"),
        (words(np.arange(READS) // 25 % 3 * 5, ">u2"), "uint16", "state"),
        (words(total, ">u4"), "uint32", "counter"),
        (words(10 * WAVE, ">u2"), "uint16", "analogue"),
        (words(10 * WAVE - 500, ">i2"), "int16", "analogue"),
        (words(np.zeros(READS), ">u2"), "uint16", "state"),
        (words(WAVE / 7, ">f4")[:, ::-1], "float32 swapped", "analogue"),
        (words(np.zeros(READS), ">u2"), "uint16", "state"),
        (words(total % 65536, ">u2"), "uint16", "counter"),
    ]
    found, values = survey(*(column for column, _, _ in columns))
    guessed = zip(found.signals["type"], found.traits["kind"], strict=True)
    assert [(TYPES[t], SIGNAL_KINDS[k]) for t, k in guessed] == [(t, k) for _, t, k in columns]
    np.testing.assert_allclose(values[[1, 3, 7]], [-3 * WAVE, total, WAVE / 7], rtol=1e-6)


def test_settings_name_and_type_a_register():
    place = {"server": "192.0.2.18", "unit": 1, "space": "holding register"}
    setting = SignalSetting(name="Dose", address=0, type="float32", kind="analogue", **place)
    found, values = survey(words(np.full(READS, 2.5), ">f4"), settings=[setting])
    assert (found.names, values[:, 0].tolist()) == (["Dose"], [2.5])
    with pytest.raises(StillwellError, match="unit 1 is in the settings, but is not in the input"):
        survey(words(WAVE, ">u2"), settings=[SignalSetting(address=9, **place)])


def history_of(values, kind=2):
    traits = np.zeros(1, TRAITS)
    traits[["kind", "grain", "coarsest", "short_gap_s", "long_gap_s", "tick", "reach"]] = (
        2,
        1,
        10**4,
        1,
        1,
        0.01,
        9,
    )
    traits["kind"] = kind
    windows = np.zeros(len(values), WINDOW)
    windows["second"] = np.arange(len(values))
    values = np.array(values, float)[:, None]
    readings = Readings(values, values, values, values * np.nan, windows["second"][:, None] + 0.0)
    layout = Layout(np.array(1), *[None] * 5, traits)._replace(signals=np.zeros(1, SIGNAL))
    return History(layout).of(windows, readings)[:N_VIEWS]


def test_a_lost_poll_blurs_a_signal_and_a_stopped_one_is_missing():
    views = history_of([4.01, np.nan, 7, *[np.nan] * 4])
    np.testing.assert_allclose(views[NOW], [4.01, 4.01, 7, 7, 7, np.nan, np.nan])
    assert views[STEP, 2] == pytest.approx(2.99)
    assert views[BLUR, :3].tolist() == [0, 9, 18]


def test_a_counter_may_start_over_but_not_go_back():
    steps = history_of([500.01, 505, 2, 7, 400, 300], kind=1)[STEP]
    assert (np.isnan(steps[2]), steps[5]) == (True, -100)


def test_rounding_is_judged_from_the_readings_so_far():
    np.testing.assert_allclose(history_of([0, 20, 21, 21.5, 21.73])[BLUR], [0, 20, 1, 0.5, 0])


def test_a_set_point_that_does_not_read_back_as_written(model):
    ignored = one_write(scene(60, attacker=HMI, plc=2), 6, 10, 2801)
    (found,) = alerts(model, inject([plant()], [ignored]))
    assert signatures([found]) == ["Value read is not the one written"]
    assert told(found, "expected") == "2801, the value last written"


@pytest.mark.parametrize(
    "act",
    [
        Sabotage("frozen value", "Tank_4", 100, 60),
        Sabotage("replayed values", "Tank_6", 100, 60),
        Sabotage("drift", "Tank_2", 100, 100, 600),
        Sabotage("leak", "Tank_3", 100, 100, 8),
        Sabotage("stuck pump", "Pump_5", 60, 60),
        Sabotage("forged state", "Valv_11", 100, 60),
    ],
    ids=lambda act: act.kind,
)
def test_sabotage_that_adds_nothing_to_the_network(model, act):
    assert alerts(model, [plant(300)]) == []
    found = alerts(model, [plant(300, sabotage=[act])])
    assert 1 <= len(found) <= 3
    assert "rules" not in found[0]["alert"]["metadata"]["detectors"]


def test_a_name_in_the_baseline_appears_in_alerts_and_a_new_type_is_refused(model):
    frames = plant(sabotage=[Sabotage("forged value", "Tank_6", 60, 5, 300)])
    at = next(
        n for n, signal in enumerate(model.baseline.signals) if signal.server == "192.0.2.101"
    )
    model.baseline.signals[at] = model.baseline.signals[at].model_copy(update={"name": "Tank 6"})
    assert (
        told(alerts(model, [frames])[0], "signal")
        == "Tank 6 (holding register 1 of 192.0.2.101 unit 1)"
    )
    model.baseline.signals[at] = model.baseline.signals[at].model_copy(update={"type": "int16"})
    with pytest.raises(StillwellError, match="learn again"):
        alerts(model, [frames])


@pytest.mark.parametrize("kind", ["float32", "int16"])
def test_a_wild_write_shows_though_a_usual_one_follows_within_its_second(kind):
    written = words([20, 30_000, -5, 20, 20], {"float32": ">f4", "int16": ">i2"}[kind])
    bodies = [
        f"10 0000 {len(w):04x} {2 * len(w):02x} {w.astype('>u2').tobytes().hex()}" for w in written
    ]
    talk = Talk()
    for body in bodies:
        talk.ask(body)
    windows = windows_of([frames_of(talk.packets)])[0]
    signals = survey_signals(windows).signals[:1]
    signals["type"] = TYPES.index(kind)
    samples = Reader(signals).samples(windows, windows.accesses.keys["n_values"] > 0)
    assert (samples["low"].min(), samples["high"].max(), samples["last"][-1]) == (-5, 30_000, 20)


def test_a_rehearsal_on_another_plant_reaches_the_kernel_that_reads_values(monkeypatch):
    (found, _), calls = survey(words(WAVE, ">u2")), []
    found.signals["server"] += 1000
    monkeypatch.setattr("stillwell.features.signals._decode", lambda *_: calls.append(1) or 0)
    readings = Reader(found.signals).of(windows_of([plant(2)])[0])
    assert (calls, np.isnan(readings.last).all()) == ([1], True)
