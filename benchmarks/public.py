"""Learn and score each public data set through the command line, with default settings.

python benchmarks/public.py [batadal] [wdt] [westermo] [lemay] [--work DIR]
"""

import json
import subprocess
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from harness import DATA, STILLWELL, Report, detector_table, run_parts, timed

Scores = dict[str, Any]


def learn(model: Path, *arguments: object) -> Path:
    run = timed(*STILLWELL, "learn", *arguments, "-o", model)
    print(f"\n== {model.name}: learned in {run.wall_s:.0f} s, {run.peak_mb:.0f} MB")
    return model


def evaluate(model: Path, *arguments: object) -> Scores:
    command = map(str, [*STILLWELL, "evaluate", *arguments, "-m", model, "--json"])
    return json.loads(subprocess.run(list(command), capture_output=True, check=True).stdout)


def show(title: str, scores: Scores, events: list[Scores]) -> None:
    detector_table(title, scores)
    for event in events:
        found = f"after {event['time_to_detect_s']} s" if event["found_by"] else "missed"
        print(
            f"  {event['start'][:19]} {event['label']}: {found}",
            *event["new_incidents"][:1],
            sep="; ",
        )
    for false in scores["false_incident_list"]:
        print(f"  {false['time'][:19]} false: {false['observed']}")


def batadal(work: Path, report: Report) -> None:
    model = learn(work / "batadal", DATA / "batadal/dataset03.csv")
    scores = evaluate(model, DATA / "batadal/dataset04.csv")
    report.figure(
        "attacks found", f"{scores['events_found']} of 7", "7", scores["events_found"] == 7
    )
    for name, least in (("batadal_score", 0.97), ("tnr", 0.98)):
        report.figure(name, f"{scores[name]:.3f}", f"at least {least}", scores[name] >= least)
    show("dataset04", scores, scores["event_list"])


def wdt(work: Path, report: Report) -> None:
    model, events = learn(work / "wdt", DATA / "wdt/phy_norm.csv"), []
    for number in (1, 2, 3):
        scores = evaluate(model, DATA / f"wdt/phy_att_{number}_partial.csv")
        events += [e for e in scores["event_list"] if e["label"] in ("mitm", "physical fault")]
        false, share = scores["false_incidents"], scores["clean_flagged_share"]
        report.figure(f"run {number}: false incidents", str(false), "at most 1", false <= 1)
        report.figure(
            f"run {number}: clean windows flagged", f"{share:.1%}", "at most 5%", share <= 0.05
        )
        show(f"Run {number}", scores, scores["event_list"])
    opened = sum(bool(event["new_incidents"]) for event in events)
    report.figure(
        "events in which an incident opens", f"{opened} of {len(events)}", "10", opened >= 10
    )


def westermo(work: Path, report: Report) -> None:
    from stillwell.core.batches import Frames
    from stillwell.ingest.files import Captures
    from stillwell.ingest.writer import write_pcap

    batches = Captures([DATA / "westermo/right.pcap"]).read()
    frames = Frames.merge([batch.take(slice(None)) for batch in batches])
    times = frames.records["ts_ns"]
    is_first = times < times[0] + np.ptp(times) // 3
    for name, is_chosen in (("first", is_first), ("later", ~is_first)):
        with (work / f"{name}.pcap").open("wb") as file:
            write_pcap(file, [frames.take(is_chosen)])
    labels = ("--labels", DATA / "westermo/right.events.csv")
    scores = evaluate(
        learn(work / "westermo", work / "first.pcap", *labels), work / "later.pcap", *labels
    )
    events = [
        event
        for event in scores["event_list"]
        if event["label"].startswith(("mitm", "portscan"))
        and datetime.fromisoformat(event["start"]).timestamp() * 1e9 >= times[~is_first][0]
    ]
    opened, false = sum(bool(event["new_incidents"]) for event in events), scores["false_incidents"]
    report.figure(
        "events in which an incident opens",
        f"{opened} of {len(events)}",
        "all",
        opened == len(events),
    )
    report.figure(
        "false incidents",
        f"{false} in {scores['clean_hours']} clean hours",
        "at most 3",
        false <= 3,
    )
    show("Later two thirds", scores, events)


def lemay(work: Path, report: Report) -> None:
    model, delays, false = learn(work / "lemay", DATA / "lemay/baseline.pcap"), [], 0
    for labels in sorted((DATA / "lemay").glob("*.events.csv")):
        name = labels.name.removesuffix(".events.csv")
        scores = evaluate(model, labels.with_name(f"{name}.pcap"), "--labels", labels)
        delays += [event["time_to_detect_s"] for event in scores["event_list"]]
        false += scores["false_incidents"]
        show(name, scores, scores["event_list"])
    # A delay counts whole windows, and the flagged one takes up to a second more to close.
    prompt = sum(delay is not None and delay <= 1 for delay in delays)
    report.figure(
        "events flagged within 2 s", f"{prompt} of {len(delays)}", "all", prompt == len(delays)
    )
    report.figure("false incidents", str(false), "0", false == 0)


if __name__ == "__main__":
    if not DATA.is_dir():
        raise SystemExit("set STILLWELL_DATA to the folder of the public data")
    run_parts(__doc__, batadal, wdt, westermo, lemay)
