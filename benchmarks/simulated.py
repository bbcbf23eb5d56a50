"""Learn one simulated day, then score a week of clean days and a day of attacks from other seeds.

python benchmarks/simulated.py [--seed N] [--clean-days N] [--work DIR]
"""

import argparse
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from harness import Report, detector_table, work_folder

from stillwell.core.batches import Frames
from stillwell.core.events import Event
from stillwell.core.model import Model
from stillwell.core.terms import DAY_S, SECOND_NS
from stillwell.ingest.decoder import Decoder
from stillwell.lab.attacks import Scene, inject, man_in_the_middle
from stillwell.lab.plant import HMI, PLCS, POINTS, START_S, Plant
from stillwell.lab.process import TANKS, TRANSFERS, WASH_RATE
from stillwell.lab.sabotage import Sabotage
from stillwell.lab.story import INTRUDER
from stillwell.sensor.pipeline import Sensor
from stillwell.sensor.settings import Settings
from stillwell.training.evaluation import Run, evaluate
from stillwell.training.recording import record

PACKETS_PER_S = 2 * len(POINTS)  # each point is polled once a second
SLOT_S = 1500  # an attack, and time for the plant to recover
STEALTHY = (
    "forged value",
    "forged state",
    "frozen value",
    "replayed values",
    "drift",
    "trusted write",
)
PHYSICAL, MITM = ("leak", "stuck pump"), "man in the middle"
ANALOGUE = (*TANKS, "Flow_sensor_4", "Filter_drop")
ACTUATORS = [name for transfer in TRANSFERS for name in transfer.actuators]
PUMPS = [name for name in ACTUATORS if name.startswith("Pump")]


def plant(seed: int, day: int, script: tuple[Sabotage, ...] = ()) -> Plant:
    return Plant(seed, PACKETS_PER_S, START_S + day * DAY_S, script, is_daily=True)


def draw(kind: str, start_s: int, random: np.random.Generator) -> Sabotage:
    size = random.choice([-1, 1]) * random.uniform(40, 300)
    point, amount = {
        "forged state": (random.choice(ACTUATORS), 0),
        "stuck pump": (random.choice(PUMPS), 0),
        "leak": (random.choice(TANKS), random.uniform(1, 6)),
        "trusted write": ("Wash_rate", WASH_RATE),
    }.get(kind, (random.choice(ANALOGUE), size))
    return Sabotage(kind, str(point), start_s, int(random.integers(60, 240)), float(amount))


def score(folder: Path, frames: Iterable[Frames], events: Callable[[], list[Event]]) -> dict:
    """`events` is called once the frames have been made."""
    sensor = Sensor(Model.load(folder))
    run = Run(sensor.run(frames), sensor.judge.detectors, 1, Settings().incident_quiet_s)
    return evaluate(run, events())


def clean_days(folder: Path, seed: int, days: int) -> dict:
    return score(folder, plant(seed, 1).run(days * DAY_S), list)


def attacked(folder: Path, seed: int, kinds: tuple[str, ...], count: int) -> dict:
    """A man in the middle poisons ARP, and forges a value of the PLC whose traffic he relays."""
    random, day = np.random.default_rng(seed), 10
    labels = [kinds[number % len(kinds)] for number in range(count)]
    script = tuple(
        draw(
            random.choice(["forged value", "frozen value"]) if label == MITM else label,
            (n + 1) * SLOT_S,
            random,
        )
        for n, label in enumerate(labels)
    )
    start_s, source = START_S + day * DAY_S, plant(seed, day, script)
    relays = [
        man_in_the_middle(
            Scene(
                INTRUDER,
                HMI,
                PLCS[POINTS[act.point].plc],
                (start_s + act.start_s) * SECOND_NS,
                act.duration_s,
                random,
            )
        )
        for act, label in zip(script, labels, strict=True)
        if label == MITM
    ]

    def events() -> list[Event]:
        return [
            Event(
                start_s + act.start_s,
                start_s + act.start_s + act.duration_s - 1,
                MITM if relays else act.kind,
            )
            for act in source.sabotaged
        ]

    report = score(folder, inject(source.run((count + 2) * SLOT_S), relays), events)
    for event, act in zip(report["event_list"], source.sabotaged, strict=True):
        event["act"] = act
    return report


def learn_a_day(folder: Path, seed: int) -> None:
    from stillwell.training.learn import learn

    learn(record(plant(seed, 0).run(DAY_S), Decoder()), Settings()).save(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=400, help="the first of five that are used")
    parser.add_argument("--clean-days", type=int, default=7)
    parser.add_argument("--work", type=Path, help="keep the model here, and reuse it")
    options, report = parser.parse_args(), Report()
    with work_folder(options.work) as work, ProcessPoolExecutor() as pool:
        folder, seed = work / f"day-{options.seed}", options.seed
        if not folder.exists():
            pool.submit(learn_a_day, folder, seed).result()
        jobs = [
            pool.submit(clean_days, folder, seed + 1, options.clean_days),
            pool.submit(attacked, folder, seed + 2, STEALTHY, 120),
            pool.submit(attacked, folder, seed + 3, PHYSICAL, 40),
            pool.submit(attacked, folder, seed + 4, (MITM,), 20),
        ]
        clean, stealthy, physical, relayed = (job.result() for job in jobs)
    rate = clean["false_incidents_per_day"]
    figure = f"{clean['false_incidents']}, {rate:.2f} a day"
    report.figure(
        f"false incidents in {options.clean_days} clean days", figure, "at most 1 a day", rate <= 1
    )
    for false in clean["false_incident_list"]:
        print(f"  {false['time']} {false['observed']}")
    hidden = [event for event in stealthy["event_list"] if "rules" not in event["found_by"]]
    found = sum(bool(event["found_by"]) for event in hidden)
    report.figure(
        "stealthy attacks that rules misses, found",
        f"{found} of {len(hidden)}",
        "95%",
        found >= 0.95 * len(hidden),
    )
    for name, scores, target in ((MITM, relayed, 0.9), ("physical faults", physical, 0.8)):
        report.figure(
            f"per-window F1, {name}",
            f"{scores['f1']:.3f}",
            f"at least {target}",
            scores["f1"] >= target,
        )
    for name, scores in (("Stealthy", stealthy), ("Physical", physical), ("Relayed", relayed)):
        detector_table(name, scores)
        for event in (event for event in scores["event_list"] if not event["found_by"]):
            print(f"  missed: {event['act']}")
    report.finish()


if __name__ == "__main__":
    main()
