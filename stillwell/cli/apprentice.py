"""Learning on the job: `watch` records a span port, and a process of its own fits the model."""

import os
import subprocess
import sys
import tempfile
import threading

from stillwell.cli.learn import check_can_learn, fit_and_save
from stillwell.cli.rehearsal import rehearse
from stillwell.core.batches import Delivery
from stillwell.core.counters import Count
from stillwell.core.errors import StillwellError, describe
from stillwell.core.model import check_destination
from stillwell.detectors import kinds, phrases
from stillwell.ingest.decoder import Decoder
from stillwell.sensor.journal import Journal
from stillwell.sensor.post import Post
from stillwell.sensor.settings import Settings
from stillwell.sensor.watch import Watch
from stillwell.training.recording import MIN_WINDOWS, record

_NICENESS = 10


def journal_of(settings: Settings) -> Journal:
    return Journal(settings.state_folder / "learning", settings.max_gap_s)


class Apprentice:
    """Traffic that comes while the model is being fitted is neither learned nor judged."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._settings = watch, watch.settings
        check_can_learn()
        check_destination(self._settings.model_folder)
        self._journal = journal_of(self._settings)
        self._fitting: threading.Thread | None = None
        self._process: subprocess.Popen[str] | None = None
        self._outcome: Post | str = "it was stopped"
        self._goal_s = float(self._settings.learn_for_s)

    def begin(self) -> None:
        """Find out now, and not in a day, whether this user can finish the job."""
        parent = self._settings.model_folder.absolute().parent
        try:
            self._journal.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            parent.mkdir(parents=True, exist_ok=True)
            for folder in (parent, self._journal.folder):
                tempfile.TemporaryDirectory(dir=folder).cleanup()
            subprocess.run(
                [sys.executable, "-c", "import stillwell"], check=True, capture_output=True
            )
        except (OSError, subprocess.CalledProcessError):
            raise StillwellError(
                f"to learn, user {os.geteuid()} must run {sys.executable} and write in {parent} "
                f"and {self._settings.state_folder}; allow that, or name another with --user"
            ) from None
        left = phrases.duration(max(self._goal_s - self._journal.seconds, 0))
        self._watch.say(f"There is no model yet. Learning from the next {left} of traffic.")

    def take(self, delivery: Delivery, is_link_up: bool) -> Post | None:
        counters = self._watch.counters[self._settings.sensor]
        counters[Count.PACKETS] += delivery.packets
        if delivery.loss:
            counters[Count.CAPTURE_DROPPED] += delivery.loss.packets
            self._watch.dropped(self._settings.sensor, delivery.loss)
        if not self._fitting:
            self._record(delivery, is_link_up)
        elif delivery.is_end and self._process:
            self._process.terminate()
        elif not self._fitting.is_alive():
            return self._conclude()
        return None

    def _record(self, delivery: Delivery, is_link_up: bool) -> None:
        journal = self._journal
        try:
            if not journal.has_room:
                raise StillwellError(f"the disk of {journal.folder} is nearly full")
            journal.add(delivery)
            if (
                delivery.loss
                or delivery.is_end
                or not is_link_up
                or journal.seconds >= self._goal_s
            ):
                journal.cut()
        except (StillwellError, OSError) as error:
            observed = (
                f"recording stopped at {phrases.duration(journal.seconds)}: {describe(error)}"
            )
            self._watch.trouble(
                kinds.NO_MODEL, observed, "room for `learn_for_s` of traffic", "disk"
            )
            self._goal_s = max(journal.seconds, MIN_WINDOWS)
        if journal.seconds >= self._goal_s and not delivery.is_end:
            self._watch.say(f"Fitting a model to {phrases.duration(journal.seconds)} of traffic.")
            self._fitting = threading.Thread(target=self._fit, daemon=True)
            self._fitting.start()

    def _fit(self) -> None:
        settings, pipe = self._settings, subprocess.PIPE
        self._process = process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=pipe,
            stderr=pipe,
            text=True,
            start_new_session=True,
        )
        lines = process.communicate(settings.model_dump_json(exclude_unset=True))[1].splitlines()
        if process.returncode:
            self._outcome = (
                lines[-1] if process.returncode > 0 else "it was killed; is memory short?"
            )
            return
        for line in lines:
            self._watch.say(line)
        rehearse(settings)
        self._outcome = Post(settings.sensor, settings.model_folder, self._watch)

    def _conclude(self) -> Post | None:
        self._fitting = None
        if isinstance(self._outcome, Post):
            self._journal.clear()
            self._watch.say("Detecting.")
            return self._outcome
        self._goal_s = self._journal.seconds + self._settings.learn_for_s
        observed = f"learning failed, and goes on for as long again: {self._outcome}"
        self._watch.trouble(kinds.NO_MODEL, observed, "a model")
        return None


def _fit_journal() -> None:
    os.nice(_NICENESS)
    settings = Settings.model_validate_json(sys.stdin.read())
    try:
        fit_and_save(
            record(journal_of(settings).read(), Decoder(max_gap_s=settings.max_gap_s)), settings
        )
    except (StillwellError, OSError) as error:
        sys.exit(describe(error))


if __name__ == "__main__":
    _fit_journal()
