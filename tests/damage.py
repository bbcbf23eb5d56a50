"""Damage to what Stillwell stores or is sent: model folders, Kafka messages, states, checkpoints.

A target's `attempt` makes one fault at random and runs the product on it. That must end in a
StillwellError or a DamageError, or run normally. Most faults get fresh checksums, to reach further.
"""

import gzip
import hashlib
import io
import json
import random
import re
import shutil
import zlib
from collections import Counter
from functools import partial

import numpy as np
import onnx
from support import export_text, plant, scene, split, waterworks

from stillwell.core.batches import Delivery, Frames, Loss
from stillwell.core.errors import StillwellError
from stillwell.core.model import _seal
from stillwell.core.sparse import pack, unpack
from stillwell.detectors.soundness import load_model
from stillwell.ingest.formats import DamageError
from stillwell.ingest.inputs import Inputs
from stillwell.ingest.kafka import messages
from stillwell.lab import attacks
from stillwell.lab.sabotage import Sabotage
from stillwell.sensor.centre import Centre
from stillwell.sensor.keeper import Keeper
from stillwell.sensor.pipeline import Sensor
from stillwell.sensor.settings import Settings
from stillwell.sensor.sites import Sites
from stillwell.sensor.watch import Watch
from stillwell.sensor.worker import checkpoint_of, restored

WHOLE = (-(2**63), -(2**31), -2, -1, 0, 1, 2, 7, 16, 40, 300, 2**16, 2**31, 2**40, 2**63 - 1)
REAL = (np.nan, np.inf, -np.inf, 0.0, -1.0, 1e-300, 1e30, -1e30, 1e300)
VALUES = (None, True, "", "x", "\ud800", "../x", [], [[]], {}, {"a": 1}, 10**400, *WHOLE, *REAL)
TYPES = ("i1", "u8", "i4", ">i8", "f2", "f4", "f8", "?", "U3", "S3", "c8", "M8[s]", "V8")


def with_bytes_changed(content, chance):
    content = bytearray(content)
    for _ in range(chance.choice((1, 1, 2, 8))):
        # Structure is densest at the two ends.
        at = chance.randint(0, chance.choice((len(content), min(len(content), 300))))
        at, size = chance.choice((at, len(content) - at)), chance.choice((1, 1, 4, 64))
        match chance.randrange(8):
            case 0:
                del content[at:]
            case 1:
                del content[at : at + size]
            case 2:
                content[at:at] = content[at : at + size]
            case 3:
                content[at : at + size] = chance.choice((b"\0", b"\xff", b"9")) * size
            case _:
                content[at : at + 1] = chance.randbytes(1)
    return bytes(content)


def with_one_reshaped(arrays, chance):
    name = chance.choice(list(arrays))
    array = np.atleast_1d(arrays[name])
    changes = [
        lambda: array[:-1],
        lambda: array[:0],
        lambda: array[..., 1:],
        lambda: array[None],
        lambda: np.concatenate([array, array[:3]]),
        lambda: array.T,
        lambda: np.zeros((), array.dtype),
        lambda: np.zeros((2**40, 0), array.dtype),
        lambda: np.ones(array.shape, chance.choice(TYPES)),
        lambda: arrays[chance.choice(list(arrays))],
        None,
    ]
    others = {other: array for other, array in arrays.items() if other != name}
    return others | ({name: change()} if (change := chance.choice(changes)) else {})


def with_values_changed(arrays, chance):
    name, field = chance.choice(
        [(n, f) for n, array in arrays.items() if array.size for f in array.dtype.names or [...]]
    )
    array = arrays[name].copy()
    column = array[field]
    where = chance.choice((..., np.unravel_index(chance.randrange(column.size), column.shape)))
    odd = {"f": REAL, "U": ("", "x", "\ud800")}.get(column.dtype.kind, WHOLE)
    column[where] = np.array(chance.choice(odd)).astype(column.dtype)
    return arrays | {name: array}


