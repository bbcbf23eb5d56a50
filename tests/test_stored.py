"""What releases stored: each model and store is one that `demo` made in that format."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from support import alerts

from stillwell.alerts.archive import Archive, Query
from stillwell.alerts.store import Store
from stillwell.detectors.soundness import load_model
from stillwell.lab import story

STORED = Path(__file__).with_name("stored")


def essence(record):
    facts = record["alert"]["metadata"]
    told = [facts[name] for name in ("incident", "detectors", "observed", "expected")]
    return record["timestamp"], record["alert"]["signature_id"], told


def alerts_of(version):
    lines = (STORED / f"model-{version}.alerts.json").read_text().splitlines()
    return [essence(json.loads(line)) for line in lines]


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_model_gives_the_alerts_that_it_gave(version):
    now = alerts(load_model(STORED / f"model-{version}"), story.attacked_run(1), worst=3)
    assert list(map(essence, now)) == alerts_of(version)


def test_a_store_of_format_1_opens_whole(tmp_path):
    shutil.unpack_archive(STORED / "store-1.tar.xz", tmp_path)
    Store(tmp_path, evidence_mb=1).close()
    with closing(Archive(tmp_path)) as archive:
        kept = list(archive.incidents(Query()))
        assert sorted(essence(one["record"]) for one in kept) == sorted(alerts_of(2))
        assert all(one["plot"] and archive.evidence(one).stat().st_size for one in kept)
        assert archive.inventory(kept[0]["sensor"])["devices"]
