import gzip
import struct
from pathlib import Path

import pytest
from support import T0, plant, save, split

from stillwell.core.errors import StillwellError
from stillwell.ingest import files
from stillwell.ingest.files import Captures

FRAMES = [
    (T0 + 123_456_000, b"a" * 60),
    (T0 + 2_000_001_000, b"b" * 61),
    (T0 + 3 * 10**9, b"c" * 14),
]


def pcap(frames=FRAMES, order="<", unit_ns=1000):
    magic = 0xA1B2C3D4 if unit_ns == 1000 else 0xA1B23C4D
    return struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, 65535, 1) + b"".join(
        struct.pack(order + "4I", ts // 10**9, ts % 10**9 // unit_ns, len(data), len(data)) + data
        for ts, data in frames
    )


def block(order, kind, body):
    body += bytes(-len(body) % 4)
    length = struct.pack(order + "I", len(body) + 12)
    return struct.pack(order + "I", kind) + length + body + length


def section(order, frames):
    """Two interfaces: microseconds, and nanoseconds counted from 1000 s after the epoch."""
    options = struct.pack(order + "HHB3xHHq", 9, 1, 9, 14, 8, 1000)
    blocks = [
        block(order, 0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1)),
        block(order, 1, struct.pack(order + "HHI", 1, 0, 0)),
        block(order, 1, struct.pack(order + "HHI", 1, 0, 0) + options),
        block(order, 0xBAD, b"something else"),
    ]
    for number, (ts, data) in enumerate(frames):
        units = ts - 10**12 if number % 2 else ts // 1000
        header = struct.pack(order + "5I", number % 2, *divmod(units, 2**32), len(data), len(data))
        blocks.append(block(order, 6, header + data))
    return b"".join(blocks)


FORMS = {
    "little-endian": pcap(),
    "big-endian": pcap(order=">"),
    "nanoseconds": pcap(unit_ns=1),
    "big-endian nanoseconds": pcap(order=">", unit_ns=1),
    "pcapng": section("<", FRAMES[:1]) + section(">", FRAMES[1:]),
    "gzip": gzip.compress(pcap(), mtime=0),
    "gzipped pcapng": gzip.compress(section("<", FRAMES), mtime=0),
}


def read(*paths):
    captures = Captures(paths)
    frames = [
        (int(record["ts_ns"]), data[record["offset"] :][: record["captured"]].tobytes())
        for data, records in captures.read()
        for record in records
    ]
    return frames, captures


def written(path, content):
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("read_bytes", [7, files.READ_BYTES])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_frames(tmp_path, monkeypatch, form, read_bytes):
    monkeypatch.setattr(files, "READ_BYTES", read_bytes)
    frames, captures = read(written(tmp_path / "any name", FORMS[form]))
    assert (frames, captures.warnings, captures.damage) == (FRAMES, [], [])


@pytest.mark.parametrize("form", ["little-endian", "pcapng", "gzip"])
def test_a_cut_at_any_byte_keeps_the_whole_packets(tmp_path, form):
    counts = []
    for size in range(40, len(FORMS[form])):
        frames, captures = read(written(tmp_path / "cut", FORMS[form][:size]))
        assert frames == FRAMES[: len(frames)]
        assert not captures.damage
        counts.append(len(frames))
    assert counts == sorted(counts)
    assert counts[-1] >= 2
    assert "cut short" in captures.warnings[0]


def test_damage_costs_only_the_rest_of_that_file(tmp_path):
    broken = written(tmp_path / "broken", pcap(FRAMES[:2]) + b"\xff" * 40)
    frames, captures = read(broken, written(tmp_path / "next", pcap(FRAMES[2:])))
    assert frames == FRAMES
    assert "broken is damaged" in captures.damage[0]


def test_a_folder_is_read_in_time_order(tmp_path):
    for name, part in zip(("c9", "c10", "a"), split(plant(3), 150), strict=True):
        save(tmp_path / name, [part])
    (tmp_path / "notes.txt").write_text("rotated hourly")
    frames, captures = read(tmp_path)
    assert [ts for ts, _ in frames] == (plant(3).records["ts_ns"] // 1000 * 1000).tolist()
    assert "notes.txt" in captures.warnings[0]


def test_standard_input(tmp_path, monkeypatch):
    with written(tmp_path / "piped", FORMS["gzip"]).open() as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        assert read(Path("-"))[0] == FRAMES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"Time,Tank_1\n", "not a pcap"),
        (gzip.compress(b"text", mtime=0), "not a pcap"),
    ],
)
def test_other_files_are_refused(tmp_path, content, message):
    with pytest.raises(StillwellError, match=message):
        read(written(tmp_path / "file", content))
