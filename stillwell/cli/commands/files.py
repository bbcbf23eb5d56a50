"""Commands that read captures and tables."""

from pathlib import Path
from typing import Annotated

import typer

from stillwell.cli.commands.options import (
    Config,
    Detectors,
    Inputs,
    Json,
    Keep,
    Labels,
    ModelFolder,
    Seed,
)

app = typer.Typer()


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
    device: Annotated[
        str | None, typer.Option(help="Learn only this address again, in the model that is there.")
    ] = None,
    seed: Seed = None,
    config: Config = None,
) -> None:
    """Learn a plant from clean traffic, a historian's table, or both."""
    from stillwell.cli.learn import run_learn
    from stillwell.sensor.settings import Settings

    run_learn(inputs, labels, Settings.load(config, model=output, seed=seed), device)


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
    keep: Keep = None,
    config: Config = None,
) -> None:
    """Replay captures or tables through the sensor, and write an EVE alert for each incident."""
    from stillwell.cli.detect import run_detect
    from stillwell.sensor.settings import Settings

    settings = Settings.load(config, model=model, detectors=detectors, keep=keep)
    run_detect(inputs, output, windows, settings)


@app.command()
def report(
    inputs: Inputs,
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")],
    model: ModelFolder = None,
    against: Annotated[
        Path | None, typer.Option(help="An older model: show which incidents differ.")
    ] = None,
    detectors: Detectors = None,
    keep: Keep = None,
    config: Config = None,
) -> None:
    """Write one HTML file with an input's incidents, their packets, and its inventory."""
    from stillwell.cli.report import run_report
    from stillwell.sensor.settings import Settings

    settings = Settings.load(config, model=model, detectors=detectors, keep=keep)
    run_report(inputs, output, against, settings)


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
