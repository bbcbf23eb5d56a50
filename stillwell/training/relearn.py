"""Learning one replaced device again, from new clean traffic, and leaving the others alone."""

from typing import Any

import numpy as np

from stillwell.core.addresses import host_id
from stillwell.core.baseline import Baseline, as_items
from stillwell.core.documents import parse_yaml
from stillwell.core.editing import with_entries
from stillwell.core.model import BASELINE, Model
from stillwell.detectors.crf import Crf
from stillwell.detectors.strain import Units
from stillwell.features.extractor import Extractor, Features
from stillwell.features.known import Known
from stillwell.features.layout import Layout
from stillwell.features.predictor import Predictors
from stillwell.features.symbols import Codebook, Scaling
from stillwell.training.crf import agreement
from stillwell.training.recording import Recording
from stillwell.training.splice import splice
from stillwell.training.units import keep_record

_ENDS = {
    "hosts": ("address",),
    "conversations": ("client", "server"),
    "operations": ("client", "server"),
    "signals": ("server",),
}


def relearn(old: Model, new: Model, host: int, recording: Recording) -> Model:
    """`new` was learned from the whole recording. `old` has the text of its baseline."""
    model = splice(old, new, host)
    model.baseline_text = _baseline_text(old, new.baseline, host)
    model.baseline = parse_yaml(model.baseline_text.encode(), Baseline, BASELINE)
    coding, windows = (model.part(Scaling), model.part(Codebook)), recording.clean_views()[0]

    def extractor() -> Extractor:
        return Extractor(
            Known(model.baseline, recording.book), model.part(Layout), recording.feed, coding
        )

    _count_agreements(model.part(Crf), extractor().extract(windows), host)
    # A new sensor may read a little otherwise, which must not set its neighbours' experts off.
    predictors, servers = model.part(Predictors), np.append(model.part(Layout).signals["server"], 0)
    highest, usual = keep_record(predictors, windows, extractor()).highest, model.part(Units).usual
    for expert, signal in enumerate(predictors.experts["signal"]):
        if host in servers[[signal, *predictors.inputs(expert)]]:
            usual[expert] = np.maximum(usual[expert], highest[expert])
    return model


def _count_agreements(crf: Crf, features: Features, host: int) -> None:
    symbols, is_new = features.symbols.nearest, features.extractor.layout.devices["server"] == host
    is_changed = (is_new[crf.order, None] | is_new[crf.partners]) & (
        crf.order[:, None] != crf.partners
    )
    for position, slot in np.argwhere(is_changed):
        pair = symbols[:, [crf.order[position], crf.partners[position, slot]]]
        crf.agreement[position, slot] = agreement(pair[:, 0], pair[:, 1], 1)


def _baseline_text(old: Model, new: Baseline, host: int) -> str:
    """Only the host's own lines change, and its signals keep the names that they were given."""
    text = old.baseline_text or old.baseline.to_yaml()
    names = {(s.server, s.port, s.unit, s.space, s.address): s.name for s in old.baseline.signals}
    for section, ends in _ENDS.items():
        gone = [
            at
            for at, entry in enumerate(getattr(old.baseline, section))
            if _is_of(entry, ends, host)
        ]
        added = [entry for entry in getattr(new, section) if _is_of(entry, ends, host)]
        if section == "signals":
            added = [
                s.model_copy(
                    update={
                        "name": s.name
                        or names.get((s.server, s.port, s.unit, s.space, s.address), "")
                    }
                )
                for s in added
            ]
        text = with_entries(text, section, as_items(added), gone)
    return text


def _is_of(entry: Any, ends: tuple[str, ...], host: int) -> bool:
    return any(
        address and host_id(address) == host for address in (getattr(entry, e) for e in ends)
    )
