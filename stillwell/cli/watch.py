"""`stillwell watch`."""

import encodings.idna  # noqa: F401  (sockets import it late, when root may be gone)
import os
from contextlib import closing
from pathlib import Path

from stillwell.alerts.eve_file import StandardOutput
from stillwell.cli.apprentice import Apprentice
from stillwell.cli.keeping import open_store
from stillwell.cli.rehearsal import rehearse
from stillwell.cli.sending import watch_outputs
from stillwell.cli.terminal import progress_bar, say
from stillwell.core.batches import Frames
from stillwell.core.errors import StillwellError
from stillwell.core.model import MANIFEST
from stillwell.detectors.phrases import listing
from stillwell.ingest.files import STDIN
from stillwell.ingest.live import Mirror, check_capture
from stillwell.ingest.writer import pcap_records
from stillwell.sensor import states
from stillwell.sensor.metrics import serve_metrics
from stillwell.sensor.post import Post, load_sensor
from stillwell.sensor.privileges import become, hand_over, pick_user
from stillwell.sensor.settings import Settings
from stillwell.sensor.span import Span
from stillwell.sensor.watch import Signals, Watch


def run_watch(settings: Settings, is_central: bool) -> None:
    is_live = bool(settings.capture.interfaces)
    if not is_live and not settings.kafka.topic:
        raise StillwellError("name an interface with -i, or a topic with --brokers and --topic")
    if is_live and is_central:
        raise StillwellError("--central reads a topic of device states, not an interface")
    signals = Signals()
    if is_live:
        check_capture(settings.capture)
    there = set(_own_files(settings))
    partitions = 0 if is_live else _check_topic(settings, is_central)
    with closing(_open(settings)) as watch:
        new = [path for path in _own_files(settings) if path not in there]
        if is_live:
            _watch_span(watch, signals, new)
        else:
            _watch_topic(watch, signals, is_central, partitions, new)


def _own_files(settings: Settings) -> list[Path]:
    state = settings.state_folder
    files = [settings.output, state, *state.glob("*"), *(e.get("path") for e in settings.outputs)]
    return [path for path in files if isinstance(path, Path) and path.exists()]


def _check_topic(settings: Settings, is_central: bool) -> int:
    """Before any file is made. Returns how many partitions it has."""
    from stillwell.ingest.kafka.cluster import Cluster

    partitions = Cluster(settings.kafka).partitions_of(str(settings.kafka.topic))
    folder = settings.model_folder
    if not is_central and not any(folder.glob(f"*/{MANIFEST}")):
        load_sensor(folder, settings)
    return partitions


def _open(settings: Settings) -> Watch:
    kafka, for_states = settings.kafka, None
    topics = list(filter(None, [kafka.alerts_topic, kafka.states_topic, kafka.topic]))
    if len(set(topics)) < len(topics):
        raise StillwellError("packets, alerts and device states each need a topic of their own")
    if kafka.states_topic:
        from stillwell.alerts.topic import Topic
        from stillwell.ingest.kafka.cluster import Cluster

        for_states = Topic(Cluster(kafka), kafka.states_topic, states.encode)
    outputs = watch_outputs(settings)
    if settings.output == STDIN or not (settings.output or settings.outputs):
        outputs.append(StandardOutput())
    return Watch(settings, outputs, for_states, say, open_store(settings, is_live=True))


def _start(watch: Watch, source: str) -> None:
    if watch.settings.metrics:
        serve_metrics(watch)
    say(f"Watching {source}.")


def _watch_span(watch: Watch, signals: Signals, new: list[Path]) -> None:
    settings, folder = watch.settings, watch.settings.model_folder
    user = pick_user(settings.user, folder.absolute())
    taker: Post | Apprentice
    with progress_bar("Starting", None):
        if (folder / MANIFEST).exists():
            rehearse(settings)
            taker = Post(settings.sensor, folder, watch)
        else:
            pcap_records(Frames.tick(0))  # compiles what the journal needs
            taker = Apprentice(watch)
    mirror = Mirror(settings.capture)
    if user:
        if not settings.state_folder.exists():
            new.append(settings.make_state_folder())
        hand_over(new, user)
        become(user)
        os.environ["XDG_CACHE_HOME"] = str(settings.state_folder / "cache")
        _warn_of_reach(settings, user.pw_name)
    if isinstance(taker, Apprentice):
        taker.begin()
    _start(watch, listing(settings.capture.interfaces) + (f" as {user.pw_name}" if user else ""))
    watch.run(Span(mirror, watch, taker), signals)


def _warn_of_reach(settings: Settings, user: str) -> None:
    needs = [(settings.model_folder.absolute().parent, os.X_OK, "load the model again")]
    if settings.output and settings.output != STDIN:
        needs.append((settings.output.absolute().parent, os.W_OK, "start a new alert file"))
    if settings.keep:
        needs.append((settings.store_folder(is_live=True), os.W_OK, "keep evidence"))
    for folder, right, job in needs:
        if not os.access(folder, right):
            say(f"warning: {user} may not use {folder}, so cannot {job}; see --user")


def _watch_topic(
    watch: Watch, signals: Signals, is_central: bool, partitions: int, new: list[Path]
) -> None:
    from stillwell.cli.centre import Gathering
    from stillwell.ingest.kafka.cluster import Cluster
    from stillwell.sensor.centre import Centre
    from stillwell.sensor.sites import Sites
    from stillwell.sensor.worker import Worker

    settings, folder = watch.settings, watch.settings.model_folder
    cluster, topic = Cluster(settings.kafka), str(settings.kafka.topic)
    has_model = (folder / MANIFEST).exists()
    if is_central and has_model:
        Centre(watch)  # a bad model is refused now, and not at the first message
    if settings.user and (user := pick_user(settings.user, None)):
        hand_over(new, user)
        become(user)
    gathering = Gathering(cluster, topic, watch) if is_central and not has_model else None
    _start(watch, f"the topic {topic} in the group {settings.kafka.group}")
    if gathering:
        watch.run(gathering, signals)
        if not gathering.is_done:
            return
        with watch.busy():
            gathering.fit()
        watch.is_learning = False
    station = Centre if is_central else Sites
    watch.run(Worker(cluster, topic, partitions, watch, lambda: station(watch)), signals)
