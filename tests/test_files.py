import gzip
import struct
import tracemalloc
from pathlib import Path

import pytest
from support import T0, plant, save, split

from stillwell.cli.main import run
from stillwell.core.errors import StillwellError
from stillwell.ingest import files
from stillwell.ingest.files import Captures
from stillwell.ingest.formats import MAX_BLOCK_BYTES, MAX_FRAME_BYTES, MAX_INTERFACES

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


def test_a_short_snap_length_is_a_warning(tmp_path, capsys):
    frames = plant(3)
    frames.records["captured"] = frames.records["captured"].clip(max=64)
    assert run(["inspect", str(save(tmp_path / "short", [frames]))]) == 0
    assert "packets were cut by the snap length" in capsys.readouterr().err


def test_damage_costs_only_the_rest_of_that_file(tmp_path):
    broken = written(tmp_path / "broken", pcap(FRAMES[:2]) + b"\xff" * 40)
    frames, captures = read(broken, written(tmp_path / "next", pcap(FRAMES[2:])))
    assert frames == FRAMES
    assert "broken is damaged" in captures.damage[0]


def _header(kind, length):
    return struct.pack("<II", kind, length) + bytes(24)


GOOD = section("<", FRAMES)
AT_THE_LIMIT = {
    "frame": lambda more: pcap([*FRAMES, (T0, bytes(MAX_FRAME_BYTES + more))]),
    "block": lambda more: GOOD + block("<", 0xBAD, bytes(MAX_BLOCK_BYTES - 12 + more)),
    "interfaces": lambda more: GOOD + block("<", 1, bytes(8)) * (MAX_INTERFACES - 2 + more),
}
IMPOSSIBLE = {
    "zeros after a power cut": pcap() + bytes(4096),
    "a record of 4 GB": pcap() + b"\xff" * 16,
    **{
        f"{name} of {length} bytes": GOOD + _header(kind, length)
        for name, kind in (("a packet block", 6), ("an interface block", 1), ("any block", 0xBAD))
        for length in (0, 8, 2**32 - 4)
    },
}


@pytest.mark.parametrize("name", AT_THE_LIMIT)
@pytest.mark.parametrize("more", [0, 1])
def test_a_file_is_read_up_to_each_limit_and_damaged_past_it(tmp_path, name, more):
    frames, captures = read(written(tmp_path / "file", AT_THE_LIMIT[name](more)))
    assert (frames[:3], len(captures.damage), captures.warnings) == (FRAMES, more, [])


@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_an_impossible_length_is_damage(tmp_path, name):
    frames, captures = read(written(tmp_path / "file", IMPOSSIBLE[name]))
    assert (frames, len(captures.damage)) == (FRAMES, 1)


@pytest.mark.parametrize(
    ("start", "filler", "message"),
    [
        (pcap(), bytes(1 << 20), "all zeros"),
        (pcap(), pcap([(T0, bytes(1 << 18))] * 4)[24:], "over 500 times"),
        (GOOD, block("<", 0xBAD, bytes(1 << 19)) * 2, "over 500 times"),
    ],
    ids=["zeros", "packets", "blocks"],
)
def test_a_gzip_bomb_is_refused_early_and_in_flat_memory(tmp_path, start, filler, message):
    bomb = written(tmp_path / "bomb", gzip.compress(start) + gzip.compress(filler) * 4096)  # 4 GB
    read(written(tmp_path / "loads the kernels", start))
    tracemalloc.start()
    captures, progress = Captures([bomb]), []
    assert sum(len(frames.records) for frames in captures.read(progress.append)) >= 3
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert message in captures.damage[0]
    assert sum(progress) < bomb.stat().st_size / 3
    assert peak < 16 << 20


def test_a_flood_of_one_packet_is_no_gzip_bomb(tmp_path):
    flood = pcap([(T0 + 1000 * n, bytes(1514)) for n in range(2 * files.FREE_GZIP_BYTES // 1514)])
    captures = Captures([written(tmp_path / "flood", gzip.compress(flood))])
    assert sum(frames.records["captured"].sum() for frames in captures.read()) > 1 << 24
    assert not captures.damage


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
