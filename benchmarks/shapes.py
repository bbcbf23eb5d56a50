"""The shapes of traffic that are timed, and their files, such as `wide-clean.pcap`."""

import gzip
import math
import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fleet import Fleet, Stations, with_flood, with_office

from stillwell.core.batches import Frames
from stillwell.core.terms import APPS, DAY_S, SECOND_NS
from stillwell.ingest.protocols.modbus import WRITE_COIL
from stillwell.ingest.writer import write_pcap
from stillwell.lab import attacks
from stillwell.lab.plant import HMI, PLCS, START_S, TESTBED_PACKETS_PER_S, Plant
from stillwell.lab.sabotage import Sabotage
from stillwell.lab.wire import Node

TESTBED_S, TESTBED_START_S, FORGED_AT_S = 4425, START_S + DAY_S, 4325
ROGUE = "198.51.100.7"
SLOW = Fleet(10, 20, 1)


class Shape(NamedTuple):
    title: str
    run: Callable[[int, int], Iterator[Frames]]  # from a seed and seconds
    clean_s: int
    long_s: int
    most_s: float = 0  # where its signals and not its packets are the work; else Suricata's time
    start_s: int = START_S


def _testbed(seed: int, seconds: int) -> Iterator[Frames]:
    # Small enough to stay within the learned range, so that `rules` cannot see it.
    forgery = Sabotage("forged value", "Tank_7", FORGED_AT_S, 10, 300)
    return Plant(seed, TESTBED_PACKETS_PER_S, TESTBED_START_S, [forgery]).run(seconds)


def _speaking(app: str, seed: int, seconds: int) -> Iterator[Frames]:
    return Plant(seed, app=APPS.index(app)).run(seconds)


def _office(habits: int, seed: int, seconds: int) -> Iterator[Frames]:
    frames = Fleet(10, 20, 0.1).run(seed, seconds)
    return with_office((part for whole in frames for part in _pieces(whole, 4000)), habits, seed)


def _pieces(frames: Frames, size: int) -> Iterator[Frames]:
    return (frames.take(slice(at, at + size)) for at in range(0, len(frames.records), size))


def _flood(seed: int, seconds: int) -> Iterator[Frames]:
    flooded = with_flood(_testbed(seed, seconds), PLCS[0], 50_000, seed)
    return _with_rogue(flooded, TESTBED_START_S + seconds // 2)


def _with_rogue(frames: Iterator[Frames], second: int) -> Iterator[Frames]:
    """A stranger writes a coil, late in its window."""
    ends, at_ns = (Node.at(ROGUE, 0x02_00_00_00_66_66), HMI, PLCS[0]), second * SECOND_NS
    scene = attacks.Scene(*ends, at_ns + 900_000_000, 1, np.random.default_rng(0))
    return attacks.inject(frames, [attacks.one_write(scene, WRITE_COIL, 20, 1)])


SHAPES = {
    "testbed": Shape("the testbed's rate", _testbed, 1800, TESTBED_S, start_s=TESTBED_START_S),
    **{
        app: Shape(f"the testbed's plant in {app}", partial(_speaking, app), 1800, TESTBED_S)
        for app in ("dnp3", "enip", "s7comm")
    },
    "reconnecting": Shape("a connection a poll", Fleet(25, 10, 0.1, True).run, 1800, 2500),
    "bulk": Shape("125-register reads", Fleet(8, 125, 0.01).run, 1800, 3125),
    "office": Shape("mostly office traffic", partial(_office, 12), 900, 1670),
    "restless": Shape("the same, some of it never learned", partial(_office, 16), 0, 1670),
    "flood": Shape("a flood from random addresses", _flood, 0, 200),
    "wide": Shape("an hour of 500 devices", Fleet(500, 40, 1).run, 3600, 3600, 3600 / 50),
    "slow": Shape("a day of ten devices", SLOW.run, DAY_S, DAY_S, 5),
    "sleepy": Shape("the same, polled every 10 s", Fleet(10, 20, 10).run, DAY_S, DAY_S, 5),
}
# Of a shape's long capture; each has a seed of its own.
SIZES = {"clean": 0, "long": 1, "tenth": 0.1, "small": 0.002, "week": 7, "weektenth": 0.7}
SIZES |= {"half": 0.502, "rogue": 0.005}


def write(path: Path) -> None:
    name, size = path.name.split(".")[0].split("-")
    seed, plain = list(SIZES).index(size), path.with_name(f"{name}-{size}.pcap")
    unfinished = path.with_name(f"{path.name}.part")
    if path.suffix == ".csv":
        _write_table(unfinished, seed, round(SIZES[size] * DAY_S) or DAY_S)
    elif path.suffix == ".pcapng":
        subprocess.run(["editcap", "-F", "pcapng", plain, unfinished], check=True)
    elif path.suffix == ".gz":
        with plain.open("rb") as source, gzip.open(unfinished, "wb", compresslevel=6) as target:
            shutil.copyfileobj(source, target)
    else:
        shape = SHAPES[name]
        frames = shape.run(seed, math.ceil(SIZES[size] * shape.long_s) or shape.clean_s)
        with unfinished.open("wb") as file:
            write_pcap(file, _with_rogue(frames, shape.start_s + 5) if size == "rogue" else frames)
    unfinished.rename(path)


def _write_table(path: Path, seed: int, rows: int) -> None:
    """The slow plant's signals, a row a second."""
    import polars

    values = Stations(SLOW.devices * SLOW.registers // 10, np.random.default_rng(seed)).run(rows)
    times = polars.from_epoch(polars.Series("time", START_S + np.arange(rows)))
    polars.DataFrame(values).insert_column(0, times).write_csv(path)
