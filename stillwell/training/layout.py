"""Which devices the models watch."""

import numpy as np

from stillwell.core.errors import StillwellError
from stillwell.core.tables import Index, fields
from stillwell.core.terms import MALFORMED, NO_UNIT
from stillwell.features.conversations import is_upkeep
from stillwell.features.known import DEVICE, DEVICE_KEY, Known, Layout
from stillwell.features.windows import Windows
from stillwell.training.ranges import Survey

MAX_SERVERS = 2048
MAX_OTHER_HOSTS = 128  # the busiest; the row detectors still watch the rest


def fit_layout(windows: Windows, survey: Survey, known: Known) -> Layout:
    accesses, (keys, cells) = windows.accesses.keys, windows.rows
    accesses = accesses[accesses["outcome"] != MALFORMED]
    servers = sorted(set(accesses[DEVICE_KEY.split()].tolist()))
    if len(servers) > MAX_SERVERS:
        raise StillwellError(
            f"the traffic has {len(servers):,} devices; the limit is {MAX_SERVERS:,}"
        )
    cells = cells[~is_upkeep(*fields(keys, "protocol port"))[cells["key"]]]
    sender = keys["src"][cells["key"]]
    senders = Index(sender)
    busiest = sender[senders.first][np.argsort(-senders.sum(), kind="stable")]
    others = busiest[~np.isin(busiest, accesses["server"])][:MAX_OTHER_HOSTS]
    devices = servers + [(host, 0, NO_UNIT) for host in sorted(others.tolist())]
    if not devices:
        raise StillwellError("too little traffic to learn from: it is all ARP and other upkeep")
    return Layout(known.conversations, np.array(devices, DEVICE), *survey)
