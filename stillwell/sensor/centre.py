"""The top of the second paper's hierarchy: the `global` detector, across all sites."""

import time
from collections.abc import Mapping

from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError, describe
from stillwell.detectors import kinds
from stillwell.detectors.crf import Global
from stillwell.detectors.soundness import load_model
from stillwell.features.extractor import Feed
from stillwell.features.layout import Layout
from stillwell.ingest.kafka.messages import Message
from stillwell.sensor import states
from stillwell.sensor.edits import Edits
from stillwell.sensor.judge import Judge
from stillwell.sensor.lineup import Lineup
from stillwell.sensor.watch import Watch
from stillwell.sensor.worker import Station


class Centre(Station):
    STATE = ("_judge", "_lineup")

    def __init__(self, watch: Watch) -> None:
        self._watch, self._heard, self._has_heard = watch, time.monotonic(), False
        self._keeper = watch.keeper(watch.settings.sensor, has_packets=False)
        self._load()

    def _load(self) -> None:
        self._edits = Edits(self._watch.settings.model_folder)
        settings = self._watch.settings.model_copy(update={"detectors": (Global.name,)})
        model = load_model(settings.model_folder)
        signals = model.part(Layout).names.tolist()
        if model.learned["packets"] or not all(": " in name for name in signals):
            raise StillwellError(
                f"{settings.model} was not learned from sites; name a new folder, to learn one"
            )
        self._judge = Judge(model, settings, Feed(False, signals))
        self._lineup = Lineup(signals, settings.site_wait_s, settings.max_gap_s)
        self._watch.troubles.mutes[settings.sensor] = self._judge.mutes
        if self._keeper:
            self._keeper.attend(self._judge)

    def take(self, sender: str, message: Message) -> None:
        self._heard, self._has_heard = time.monotonic(), True
        if not self._lineup.add(states.decode(sender, message.value)):
            observed = f"the central model knows none of the signals of {sender}"
            self._watch.trouble(kinds.NO_MODEL, observed, "a model learned from every site")
        if self._lineup.is_full:
            self.drain(is_caught_up=False)

    def drain(self, is_caught_up: bool) -> None:
        watch, name = self._watch, self._watch.settings.sensor
        if self._edits.are_due():
            self.reload()
        if windows := self._lineup.release(is_caught_up):
            for batch in windows.batches(self._judge.max_windows):
                verdicts = self._judge.judge(batch)
                watch.emit([record | {"host": name} for record in verdicts.alerts])
                if self._keeper:
                    self._keeper.keep(verdicts)
            watch.judged_until_s[name] = self._lineup.released_s
            for site in self._lineup.late_sites():
                expected = (
                    f"its states within {watch.settings.site_wait_s:g} s; check its link and clock"
                )
                observed = f"{site} is late or silent, and the others are judged without it"
                watch.trouble(kinds.SOURCE_LOST, observed, expected, site)
        if self._has_heard and time.monotonic() - self._heard > watch.settings.incident_quiet_s:
            watch.trouble(
                kinds.SOURCE_LOST, "no site is sending states", "a message a second from each"
            )

    def reload(self) -> None:
        state = self.snapshot()
        try:
            self._load()
        except (StillwellError, OSError) as error:
            self._watch.kept_model(self._watch.settings.sensor, describe(error))
        else:
            super().restore(state)

    def restore(self, state: Mapping[str, Array]) -> None:
        self.check_alike(state)
        super().restore(state)
        self._has_heard = True
