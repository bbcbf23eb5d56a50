"""One host's part of a model, replaced by its part of a model that was learned since."""

from dataclasses import replace

import numpy as np

from stillwell.core.batches import Array, ranges
from stillwell.core.model import Model
from stillwell.core.tables import MISSING, Index, fields, pick
from stillwell.detectors.crf import Crf
from stillwell.detectors.dwell import Spells
from stillwell.detectors.gru import Visits
from stillwell.detectors.readback import Commanded
from stillwell.detectors.replay import Noisy
from stillwell.detectors.strain import Units
from stillwell.features.history import N_VIEWS
from stillwell.features.known import DEVICE_KEY, SIGNAL_KEY
from stillwell.features.layout import Layout
from stillwell.features.predictor import Predictors
from stillwell.features.symbols import Codebook, Scaling
from stillwell.training import gru


class Source:
    """A model, which of its signals and devices go into the new one, and their numbers there."""

    def __init__(self, model: Model, host: int, gives_host: bool) -> None:
        self.model, self.layout = model, model.part(Layout)
        layout, talks = self.layout, self.layout.conversations
        self.is_signal_kept = (layout.signals["server"] == host) == gives_host
        self.is_device_kept = (layout.devices["server"] == host) == gives_host
        self.talks = talks[((talks["client"] == host) | (talks["server"] == host)) == gives_host]

    def number_in(self, layout: Layout) -> None:
        """A signal that is now read as another type is another signal. The time of day is last."""
        key = f"{SIGNAL_KEY} type"
        found = Index(*fields(layout.signals, key)).find(*fields(self.layout.signals, key))
        self.signal = np.append(found, len(layout.signals))
        self.device = Index(*fields(layout.devices, DEVICE_KEY)).find(
            *fields(self.layout.devices, DEVICE_KEY)
        )

    def own(self, records: Array) -> Array:
        """Those records whose `signal` is kept, renumbered."""
        records = records[self.is_signal_kept[records["signal"]]]
        records["signal"] = self.signal[records["signal"]]
        return records


def splice(old: Model, new: Model, host: int) -> Model:
    """The classifier, the thresholds and the CRF's weights are of the whole plant, and stay."""
    sources = Source(old, host, False), Source(new, host, True)
    model = replace(old, arrays=dict(old.arrays), graphs=dict(old.graphs))
    layout = _layout(sources)
    model.put(
        layout, *_experts(sources), *_habits(sources), *_devices(sources), _crf(sources, layout)
    )
    model.graphs["gru"] = gru.joined([(s.model.graphs["gru"], s.is_device_kept) for s in sources])
    model.learned = old.learned | {"devices": len(layout.devices), "signals": len(layout.signals)}
    return model


def _layout(sources: tuple[Source, Source]) -> Layout:
    def signals(name: str) -> Array:
        return np.concatenate([getattr(s.layout, name)[s.is_signal_kept] for s in sources])

    layout = sources[0].layout._replace(
        conversations=np.concatenate([source.talks for source in sources]),
        devices=np.concatenate([s.layout.devices[s.is_device_kept] for s in sources]),
        **{name: signals(name) for name in ("signals", "names", "traits")},
    )
    for source in sources:
        source.number_in(layout)
    owners = np.concatenate([s.device[s.layout.traits["owner"][s.is_signal_kept]] for s in sources])
    servers = Index(*fields(layout.devices, DEVICE_KEY)).find(*fields(layout.signals, DEVICE_KEY))
    layout.traits["owner"] = np.where(owners >= 0, owners, servers)
    return layout


