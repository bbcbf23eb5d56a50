"""The limits of docs/limits.md: above real use, and refused with little memory.

Run as a script, this file tries each bomb in turn and reports how the process's peak memory grew.
"""

import gzip
import io
import json
import re
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest

from stillwell.core import baseline, documents, sparse
from stillwell.core.arrays import read_arrays
from stillwell.core.baseline import Baseline
from stillwell.core.documents import parse_yaml
from stillwell.core.errors import StillwellError
from stillwell.core.model import MAX_BYTES, Model
from stillwell.ingest.formats import DamageError
from stillwell.ingest.inputs import Inputs
from stillwell.ingest.kafka import messages
from stillwell.ingest.sheets.labels import read_labels
from stillwell.ingest.sheets.times import Calendar
from stillwell.sensor import states

MB, MOST_GROWTH_MB = 1 << 20, 300
ROW = b"2026-03-25 14:00,1\n"


def zipped(head, unit, megabytes):
    """A gzip file may be several, end to end."""
    return gzip.compress(head) + gzip.compress(unit * (MB // len(unit))) * megabytes


def table(content):
    Path("bomb").write_bytes(content)
    return Inputs([Path("bomb")])


def labels(content):
    Path("bomb").write_bytes(content)
    return read_labels(Path("bomb"), Calendar())


def header(width):
    return b"Time" + b"".join(b",s%d" % n for n in range(width)) + b"\n"


def wide(width):
    return header(width) + ROW.rstrip() + b",1" * (width - 1) + b"\n"


def yaml(content):
    return parse_yaml(content, Baseline, "it")


def arrays(shape, claimed_bytes=0, method=zipfile.ZIP_DEFLATED):
    about = {"descr": "<f8", "fortran_order": False, "shape": shape}
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        with archive.open("a.npy", "w") as member:
            np.lib.format.write_array_header_1_0(member, about)
        archive.infolist()[0].file_size += claimed_bytes
    return read_arrays(file.getvalue(), MAX_BYTES)


def huge_manifest():
    Path("model").mkdir()
    with open("model/manifest.json", "wb") as file:
        file.truncate(8 << 30)
    Model.load(Path("model"))


def endless_checkpoint():
    sparse.MAX_BYTES, stream = 64 * MB, zlib.compressobj()
    first, more = (stream.compress(bytes(MB)) + stream.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    sparse.unpack(first + more * 4000)


def checkpoint_of_one_block_for_all():
    blocks = 1 << 20
    parts = {"a": np.empty((0, blocks * 64)), "a:used": np.ones(blocks, bool)}
    parts |= {"a:blocks": np.ones((1, 64), np.uint64), "a:tail": np.empty(0, np.uint8)}
    np.savez(file := io.BytesIO(), **parts)
    sparse.unpack(zlib.compress(file.getvalue()))


BOMBS = {
    "no header and first row within": lambda: table(zipped(b"Time,", b"a", 4000)),
    "a line of 4,194,304 characters": lambda: table(zipped(header(1) + ROW, b"1", 30)),
    "its Time is longer than 200": lambda: table(header(1) + ROW + b"9" * MB + b",1\n"),
    "name is longer than 200": lambda: table(b"Time," + b"n" * 201 + b"\n" + ROW),
    "100,001 columns": lambda: table(wide(100_000)),
    "16,777,216 rows": lambda: table(zipped(header(1) + ROW, b"\n", 4000)),
    "134,217,728 cells": lambda: table(zipped(wide(20_000), ROW, 4000)),
    "100,000 rows": lambda: labels(zipped(b"start,end,label\n", b"1,2,x\n", 4000)),
    "larger than 64 MB": lambda: documents.read_yaml(Path("/dev/zero"), Baseline),
    "nested more than 16 deep": lambda: yaml(b"hosts: " + b"[" * 17),
    "nest": lambda: yaml(b"hosts: " + b"[" * 10 * MB),  # libyaml may refuse it first
    "aliases": lambda: yaml(b"a: &a [x, x]\nb: &b [*a, *a]\nhosts: [*b, *b]"),
    "more than 1,000 keys": lambda: yaml(b"".join(b"k%d: 1\n" % n for n in range(1001))),
    "hosts: entry 1": lambda: yaml(b"conversations: []\nhosts: [" + b"{}," * 199_000 + b"]"),
    "not of the size that it claims": lambda: arrays((1 << 28,)),
    "more than 1,024 MB": lambda: arrays((1 << 28,), claimed_bytes=2 << 30),
    "compressed in another way": lambda: arrays((0,), method=zipfile.ZIP_BZIP2),
    "manifest.json is larger than 1 MB": huge_manifest,
    "more than 64 MB": endless_checkpoint,
    "does not fit its blocks": checkpoint_of_one_block_for_all,
    "larger than 8 MB": lambda: messages.decode(messages.Message(bytes(9 * MB))),
    "more than 32 MB": lambda: states.decode("north", zipped(b"{", b" ", 1000)),
    "524,288 values": lambda: states.decode(
        "north", zipped(b'{"start": 1, "devices": {"d": {"s": [', b"[],", 30)
    ),
}


def peak_mb():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


def set_off():
    for name, bomb in BOMBS.items():
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
        before, said = peak_mb(), ""
        try:
            bomb()
        except (StillwellError, DamageError, ValueError) as error:
            said = str(error)
        yield name, (said[:300], peak_mb() - before)


@pytest.mark.skipif(sys.platform != "linux", reason="reads its peak memory from /proc")
def test_each_bomb_is_refused_with_little_memory(tmp_path):
    outcomes = json.loads(subprocess.check_output([sys.executable, __file__], cwd=tmp_path))
    assert outcomes.keys() == BOMBS.keys()
    for name, (said, growth_mb) in outcomes.items():
        assert name in said
        assert growth_mb < MOST_GROWTH_MB, name


def test_twenty_thousand_columns_are_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert table(wide(20_000)).export.values.shape == (1, 20_000)


def test_a_baseline_may_have_many_devices_but_not_any_number(monkeypatch):
    hosts = [{"address": f"10.0.{n >> 8}.{n & 255}"} for n in range(5000)]
    text = json.dumps({"hosts": hosts, "conversations": []}).encode()
    assert len(yaml(text).hosts) == 5000
    pairs = [["10.0.0.1", "10.0.0.2"]] * (baseline.MAX_PAIRS + 1)
    with pytest.raises(StillwellError, match="redundant: more than 4,096 entries"):
        yaml(json.dumps({"hosts": [], "conversations": [], "redundant": pairs}).encode())
    host = Baseline(hosts=hosts[:1], conversations=[]).hosts
    with pytest.raises(ValueError, match="at most 200000 items"):
        Baseline(hosts=host * 200_001, conversations=[])
    monkeypatch.setattr(documents, "MAX_VALUES", 10_000)
    with pytest.raises(StillwellError, match="more than 10,000 keys, values"):
        yaml(text)


if __name__ == "__main__":
    print(json.dumps(dict(set_off()), indent=1))
