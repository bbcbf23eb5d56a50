"""Whether a model's arrays fit together. Kernels check no bounds, so this is done at load.

A checksum finds what a disk or a copy did to a model. This finds what another program did.
"""

from pathlib import Path
from typing import Any

import numpy as np

from stillwell.core.addresses import FAMILY, NAMED, NOBODY, name_id
from stillwell.core.batches import Array
from stillwell.core.model import ARRAYS, Model, damaged
from stillwell.core.spaces import NO_SPACE
from stillwell.core.tables import MISSING
from stillwell.core.terms import SIGNAL_KINDS, TYPES
from stillwell.detectors.crf import N_EDGE_WEIGHTS, N_FIELD_WEIGHTS, N_PARTNERS
from stillwell.detectors.dwell import CONSTANT, SPELL
from stillwell.detectors.strain import N_STATISTICS
from stillwell.features.history import N_VIEWS
from stillwell.features.known import CONVERSATION, DEVICE, SIGNAL
from stillwell.features.layout import TRAITS, Layout
from stillwell.features.predictor import EXPERT, NODE, TERM, Predictors
from stillwell.features.rows import CLASSES, COLUMNS
from stillwell.features.symbols import MAX_CLUSTERS, N_SYMBOLS, N_TRAFFIC
from stillwell.surrogates.columns import CONTINUOUS
from stillwell.surrogates.marginals import Marginals

_TINY, _HUGE = 5e-324, 1e300
_NUMBER, _POSITIVE = (-_HUGE, _HUGE), (_TINY, _HUGE)
_ANY_NUMBER = (np.float32, np.float64, np.int64)  # NumPy makes integers of a list of zeros
_MOST_COMPONENTS = 1 << 16  # of all classes together
_CATEGORIES = np.array(list(COLUMNS.values()))


def load_model(folder: Path) -> Model:
    """A model that is safe to run."""
    model = Model.load(folder)
    try:
        check_arrays(model)
    except ValueError as error:
        raise damaged(folder, f"{ARRAYS}: {error}") from None
    return model


def check_arrays(model: Model) -> None:
    """Raises ValueError."""
    check = _Check(model.arrays)
    _check_layout(check, model)
    _check_experts(check, model)
    _check_habits(check)
    _check_devices(check)
    if "classifier" in model.graphs:
        check.array("Classes.names", str, "classes")
        _require("Classes.names", check.sizes["classes"] >= len(CLASSES))
        (_check_marginals if model.has(Marginals) else _check_mixture)(check)


def _require(name: str, *conditions: Any) -> None:
    if not all(np.all(condition) for condition in conditions):
        raise ValueError(f"{name} holds an impossible value")


