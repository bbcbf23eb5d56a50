"""Kill each writer of `tests/writers.py` with SIGKILL at random moments, and check what is left.

python benchmarks/kills.py [SECONDS FOR EACH]
"""

import os
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from writers import WRITERS


def kill_once(writer, within_s):
    """Returns how many writes it had finished, and how many are there."""
    before, (reading, writing) = writer.check(), os.pipe()
    if not (child := os.fork()):
        try:
            while True:
                writer.write()
                os.write(writing, b".")
        finally:
            traceback.print_exc()
            os._exit(1)
    os.close(writing)
    time.sleep(random.uniform(0, within_s))
    os.kill(child, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    with open(reading, "rb") as dots:
        return len(dots.read()), writer.check() - before


def main(seconds):
    for kind in WRITERS:
        end, kills, faults = time.monotonic() + seconds, 0, 0
        while time.monotonic() < end:
            with tempfile.TemporaryDirectory() as folder:
                writer = kind(Path(folder))
                writer.prepare()
                try:
                    for _ in range(5):
                        kills += 1
                        finished, there = kill_once(writer, 0.06 if kind.head_start else 0.03)
                        assert there - finished in (0, 1)
                except Exception:
                    faults += 1
                    traceback.print_exc()
        print(f"{kind.__name__}: {kills} kills, {faults} faults", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 15)
