"""The first paper's Tables 2 and 3 and its confusion matrices, by a random split and by time.

python benchmarks/first_paper.py [NETWORK_CSV] [--paper-scale]

The paper used the testbed's network file of scenario 4. With no file, this writes one from the
simulated plant, and its figures then say nothing about the paper's.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from row_sets import Labelled, Task
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from stillwell.cli.terminal import console, table
from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError
from stillwell.core.events import Event
from stillwell.core.terms import SECOND_NS
from stillwell.detectors.classifier import load_classifier
from stillwell.ingest.sheets.labels import LABEL_TITLES, attack_names
from stillwell.ingest.sheets.sheet import ROW, Sheet
from stillwell.ingest.sheets.times import Calendar, parse_times
from stillwell.lab import attacks
from stillwell.lab.plant import HMI, PLCS, START_S, Plant
from stillwell.lab.sabotage import Sabotage
from stillwell.lab.story import INTRUDER
from stillwell.lab.testbed import network_rows
from stillwell.surrogates.columns import CONTINUOUS
from stillwell.surrogates.evolve import evolve_mixture, evolve_published
from stillwell.surrogates.settings import PAPER_SCALE, Evolution
from stillwell.training.classifier import PUBLISHED

TEXTS = ("mac_s", "mac_d", "ip_s", "ip_d", "proto", "flags", "modbus_fn")
PORTS, NUMBERS = ("sport", "dport"), ("size", "n_pkt_src", "n_pkt_dst")
MAX_CATEGORIES = 32  # in a column; rarer values, such as a flood's addresses, share one more
ROUNDS, ROUND_S = 5, 200
SCRIPT = {"scan": (20, 2), "mitm": (50, 25), "physical fault": (100, 25), "dos": (170, 3)}


def simulate(path: Path) -> None:
    """Every round has each attack, so that a split by time has them on both sides."""
    random, events, injected, leaks = np.random.default_rng(0), [], [], []
    injectors = {"scan": attacks.port_scan, "mitm": attacks.man_in_the_middle, "dos": attacks.flood}
    for number in range(ROUNDS):
        for label, (into_s, duration_s) in SCRIPT.items():
            start_s = START_S + number * ROUND_S + into_s
            events.append(Event(start_s, start_s + duration_s - 1, label))
            if label in injectors:
                plc = PLCS[random.integers(len(PLCS))]
                scene = attacks.Scene(INTRUDER, HMI, plc, start_s * SECOND_NS, duration_s, random)
                injected.append(injectors[label](scene))
            else:
                leaks.append(Sabotage("leak", "Tank_7", start_s - START_S, duration_s, 5))
    frames = attacks.inject(Plant(0, 66, START_S, leaks).run(ROUNDS * ROUND_S), injected)
    network_rows(frames, events).write_csv(path)


def merged_rows(path: Path) -> pl.DataFrame:
    """The paper's preparation: ports as classes, and a second's identical rows merged."""
    sheet, parts = Sheet.open(path), []
    titles = {name: sheet.find(name) for name in ("time", *TEXTS, *PORTS, *NUMBERS)}
    titles["label"] = sheet.find(*LABEL_TITLES)
    for name in (name for name, title in titles.items() if not title):
        raise StillwellError(f"{path} lacks the testbed's column `{name}`")
    for batch in sheet.batches():
        cells = pl.DataFrame({name: batch[title] for name, title in titles.items()})
        ts_ns = parse_times(cells["time"], batch[ROW], sheet.name, Calendar())[0]
        ports = pl.col(PORTS).cast(pl.Float64, strict=False).fill_nan(None)
        cells = cells.with_columns(
            pl.col(TEXTS).str.to_lowercase().str.replace(r"\.0$|^nan$", "").fill_null(""),
            ((ports >= 1024).cast(pl.Int8) + (ports >= 49152) + 1).fill_null(0),
            pl.col(NUMBERS).cast(pl.Float32, strict=False).fill_nan(None).fill_null(0),
            time=ts_ns // SECOND_NS,
            label=attack_names(cells["label"]).replace("", "normal"),
        )
        parts.append(cells.group_by(pl.all(), maintain_order=True).len("count"))
    merged = pl.concat(parts).group_by(pl.exclude("count"), maintain_order=True).sum()
    return merged.sort("time", maintain_order=True)


def split(name: str, merged: pl.DataFrame, order: Array) -> Task:
    train, test = np.split(order, [len(order) * 4 // 5])
    columns, sizes = [merged[port].to_numpy() for port in PORTS], [4] * len(PORTS)
    for text in TEXTS:
        counts = merged[text][train].value_counts(name="n").sort("n", text, descending=True)
        seen = counts[text][:MAX_CATEGORIES].to_list()
        columns.append(merged[text].replace_strict(seen, range(len(seen)), default=len(seen)))
        sizes.append(len(seen) + 1)
    columns += [merged[number].to_numpy() for number in (*NUMBERS, "count")]
    sizes += [CONTINUOUS] * (len(NUMBERS) + 1)
    classes, labels = np.unique(merged["label"].to_numpy(), return_inverse=True)
    rows = Labelled(np.stack(columns, 1).astype(np.float32), labels, np.ones(len(labels)))
    return Task(name, tuple(classes), sizes, sizes, rows.take(train), rows.take(test))


def verdicts(task: Task, settings: Evolution) -> dict[str, Array]:
    fitted, rows = {kind: task.fit(kind) for kind in PUBLISHED}, task.test.rows
    found = {kind: load_classifier(one.graph)(rows) for kind, one in fitted.items()}
    three = [one.tensors for one in fitted.values()]
    published = evolve_published(three, task.train.rows, task.sizes, settings)
    for rule in ("AML", "APCML"):
        found[rule] = published._replace(is_averaged=np.array(rule == "APCML")).scores(rows)
    for kind, one in fitted.items():
        found[f"ours, of {kind}"] = evolve_mixture(one.tensors, task.train.rows, task.sizes).scores(
            rows
        )
    return {name: scores.argmax(1) for name, scores in found.items()}


def show(results: list[tuple[Task, dict[str, Array]]], source: str) -> None:
    out, classes = console(sys.stdout), results[0][0].classes
    numbers = range(len(classes))
    for model in results[0][1]:
        sides, matrices = [], []
        for task, found in results:
            truth = task.test.labels, found[model]
            *figures, support = precision_recall_fscore_support(
                *truth, labels=numbers, zero_division=0
            )
            sides += [[f"{x:.2f}" for x in (*one, one.mean())] for one in figures]
            sides.append([*support.tolist(), int(support.sum())])
            matrices += list(confusion_matrix(*truth, labels=numbers, normalize="true").T)
        title = f"Table {2 if model in PUBLISHED else 3}: {model}, on {source}"
        names = [task.name for task, _ in results]
        headers = [h for name in names for h in (f"{name}: precision", "recall", "F1", "rows")]
        out.print("", table(title, ["", *headers], zip([*classes, "macro"], *sides, strict=True)))
        headers = [h for name in names for h in (f"{name}: {classes[0]}", *classes[1:])]
        shares = ([f"{x:.0%}" for x in column] for column in matrices)
        out.print(table("Taken for", ["", *headers], zip(classes, *shares, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", type=Path)
    parser.add_argument(
        "--paper-scale", action="store_true", help="evolve as the paper did: for a GPU"
    )
    options = parser.parse_args()
    with tempfile.NamedTemporaryFile(suffix=".csv") as scratch:
        if not options.csv:
            simulate(Path(scratch.name))
        try:
            merged = merged_rows(options.csv or Path(scratch.name))
        except (StillwellError, OSError) as error:
            parser.error(str(error))
    orders = {
        "random": np.random.default_rng(42).permutation(len(merged)),
        "by time": np.arange(len(merged)),
    }
    tasks = [split(name, merged, order) for name, order in orders.items()]
    settings = PAPER_SCALE if options.paper_scale else Evolution(seeds=PAPER_SCALE.seeds)
    show(
        [(task, verdicts(task, settings)) for task in tasks],
        str(options.csv or "SIMULATED traffic"),
    )


if __name__ == "__main__":
    main()
