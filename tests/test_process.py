"""Attacks on the process, in a historian's table, through the command line."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from support import START_S, export_text, signatures, told, waterworks

from stillwell.cli.main import run
from stillwell.core.model import Model

LATER_S = START_S + 30 * 86400
ATTACK = slice(600, 700)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, table_model):
    """Runs a command on some columns, with the model of the same plant."""
    monkeypatch.chdir(tmp_path)

    def cli(command, columns, *options, status=0, period_s=60, model=table_model):
        Path("table.csv").write_text(export_text(columns, LATER_S, period_s))
        capsys.readouterr()
        assert run([command, "table.csv", "-m", str(model), *options]) == status
        return capsys.readouterr()

    return cli


@pytest.fixture
def day():
    return waterworks(1440, seed=2)


def incidents(cli, columns, *options, **more):
    records = map(json.loads, cli("detect", columns, *options, **more).out.splitlines())
    return [record for record in records if record["alert"]["severity"] <= 2]


def row_of(record):
    return int(np.datetime64(record["timestamp"][:19]).astype(int) - LATER_S) // 60


def forge(values, kind):
    clean = values[ATTACK]
    values[ATTACK] = {
        "offset": clean + 0.2,
        "frozen": values[ATTACK.start - 1],
        "replayed": values[200:300],
        "drift": clean - np.linspace(0, 0.4, len(clean)),
    }[kind]


def test_another_day_is_quiet_however_it_is_rounded(cli, day):
    for decimals in (4, 1, 0):
        assert (
            incidents(cli, {name: np.round(values, decimals) for name, values in day.items()}) == []
        )


@pytest.mark.parametrize("kind", ["offset", "frozen", "replayed", "drift"])
def test_a_forged_level_is_caught_in_range(cli, day, kind):
    forge(day["Level"], kind)
    found = incidents(cli, day)
    assert 1 <= len(found) <= 3
    assert ATTACK.start <= row_of(found[0]) < ATTACK.start + 40
    assert told(found[0], "signal") in ("Level", "Pressure")
    assert told(found[0], "observed").startswith(f"{told(found[0], 'signal')} read ")
    assert incidents(cli, day, "--detectors", "rules") == []


def test_a_pump_that_runs_and_moves_nothing(cli):
    columns = waterworks(1440, seed=2, stuck=range(600, 680))
    first = ATTACK.start + int(columns["Pump"][ATTACK].argmax())
    assert first <= row_of(incidents(cli, columns)[0]) <= first + 3


def test_a_replay_that_no_other_signal_could_contradict(cli, day):
    day["Outflow"][600:700] = day["Outflow"][200:300]
    found = incidents(cli, {"Outflow": day["Outflow"]})
    assert "Values replayed" in signatures(found)
    assert "7 hours before" in told(found[-1], "observed")


def test_a_first_change_after_days_of_none(cli, day):
    day["Spare"][ATTACK] = 1
    (found,) = incidents(cli, day)
    assert (told(found, "observed"), told(found, "expected")) == (
        "Spare read 1",
        "0, as it always did",
    )


def test_a_changed_rhythm_is_one_incident(cli, day):
    pump = np.where(np.arange(1440) < 600, day["Pump"], np.arange(1440) // 8 % 2)
    assert signatures(incidents(cli, {"Pump": pump})) == ["State held too long or too briefly"]


def test_fewer_signals_are_used_and_named(cli, day):
    subset = {"level": day["Level"], "PUMP": day["Pump"], "Rain": day["Outflow"]}
    out, err = cli("detect", subset)
    assert not out
    assert "Using 2 of the model's 6 signals" in err
    assert "not watched: Rain" in err
    subset["level"][ATTACK] = subset["level"][ATTACK.start - 1]
    assert ATTACK.start <= row_of(incidents(cli, subset)[0]) < ATTACK.start + 15


def test_a_signal_that_stops_is_missing_and_not_zero(cli, day):
    day["Inflow"][300:900] = np.nan
    day["Pump"][np.random.default_rng(0).random(1440) < 0.05] = np.nan
    (record,) = map(json.loads, cli("detect", day).out.splitlines())
    assert (record["alert"]["severity"], told(record, "signal")) == (3, "Inflow")


def test_each_window_is_decided_from_the_past_alone(cli, day):
    forge(day["Level"], "drift")

    def votes(rows):
        cli("detect", {name: values[:rows] for name, values in day.items()}, "--windows", "w.csv")
        return list(csv.DictReader(Path("w.csv").read_text().splitlines()))

    whole = votes(1440)
    assert len(whole) == 1440
    assert any(row["flagged"] == "1" for row in whole[:660])
    assert votes(660) == whole[:660]


def test_a_table_that_does_not_fit_the_model_is_refused(cli, day, clean_pcap, table_model, capsys):
    assert "every 900 s" in cli("detect", day, status=2, period_s=900).err
    assert "knows none" in cli("detect", {"Rain": day["Level"]}, status=2).err
    assert "no packets" in cli("detect", day, "--detectors", "classifier", status=2).err
    assert "is an input" in cli("detect", day, "-o", "table.csv", status=2).err
    assert "no label column" in cli("evaluate", day, status=2).err
    assert run(["detect", str(clean_pcap), "-m", str(table_model)]) == 2
    assert "learned from a table" in capsys.readouterr().err


def test_evaluate_counts_what_detect_flags(cli, day):
    forge(day["Level"], "offset")
    label = np.zeros(1440, int)
    label[ATTACK], label[1000:1010] = 1, 1
    report = json.loads(cli("evaluate", day | {"ATT_FLAG": label}, "--json").out)
    cli("detect", day, "--windows", "w.csv")
    flagged = np.array(
        [row["flagged"] == "1" for row in csv.DictReader(Path("w.csv").read_text().splitlines())]
    )
    recall, tnr = flagged[label == 1].mean(), 1 - flagged[label == 0].mean()
    assert (report["events"], report["events_found"], report["false_incidents"]) == (2, 1, 0)
    assert report["precision"] == pytest.approx(label[flagged].mean(), abs=1e-4)
    waits = (flagged[ATTACK].argmax() / 100, 1)
    assert report["batadal_score"] == pytest.approx(
        (1 - np.mean(waits) + (recall + tnr) / 2) / 2, abs=1e-3
    )
    assert report["always_alarm"]["batadal_score"] == 0.75
    assert report["detectors"]["rules"]["events_found"] == 0
    assert report["clean_hours"] == pytest.approx((1440 - 112) / 60, abs=1e-3)
    assert "Found 1 of 2 events" in cli("evaluate", day | {"ATT_FLAG": label}).out


def test_a_drill_says_what_it_is_and_catches_most(cli, day):
    report = json.loads(cli("drill", day, "--json").out)
    assert report["synthetic"]
    assert not report["input_was_learned"]
    assert {
        "forged value",
        "frozen value",
        "replayed values",
        "drift",
        "leak",
        "stuck pump",
    } == set(report["by_kind"])
    # Demand wanders at random, so a small change to it is nothing that the others could contradict.
    assert {one["signal"] for one in report["attack_list"] if not one["detectors"]} <= {"Outflow"}
    assert json.loads(cli("drill", day, "--json", "--detectors", "rules").out)["caught"] == 0
    assert "synthetic" in cli("drill", day).out


def test_the_budget_picks_a_point_on_the_stored_curve(cli, day, table_model):
    curve = Model.load(table_model).curve
    assert [point.false_incidents_per_day for point in curve][::8] == [1 / 256, 1, 256]
    assert curve[0].missed_share >= curve[-1].missed_share
    Path("stream.yaml").write_text("false_incidents_per_day: 200")
    assert len(incidents(cli, day, "-c", "stream.yaml")) > len(incidents(cli, day))
    Path("stream.yaml").write_text("operating_point: precision")
    assert "labelled attacks" in cli("detect", day, "-c", "stream.yaml", status=2).err


def test_a_set_point_at_the_wrong_time_of_day_with_labels_and_settings(cli):
    def fortnight(seed):
        night = np.arange(14 * 96) % 96 < 28
        return waterworks(len(night), seed) | {"Target": np.where(night, 3.5, 2.5)}

    clean = fortnight(3)
    clean["Outflow"][500:520] += 100
    Path("clean.csv").write_text(export_text(clean, period_s=900))
    Path("labels.csv").write_text(
        f"start,end,label,device\n{START_S + 500 * 900},{START_S + 519 * 900},burst,Outflow\n"
    )
    Path("stream.yaml").write_text(
        "operating_point: precision\nsignals:\n"
        "- {name: target, device: Schedule}\n- {name: Spare, kind: ignored}"
    )
    assert (
        run(["learn", "clean.csv", "-o", "own", "--labels", "labels.csv", "-c", "stream.yaml"]) == 0
    )
    model = Model.load(Path("own"))
    assert next(signal.high for signal in model.baseline.signals if signal.name == "Outflow") < 40
    best = max(point.precision or 0 for point in model.curve)
    assert model.thresholds in [
        point.thresholds for point in model.curve if point.precision == best
    ]

    later = fortnight(4)
    later["Target"][96 + 50 : 96 + 66], later["Spare"][:] = 3.5, 7
    (found,) = incidents(cli, later, "--detectors", "global", period_s=900, model="own")
    assert (told(found, "device"), told(found, "observed")) == ("Schedule", "Target read 3.5")
    assert told(found, "expected").startswith("2.5, given the time of day")
