"""The command line. Each command imports its machinery when it runs, so `--help` is instant."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from stillwell.core.errors import StillwellError, describe, printable

app = typer.Typer(
    help="Learn a water plant from its clean traffic, then report what departs from it.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT...",
        help="pcap, pcapng or CSV files (gzipped or not), folders, or - for standard input.",
    ),
]
Config = Annotated[
    Path | None, typer.Option("--config", "-c", help="A stream.yaml. Flags override it.")
]
ModelFolder = Annotated[
    Path | None, typer.Option("--model", "-m", help="A model folder from `learn`.")
]
Detectors = Annotated[
    str | None,
    typer.Option(help="Some of rules, classifier, surrogate, local and global, with commas."),
]
Labels = Annotated[
    Path | None,
    typer.Option(help="A CSV file of attacks: start, end, label and optionally device."),
]
Json = Annotated[bool, typer.Option("--json", help="Everything, as JSON.")]
Seed = Annotated[int | None, typer.Option(help="The same seed and input give the same model.")]
Interfaces = Annotated[
    list[str] | None, typer.Option("--interface", "-i", help="Repeat it for several.")
]
Filter = Annotated[str | None, typer.Option("--filter", help="A capture filter, as for tcpdump.")]
Brokers = Annotated[str | None, typer.Option(help="Kafka's host:port, with commas for several.")]
Topic = Annotated[str | None, typer.Option(help="The Kafka topic.")]
SensorName = Annotated[str | None, typer.Option(help="This sensor's name; the host's by default.")]
User = Annotated[str | None, typer.Option(help="Who to become once capture is open.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"stillwell {version('stillwell')}")
        raise typer.Exit


@app.callback()
def _common(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    # Our matrices are small, and idle BLAS threads would spin on the cores that decode packets.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@app.command()
def demo(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A folder to keep the captures, model and alerts in."),
    ] = None,
    seed: Seed = None,
    config: Config = None,
) -> None:
    """Simulate a plant, learn it, attack it, and show the incidents."""
    from stillwell.cli.demo import run_demo
    from stillwell.sensor.settings import Settings

    run_demo(output, Settings.load(config, seed=seed))


@app.command()
def inspect(
    inputs: Inputs,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """List the hosts, devices, conversations or signals of an input, and check its health."""
    from stillwell.cli.inspect import run_inspect
    from stillwell.sensor.settings import Settings

    run_inspect(inputs, as_json, Settings.load(config))


@app.command()
def learn(
    inputs: Inputs,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The model folder to write.")
    ] = None,
    labels: Labels = None,
    seed: Seed = None,
    config: Config = None,
) -> None:
    """Learn a plant from clean traffic, a historian's table, or both."""
    from stillwell.cli.learn import run_learn
    from stillwell.sensor.settings import Settings

    run_learn(inputs, labels, Settings.load(config, model=output, seed=seed))


@app.command()
def detect(
    inputs: Inputs,
    model: ModelFolder = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The EVE file to write, in place of standard output."),
    ] = None,
    detectors: Detectors = None,
    windows: Annotated[
        Path | None, typer.Option(help="A CSV file to write each window's votes to.")
    ] = None,
    config: Config = None,
) -> None:
    """Replay captures or tables through the sensor, and write an EVE alert for each incident."""
    from stillwell.cli.detect import run_detect
    from stillwell.sensor.settings import Settings

    run_detect(inputs, output, windows, Settings.load(config, model=model, detectors=detectors))


@app.command()
def evaluate(
    inputs: Inputs,
    model: ModelFolder = None,
    labels: Labels = None,
    detectors: Detectors = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Score a model against labelled attacks: what it finds, how soon, and what it costs."""
    from stillwell.cli.evaluate import run_evaluate
    from stillwell.sensor.settings import Settings

    run_evaluate(inputs, labels, as_json, Settings.load(config, model=model, detectors=detectors))


@app.command()
def drill(
    inputs: Inputs,
    model: ModelFolder = None,
    detectors: Detectors = None,
    as_json: Json = False,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same attacks.")] = None,
    config: Config = None,
) -> None:
    """Inject synthetic attacks into clean data, and report which are caught and how fast."""
    from stillwell.cli.drill import run_drill
    from stillwell.sensor.settings import Settings

    run_drill(inputs, as_json, Settings.load(config, model=model, detectors=detectors, seed=seed))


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


def run(arguments: list[str]) -> int:
    """Run one command. Returns the exit status."""
    try:
        status = app(arguments or ["--help"], prog_name="stillwell", standalone_mode=False)
        sys.stdout.flush()
        return status or 0
    except (StillwellError, OSError) as error:
        problem = describe(error)
    except typer.TyperException as error:
        problem = f"{error.format_message().rstrip('.')}; see `stillwell --help`"
    print(f"stillwell: {printable(problem)}", file=sys.stderr)
    return 2


def main() -> None:
    sys.exit(run(sys.argv[1:]))