def with_a_value_changed(document, chance):
    if not document or not isinstance(document, dict | list) or chance.random() < 0.1:
        return chance.choice(VALUES)
    document = document.copy()
    key = chance.choice(list(document) if isinstance(document, dict) else range(len(document)))
    if chance.random() < 0.15:
        del document[key]
    else:
        document[key] = with_a_value_changed(document[key], chance)
    return document


def with_a_word_changed(text, chance):
    word = chance.choice(list(re.finditer(rb"(?<=: )[^,}\n]+", text)))
    others = [*map(ascii, VALUES), "::1", "ff:ff:ff:ff:ff:ff", "0-4294967295", "high", "'#7'"]
    return text[: word.start()] + chance.choice(others).encode() + text[word.end() :]


def with_a_node_changed(content, chance):
    model = onnx.load_from_string(content)
    graph, whole = model.graph, chance.choice(WHOLE)
    node = chance.choice(graph.node)
    lists = [a.ints for a in node.attribute if a.ints] + [
        t.dims for t in graph.initializer if t.dims
    ]
    match chance.randrange(5):
        case 0:
            graph.node.remove(node)
        case 1 if node.input:
            node.input[0] = chance.choice(chance.choice(graph.node).output)
        case 2 if node.attribute:
            chance.choice(node.attribute).i = whole
        case 3 if lists:
            chance.choice(lists).pop()
        case _ if lists:
            numbers = chance.choice(lists)
            numbers[chance.randrange(len(numbers))] = whole
    return model.SerializeToString()


def as_npz(arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def reseal(folder):
    manifest = json.loads((folder / "manifest.json").read_bytes())
    for name in manifest["checksums"]:
        manifest["checksums"][name] = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest | {"checksum": _seal(manifest)}))


def attacked():
    frames = plant(45, sabotage=[Sabotage("forged value", "Tank_7", 36, 5, 300)])
    return next(attacks.inject([frames], [attacks.one_write(scene(20), 5, 20, 0)]))


class Folders:
    """`model` was learned from the simulated plant, or from the table of `waterworks`."""

    def __init__(self, model, scratch):
        self.model, self.folder, self.export, self.frames = model, scratch / "model", None, []
        self.arrays = load_model(model).arrays
        if (model / "classifier.onnx").exists():
            self.frames = [attacked()]
        else:
            (scratch / "table.csv").write_text(export_text(waterworks(200, 2, range(60, 200))))
            self.export = Inputs([scratch / "table.csv"]).export

    def attempt(self, chance):
        shutil.copytree(self.model, self.folder, dirs_exist_ok=True)
        self.spoil(chance)
        sensor = Sensor(load_model(self.folder), None, self.export, bool(self.frames))
        sensor.keep_with(Keeper("north", lambda _: None, keeps_packets=False))
        for verdicts in sensor.run(self.frames):
            json.dumps(verdicts.alerts)

    def spoil(self, chance):
        names = sorted(path.name for path in self.model.iterdir())
        path = self.folder / chance.choice(names + ["arrays.npz"] * 4)
        content = path.read_bytes()
        if chance.random() < 0.25:
            path.write_bytes(with_bytes_changed(content, chance))
        elif path.suffix == ".npz":
            change = chance.choice((with_one_reshaped, with_values_changed, with_values_changed))
            path.write_bytes(as_npz(change(self.arrays, chance)))
        elif path.suffix == ".json":
            changed = with_a_value_changed(json.loads(content), chance)
            seal = {"checksum": _seal(changed)} if isinstance(changed, dict) else None
            path.write_text(json.dumps(changed | seal if seal else changed))
        else:
            change = with_a_node_changed if path.suffix == ".onnx" else with_a_word_changed
            path.write_bytes(change(content, chance))
        if path.suffix != ".json" and chance.random() < 0.95:
            reseal(self.folder)


def watch_of(model):
    return Watch(Settings(model=model), [], None, lambda _: None)


