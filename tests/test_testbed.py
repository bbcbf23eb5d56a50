"""The water testbed's network CSV, written here from the simulated plant, and labelled learning."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support import (
    DATA,
    START_S,
    export_text,
    needs_data,
    plant,
    save,
    scene,
    signatures,
    waterworks,
)

from stillwell.cli.main import run
from stillwell.core.batches import Frames
from stillwell.core.events import Event
from stillwell.core.model import Model
from stillwell.ingest.inputs import Inputs
from stillwell.ingest.sheets import sheet, testbed
from stillwell.lab import attacks, wire
from stillwell.lab.plant import HMI, PLCS
from stillwell.lab.testbed import network_rows

COLUMNS = [
    *("Time", "mac_s", "mac_d", "ip_s", "ip_d", "sport", "dport", "proto", "flags", "size"),
    *("modbus_fn", "n_pkt_src", "n_pkt_dst", "modbus_response", "label_n", "label"),
]
FORMS = [
    (COLUMNS, ", "),
    (COLUMNS, ","),
    ([*COLUMNS[:11], COLUMNS[13], *COLUMNS[11:13], *COLUMNS[14:]], ","),
]


def network_csv(path, frames, form=0, attack=None):
    events = [Event(START_S + attack[0], START_S + attack[-1], "scan")] if attack else []
    (order, separator), rows = FORMS[form], network_rows([frames], events)
    Path(path).write_text(
        separator.join(order) + "\n" + rows[order].write_csv(include_header=False)
    )


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def cli(command, status=0):
        assert run(command.split()) == status
        return capsys.readouterr()

    return cli


@pytest.mark.parametrize("form", range(3))
def test_each_header_form_gives_the_inventory_of_the_capture(cli, form):
    network_csv("net.csv", plant(10), form)
    save(Path("net.pcap"), [plant(10)])
    ours, theirs = (json.loads(cli(f"inspect net.{kind} --json").out) for kind in ("csv", "pcap"))
    assert (ours["packets"], ours["modbus"]) == (theirs["packets"], theirs["modbus"])
    assert ours["conversations"][:4] == theirs["conversations"][:4]


@pytest.mark.parametrize(
    "spelling", [r"\1\2,0", r"0.\1\2e+05", r"\1.\2", r"\1,\2.0", "\\1\u202f\\2"]
)
def test_ports_and_flags_as_a_spreadsheet_spells_them(cli, spelling):
    network_csv("net.csv", plant(2), form=1)
    text = Path("net.csv").read_text().replace(",", ";")
    respelt = re.sub(r"(?<=;)(\d\d)(\d{3})(\.0)?(?=;)", spelling, text)
    assert respelt != text
    Path("other.csv").write_text(respelt, encoding="utf-8")
    ours, theirs = (next(Inputs([Path(name)]).frames()) for name in ("other.csv", "net.csv"))
    assert ours.data.tobytes() == theirs.data.tobytes()
    Path("other.csv").write_text(text.replace(";502", ";#REF!502", 1))
    assert "is not a whole number" in cli("inspect other.csv", 2).err


def test_rows_sorted_newest_first_are_read_oldest_first(cli, monkeypatch):
    network_csv("net.csv", plant(10), attack=range(3, 6))
    header, *rows = Path("net.csv").read_text().splitlines(keepends=True)
    Path("reversed.csv").write_text(header + "".join(reversed(rows)))
    monkeypatch.setattr(sheet, "_BATCH", 50_000)

    def read(name):
        inputs = Inputs([Path(name)])
        parts = list(inputs.frames())
        times = [time for part in parts for time in part.records["ts_ns"].tolist()]
        return times, b"".join(part.data.tobytes() for part in parts), inputs.events

    assert read("reversed.csv") == read("net.csv")
    monkeypatch.setattr(testbed, "MAX_REVERSED_ROWS", 100)
    assert "sort it oldest first" in cli("inspect reversed.csv", 2).err


@needs_data
def test_the_testbeds_own_rows_are_read(cli):
    report = json.loads(cli(f"inspect {DATA}/wdt/network_rows_from_notebooks.csv --json").out)
    assert (report["packets"], report["modbus"]["requests"], len(report["devices"])) == (27, 12, 4)


def test_packets_and_their_physical_table_are_judged_together_or_apart(cli, joint_model):
    shutil.copytree(joint_model, "model")
    network_csv(
        "net.csv",
        next(attacks.inject([plant(200, seed=1)], [attacks.port_scan(scene(30))])),
        2,
        range(30, 41),
    )
    columns = waterworks(200, 2)
    columns["Level"][150:170] += 0.5
    Path("physical.csv").write_text(export_text(columns, period_s=1))

    def seconds(inputs):
        records = map(json.loads, cli(f"detect {inputs} -m model").out.splitlines())
        return [
            record["timestamp"][14:19] for record in records if record["alert"]["severity"] <= 2
        ]

    assert seconds("net.csv physical.csv") == ["00:30", "02:30"]
    assert (seconds("net.csv"), seconds("physical.csv")) == (["00:30"], ["02:30"])
    assert (
        json.loads(cli("evaluate net.csv -m model --json").out)["by_kind"]["scan"]["events_found"]
        == 1
    )
    Path("physical.csv").write_text(export_text(columns, START_S + 7200, 1))
    assert "cover different times" in cli("detect net.csv physical.csv -m model", 2).err


def test_labelled_attacks_stay_out_of_the_baseline_and_teach_the_classifier(cli):
    def beacon(at_s):
        return attacks.Attack(
            wire.udp(scene(at_s, 5).times(3, 4), PLCS[1], HMI, (50000, 4444), 900)
        )

    starts = (100, 200, 300, 400)
    save(Path("mixed.pcap"), attacks.inject([plant(500, seed=1)], list(map(beacon, starts))))
    rows = "".join(f"{START_S + at},{START_S + at + 5},beacon,192.0.2.101\n" for at in starts)
    Path("labels.csv").write_text("start,end,label,device\n" + rows.replace(".101", ".1O1", 1))
    said = cli("learn mixed.pcap -o model --labels labels.csv").err
    assert "4 labelled events" in said
    assert "`device` 192.0.2.1O1 is no address" in said
    assert 4444 not in [talk.port for talk in Model.load(Path("model")).baseline.conversations]
    save(Path("new.pcap"), [Frames.merge([plant(40), beacon(20).frames])])
    (line,) = cli("detect new.pcap -m model --detectors classifier").out.splitlines()
    assert signatures([json.loads(line)]) == ["Traffic like a labelled attack"]
    assert "`beacon`" in line


def test_a_drill_on_a_capture_covers_each_plc_and_kind(cli, model_folder):
    save(Path("later.pcap"), [plant(400, start_s=START_S + 86400)])
    report = json.loads(cli(f"drill later.pcap -m {model_folder} --json").out)
    assert len(report["by_device"]) == 4
    assert {"abuse from the trusted client", "frozen value", "man in the middle"} < set(
        report["by_kind"]
    )
    assert all(report["by_kind"][kind]["caught"] == 12 for kind in attacks.INJECTORS)
    assert report["caught"] >= 0.85 * report["attacks"]
