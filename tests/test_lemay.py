"""Real, labelled captures: learned on the clean one with default settings, scored on the rest."""

import csv
import json
import shutil
from datetime import datetime
from pathlib import Path

import pytest
from support import DATA, needs_data, told

from stillwell.cli.main import run

pytestmark = needs_data

LEMAY = DATA / "lemay"
CAPTURES = ("fake_command", "register_sweep", "file_moves", "upload", "exploit")
MODELS = ("classifier", "surrogate", "local", "global")


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def events(name):
    with (LEMAY / f"{name}.events.csv").open() as file:
        return [(float(row["start"]), float(row["end"])) for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def detect(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lemay")
    model, eve, windows = (str(folder / name) for name in ("model", "eve.json", "windows.csv"))
    assert run(["learn", str(LEMAY / "baseline.pcap"), "-o", model]) == 0

    def detect(name, *options):
        capture = str(LEMAY / f"{name}.pcap")
        assert run(["detect", capture, "-m", model, "-o", eve, "--windows", windows, *options]) == 0
        with open(eve) as alerts, open(windows) as rows:
            flagged = [
                seconds(row["time"]) for row in csv.DictReader(rows) if row["flagged"] == "1"
            ]
            return [a for a in map(json.loads, alerts) if a["alert"]["severity"] <= 2], flagged

    detect.model, detect.eve = model, eve
    return detect


def test_all_nine_events_are_flagged_within_two_seconds(detect):
    delays = []
    for name in CAPTURES:
        alerts, flagged = detect(name)
        assert 1 <= len(alerts) <= 5
        delays += [
            min(w + 1 - start for w in flagged if w + 1 > start) for start, _ in events(name)
        ]
    assert len(delays) == 9
    assert max(delays) <= 2


def test_the_fake_command_is_one_incident_and_the_rest_is_quiet(detect):
    (alert,), flagged = detect("fake_command")
    assert alert["alert"]["severity"] == 1
    assert told(alert, "observed") == "192.168.1.101 set coil 2 of 192.168.1.102 unit 1 to on"
    assert flagged == [int(events("fake_command")[0][0])]


@pytest.mark.parametrize("options", [[], ["--no-keep"]])
def test_accepting_the_fake_command_hides_it_and_nothing_else(detect, options):
    shutil.rmtree(f"{detect.model}.state", ignore_errors=True)
    others = [detect(name, "--no-keep") for name in CAPTURES[1:]]
    before = (alert,), _ = detect("fake_command", *options)
    decision = [told(alert, "incident"), "-m", detect.model, "--alerts", detect.eve]
    assert run(["accept", *decision]) == 0
    try:
        assert detect("fake_command") == ([], [])
        assert "17:40:10" not in Path(detect.eve).read_text()
        for name, (alerts, flagged) in zip(CAPTURES[1:], others, strict=True):
            assert (len(detect(name)[0]), detect(name)[1]) == (len(alerts), flagged)
    finally:
        assert run(["undo", *decision]) == 0
    assert detect("fake_command") == before


@pytest.mark.parametrize(
    ("detectors", "captures"),
    [(",".join(MODELS), 5), ("classifier", 5), ("surrogate", 5), ("local", 5), ("global", 2)],
)
def test_the_models_find_events_without_the_rules(detect, detectors, captures):
    found = 0
    for name in CAPTURES:
        alerts, flagged = detect(name, "--detectors", detectors)
        found += any(start - 1 < w <= end for w in flagged for start, end in events(name))
        if name == "fake_command":
            assert all(seconds(alert["timestamp"]) <= events(name)[0][1] for alert in alerts)
    assert found >= captures
