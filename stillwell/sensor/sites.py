"""The sensors whose packets come in one Kafka partition, each with its own state and model."""

import time
from collections.abc import Mapping

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError, describe
from stillwell.core.model import folder_for
from stillwell.core.state import under
from stillwell.detectors import kinds
from stillwell.ingest.formats import DamageError
from stillwell.ingest.kafka.messages import Message, decode
from stillwell.sensor.post import Post
from stillwell.sensor.watch import Watch
from stillwell.sensor.worker import Station

MAX_SENSORS = 256  # that one worker will ever hear of


class Sites(Station):
    def __init__(self, watch: Watch) -> None:
        self._watch, self._posts = watch, dict[str, Post]()
        self._heard: dict[str, float] = {}
        self._unusable: dict[str, str] = {}  # why each has no model

    def take(self, sender: str, message: Message) -> None:
        delivery = decode(message)
        if post := self._post(sender):
            post.take(delivery)
            self._heard[sender] = time.monotonic()
            if delivery.is_end:
                del self._posts[sender], self._heard[sender]

    def drain(self, is_caught_up: bool) -> None:
        quiet_s = self._watch.settings.incident_quiet_s
        for name, post in self._posts.items():
            post.drain()
            if is_caught_up and time.monotonic() - self._heard[name] > quiet_s:
                observed = f"{name} has sent nothing for {quiet_s} s"
                expected = "several messages a second; check its `publish` and its link"
                self._watch.troubles.report(kinds.SOURCE_LOST, name, observed, expected)

    def reload(self) -> None:
        self._unusable.clear()
        for post in self._posts.values():
            post.reload()

    def snapshot(self) -> dict[str, Array]:
        state = {"names": np.array(list(self._posts), str)}
        for number, post in enumerate(self._posts.values()):
            state |= {f"{number}.{name}": array for name, array in post.snapshot().items()}
        return state

    def restore(self, state: Mapping[str, Array]) -> None:
        for number, name in enumerate(state["names"].tolist()):
            if post := self._post(name):
                post.restore(under(str(number), state))

    def _post(self, name: str) -> Post | None:
        watch = self._watch
        if name not in self._posts and name not in self._unusable:
            if (
                name not in watch.counters
                and len(watch.counters) + len(self._unusable) >= MAX_SENSORS
            ):
                raise DamageError(f"a worker takes at most {MAX_SENSORS} sensors")
            try:
                self._posts[name] = Post(name, folder_for(name, watch.settings.model_folder), watch)
                self._heard[name] = time.monotonic()
            except (StillwellError, OSError) as error:
                self._unusable[name] = describe(error)
        if name in self._unusable:
            observed = f"{name} is not being watched, because {self._unusable[name]}"
            watch.troubles.report(kinds.NO_MODEL, name, observed, "a model for it, then SIGHUP")
        return self._posts.get(name)
