"""Running every kernel once before capture opens, so that no packet waits for the compiler."""

from stillwell.core.addresses import host_id
from stillwell.core.batches import Frames
from stillwell.core.spaces import space_id
from stillwell.lab import story
from stillwell.sensor.keeper import Keeper
from stillwell.sensor.post import load_sensor
from stillwell.sensor.settings import Settings


def rehearse(settings: Settings) -> None:
    """Numba compiles anew for an array of another layout, so batches come in several sizes."""
    sensor, frames = load_sensor(settings.model_folder, settings), story.sample()
    host_id("::1")
    space_id("M word")
    sensor.keep_with(Keeper("", lambda _: None, keeps_packets=True))
    done = 0
    for size in (1, 100, 150, 400, len(frames.records)):
        list(sensor.push(Frames(frames.data, frames.records[done : done + size])))
        list(sensor.drain())
        done += size
    list(sensor.finish())
