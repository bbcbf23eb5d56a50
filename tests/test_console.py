"""The store, evidence, the report and the console."""

import base64
import csv
import html
import io
import json
import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import rig
from playwright.sync_api import expect, sync_playwright
from support import T0, plant, save, scene, told

from stillwell.alerts import evidence, store
from stillwell.alerts.archive import Archive, Query
from stillwell.alerts.store import Store
from stillwell.alerts.syslog_formats import syslog_message
from stillwell.cli.main import run
from stillwell.console.app import Pages
from stillwell.core.batches import Frames
from stillwell.core.errors import StillwellError
from stillwell.core.model import Model
from stillwell.ingest.files import Captures
from stillwell.lab import attacks
from stillwell.lab.sabotage import Sabotage

TOKEN, REPLAYS = "a-token-for-the-tests", Path("model.state/replays")
BEARER = {"Authorization": f"Bearer {TOKEN}"}
NASTY = '=1+1;@a|b\\c=d,"<script>alert(1)</script>{{7*7}}$x^$\x1b[2J\r\n[red]\u202e'
needs_tshark = pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, model_folder):
    """`attack.pcap` has a forged level at 30 s, and a rogue write at 100 s."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model_folder, "model")
    frames = plant(130, sabotage=[Sabotage("forged value", "Tank_7", 30, 5, 300)])
    save(Path("attack.pcap"), attacks.inject([frames], [attacks.one_write(scene(100), 5, 20, 0)]))

    def cli(command, status=0):
        capsys.readouterr()
        assert run([*command.split(), "-m", "model"]) == status
        return capsys.readouterr()

    return cli


def stored():
    with closing(Archive(REPLAYS)) as archive:
        return [one | {"path": archive.evidence(one)} for one in archive.incidents(Query())][::-1]


def client():
    return Pages(REPLAYS, Path("model"), TOKEN).app.test_client()


def frames_in(path):
    return Frames.merge([part.take(slice(None)) for part in Captures([path]).read()])


def test_the_store_has_each_incident_once_with_its_plot_and_packets(cli):
    cli("detect attack.pcap")
    records = list(map(json.loads, cli("detect attack.pcap").out.splitlines()))
    level, write = stored()
    assert [level["record"], write["record"]] == records
    assert (level["is_open"], write["is_open"], level["last_s"] > level["opened_s"]) == (0, 1, True)
    values = dict(level["plot"]["points"])
    assert (min(values), max(values), values[0] - values[-1] > 250) == (-30, 60, True)
    assert {at: rate for at, rate in write["plot"]["points"] if rate} == {0: 8}
    assert len(frames_in(write["path"]).records) == 8
    seconds = (frames_in(level["path"]).records["ts_ns"] - T0) / 1e9
    assert seconds[0] < 29 < 31 < seconds[-1]
    assert Path("model.state").stat().st_mode & 0o007 == 0


def test_evidence_is_the_same_when_the_tape_comes_round_often(cli, monkeypatch):
    cli("detect attack.pcap")
    whole = stored()[1]["path"].read_bytes()
    shutil.rmtree("model.state")
    monkeypatch.setattr(evidence, "TAPE_BYTES", 1 << 18)
    monkeypatch.setattr("stillwell.ingest.files.READ_BYTES", 1 << 14)
    cli("detect attack.pcap")
    assert stored()[1]["path"].read_bytes() == whole


def test_past_its_limits_the_store_drops_the_least_first(cli, monkeypatch, tmp_path):
    record = json.loads(cli("detect attack.pcap").out.splitlines()[0])
    monkeypatch.setattr(store, "MAX_INCIDENTS", 100)
    with closing(Store(tmp_path / "small", evidence_mb=5 * 4096 / 2**20)) as small:
        for number in range(150):
            record["alert"]["severity"] = 1 if number == 0 else 2
            key = {"sensor": "s", "incident": f"{number:08x}", "opened_s": number}
            small.send([key | {"record": record, "evidence": b"x" * 99}])
    with closing(Archive(tmp_path / "small")) as archive:
        kept = {one["opened_s"]: archive.evidence(one) for one in archive.incidents(Query())}
    assert (len(kept) <= 100, 1 in kept) == (True, False)
    assert sorted(second for second, path in kept.items() if path) == [0, 146, 147, 148, 149]
    assert len(list((tmp_path / "small" / "evidence").iterdir())) == 5


def test_evidence_that_cannot_be_written_is_reported_and_its_incident_kept(cli, tmp_path):
    record = json.loads(cli("detect attack.pcap").out.splitlines()[0])
    with closing(Store(tmp_path / "odd", evidence_mb=1)) as odd:
        odd.open()
        (tmp_path / "odd" / "evidence").rmdir()
        odd.send(
            [{"sensor": "s", "incident": "1", "opened_s": 1, "record": record, "evidence": b"x"}]
        )
        with pytest.raises(FileNotFoundError):
            odd.tend()
    with closing(Archive(tmp_path / "odd")) as archive:
        assert len(list(archive.incidents(Query()))) == 1


def test_a_replay_fails_at_its_end_if_it_cannot_write_evidence(cli, monkeypatch):
    monkeypatch.setattr(store, "evidence_path", lambda *_: Path("gone/evidence.pcap"))
    out, err = cli("detect attack.pcap", status=2)
    assert (out.count("\n"), "evidence were kept: gone/evidence.pcap" in err) == (2, True)


def test_a_report_is_written_though_the_store_is_broken(cli):
    REPLAYS.mkdir(parents=True)
    (REPLAYS / "incidents.db").write_bytes(b"rubbish" * 999)
    assert "were kept" in cli("report attack.pcap -o report.html", status=2).err
    assert Path("report.html").exists()


def test_a_store_that_cannot_be_used_costs_only_itself(cli):
    alerts = cli("detect attack.pcap").out
    with closing(sqlite3.connect(REPLAYS / "incidents.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(StillwellError, match="upgrade"):
        Archive(REPLAYS)
    (REPLAYS / "incidents.db").write_bytes(b"rubbish" * 999)
    out, err = cli("detect attack.pcap", status=2)
    assert (out, "incidents.db: file is not a database" in err) == (alerts, True)


def test_a_read_only_place_for_the_store_is_only_a_warning(cli, monkeypatch):
    monkeypatch.setattr("os.access", lambda _, right: right != os.W_OK)
    assert "not keeping incidents" in cli("detect attack.pcap").err
    assert not REPLAYS.exists()


@needs_tshark
def test_explain_tells_the_story_and_dissects_the_key_packets(cli):
    level, write = (
        told(json.loads(line), "incident") for line in cli("detect attack.pcap").out.splitlines()
    )
    text = cli(f"explain {write} --pcap out.pcap").out
    assert "192.0.2.66 set coil 20" in text
    assert text.count("Function Code: Write Single Coil (5)") == 2
    assert (
        subprocess.check_output(["tshark", "-r", "out.pcap"], stderr=subprocess.DEVNULL).count(
            b"\n"
        )
        == 8
    )
    text = cli(f"explain {level}").out
    assert f" (UINT16): {re.search(r'read ([0-9]+)', text)[1]}" in text


def test_a_report_stands_alone_and_shows_what_a_change_did(cli):
    cli("report attack.pcap -o before.html")
    page, write = Path("before.html").read_text(), stored()[1]
    assert page.index("set coil 20") < page.index("Value far from its prediction")
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page)
    )
    assert (
        base64.b64decode(re.search(r"pcap;base64,([^\"]*)", page)[1]) == write["path"].read_bytes()
    )
    shutil.copytree("model", "old")
    cli(f"accept {write['id']}")
    assert "0 added, 1 removed" in cli("report attack.pcap -o after.html --against old").err
    assert re.search(r"removed</b>.*set coil 20", Path("after.html").read_text(), re.DOTALL)
    assert "is a capture" in cli("report attack.pcap -o attack.pcap", status=2).err


def test_a_hostile_name_stays_text_everywhere(cli):
    baseline = Path("model/baseline.yaml")
    entry = "{server: 192.0.2.102, unit: 1, space: holding register, address: 1,"
    assert entry in baseline.read_text()
    baseline.write_text(baseline.read_text().replace(entry, f"{entry} name: {json.dumps(NASTY)},"))
    Path("attack.pcap").rename("<b>.pcap")
    record = json.loads(cli("detect <b>.pcap").out.splitlines()[0])
    assert told(record, "observed").startswith(NASTY)
    cli("report <b>.pcap -o report.html")
    pages = [client().get(path, headers=BEARER).text for path in ("/", "/incident/1")]
    for page in (*pages, Path("report.html").read_text()):
        assert not re.search("<script|<b>.pcap|\x1b|\u202e", page)
        assert "<script>alert(1)</script>{{7*7}}" in html.unescape(page)
    terminal = cli(f"explain {told(record, 'incident')}").out
    assert "\\x1b[2J\\r\\n[red]\\u202e" in terminal
    assert "\x1b" not in terminal
    rows = list(csv.reader(io.StringIO(client().get("/incidents.csv", headers=BEARER).text)))
    assert ([len(row) for row in rows], rows[2][7][:10]) == ([9, 9, 9], "'=1+1;'@a|")
    as_json, as_cef = (
        syslog_message(record | {"host": "h"}, 16, is_cef).decode() for is_cef in (False, True)
    )
    assert (as_json.isprintable(), as_cef.isprintable()) == (True, True)
    assert json.loads(as_json.split(" ", 7)[7])["alert"] == record["alert"]
    keys = re.findall(r" (\w+)=", re.sub(r"\\.", "", as_cef.split("|", 7)[7]))
    assert keys[:4] == ["dvchost", "src", "dst", "dpt"]
    assert "msg=\\=1+1;@a|b\\\\c\\=d," in as_cef


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"Authorization": "Bearer é"}, 401),
        (BEARER, 200),
        (BEARER | {"Host": "127.0.0.1:9751"}, 200),
        (BEARER | {"Host": "rebound.example"}, 421),
        (BEARER | {"Host": "localhost.example"}, 421),
        (BEARER | {"Origin": "http://localhost:81"}, 403),
        (BEARER | {"Origin": "null"}, 403),
        (BEARER | {"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_every_page_is_guarded_and_works_when_empty(cli, headers, status):
    for path in (
        "/",
        "/?q=%27%25&page=-9&severity=x",
        "/inventory",
        "/map",
        "/health",
        "/decisions",
        "/incidents.csv",
    ):
        response = client().get(path, headers=headers)
        assert response.status_code == status
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]


def test_a_form_needs_its_key_and_what_was_shown(cli):
    cli("detect attack.pcap")
    browser = client()
    assert browser.get("/?token=wrong").status_code == 401
    assert browser.get(f"/?token={TOKEN}").location == "/"
    fields = dict(re.findall(r'name="(key|shown)" value="([^"]*)', browser.get("/incident/2").text))
    form = {name: html.unescape(value) for name, value in fields.items()} | {"by": "me"}
    for change, status in (({"key": ""}, 403), ({"shown": "[]"}, 409), ({"by": " "}, 400)):
        assert browser.post("/incident/2/accept", data=form | change).status_code == status
    assert not Model.load(Path("model")).baseline.decisions
    assert browser.post("/incident/2/accept", data=form).status_code == 303
    assert browser.get("/incident/99").status_code == 404


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_an_operator_opens_an_incident_takes_its_packets_and_decides(cli):
    cli("detect attack.pcap")
    address, errors = f"127.0.0.1:{rig.free_port()}", []
    with (
        rig.Running.stillwell("console", "-m", "model", "--listen", address) as console,
        sync_playwright() as driver,
    ):
        console.until("?token=")
        token = Path("model.state/console.token")
        assert (token.stat().st_mode & 0o077, token.read_text() in console.said) == (0, False)
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("console", lambda message: errors.append(message.text))
        page.goto(f"http://{address}/?token={token.read_text()}")
        page.get_by_text("Write from a host that never wrote").click()
        assert page.locator("figure img").evaluate("image => image.naturalWidth") > 0
        with page.expect_download() as download:
            page.get_by_text("Download the packets").click()
        assert Path(download.value.path()).read_bytes() == stored()[1]["path"].read_bytes()
        page.get_by_label("Your name").first.fill("night shift")
        page.get_by_label("Why").first.fill("commissioning")
        page.get_by_role("button", name="Accept").click()
        expect(page.get_by_role("status")).to_contain_text("Accepted by night shift")
        assert "set coil 20" not in cli("detect attack.pcap").out
        page.get_by_role("link", name="Decisions").click()
        page.get_by_role("button", name="Undo").click()
        expect(page.get_by_text("undone")).to_be_visible()
        page.goto(f"http://{address}/incident/1")
        page.get_by_role("button", name="Mute").click()
        expect(page.get_by_role("status")).to_contain_text("Muted until")
        for view, text in (
            ("Inventory", "locally assigned"),
            ("Map", "Servers"),
            ("Health", "Not understood"),
        ):
            page.get_by_role("link", name=view).click()
            expect(page.get_by_text(text).first).to_be_visible()
    (line,) = cli("detect attack.pcap").out.splitlines()
    assert ("set coil 20" in line, errors) == (True, [])