class _Check:
    """A size may have a name. The first array to use that name says how large it is."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays, self.sizes = arrays, dict[str, int]()

    def array(
        self, name: str, kind: Any, /, *shape: int | str, within: Any = None, **fields: Any
    ) -> Array:
        """`within` is its least and greatest value, and `fields` has the same for each column."""
        if (array := self._arrays.get(name)) is None:
            raise ValueError(f"{name} is missing")
        if kind is str:
            is_right = array.dtype.kind == "U" and array.dtype.isnative
        else:
            is_right = array.dtype in (_ANY_NUMBER if kind is float else (kind,))
        if not is_right or not array.flags.c_contiguous:
            raise ValueError(f"{name} is of another type")
        if array.ndim != len(shape) or any(
            found != (self.sizes.setdefault(size, found) if isinstance(size, str) else size)
            for found, size in zip(array.shape, shape, strict=True)
        ):
            raise ValueError(f"{name} is of another shape")
        if kind is str:
            points = array.view(np.uint32)
            _require(name, points <= 0x10FFFF, (points < 0xD800) | (points > 0xDFFF))
        if within:
            _require(name, within[0] <= array, array <= within[1])
        for field, (least, greatest) in fields.items():
            _require(f"{name} `{field}`", least <= array[field], array[field] <= greatest)
        return array

    def numbers(self, size: str, least: int = 0) -> tuple[int, int]:
        return least, self.sizes[size] - 1


def _check_layout(check: _Check, model: Model) -> None:
    check.array("Layout.window_s", np.int64, within=(1, 1 << 31))
    check.array("Layout.conversations", CONVERSATION, "conversations")
    check.array("Layout.devices", DEVICE, "devices")
    check.array("Layout.groups", str, "groups")
    check.array("Layout.signals", SIGNAL, "signals", type=(0, len(TYPES) - 1))
    check.array("Layout.names", str, "signals")
    check.array(
        "Layout.traits",
        TRAITS,
        "signals",
        kind=(0, len(SIGNAL_KINDS) - 1),
        owner=check.numbers("devices", MISSING),
        **dict.fromkeys(("lowest", "highest"), _NUMBER),
        **dict.fromkeys(("resolution", "tick"), _POSITIVE),
    )
    layout = model.part(Layout)
    hosts, signals = layout.devices["server"], layout.signals
    groups = list(map(name_id, layout.groups.tolist()))
    _require("Layout.devices", len(np.unique(layout.devices)) == len(hosts) > 0)
    _require("Layout.devices", np.isin(hosts[hosts & FAMILY == NAMED], groups))
    _require(
        "Layout.signals",
        signals["server"] & FAMILY != NAMED,
        (signals["server"] == NOBODY) == (signals["space"] == NO_SPACE),
    )


def _check_experts(check: _Check, model: Model) -> None:
    last_column = (check.sizes["signals"] + 1) * N_VIEWS - 1
    check.array("Predictors.terms", TERM, "terms", column=(0, last_column), weight=_NUMBER)
    check.array(
        "Predictors.nodes",
        NODE,
        "nodes",
        column=(MISSING, last_column),
        intercept=_NUMBER,
        spread=_POSITIVE,
        **dict.fromkeys(("first_term", "n_terms", "n_guards"), (0, check.sizes["terms"])),
    )
    check.array(
        "Predictors.experts",
        EXPERT,
        "experts",
        signal=check.numbers("signals"),
        is_step=(0, 1),
        root=check.numbers("nodes"),
        n_nodes=(1, check.sizes["nodes"]),
    )
    check.array("Units.usual", float, "experts", N_STATISTICS, within=(_TINY, np.inf))
    experts, nodes, terms = model.part(Predictors)
    ends = nodes["first_term"] + nodes["n_terms"] + nodes["n_guards"]
    # Each step down a tree goes forward, so it ends.
    branches = np.flatnonzero(nodes["column"] >= 0)
    skips = nodes["skip"][branches]
    _require("Predictors.nodes", ends <= len(terms), skips > 0, skips < len(nodes) - branches)
    _require("Predictors.experts", experts["root"] + experts["n_nodes"] <= len(nodes))


def _check_habits(check: _Check) -> None:
    signals, lengths = check.numbers("signals"), (0, 1 << 40)
    check.array("Spells.spells", SPELL, "spells", signal=signals, shortest=lengths, longest=lengths)
    check.array("Spells.constants", CONSTANT, "constants", signal=signals)
    check.array("Commanded.signals", np.int64, "commanded", within=signals)
    check.array("Commanded.is_only_written", np.bool_, "commanded")
    check.array("Noisy.signals", np.int64, "noisy", within=signals)
    check.array("Noisy.lengths", np.int64, "noisy", within=(2, 64))
    check.array("Noisy.blurs", float, "noisy")


def _check_devices(check: _Check) -> None:
    slots, devices = ("devices", "slots"), check.numbers("devices")
    check.array("Scaling.signal", np.int64, *slots, within=check.numbers("signals", MISSING))
    for name, within in {"low": _NUMBER, "span": _POSITIVE, "weight": (0, _HUGE)}.items():
        check.array(f"Scaling.{name}", float, *slots, within=within)
    width = N_TRAFFIC + check.sizes["slots"]
    check.array("Codebook.centres", float, "devices", MAX_CLUSTERS, width, within=(-1e30, 1e30))
    check.array("Codebook.n_clusters", np.int64, "devices", within=(1, MAX_CLUSTERS))
    check.array("Codebook.radius", float, "devices")
    check.array("Visits.times", float, "devices", N_SYMBOLS)
    order = check.array("Crf.order", np.int64, "devices")
    _require("Crf.order", np.sort(order) == np.arange(len(order)))
    check.array("Crf.partners", np.int64, "devices", N_PARTNERS, within=devices)
    check.array("Crf.agreement", float, "devices", N_PARTNERS, N_SYMBOLS, N_SYMBOLS)
    check.array("Crf.weights", float, N_FIELD_WEIGHTS + N_EDGE_WEIGHTS)


def _check_mixture(check: _Check) -> None:
    mixtures, total = ("classes", "components"), int(_CATEGORIES.sum())
    weights = check.array("Surrogate.log_weights", np.float32, *mixtures)
    _require("Surrogate.log_weights", 0 < weights.size <= _MOST_COMPONENTS)
    check.array("Surrogate.log_probabilities", np.float32, total, *mixtures)
    starts = check.array("Surrogate.starts", np.int64, len(COLUMNS))
    _require("Surrogate.starts", starts == np.cumsum(_CATEGORIES) - _CATEGORIES)


def _check_marginals(check: _Check) -> None:
    sizes = check.array("Marginals.sizes", np.int64, len(COLUMNS))
    is_continuous, members = sizes == CONTINUOUS, ("classes", "members")
    _require("Marginals.sizes", is_continuous | (sizes == _CATEGORIES))
    check.array("Marginals.log_frequencies", float, int(sizes[~is_continuous].sum()), *members)
    for name in ("means", "deviations"):
        check.array(f"Marginals.{name}", float, int(is_continuous.sum()), *members)
    for name in ("centre", "spread"):
        check.array(f"Marginals.{name}", float, *members)
    _require("Marginals.centre", check.sizes["members"])
    check.array("Marginals.is_averaged", np.bool_)
