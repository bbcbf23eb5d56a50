"""Two edge sensors and a central one. A main runs from the first site to the second."""

import gzip
import time
from pathlib import Path

import numpy as np
import pytest
from rig import Running, alerts_in, unique
from support import START_S, save, told

from stillwell.cli.main import run
from stillwell.core.batches import Frames
from stillwell.ingest.formats import DamageError
from stillwell.lab import modbus
from stillwell.lab.plant import HMI, PLCS
from stillwell.sensor import states
from stillwell.sensor.lineup import Lineup
from stillwell.sensor.states import States

CLEAN_S, FORGED_S, END_S = 900, 1000, 1100


def polled(values, first_s, last_s):
    times = (START_S + np.arange(first_s, last_s)) * 10**9 + 10**8
    exchange = modbus.reads(
        np.arange(len(times)), 1, 3, 0, np.rint(values[first_s:last_s]).astype(int)
    )
    return Frames.merge(
        modbus.session(HMI, PLCS[0], times, exchange, np.random.default_rng(first_s))
    )


def test_a_forgery_that_only_the_other_site_contradicts_is_caught(brokers, tmp_path, monkeypatch):
    """Both sites use the same addresses, as private networks do."""
    monkeypatch.chdir(tmp_path)
    random, flow = np.random.default_rng(0), np.zeros(END_S)
    for second in range(1, END_S):
        flow[second] = 0.9 * flow[second - 1] + random.normal(0, 40)
    sent, received = (np.stack([3000 + flow, np.full(END_S, 7)], 1) for _ in range(2))
    received[:, 0] += random.normal(0, 2, END_S)
    received[FORGED_S:, 0] -= np.minimum(5 * np.arange(END_S - FORGED_S), 60)
    Path("quick.yaml").write_text("metrics: off\nsite_wait_s: 60\nkafka: {session_timeout_s: 6}")
    packets, topic, common = (
        unique("packets"),
        unique("states"),
        ("-c", "quick.yaml", "--brokers", brokers),
    )
    for name, values in (("works", sent), ("tower", received)):
        clean = save(Path("clean.pcap"), [polled(values, 0, CLEAN_S)])
        assert run(["learn", str(clean), "-o", f"models/{name}"]) == 0
        save(Path("all.pcap"), [polled(values, 0, END_S)])
        assert (
            run(["publish", "all.pcap", *common, "--topic", packets + name, "--sensor", name]) == 0
        )

    def watch(name, *options):
        return Running.stillwell(
            "watch", *common, "-o", f"{name}.json", "--group", unique(name), *options
        )

    with (
        watch(
            "works", "-m", "models", "--topic", f"{packets}works", "--states-topic", topic
        ) as works,
        watch(
            "tower", "-m", "models", "--topic", f"{packets}tower", "--states-topic", topic
        ) as tower,
    ):
        for edge in (works, tower):
            edge.until("Reading partitions")
            time.sleep(2)
            edge.stop()
    with watch(
        "centre", "-m", "central", "--topic", topic, "--central", "--learn-for", CLEAN_S
    ) as centre:
        centre.until(lambda: alerts_in("centre.json"))
        centre.stop()
    assert alerts_in("works.json", worst=2) == alerts_in("tower.json", worst=2) == []
    first, *_ = found = alerts_in("centre.json")
    assert "00:16:40" <= first["timestamp"][11:19] <= "00:16:50"
    assert {told(record, "detectors") for record in found} == {"global"}
    story = told(first, "observed") + told(first, "expected")
    assert all(f"{site}: holding register 0 of 192.0.2.18" in story for site in ("works", "tower"))


def report(site, start_s, *values):
    return States(site, start_s, [f"{site}: flow"], [f"{site}: plc"], np.array(values)[:, None])


def test_a_late_site_is_waited_for_but_not_for_ever(monkeypatch):
    now = [0]
    monkeypatch.setattr("stillwell.sensor.lineup.time.monotonic", lambda: now[0])
    lineup = Lineup(["a: flow", "b: flow"], wait_s=5, max_gap_s=3600)
    lineup.add(report("a", 100, *range(10)))
    assert lineup.release(is_caught_up=True) is None
    lineup.add(report("b", 100, 20, 21))
    assert lineup.release(is_caught_up=True).columns[..., 0].tolist() == [[0, 20], [1, 21]]
    saved, lineup = lineup.snapshot(), Lineup(["b: flow", "a: flow"], wait_s=5, max_gap_s=3600)
    lineup.restore(saved)
    now[0] = 6
    assert lineup.release(is_caught_up=False) is None
    alone = lineup.release(is_caught_up=True)
    np.testing.assert_equal(alone.columns[..., 0].T, [[np.nan] * 8, range(2, 10)])
    assert (lineup.late_sites(), alone.windows["fresh"].any()) == (["b"], False)
    lineup.add(report("b", 102, *range(9)))
    lineup.add(report("a", 110, 5))
    assert lineup.release(is_caught_up=True).columns[..., 0].tolist() == [[8, 5]]
    assert not lineup.add(report("c", 111, 1))


@pytest.mark.parametrize(
    "content",
    [
        b"[]",
        b'{"start": -1, "devices": {}}',
        b'{"start": 1, "devices": {"d": {"a": [1], "b": []}}}',
        b" " * (1 << 26),
    ],
    ids=["list", "time", "ragged", "bomb"],
)
def test_bad_states_are_refused(content):
    for value in (gzip.compress(content, 1), gzip.compress(content, 1)[:-9], content, None):
        with pytest.raises(DamageError):
            states.decode("a", value)
