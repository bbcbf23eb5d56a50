"""The model folder: a manifest, `baseline.yaml`, plain arrays and ONNX graphs."""

import hashlib
import io
import json
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from stillwell.core.arrays import read_arrays
from stillwell.core.baseline import Baseline
from stillwell.core.batches import Array
from stillwell.core.decisions import Decision
from stillwell.core.disk import draft_of, naming, replace_file, swap
from stillwell.core.documents import Strict, first_problem, read_yaml
from stillwell.core.entries import Seconds
from stillwell.core.errors import StillwellError

FORMAT_VERSION = 2
READABLE_VERSIONS = (1, 2)  # the second only added kinds of parts
MANIFEST, BASELINE, ARRAYS = "manifest.json", "baseline.yaml", "arrays.npz"
MAX_MANIFEST_BYTES, MAX_BYTES = 1 << 20, 1 << 30  # the second for each other file, unpacked too

Part = TypeVar("Part", bound=tuple[Array, ...])


class OperatingPoint(Strict):
    """Thresholds for one budget, and how they did on data that was held out."""

    false_incidents_per_day: float
    missed_share: float  # of the injected attacks, by the four models
    median_delay_s: float | None
    precision: float | None  # of flagged windows, if there were labels
    recall: float | None
    thresholds: dict[str, float]


class _Learned(BaseModel, strict=True):
    """What the sensor reads of a model's provenance."""

    packets: int
    first_second: int = Field(ge=-1 << 62, le=1 << 62)
    last_second: int = Field(ge=-1 << 62, le=1 << 62)
    sample_period_s: Seconds | None
    date_order: Literal["dmy", "mdy", "ymd"] | None


class _Manifest(Strict):
    format_version: int
    feature_schema: dict[str, list[str]]
    thresholds: dict[str, float]
    curve: list[OperatingPoint]
    learned: dict[str, Any]
    checksums: dict[Annotated[str, Field(pattern=r"^\w+\.(npz|onnx)$")], str]
    checksum: str  # of the other fields


