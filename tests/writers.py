"""Each thing that Stillwell writes, as a count that a crash may stop but must never spoil.

`write` adds one, from a fresh start. `check` asserts that all is whole, and returns the count.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from stillwell.alerts.archive import Archive, Query
from stillwell.alerts.deciding import Decider
from stillwell.alerts.eve_file import EveFile
from stillwell.alerts.spool import Spool
from stillwell.alerts.store import Store
from stillwell.core.disk import replace_file
from stillwell.core.model import Model

STORED = Path(__file__).with_name("stored")
RECORD = json.loads((STORED / "model-1.alerts.json").read_text().splitlines()[0])


def filling(count):
    return b"%9d\n" % count * 1000


def check_database(path):
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


class Writer:
    head_start = 2  # writes before the one that is tried
    stride = 1  # pages by which a disk is made less full

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "it"

    def prepare(self):
        for _ in range(self.head_start):
            self.write()


class ReplacedModel(Writer):
    stride = 5

    def write(self):
        model = Model.load(STORED / "model-1")
        model.learned["seed"] = self.check() + 1
        model.save(self.path)

    def check(self):
        if (previous := self.folder / "it.previous").exists():
            Model.load(previous)
        return Model.load(self.path).learned["seed"] if self.path.exists() else 0


class NewModel(ReplacedModel):
    head_start = 0


class Decisions(Writer):
    def prepare(self):
        shutil.copytree(STORED / "model-1", self.path)

    def write(self):
        decider = Decider(self.path, "me", "")
        if self.check() % 2:
            decider.undo(None)
        else:
            decider.mute(datetime.now(UTC) + timedelta(1), None, "192.0.2.18", False)

    def check(self):
        return len(Model.load(self.path).baseline.decisions)


class Incidents(Writer):
    """There is room for two pcaps, so each further one pushes another out."""

    def write(self):
        count = self.check() + 1
        key = {"sensor": "s", "incident": f"{count:08x}", "opened_s": count}
        with closing(Store(self.path, evidence_mb=0.03)) as store:
            store.send([key | {"record": RECORD, "evidence": filling(count)}])
        assert len(list(self.path.glob("evidence/*"))) <= 2

    def check(self):
        with closing(Archive(self.path)) as archive:
            incidents = list(archive.incidents(Query()))
            for one in incidents:
                assert one["record"] == RECORD
                if pcap := archive.evidence(one):
                    assert pcap.read_bytes() == filling(one["opened_s"])
        if incidents:
            check_database(self.path / "incidents.db")
        return len(incidents)


class NewIncidents(Incidents):
    head_start = 0


class RotatedEve(Writer):
    """Each file takes one record, and three older ones are kept."""

    head_start = 4

    def write(self):
        record = RECORD | {"count": self.check() + 1, "padding": "x" * 9000}
        with closing(EveFile(EveFile.Options(path=self.path, rotate_mb=0.005, keep=3))) as eve:
            eve.send([record])
            eve.tend()

    def check(self):
        EveFile(EveFile.Options(path=self.path)).close()
        files = sorted(self.folder.glob("it*"), reverse=True)
        counts = [json.loads(line)["count"] for f in files for line in f.read_text().splitlines()]
        last = max(counts, default=0)
        assert counts == list(range(last - len(counts) + 1, last + 1))
        assert len(counts) >= min(last, 3)
        return last


class SyslogSpool(Writer):
    def write(self):
        count = self.check() + 1
        with closing(Spool(self.path, 10)) as spool:
            spool.remove_through(count - 10)
            spool.add([filling(count)])

    def check(self):
        with closing(Spool(self.path, 10)) as spool:
            waiting = spool.after(0)
        assert all(message == filling(number) for number, message in waiting)
        assert not self.path.with_suffix(".damaged").exists()
        check_database(self.path)
        return waiting[-1][0] if waiting else 0


class Report(Writer):
    def write(self):
        replace_file(self.path, filling(self.check() + 1))

    def check(self):
        content = self.path.read_bytes() if self.path.exists() else filling(0)
        count = int(content[:9])
        assert content == filling(count)
        return count


WRITERS = [
    *(NewModel, ReplacedModel, Decisions, NewIncidents, Incidents),
    *(RotatedEve, SyslogSpool, Report),
]