class Messages:
    """One worker gets them all, so each meets the state that the others left."""

    def __init__(self, model, _):
        self.sites, self.messages = Sites(watch_of(model)), []
        for part in split(attacked(), 200):
            now = int(part.records["ts_ns"][-1])
            self.messages += messages.encode(Delivery([part, Frames.tick(now)], Loss(1, now, now)))

    def attempt(self, chance):
        value, headers = chance.choice(self.messages)
        if chance.random() < 0.6:
            value = with_bytes_changed(value, chance)
        else:
            name, text = chance.choice(headers)
            numbers = " ".join(str(abs(chance.choice(WHOLE)) // 4) for _ in text.split()).encode()
            headers = [(name, chance.choice((None, numbers, with_bytes_changed(text, chance))))]
        self.sites.take("north", messages.Message(value, headers))
        self.sites.drain(is_caught_up=True)


def as_central(table_model, scratch):
    """The model of the table stands in for a central one, with its signals put at a site."""
    central = load_model(table_model)
    central.arrays["Layout.names"] = np.char.add("north: ", central.arrays["Layout.names"])
    central.save(scratch / "central")
    return scratch / "central"


class States:
    def __init__(self, model, scratch):
        self.columns, self.second = waterworks(3, 2), 0
        self.centre = Centre(watch_of(as_central(model, scratch)))

    def attempt(self, chance):
        self.second += 3
        signals = {name: column.tolist() for name, column in self.columns.items()}
        content = {"start": self.second, "devices": {"tank": signals}}
        value = chance.choice(
            [
                gzip.compress(json.dumps(with_a_value_changed(content, chance)).encode()),
                gzip.compress(with_bytes_changed(json.dumps(content).encode(), chance)),
                with_bytes_changed(gzip.compress(json.dumps(content).encode(), mtime=0), chance),
            ]
        )
        self.centre.take("north", messages.Message(value))
        self.centre.drain(is_caught_up=True)


class Checkpoints:
    INCIDENTS = "0.judge._incidents.open"

    def __init__(self, model, scratch):
        self.make, (before, self.after) = self.stage(model, scratch)
        self.feed(station := self.make(), before)
        self.checkpoint = checkpoint_of(station)
        self.unzipped, self.state = zlib.decompress(self.checkpoint), unpack(self.checkpoint)
        self.stored = dict(np.load(io.BytesIO(self.unzipped)))

    def stage(self, model, _):
        halves = [list(messages.encode(Delivery([half]))) for half in split(attacked(), 3000)]
        return partial(Sites, watch_of(model)), halves

    @staticmethod
    def feed(station, sent):
        for message in sent:
            station.take("north", message)
        station.drain(is_caught_up=True)

    def attempt(self, chance):
        incidents = self.INCIDENTS
        changed = json.dumps(with_a_value_changed(json.loads(str(self.state[incidents])), chance))
        checkpoint = chance.choice(
            [
                lambda: with_bytes_changed(self.checkpoint, chance),
                lambda: zlib.compress(with_bytes_changed(self.unzipped, chance), 1),
                lambda: zlib.compress(as_npz(with_one_reshaped(self.stored, chance)), 1),
                lambda: pack(self.state | {incidents: np.array(changed)}),
            ]
        )()
        self.feed(restored(self.make, checkpoint), self.after)


class CentralCheckpoints(Checkpoints):
    INCIDENTS = "_judge._incidents.open"

    def stage(self, model, scratch):
        signals = {name: column.tolist() for name, column in waterworks(50, 2, range(50)).items()}
        contents = (json.dumps({"start": start, "devices": {"tank": signals}}) for start in (0, 50))
        halves = [[messages.Message(gzip.compress(content.encode()))] for content in contents]
        return partial(Centre, watch_of(as_central(model, scratch))), halves


def outcome(target, seed):
    try:
        with np.errstate(all="ignore"):
            target.attempt(random.Random(seed))
    except (StillwellError, DamageError):
        return "refused"
    except Exception as error:
        error.add_note(f"with the seed {seed}")
        raise
    return "ran"


def outcomes(target, seeds):
    return Counter(outcome(target, seed) for seed in seeds)
