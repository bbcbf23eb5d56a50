"""The parts of a sensor that runs for months, each without a real source."""

import os
import socket
import time
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from rig import wait_for
from support import T0, alerts, decode, export_text, plant, scene, signatures, split, waterworks

from stillwell.alerts import outputs
from stillwell.alerts.outputs import Outlet, Output
from stillwell.core.batches import Delivery, Frames, Loss
from stillwell.core.model import Model
from stillwell.core.sparse import pack, unpack
from stillwell.core.terms import SECOND_NS, TICK
from stillwell.ingest.inputs import Inputs
from stillwell.ingest.kafka import messages
from stillwell.ingest.pacing import paced, steadied
from stillwell.lab import attacks, wire
from stillwell.lab.plant import PLCS, Plant
from stillwell.sensor.journal import Journal
from stillwell.sensor.pipeline import Sensor
from stillwell.sensor.post import Post
from stillwell.sensor.settings import Settings
from stillwell.sensor.watch import Duty, Watch


class Memory(Output):
    name = "memory"

    def __init__(self):
        self.records, self.is_broken = [], False

    def send(self, records):
        if self.is_broken:
            raise OSError("it is broken")
        self.records += records


@pytest.fixture
def memory(monkeypatch):
    monkeypatch.setattr(outputs, "RETRY_S", 0.01)
    return Memory()


def seconds(frames):
    return (frames.records["ts_ns"] - T0) / SECOND_NS


def test_a_lossy_window_raises_no_false_silence(model):
    frames = plant(200)
    is_lost = (decode([frames]).packets["src_mac"] == PLCS[1].mac) & (
        abs(seconds(frames) - 100) < 20
    )
    assert "Polled device stopped answering" in signatures(alerts(model, [frames.take(~is_lost)]))
    sensor = Sensor(model)
    sensor.lose(Loss(99, T0 + 80 * SECOND_NS, T0 + 120 * SECOND_NS))
    assert [
        alert for verdicts in sensor.run([frames.take(~is_lost)]) for alert in verdicts.alerts
    ] == []


@pytest.mark.parametrize("hidden", [0, 1])
def test_a_one_way_mirror_is_one_health_alert(model, hidden):
    frames = plant(200)
    is_hidden = (decode([frames]).packets["to_server"] == hidden) & (seconds(frames) > 100)
    found = alerts(model, [frames.take(~is_hidden)])
    assert signatures(found) == ["The mirror shows one direction only"]


def test_a_dead_mirror_is_never_all_green(model_folder, memory):
    watch = Watch(Settings(incident_quiet_s=600), [memory], None, print)
    post = Post("north", model_folder, watch)
    for frames, troubles in ((plant(60), 0), (Frames.tick(T0 + 100 * SECOND_NS), 1)):
        post.take(Delivery([frames]))
        post.drain()
        assert len(watch.troubles.current()) == troubles
    watch.close()
    assert signatures(memory.records) == ["No traffic from the mirror"]


def test_hours_of_attack_stay_flagged_and_then_the_baseline_is_called_stale(model_folder, memory):
    watch = Watch(Settings(detectors=["rules"]), [memory], None, print)
    post, hours = Post("north", model_folder, watch), 4
    beacon = wire.udp(
        T0 + np.arange(3600, hours * 3600 + 600) * SECOND_NS, PLCS[0], PLCS[1], (4444, 4444), 9
    )
    for frames in attacks.inject(Plant(2, 66).run(hours * 3600 + 600), [attacks.Attack(beacon)]):
        post.take(Delivery([frames]))
        post.drain()
        if seconds(frames)[-1] < 2.5 * 3600:
            assert not watch.troubles.current()
    watch.close()
    found = signatures(memory.records)
    assert (found.count("New conversation"), found.count("Baseline gone stale")) == (1, 1)


def test_the_models_never_get_used_to_a_forgery(table_model, tmp_path):
    """The pressure reads a little high, within its range, from the second hour of three days."""
    columns = waterworks(3 * 1440, seed=2)
    columns["Pressure"][60:] += 0.3
    (tmp_path / "table").write_text(export_text(columns))
    sensor = Sensor(Model.load(table_model), None, Inputs([tmp_path / "table"]).export, False)
    votes = np.concatenate([verdicts.votes["global"] for verdicts in sensor.run([])])
    assert not votes[:60].any()
    assert votes[-60:].all()


def test_a_flood_of_strangers_takes_no_more_memory_and_hides_no_write(model_folder, memory):
    watch = Watch(Settings(), [memory], None, print)
    post, random, peaks = Post("north", model_folder, watch), np.random.default_rng(0), []
    write = attacks.one_write(scene(55, attacker=PLCS[1], plc=2), 5, 1, 0)
    tracemalloc.start()
    for second, frames in enumerate(attacks.inject(split(plant(60), 120), [write])):
        times = frames.records["ts_ns"][0] + np.arange(5000) * 1000
        strangers = wire.Node(random.integers(1, 224, (5000, 4), np.uint8), 0x02_00_00_00_06_66)
        post.take(
            Delivery(
                [
                    Frames.merge(
                        [frames, wire.tcp(times, strangers, PLCS[0], (40000 + second, 502), 2)]
                    )
                ]
            )
        )
        post.drain()
        peaks.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    watch.close()
    assert peaks[-1] < peaks[20] + 2e6
    assert "Write from a host that never wrote" in signatures(memory.records)
    assert len(memory.records) <= 6


