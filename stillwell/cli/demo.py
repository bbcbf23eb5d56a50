"""`stillwell demo`: the real `learn` and `detect`, on captures of the simulated plant."""

import sys
import tempfile
from pathlib import Path

from stillwell.cli.detect import run_detect
from stillwell.cli.learn import check_can_learn, run_learn
from stillwell.cli.report import scratch_store, write_report
from stillwell.cli.terminal import console, say, table
from stillwell.core.errors import StillwellError
from stillwell.ingest.writer import write_pcap
from stillwell.lab import story
from stillwell.sensor.settings import Settings

_MARKER, _REPORT = "README.txt", "report.html"
_ABOUT = """Made by `stillwell demo`, which overwrites this folder's files when it runs again.
clean.pcap and attacked.pcap are simulated traffic. model/ was learned from the first, and
alerts.json holds what `stillwell detect attacked.pcap -m model` finds in the second.
"""


def run_demo(folder: Path | None, settings: Settings) -> None:
    check_can_learn()
    if folder is None:
        report = Path(tempfile.mkdtemp(prefix="stillwell-demo."), _REPORT)
        with tempfile.TemporaryDirectory(prefix="stillwell-demo.") as scratch:
            _play(Path(scratch), report, settings)
        say("Run `stillwell demo -o DIR` to keep the captures, the model and the alerts.")
        return
    folder.mkdir(parents=True, exist_ok=True)
    marker = folder / _MARKER
    if any(folder.iterdir()) and not (marker.is_file() and marker.read_bytes() == _ABOUT.encode()):
        raise StillwellError(f"{folder} is not empty; choose a new folder for the demo")
    marker.write_bytes(_ABOUT.encode())
    _play(folder, folder / _REPORT, settings)
    say(f"Open that in a browser, or run `stillwell console -m {folder / 'model'}`.")


def _play(folder: Path, report: Path, settings: Settings) -> None:
    own = {"model": folder / "model", "state": None, "outputs": ()}  # its attacks page nobody
    settings = settings.model_copy(update=own)
    clean, attacked = folder / "clean.pcap", folder / "attacked.pcap"
    say("Simulating a water plant: an HMI, four PLCs, eight tanks.")
    runs = {clean: story.clean_run(settings.seed), attacked: story.attacked_run(settings.seed + 1)}
    for path, frames in runs.items():
        with path.open("wb") as file:
            write_pcap(file, frames)
    run_learn([clean], None, settings)
    script = [(story.clock_time(event), event.label) for event in story.EVENTS]
    console(sys.stdout).print("", table("Simulated attacks", ("Time (UTC)", "What"), script), "")
    with scratch_store(settings) as store:
        run_detect([attacked], folder / "alerts.json", None, settings, sys.stdout, store)
        write_report(store, attacked.name, settings.model_folder, report)
    say(f"The report is {report}.")
