"""Feed the decoder mutated files, frames and messages, with bounds checking on.

python benchmarks/fuzz.py [--mutants N] [--files N] [--seed N]

A crash, a read past the end of a frame or message, or a hang ends it with a traceback.
"""

import argparse
import faulthandler
import os
import sys
import time
from collections import Counter
from pathlib import Path

from harness import Report

TARGET = 10_000_000
FILES = 20_000  # of each form: one takes a thousand times as long as a frame
ROUND, FILE_ROUND, PATIENCE_S = 200_000, 2000, 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mutants", type=int, default=TARGET)
    parser.add_argument("--files", type=int, default=FILES)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import fuzzing
    import numpy as np

    of_frames = -(-options.mutants // len(fuzzing.FRAME_TARGETS))
    plan = [(*target, options.files, FILE_ROUND) for target in fuzzing.FILE_TARGETS.items()]
    plan += [(*target, of_frames, ROUND) for target in fuzzing.FRAME_TARGETS.items()]
    columns, total = ("mutants", "packets", "operations", "values"), 0
    print(f"{'target':<18}", *(f"{name:>12}" for name in (*columns, "seconds")))
    for number, (name, fuzz, wanted, at_once) in enumerate(plan):
        random = np.random.default_rng([options.seed, number])
        counts, start = Counter[str](), time.perf_counter()
        while counts["mutants"] < wanted:
            # From a thread of its own, since a kernel that loops never returns to Python.
            faulthandler.dump_traceback_later(PATIENCE_S, exit=True)
            counts += fuzz(random, min(at_once, wanted - counts["mutants"]))
        figures = (*(counts[column] for column in columns), round(time.perf_counter() - start))
        print(f"{name:<18}", *(f"{figure:>12,}" for figure in figures), flush=True)
        total += counts["mutants"]
    report = Report()
    target = f"at least {TARGET:,}" * (options.mutants >= TARGET)
    report.figure("Mutants with no crash, hang or stray read", f"{total:,}", target, True)
    report.finish()


if __name__ == "__main__":
    main()