@dataclass
class Model:
    """Everything that `learn` found. A part is a named tuple of arrays, stored by class name."""

    baseline: Baseline
    feature_schema: dict[str, list[str]] = field(default_factory=dict)
    thresholds: dict[str, float] = field(default_factory=dict)
    curve: list[OperatingPoint] = field(default_factory=list)
    learned: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    graphs: dict[str, bytes] = field(default_factory=dict)
    baseline_text: str = ""  # to save, where its comments and layout should be kept

    def put(self, *parts: Any) -> None:
        for part in parts:
            for name, array in part._asdict().items():
                self.arrays[f"{type(part).__name__}.{name}"] = np.array(array, order="C")

    def has(self, kind: type[Part]) -> bool:
        return any(name.startswith(f"{kind.__name__}.") for name in self.arrays)

    def part(self, kind: type[Part]) -> Part:
        names: tuple[str, ...] = kind._fields  # type: ignore[attr-defined]
        return kind(*(self.arrays[f"{kind.__name__}.{name}"] for name in names))

    def check_judges_packets(self, folder: Path) -> None:
        if not self.learned["packets"]:
            raise StillwellError(f"{folder} was learned from a table, so it cannot judge packets")

    def save(self, folder: Path) -> None:
        """Write the folder whole or not at all. A model already there becomes FOLDER.previous.

        Hold `locked(folder)` wherever someone else may be writing it.
        """
        folder = folder.resolve()
        check_destination(folder)
        scratch, previous = draft_of(folder), _previous(folder)
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            with naming(folder):
                (draft := scratch / "model").mkdir(parents=True)
                for name, content in self._files().items():
                    replace_file(draft / name, content)
            if (folder / MANIFEST).exists():
                # Both names hold a whole model, or none, after each of these steps.
                with suppress(FileNotFoundError):
                    previous.rename(scratch / "oldest")
                swap(folder, draft.rename(previous))
            else:
                draft.replace(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _files(self) -> dict[str, bytes]:
        arrays = io.BytesIO()
        np.savez_compressed(arrays, allow_pickle=False, **self.arrays)
        files = {ARRAYS: arrays.getvalue()} | {f"{n}.onnx": g for n, g in self.graphs.items()}
        manifest = {
            "format_version": FORMAT_VERSION,
            "feature_schema": self.feature_schema,
            "thresholds": self.thresholds,
            "curve": [point.model_dump() for point in self.curve],
            "learned": self.learned,
            "checksums": {name: _checksum(content) for name, content in files.items()},
        }
        manifest["checksum"] = _seal(manifest)
        return files | {
            BASELINE: (self.baseline_text or self.baseline.to_yaml()).encode(),
            MANIFEST: json.dumps(manifest, indent=2).encode() + b"\n",
        }

    @staticmethod
    def check_exists(folder: Path) -> None:
        if not (folder / MANIFEST).is_file():
            problem = (
                f"is not a model: it has no {MANIFEST}" if folder.exists() else "does not exist"
            )
            raise StillwellError(f"{folder} {problem}; make one with `stillwell learn`")

    @classmethod
    def load(cls, folder: Path) -> "Model":
        """To run it, use `detectors.soundness.load_model`, which checks the arrays too."""
        cls.check_exists(folder)
        manifest = _read_manifest(folder)
        for name in (*manifest.checksums, BASELINE):
            if not (folder / name).is_file():
                raise damaged(folder, f"{name} is missing")
        files = {name: _read(folder, name, MAX_BYTES) for name in manifest.checksums}
        for name, content in files.items():
            if _checksum(content) != manifest.checksums[name]:
                raise damaged(folder, f"{name} does not match its checksum")
        try:
            arrays = read_arrays(files.pop(ARRAYS), MAX_BYTES)
        except ValueError as error:
            raise damaged(folder, f"{ARRAYS}: {error}") from None
        return cls(
            read_yaml(folder / BASELINE, Baseline),
            manifest.feature_schema,
            manifest.thresholds,
            manifest.curve,
            manifest.learned,
            arrays,
            {Path(name).stem: graph for name, graph in files.items()},
        )


def folder_for(sensor: str, folder: Path) -> Path:
    """`folder` is one model for all, or holds one for each sensor."""
    if not sensor and not (folder / MANIFEST).exists() and any(folder.glob(f"*/{MANIFEST}")):
        raise StillwellError(f"{folder} has a model for each sensor; name one with --sensor")
    return folder if (folder / MANIFEST).exists() else folder / Path(sensor).name


def stamp_of(path: Path) -> tuple[int, ...]:
    """It changes whenever the file does."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


def read_decisions(baseline: Path) -> list[Decision]:
    """A large baseline is slow to parse, so that is done once for each change."""
    return _decisions(baseline, stamp_of(baseline))


@lru_cache(maxsize=256)
def _decisions(baseline: Path, stamp: object) -> list[Decision]:
    return read_yaml(baseline, Baseline).decisions


def check_destination(folder: Path) -> None:
    """Refuse to put a model where it would replace anything but a model."""
    folder = folder.resolve()
    for path in (folder, _previous(folder)) if (folder / MANIFEST).exists() else (folder,):
        is_model = all((path / name).is_file() for name in (MANIFEST, BASELINE))
        if path.exists() and not is_model and (not path.is_dir() or any(path.iterdir())):
            raise StillwellError(f"{path} exists and is not a model; choose another folder")


def _previous(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.previous")


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _seal(manifest: dict[str, Any]) -> str:
    rest = {name: value for name, value in manifest.items() if name != "checksum"}
    return _checksum(json.dumps(rest, sort_keys=True).encode())


def damaged(folder: Path, problem: str) -> StillwellError:
    return StillwellError(f"the model {folder} is damaged: {problem}")


def _read(folder: Path, name: str, most_bytes: int) -> bytes:
    if (folder / name).stat().st_size > most_bytes:
        raise damaged(folder, f"{name} is larger than {most_bytes >> 20:,} MB")
    return (folder / name).read_bytes()


def _read_manifest(folder: Path) -> _Manifest:
    try:
        content = json.loads(_read(folder, MANIFEST, MAX_MANIFEST_BYTES))
        if isinstance(content, dict) and content.get("format_version", 1) not in READABLE_VERSIONS:
            version = content["format_version"]
            raise StillwellError(f"the model {folder} has format {version}; upgrade Stillwell")
        manifest = _Manifest.model_validate(content)
        _Learned.model_validate(manifest.learned)
    except ValidationError as error:
        raise damaged(folder, f"{MANIFEST}: {first_problem(error)}") from None
    except (ValueError, RecursionError):
        raise damaged(folder, f"{MANIFEST} is not JSON") from None
    if _seal(content) != manifest.checksum or not {ARRAYS, "gru.onnx"} <= {*manifest.checksums}:
        raise damaged(folder, f"{MANIFEST} does not match its checksum")
    return manifest
