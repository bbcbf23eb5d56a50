"""How closely surrogates follow their classifiers, what evolution adds, and their speed.

python benchmarks/surrogates.py [kdd] [plant] [--only fidelity|evolution]
"""

import argparse
import timeit
from collections.abc import Callable
from unittest.mock import patch

import numpy as np
import torch
from harness import Report
from row_sets import Task, kdd_task, plant_task
from sklearn.metrics import f1_score, recall_score
from threadpoolctl import threadpool_limits

from stillwell.core.batches import Array
from stillwell.detectors.classifier import load_classifier
from stillwell.surrogates import mixture
from stillwell.surrogates.binned import Binned
from stillwell.surrogates.evolve import evolve_mixture, evolve_published
from stillwell.surrogates.settings import Evolution
from stillwell.training.classifier import PUBLISHED, Fitted

SEEDS, GENERATIONS = range(3), Evolution().generations


def ours(task: Task, classifier: Fitted, seed: int, generations: int = GENERATIONS) -> Binned:
    rows, _, weights = task.train
    settings = Evolution(generations=generations)
    return evolve_mixture(classifier.tensors, rows, task.mixture_sizes, settings, weights, seed)


def macro_f1(task: Task, verdicts: Array) -> float:
    return f1_score(task.test.labels, verdicts, average="macro")


def span(values: list[float]) -> str:
    return f"{np.mean(values):.2%} ({min(values):.2%}-{max(values):.2%})"


def ns_a_row(score: Callable[[Array], Array], rows: Array) -> float:
    rows = np.resize(rows, (20_000, rows.shape[1])).astype(np.float32)
    return min(timeit.repeat(lambda: score(rows), number=1, repeat=4)) / len(rows) * 1e9


def fidelity(task: Task, report: Report) -> None:
    fitted, rows, verdicts = {}, task.test.rows, {}
    for kind in ("compact", *PUBLISHED):
        fitted[kind] = task.fit(kind)
        classify = load_classifier(fitted[kind].graph)
        verdicts[kind] = theirs = classify(rows).argmax(1)
        accuracy, f1 = np.mean(theirs == task.test.labels), macro_f1(task, theirs)
        target = "99.5%" * (task.name == "NSL-KDD")
        is_met = accuracy >= 0.995 or not target
        report.figure(f"{kind}: accuracy, macro F1", f"{accuracy:.2%}, {f1:.3f}", target, is_met)
        surrogates = [ours(task, fitted[kind], seed) for seed in SEEDS]
        found = [surrogate.scores(rows).argmax(1) for surrogate in surrogates]
        agreed, kept = (
            [np.mean(v == theirs) for v in found],
            [macro_f1(task, v) / f1 for v in found],
        )
        report.figure("  ours agrees on", span(agreed), "99.5%", min(agreed) >= 0.995)
        report.figure("  and keeps of its macro F1", span(kept), "97%", min(kept) >= 0.97)
        size = max(surrogate.nbytes for surrogate in surrogates)
        report.figure("  tables", f"{size / 1000:.0f} KB", "under 128 KB", size < 128_000)
        slow, fast = (ns_a_row(score, rows) for score in (classify, surrogates[0].scores))
        target, figures = (
            "20 times" * (kind == "xgboost"),
            f"{slow:,.0f}, {fast:.0f}: {slow / fast:.1f} times",
        )
        report.figure(
            "  ns a row: ONNX Runtime, ours", figures, target, slow >= 20 * fast or not target
        )
    three = [fitted[kind].tensors for kind in PUBLISHED]
    published = evolve_published(three, task.train.rows, task.sizes, Evolution(seeds=5))
    for rule in ("AML", "APCML"):
        found = published._replace(is_averaged=np.array(rule == "APCML")).scores(rows).argmax(1)
        agreed = ", ".join(f"{np.mean(found == verdicts[kind]):.1%}" for kind in PUBLISHED)
        report.figure(f"as published, {rule}: agrees with the three on", agreed)
        report.figure("  macro F1", f"{macro_f1(task, found):.3f}")


def evolution(task: Task, report: Report) -> None:
    """With few rows, the classifier is the same and only the surrogate goes short."""
    classifier = task.fit("compact")
    theirs = classifier.predict(task.test.rows).argmax(1)
    rare = np.argsort(np.bincount(task.train.labels))[:2]
    print("Agreement with `compact` on all rows; on", " and ".join(task.classes[c] for c in rare))
    for count in (n for n in (len(task.train.rows), 2000, 100) if n <= len(task.train.rows)):
        for name, generations, weight in (
            ("fitted once", 0, 0),
            ("updated on real rows alone", GENERATIONS, 0),
            ("evolved", GENERATIONS, mixture.EVOLVED_WEIGHT),
        ):
            agreed = []
            for seed in SEEDS:
                some = np.random.default_rng(seed).permutation(len(task.train.rows))[:count]
                with patch.object(mixture, "EVOLVED_WEIGHT", weight):
                    surrogate = ours(
                        task._replace(train=task.train.take(some)), classifier, seed, generations
                    )
                found = surrogate.scores(task.test.rows).argmax(1)
                on_rare = recall_score(theirs, found, labels=rare, average="macro")
                agreed.append((np.mean(found == theirs), on_rare))
            report.figure(f"  {count:,} rows, {name}", "{:.2%}; {:.1%}".format(*np.mean(agreed, 0)))


def main() -> None:
    tasks, parts = {"kdd": kdd_task, "plant": plant_task}, (fidelity, evolution)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="both, unless one is named")
    parser.add_argument("--only", choices=[part.__name__ for part in parts])
    options, report = parser.parse_args(), Report()
    if set(options.names) - set(tasks):
        parser.error(f"choose from {', '.join(tasks)}")
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for task in (tasks[name]() for name in options.names or tasks):
            print(f"\n== {task.name}: {len(task.train.rows):,} rows, and held out:", end=" ")
            print(dict(zip(task.classes, np.bincount(task.test.labels).tolist(), strict=True)))
            for part in parts:
                if options.only in (None, part.__name__):
                    part(task, report)
    report.finish()


if __name__ == "__main__":
    main()
