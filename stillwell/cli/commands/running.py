"""Commands that run until they are stopped."""

from pathlib import Path
from typing import Annotated

import typer

from stillwell.cli.commands.options import (
    Brokers,
    Config,
    Detectors,
    Filter,
    Interfaces,
    Keep,
    ModelFolder,
    SensorName,
    Topic,
    User,
)
from stillwell.core.errors import StillwellError

app = typer.Typer()


@app.command()
def watch(
    model: ModelFolder = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The EVE file to add to, in place of standard output."),
    ] = None,
    interface: Interfaces = None,
    capture_filter: Filter = None,
    brokers: Brokers = None,
    topic: Topic = None,
    group: Annotated[str | None, typer.Option(help="Workers of a group share the topic.")] = None,
    alerts_topic: Annotated[str | None, typer.Option(help="Also send alerts here.")] = None,
    states_topic: Annotated[
        str | None, typer.Option(help="Send device states here, for a central process.")
    ] = None,
    central: Annotated[
        bool, typer.Option("--central", help="The topic holds device states: judge across sites.")
    ] = False,
    sensor: SensorName = None,
    learn_for: Annotated[
        int | None, typer.Option(help="With no model yet, learn one from this many seconds.")
    ] = None,
    user: User = None,
    detectors: Detectors = None,
    keep: Keep = None,
    config: Config = None,
) -> None:
    """Watch a span port or a Kafka topic until stopped."""
    from stillwell.cli.watch import run_watch
    from stillwell.sensor.settings import Settings

    if interface and topic:
        raise StillwellError("watch either an interface or a topic, not both")
    topics = {"topic": topic, "alerts_topic": alerts_topic, "states_topic": states_topic}
    settings = Settings.load(
        config,
        model=model,
        output=output,
        sensor=sensor,
        user=user,
        detectors=detectors,
        keep=keep,
        learn_for_s=learn_for,
        capture={"interfaces": () if topic else interface or None, "filter": capture_filter},
        kafka={"brokers": brokers, "group": group} | topics,
    )
    run_watch(settings, central)


@app.command()
def publish(
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[INPUT...]", help="Captures, folders, or - for standard input."),
    ] = None,
    interface: Interfaces = None,
    capture_filter: Filter = None,
    brokers: Brokers = None,
    topic: Topic = None,
    sensor: SensorName = None,
    speed: Annotated[
        float | None, typer.Option(help="Times real time. Without it, as fast as possible.")
    ] = None,
    user: User = None,
    config: Config = None,
) -> None:
    """Send captures or an interface to a Kafka topic, for `watch` to read."""
    from stillwell.cli.publish import run_publish
    from stillwell.sensor.settings import Settings

    if inputs and interface:
        raise StillwellError("publish either captures or an interface, not both")
    settings = Settings.load(
        config,
        sensor=sensor,
        user=user,
        capture={"interfaces": interface or None, "filter": capture_filter},
        kafka={"brokers": brokers, "topic": topic},
    )
    run_publish(inputs or [], speed, settings)


@app.command()
def console(
    model: ModelFolder = None,
    listen: Annotated[str | None, typer.Option(help="host:port, or a port on loopback.")] = None,
    replays: Annotated[
        bool, typer.Option("--replays", help="Show what `detect` and `report` kept, not `watch`.")
    ] = False,
    config: Config = None,
) -> None:
    """Serve the incidents, the inventory and the sensor's health to a browser."""
    from stillwell.cli.console import run_console
    from stillwell.sensor.settings import Settings

    run_console(Settings.load(config, model=model, console={"listen": listen}), replays)
