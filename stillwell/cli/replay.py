"""A playback behind a progress bar, with its warnings on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stillwell.cli.reading import reading
from stillwell.cli.terminal import say
from stillwell.core.batches import Array
from stillwell.sensor.judge import Verdicts
from stillwell.sensor.playback import Playback
from stillwell.sensor.settings import Settings


class Replay(Playback):
    def __init__(self, paths: list[Path], settings: Settings) -> None:
        super().__init__(paths, settings, say)

    @contextmanager
    def run(self, title: str) -> Iterator[Iterator[Verdicts]]:
        with reading(self.inputs, title) as frames:
            yield self.sensor.run(frames)
        self.conclude()

    def warn_if_learned(self, seconds: Array) -> bool:
        learned = self.model.learned
        is_learned = (learned["first_second"] <= seconds) & (seconds <= learned["last_second"])
        if is_learned.any():
            say(
                f"warning: {is_learned.mean():.0%} of the input lies in the time that the model "
                "was learned from, which flatters these figures"
            )
        return bool(is_learned.any())
