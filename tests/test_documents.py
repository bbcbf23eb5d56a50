"""`stream.yaml` and `baseline.yaml`, as people and Windows save them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from stillwell.core.baseline import Baseline
from stillwell.core.documents import parse_yaml
from stillwell.core.errors import StillwellError
from stillwell.sensor.settings import Settings

STREAM = """\
false_incidents_per_day: 0.5
signals:
  - {name: Höhe, kind: counter}
kafka:
  group: north
"""
BASELINE = (Path(__file__).with_name("stored") / "model-1" / "baseline.yaml").read_text()


@pytest.mark.parametrize(("text", "schema"), [(STREAM, Settings), (BASELINE, Baseline)], ids="sb")
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("---\n# A title\n" + text.replace("\n", "  \n\n").rstrip()).encode(),
        lambda text: text.replace("\n  ", "\n    ").encode(),
    ],
    ids=range(4),
)
def test_a_file_saved_another_way_reads_the_same(text, schema, save):
    assert parse_yaml(save(text), schema, "it") == parse_yaml(text.encode(), schema, "it")


@pytest.mark.parametrize(
    ("text", "schema", "cause"),
    [
        (STREAM.replace("\n  g", "\n\tg"), Settings, "line 5: a tab"),
        (STREAM.replace(": 0.5", ":\xa00.5"), Settings, "line 1: a tab or a no-break space"),
        (STREAM.replace("0.5", "0,5"), Settings, "per_day: Input should be a valid number"),
        ("signals: [{name: Level, low: 0,5}]", Baseline, "`5` stands alone; write decimals"),
        ("operations: [{addresses: 0-3, 8}]", Baseline, "quote text that has a comma"),
    ],
    ids=range(5),
)
def test_a_slip_is_named(text, schema, cause):
    with pytest.raises(StillwellError, match=cause):
        parse_yaml(text.encode(), schema, "it")


def test_another_encoding_is_named():
    with pytest.raises(StillwellError, match="not UTF-8"):
        parse_yaml(STREAM.encode("cp1252"), Settings, "it")


def test_a_name_that_the_terminal_cannot_spell_is_escaped(tmp_path):
    (tmp_path / "table").write_text("Time,Бак\n2026-03-25 14:00,1\n", encoding="utf-8")
    command = [sys.executable, "-m", "stillwell", "inspect", tmp_path / "table"]
    shown = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert rb"\u0411" in shown
