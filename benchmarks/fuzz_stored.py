"""The damage of `tests/damage.py`, for longer, with bounds checks in the kernels.

python benchmarks/fuzz_stored.py [--seconds FOR_EACH] [--seed FIRST] [--models DIR] [TARGET ...]
"""

import argparse
import faulthandler
import os
import resource
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

os.environ["NUMBA_BOUNDSCHECK"] = "1"
TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))

import damage  # noqa: E402
from support import PACKETS_PER_S, export_text, save, waterworks  # noqa: E402

from stillwell.lab.plant import Plant  # noqa: E402

HANG_S = 300  # a first run compiles
TARGETS = {
    "plant": (damage.Folders, "plant"),
    "published": (damage.Folders, "published"),
    "table": (damage.Folders, "table"),
    "messages": (damage.Messages, "plant"),
    "states": (damage.States, "table"),
    "checkpoints": (damage.Checkpoints, "plant"),
    "central": (damage.CentralCheckpoints, "table"),
}


def learned(name, models):
    if not (models / name).exists():
        data, config = models / "clean", models / "stream.yaml"
        config.parent.mkdir(parents=True, exist_ok=True)
        config.write_text("surrogate: aml\nclassifier: mlp" * (name == "published"))
        if name == "table":
            data.write_text(export_text(waterworks(4 * 1440, seed=1)))
        else:
            save(data, Plant(1, PACKETS_PER_S).run(300 if name == "published" else 1200))
        command = ["stillwell", "learn", data, "-o", models / name, "-c", config]
        subprocess.run([sys.executable, "-m", *command], check=True)  # its memory is not counted
    return models / name


def fuzz(target, seed, seconds):
    """Each place that fails is shown once."""
    counts, places, slowest_s, end = Counter(), set(), 0, time.monotonic() + seconds
    while (start := time.monotonic()) < end:
        faulthandler.dump_traceback_later(HANG_S, exit=True)
        try:
            counts[damage.outcome(target, seed + counts.total())] += 1
        except Exception as error:
            counts["failed"] += 1
            if (place := tuple(traceback.extract_tb(error.__traceback__)[-1])) not in places:
                places.add(place)
                traceback.print_exc(-3)
        slowest_s = max(slowest_s, time.monotonic() - start)
    faulthandler.cancel_dump_traceback_later()
    return counts, slowest_s


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("targets", nargs="*", default=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--models", type=Path, help="where to keep the models between runs")
    options, failures = parser.parse_args(), 0
    faulthandler.enable()
    for name in options.targets:
        with tempfile.TemporaryDirectory() as scratch:
            kind, model = TARGETS[name]
            target = kind(learned(model, options.models or Path(scratch)), Path(scratch))
            counts, slowest_s = fuzz(target, options.seed, options.seconds)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"{name}: {dict(counts)}; slowest {slowest_s:.1f} s; peak {peak_mb} MB", flush=True)
        failures += counts["failed"]
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
