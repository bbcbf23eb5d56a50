"""Which devices the models watch, and which signals belong to each."""

import numpy as np

from stillwell.core.addresses import NOBODY, name_id
from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError
from stillwell.core.tables import Index, fields
from stillwell.core.terms import MALFORMED, NO_UNIT
from stillwell.features.conversations import is_upkeep
from stillwell.features.known import DEVICE, DEVICE_KEY, Known
from stillwell.features.layout import Layout
from stillwell.features.windows import Windows
from stillwell.training.relatives import Kin, find_kin, group
from stillwell.training.strips import sampled_views
from stillwell.training.survey import Survey

MAX_SERVERS = 2048
MAX_OTHER_HOSTS = 128  # the busiest; the row detectors still watch the rest


def fit_layout(
    windows: Windows, window_s: int, survey: Survey, known: Known
) -> tuple[Layout, Kin, Array]:
    """Also returns the sample of views that the kin were found in."""
    layout = Layout(
        np.array(window_s),
        known.conversations,
        np.zeros(0, DEVICE),
        np.zeros(0, str),
        survey.signals,
        np.array(survey.names, str),
        survey.traits.copy(),
    )
    hosts, views = _hosts(windows), sampled_views(windows, layout, survey.columns)
    kin = find_kin(views, layout.traits["kind"], len(windows) * window_s)
    groups = np.array(survey.groups, object)
    for members in group(
        kin, np.flatnonzero((survey.signals["server"] == NOBODY) & (groups == ""))
    ):
        groups[members] = survey.names[members[0]] + " group" * (len(members) > 1)
    names = {name_id(name): name for name in groups if name}
    devices = np.array(hosts + [(one, 0, NO_UNIT) for one in names], DEVICE)
    if not len(devices):
        raise StillwellError("too little traffic to learn from: it is all ARP and other upkeep")
    owners = survey.signals[DEVICE_KEY.split()].astype(DEVICE)
    owners[groups != ""] = [(name_id(name), 0, NO_UNIT) for name in groups if name]
    layout.traits["owner"] = Index(*fields(devices, DEVICE_KEY)).find(*fields(owners, DEVICE_KEY))
    return layout._replace(devices=devices, groups=np.array(list(names.values()), str)), kin, views


def _hosts(windows: Windows) -> list[tuple[int, ...]]:
    accesses, (keys, cells) = windows.accesses.keys, windows.rows
    accesses = accesses[accesses["outcome"] < MALFORMED]
    servers = sorted(set(accesses[DEVICE_KEY.split()].tolist()))
    if len(servers) > MAX_SERVERS:
        raise StillwellError(
            f"the traffic has {len(servers):,} devices; the limit is {MAX_SERVERS:,}"
        )
    cells = cells[~is_upkeep(*fields(keys, "protocol port"))[cells["key"]]]
    sender: Array = keys["src"][cells["key"]]
    senders = Index(sender)
    busiest = sender[senders.first][np.argsort(-senders.sum(), kind="stable")]
    others = busiest[~np.isin(busiest, accesses["server"])][:MAX_OTHER_HOSTS]
    return servers + [(host, 0, NO_UNIT) for host in sorted(others.tolist())]
