"""A full disk, or `kill -9` at any moment, leaves every file whole."""

import ctypes
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import wraps
from pathlib import Path

import pytest
import rig
from support import plant, save, scene, signatures, split
from writers import WRITERS

from stillwell.alerts import outputs
from stillwell.alerts.archive import Archive, Query
from stillwell.alerts.eve_file import EveFile
from stillwell.cli.keeping import open_store
from stillwell.cli.main import run
from stillwell.core import disk
from stillwell.core.batches import Delivery
from stillwell.core.errors import StillwellError, describe
from stillwell.core.model import Model
from stillwell.lab import attacks
from stillwell.sensor import watch as watching
from stillwell.sensor.metrics import serve_metrics
from stillwell.sensor.post import Post
from stillwell.sensor.settings import Settings

PAGE, CLONE_NEWNS = 4096, 0x20000
each_writer = pytest.mark.parametrize("kind", WRITERS, ids=lambda kind: kind.__name__)


def contents(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def leavings(folder, job):
    """What `folder` holds after each call into C that `job` makes: all that a kill could leave."""
    seen = []

    def look(_, event, function):
        owner = getattr(function, "__self__", None)
        is_of_files = owner is sys.modules["posix"] or isinstance(owner, sqlite3.Connection)
        is_of_files |= type(owner).__module__ == "_io"
        if event == "c_return" and is_of_files and (now := contents(folder)) not in seen:
            seen.append(now)

    sys.setprofile(look)
    try:
        job()
    finally:
        sys.setprofile(None)
    return seen


@each_writer
def test_a_kill_after_any_file_operation_leaves_it_whole_and_the_work_goes_on(kind, tmp_path):
    (tmp_path / "live").mkdir()
    writer = kind(tmp_path / "live")
    writer.prepare()
    states, counts = leavings(writer.folder, writer.write), set()
    for number, state in enumerate(states):
        (folder := tmp_path / str(number)).mkdir()
        for path, content in sorted(state.items()):
            (folder / path).mkdir() if content is False else (folder / path).write_bytes(content)
        heir = kind(folder)
        counts.add(count := heir.check())
        heir.write()
        assert heir.check() == count + 1
        assert not list(folder.rglob("*.draft"))
    assert counts == {writer.check() - 1, writer.check()}


def on_a_small_disk(test):
    """It runs in `tmp_path` with 2 MB mounted there, in a thread whose mounts nobody else sees."""

    def in_thread(fixtures):
        if sys.platform != "linux" or ctypes.CDLL(None).unshare(CLONE_NEWNS):
            pytest.skip("needs root, to mount a small disk")
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        subprocess.run(["mount", "-ttmpfs", "-osize=2m", "small", fixtures["tmp_path"]], check=True)
        os.chdir(fixtures["tmp_path"])
        test(**fixtures)

    @wraps(test)
    def wrapped(**fixtures):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(in_thread, fixtures).result()

    return wrapped


def fill(free_pages=0):
    with suppress(OSError):
        Path("filler").write_bytes(bytes(2 << 20))
    os.truncate("filler", os.path.getsize("filler") - free_pages * PAGE)


@each_writer
@on_a_small_disk
def test_a_disk_that_fills_at_any_point_is_named_and_costs_only_that_write(kind, tmp_path):
    writer = kind(tmp_path)
    writer.prepare()
    before = writer.check()
    for free_pages in range(0, 200, kind.stride):
        fill(free_pages)
        try:
            writer.write()
            break
        except (StillwellError, OSError) as error:
            problem = describe(error)
        finally:
            os.remove("filler")
        assert any(cause in problem for cause in ("No space left", "disk is full")), problem
        assert writer.check() == before
    assert free_pages
    assert writer.check() == before + 1


@pytest.fixture(scope="module")
def attacked():
    writes = [attacks.one_write(scene(5 + n, plc=n % 4), 5, 20 + n, 0) for n in range(12)]
    return next(attacks.inject([plant(25)], writes))


@on_a_small_disk
def test_each_command_fails_clearly_on_a_full_disk(tmp_path, model_folder, attacked, capsys):
    shutil.copytree(model_folder, "model")
    save(Path("in.pcap"), [attacked])
    Path("report.html").write_text("yesterday's")
    for command, free_pages, message in [
        ("detect in.pcap --no-keep -o eve.json", 0, "eve.json: No space left on device"),
        ("detect in.pcap --no-keep --windows w.csv", 0, "w.csv: No space left on device"),
        ("detect in.pcap", 0, "not all incidents and evidence were kept"),
        ("report in.pcap --no-keep -o report.html", 1, "report.html: No space left on device"),
        ("pair 192.0.2.20 192.0.2.21", 1, "baseline.yaml: No space left on device"),
    ]:
        fill(free_pages)
        assert run([*command.split(), "-m", "model"]) == 2
        assert message in capsys.readouterr().err.splitlines()[-1]
        os.remove("filler")
    assert Path("report.html").read_text() == "yesterday's"
    assert contents(Path("model")) == contents(model_folder)


def test_a_full_standard_output_is_one_line_and_status_2():
    with open("/dev/full", "w") as full:
        env = os.environ | {"PYTHONUNBUFFERED": ""}
        command = [sys.executable, "-m", "stillwell", "--version"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=env)
    assert (done.returncode, done.stderr) == (2, "stillwell: No space left on device\n")


@on_a_small_disk
def test_watch_detects_on_a_full_disk_says_so_and_catches_up(
    tmp_path, model_folder, attacked, monkeypatch
):
    monkeypatch.setattr(outputs, "RETRY_S", 0.01)
    monkeypatch.setattr(watching, "STORE_BACKLOG", 8)
    fill()
    address = f"127.0.0.1:{rig.free_port()}"
    settings = Settings(model=model_folder, state=tmp_path / "state", metrics=address)
    eve, store = EveFile(EveFile.Options(path="eve")), open_store(settings, is_live=True)
    watch = watching.Watch(settings, [eve], None, print, store)
    serve_metrics(watch)
    post = Post("north", model_folder, watch)
    for frames in split(attacked, 200):
        post.take(Delivery([frames]))
        post.drain()
    rig.wait_for(lambda: watch._keep_house() or len(watch.troubles.current()) == 2, "two alerts")
    assert rig.metric(address, "stillwell_output_dropped_total") > 0
    os.remove("filler")
    with pytest.raises(StillwellError, match="the incident store missed"):
        watch.close()
    found = signatures(rig.alerts_in("eve"))
    assert (len(found), found.count("Output failing")) == (watch.alerts.total(), 2)
    assert "Write from a host that never wrote" in found
    with closing(Archive(store.folder)) as archive:
        assert list(archive.incidents(Query()))


@pytest.mark.parametrize(
    ("last", "kept"),
    [
        ('{"timestamp": "2026-01', []),
        ('{"ti\0\0\0\0', []),
        ('{"timestamp": 1}', ['{"timestamp": 1}']),
        ("someone's note", ["someone's note"]),
    ],
)
def test_a_torn_last_line_is_removed_and_any_other_kept(tmp_path, last, kept):
    path = tmp_path / "eve"
    path.write_text(last)
    with closing(EveFile(EveFile.Options(path=path))) as eve:
        assert path.read_text().splitlines() == kept
        eve.send([{"n": 1}])
        with path.open("a") as another_worker:
            another_worker.write(last)
        eve.send([{"n": 2}])
    assert path.read_text().splitlines() == [*kept, '{"n": 1}', *kept, '{"n": 2}']


def test_a_model_is_replaced_where_folders_cannot_be_exchanged(tmp_path, model, monkeypatch):
    monkeypatch.setattr(disk, "_RENAME_EXCHANGE", -1)
    for seed in range(3):
        model.learned["seed"] = seed
        model.save(tmp_path / "plant")
    seeds = {path.name: Model.load(path).learned["seed"] for path in tmp_path.iterdir()}
    assert seeds == {"plant": 2, "plant.previous": 1}
