"""What earlier releases stored. `stored/model-1` is the model of release 0.1.0's `demo`."""

import json
from pathlib import Path

from support import alerts

from stillwell.core.model import Model
from stillwell.lab import story

STORED = Path(__file__).with_name("stored")


def essence(record):
    facts = record["alert"]["metadata"]
    told = [facts[name] for name in ("incident", "detectors", "observed", "expected")]
    return record["timestamp"], record["alert"]["signature_id"], told


def test_a_model_of_format_1_gives_the_alerts_that_it_gave():
    then = map(json.loads, (STORED / "model-1.alerts.json").read_text().splitlines())
    now = alerts(Model.load(STORED / "model-1"), story.attacked_run(1), worst=3)
    assert list(map(essence, now)) == list(map(essence, then))
