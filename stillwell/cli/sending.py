"""The outputs of `stream.yaml` for a command that ends: `detect`, and `test-alert`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stillwell.alerts.choices import open_output
from stillwell.alerts.eve_file import EveFile
from stillwell.alerts.outputs import Document, Outlet, Output
from stillwell.cli.outputs import check_outputs
from stillwell.cli.terminal import say
from stillwell.core.errors import StillwellError
from stillwell.detectors import kinds
from stillwell.detectors.phrases import counted
from stillwell.ingest.files import STDIN
from stillwell.sensor.settings import Settings
from stillwell.sensor.troubles import Troubles

PATIENCE_S = 15


def listed_outputs(settings: Settings) -> list[Output]:
    if not settings.outputs:
        return []
    paths = [entry["path"] for entry in settings.outputs if entry["type"] == "eve"]
    check_outputs(
        paths + list(filter(None, [settings.output])), settings.model_folder, appends=True
    )
    return [open_output(entry, settings.make_state_folder()) for entry in settings.outputs]


def watch_outputs(settings: Settings) -> list[Output]:
    """All that `watch` sends alerts to, but for standard output."""
    outputs, kafka = listed_outputs(settings), settings.kafka
    if kafka.alerts_topic:
        from stillwell.alerts.topic import Topic
        from stillwell.ingest.kafka.cluster import Cluster

        outputs.append(Topic(Cluster(kafka), kafka.alerts_topic))
    if settings.output and settings.output != STDIN:
        check_outputs([settings.output], settings.model_folder, appends=True)
        outputs.append(EveFile(EveFile.Options(path=settings.output)))
    return outputs


@contextmanager
def sending(outputs: list[Output], host: str) -> Iterator[Callable[[list[Document]], None]]:
    """An output that failed is an error, once all the others have had their records."""
    outlets, problems = list(map(Outlet, outputs)), []

    def send(records: list[Document]) -> None:
        for outlet in outlets if records else ():
            outlet.put([record | {"host": host} for record in records])

    try:
        yield send
    finally:
        for outlet in outlets:
            if (lost := outlet.close(PATIENCE_S)) or outlet.problem:
                fate = f"missed {counted(lost, 'record')}" if lost else "failed"
                problems.append(f"{outlet.name} {fate}: {outlet.problem or 'it was too slow'}")
    if problems:
        raise StillwellError("; ".join(problems))


def run_test_alert(settings: Settings) -> None:
    if not (outputs := watch_outputs(settings)):
        raise StillwellError("there is no output to try; give a stream.yaml that has some, with -c")
    with sending(outputs, settings.sensor) as send:
        troubles = Troubles(settings.incident_quiet_s, lambda record: send([record]))
        troubles.report(
            kinds.TEST,
            settings.sensor,
            "someone ran `stillwell test-alert`",
            "nothing: all is well",
        )
    for output in outputs:
        say(f"Sent a test alert to {output.name}.")