def test_the_models_leave_the_processor_alone_between_windows(model):
    sensor = Sensor(model)
    list(sensor.run([plant(5)]))
    time.sleep(0.5)
    before = time.process_time()
    time.sleep(1)
    assert time.process_time() - before < 0.2


def test_onnx_runtime_starts_no_thread_that_could_spin(model):
    Sensor(model)
    before = set(os.listdir("/proc/self/task"))
    sensor = Sensor(model)
    list(sensor.run([plant(5)]))
    assert set(os.listdir("/proc/self/task")) <= before


def test_a_packed_snapshot_is_small_and_whole(model):
    sensor = Sensor(model)
    list(sensor.push(plant(30)))
    state = sensor.snapshot()
    packed = pack(state)
    assert len(packed) < sum(array.nbytes for array in state.values()) / 100
    unpacked = unpack(packed)
    assert unpacked.keys() == state.keys()
    for name, array in state.items():
        assert (array.dtype, array.shape) == (unpacked[name].dtype, unpacked[name].shape)
        for field in array.dtype.names or [...]:
            np.testing.assert_array_equal(array[field], unpacked[name][field])


def test_messages_are_small_and_carry_links_ticks_and_losses():
    frames, loss = plant(100), Loss(3, 5, 8)
    frames.records["link"][7000:] = 101
    frames.records["ts_ns"] += 1
    sent = list(messages.encode(Delivery([frames, Frames.tick(T0 * 2)], loss, is_end=True)))
    assert max(len(message.value) for message in sent) < messages.MESSAGE_BYTES + 200
    received = list(map(messages.decode, sent))
    assert (received[0].loss, [one.is_end for one in received].count(True)) == (loss, 1)
    *parts, tick = (part for one in received for part in one.frames)
    joined, original = (one.take(slice(None)) for one in (Frames.merge(parts), frames))
    assert joined.data.tobytes() == original.data.tobytes()
    for name in ("ts_ns", "captured", "length", "link"):
        assert np.array_equal(joined.records[name], original.records[name])
    assert tick.records[["ts_ns", "link"]].tolist() == [(T0 * 2, TICK)]


def test_pacing_follows_capture_time_and_skips_a_break(monkeypatch):
    now = [0.0]
    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=lambda s: now.append(now.pop() + s))
    monkeypatch.setattr("stillwell.ingest.pacing.time", clock)
    frames = Frames.of((T0 + at_s * SECOND_NS, b"x") for at_s in (0, 10, 11, 9000, 9002))
    sent = [(now[0], one.packets) for one in paced(steadied([frames], 3600), speed=2)]
    assert [at for at, packets in sent if packets] == pytest.approx([0, 5, 5.5, 5.5, 6.5])
    assert max(np.diff([at for at, _ in sent])) < 0.11


def test_a_journal_outlives_a_crash_and_a_restart_is_no_silence(tmp_path):
    frames, first = plant(100), Journal(tmp_path, 3600)
    first.add(Delivery([frames.take(seconds(frames) < 30)]))
    second = Journal(tmp_path, 3600)
    second.add(Delivery([frames.take(seconds(frames) > 80)]))
    second.cut()
    read = decode(second.read())
    assert second.seconds == pytest.approx(50, abs=1.5)
    assert read.counts["packets"] == np.sum((seconds(frames) < 30) | (seconds(frames) > 80))
    assert read.counts["time"]["segments"] == 2


def test_a_failing_output_keeps_its_records_in_order_up_to_a_bound(memory):
    memory.is_broken, outlet = True, Outlet(memory, max_backlog=5)
    outlet.put(list(range(8)))
    assert wait_for(lambda: outlet.problem, "the failure") == "it is broken"
    assert not outlet.settle(0.05)
    memory.is_broken = False
    assert (outlet.close(5), memory.records) == (3, [0, 1, 2, 3, 4])


def test_a_lasting_lag_is_reported_and_systemd_hears_of_life(memory, tmp_path, monkeypatch):
    class Behind(Duty):
        lag_s, reload, finish = 99, None, lambda _: None

        def step(self):
            time.sleep(0.01)
            self.is_done = bool(memory.records)

    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(os.environ["NOTIFY_SOCKET"])
        watch = Watch(Settings(max_lag_s=0.05), [memory], None, print)
        watch.run(Behind(), SimpleNamespace(is_stopping=False, wants_reload=False))
        assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
    assert signatures(memory.records) == ["Falling behind"]