def _experts(sources: tuple[Source, Source]) -> tuple[Predictors, Units]:
    """One that draws on a signal that is gone goes too."""
    parts, units, n_nodes, n_terms = [], [], 0, 0
    for source in sources:
        predictors = source.model.part(Predictors)
        is_kept = source.is_signal_kept[predictors.experts["signal"]]
        for expert in np.flatnonzero(is_kept):
            root, count = predictors.experts[["root", "n_nodes"]][expert].tolist()
            nodes = predictors.nodes[root : root + count]
            terms = predictors.terms[
                ranges(nodes["first_term"], nodes["n_terms"] + nodes["n_guards"])
            ]
            columns = np.concatenate([nodes["column"][nodes["column"] >= 0], terms["column"]])
            is_kept[expert] = (source.signal[columns // N_VIEWS] != MISSING).all()
        experts = source.own(predictors.experts[is_kept])
        nodes = predictors.nodes[ranges(experts["root"], experts["n_nodes"])]
        sizes = nodes["n_terms"] + nodes["n_guards"]
        terms = predictors.terms[ranges(nodes["first_term"], sizes)]
        experts["root"] = n_nodes + np.cumsum(experts["n_nodes"]) - experts["n_nodes"]
        nodes["first_term"] = n_terms + np.cumsum(sizes) - sizes
        for columns in (nodes["column"], terms["column"]):
            signal, view = np.divmod(columns, N_VIEWS)
            columns[:] = np.where(columns < 0, columns, source.signal[signal] * N_VIEWS + view)
        parts.append(Predictors(experts, nodes, terms))
        units.append(source.model.part(Units).usual[is_kept])
        n_nodes, n_terms = n_nodes + len(nodes), n_terms + len(terms)
    return Predictors(*map(np.concatenate, zip(*parts, strict=True))), Units(np.concatenate(units))


def _habits(sources: tuple[Source, Source]) -> tuple[Spells, Commanded, Noisy]:
    def by_signal(kind: type[Commanded] | type[Noisy]) -> list[Array]:
        parts = []
        for source in sources:
            signals, *rest = source.model.part(kind)
            is_kept = source.is_signal_kept[signals]
            parts.append([column[is_kept] for column in (source.signal[signals], *rest)])
        return list(map(np.concatenate, zip(*parts, strict=True)))

    spells = zip(*(map(source.own, source.model.part(Spells)) for source in sources), strict=True)
    return (
        Spells(*map(np.concatenate, spells)),
        Commanded(*by_signal(Commanded)),
        Noisy(*by_signal(Noisy)),
    )


def _devices(sources: tuple[Source, Source]) -> tuple[Scaling, Codebook, Visits]:
    slots, parts = max(source.model.part(Scaling).signal.shape[1] for source in sources), []
    for source in sources:
        scaling, codebook = source.model.part(Scaling), source.model.part(Codebook)
        more = (0, slots - scaling.signal.shape[1])
        scaling = scaling._replace(signal=pick(source.signal[:-1], scaling.signal, MISSING))
        arrays = [
            *(
                np.pad(a, ((0, 0), more), constant_values=fill)
                for a, fill in zip(scaling, (MISSING, 0, 1, 0), strict=True)
            ),
            np.pad(codebook.centres, ((0, 0), (0, 0), more)),
            *codebook[1:],
            source.model.part(Visits).times,
        ]
        parts.append([array[source.is_device_kept] for array in arrays])
    joined = list(map(np.concatenate, zip(*parts, strict=True)))
    return Scaling(*joined[:4]), Codebook(*joined[4:7]), Visits(joined[7])


def _crf(sources: tuple[Source, Source], layout: Layout) -> Crf:
    """The host's devices keep their places, and agree with nobody until `relearn` has counted."""
    source, crf = sources[0], sources[0].model.part(Crf)
    order, is_there = source.device[crf.order], source.device[crf.order] != MISSING
    partners = np.where(
        source.device[crf.partners] == MISSING, order[:, None], source.device[crf.partners]
    )
    is_untouched = source.is_device_kept[crf.order, None] & source.is_device_kept[crf.partners]
    agreement = crf.agreement * is_untouched[..., None, None]
    added = np.setdiff1d(np.arange(len(layout.devices)), order)
    return crf._replace(
        order=np.append(order[is_there], added),
        partners=np.vstack([partners[is_there], added[:, None].repeat(partners.shape[1], axis=1)]),
        agreement=np.pad(agreement[is_there], ((0, len(added)), (0, 0), (0, 0), (0, 0))),
    )
