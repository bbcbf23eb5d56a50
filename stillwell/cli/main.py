"""The command line. Each command imports its machinery when it runs, so `--help` is instant."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from stillwell.core.errors import StillwellError, printable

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


def run(arguments: list[str]) -> int:
    """Run one command. Returns the exit status."""
    try:
        status = app(arguments or ["--help"], prog_name="stillwell", standalone_mode=False)
        sys.stdout.flush()
        return status or 0
    except StillwellError as error:
        problem = str(error)
    except typer.TyperException as error:
        problem = f"{error.format_message().rstrip('.')}; see `stillwell --help`"
    except OSError as error:
        problem = ": ".join(map(str, filter(None, [error.filename, error.strerror or error])))
    print(f"stillwell: {printable(problem)}", file=sys.stderr)
    return 2


def main() -> None:
    sys.exit(run(sys.argv[1:]))
