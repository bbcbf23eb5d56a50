"""What holds for every detector: no batch split, restart or mirror quirk changes its scores."""

import io

import numpy as np
import pytest
from support import T0, alerts, plant, scene, signatures, split

from stillwell.core.batches import Frames
from stillwell.core.model import Model
from stillwell.core.terms import SECOND_NS
from stillwell.detectors.combine import DETECTORS
from stillwell.lab import attacks
from stillwell.lab.sabotage import Sabotage
from stillwell.sensor.pipeline import Sensor
from stillwell.sensor.settings import Settings


@pytest.fixture(scope="module")
def attacked():
    injected = [attacks.port_scan(scene(40)), attacks.rogue_write(scene(150, plc=1))]
    return next(
        attacks.inject(
            [plant(300, sabotage=[Sabotage("forged value", "Tank_7", 240, 10, 300)])], injected
        )
    )


@pytest.fixture
def jumpy(model):
    """A model that flags a lot, so that small differences in any score would show."""
    model.thresholds = dict.fromkeys(model.thresholds, 0.3) | {"surrogate.novelty": 9.0}
    model.arrays["Crf.weights"][0] = 0.5
    return model


def outcome(verdicts):
    verdicts = list(verdicts)
    votes = {
        name: np.concatenate([v.votes[name] for v in verdicts]).tolist()
        for name in verdicts[0].votes
    }
    return votes, [alert for verdict in verdicts for alert in verdict.alerts]


def eagerly(sensor, batches):
    for frames in batches:
        yield from sensor.push(frames)
        yield from sensor.drain()


@pytest.mark.parametrize("name", DETECTORS)
def test_any_batch_split_gives_the_same_verdicts(jumpy, attacked, name):
    settings = Settings(detectors=[name])
    whole, sensor = outcome(Sensor(jumpy, settings).run([attacked])), Sensor(jumpy, settings)
    assert any(whole[0][name])
    assert outcome([*eagerly(sensor, split(attacked, 331)), *sensor.finish()]) == whole


def test_a_restored_snapshot_carries_on_exactly(jumpy, attacked):
    verdicts, sensor = [], Sensor(jumpy)
    for frames in split(attacked, len(attacked.records) // 2 + 1):
        verdicts += eagerly(sensor, [frames])
        stored = io.BytesIO()
        np.savez(stored, allow_pickle=False, **sensor.snapshot())
        stored.seek(0)
        sensor = Sensor(jumpy)
        sensor.restore(dict(np.load(stored)))
    assert outcome([*verdicts, *sensor.finish()]) == outcome(Sensor(jumpy).run([attacked]))


def test_save_then_load_changes_nothing(jumpy, attacked, tmp_path):
    jumpy.save(tmp_path / "copy")
    assert alerts(Model.load(tmp_path / "copy"), [attacked]) == alerts(jumpy, [attacked])


def test_a_mirror_that_doubles_every_frame_gives_the_same_incidents(model, attacked):
    echo = attacked.take(slice(None))
    echo.records["ts_ns"] += 20_000
    expected = alerts(model, [attacked])
    assert len(expected) >= 3
    assert alerts(model, [Frames.merge([attacked, echo])]) == expected


def test_another_day_at_the_plant_is_quiet(model):
    assert alerts(model, [plant(1800, seed=3)]) == []


def test_packet_loss_and_a_wild_timestamp_are_no_attack(model):
    frames = plant(300)
    frames = frames.take(np.random.default_rng(0).random(len(frames.records)) > 0.02)
    frames.records["ts_ns"][5000] += 10**8 * SECOND_NS
    assert alerts(model, [frames]) == []


def test_a_short_snap_length_is_no_attack(model):
    frames = plant(300)
    frames.records["captured"] = frames.records["captured"].clip(max=64)
    assert alerts(model, [frames]) == []


def test_a_dead_mirror_is_one_health_alert(model):
    frames = plant(400)
    second = (frames.records["ts_ns"] - T0) / SECOND_NS
    found = alerts(model, [frames.take((second < 100.02) | (second > 300.9))])
    assert signatures(found) == ["No traffic from the mirror"]
    assert found[0]["alert"]["metadata"]["detectors"] == ["health"]


def test_time_stepping_back_loses_nothing(model, attacked):
    once = signatures(alerts(model, [attacked]))
    assert signatures(alerts(model, [attacked, attacked])) == once * 2
