"""Commands for what comes after an alert."""

from pathlib import Path
from typing import Annotated

import typer

from stillwell.cli.commands.options import (
    Alerts,
    By,
    Config,
    Incident,
    Json,
    ModelFolder,
    Why,
)
from stillwell.core.errors import StillwellError

app = typer.Typer()


Owner = Annotated[
    str | None, typer.Option("--sensor", help="Whose incident or model, where there are several.")
]


def _folder(model: Path | None, sensor: str | None, config: Path | None) -> Path:
    from stillwell.core.model import folder_for
    from stillwell.sensor.settings import Settings

    return folder_for(sensor or "", Settings.load(config, model=model).model_folder)


@app.command()
def explain(
    incident: Incident,
    model: ModelFolder = None,
    alerts: Alerts = None,
    pcap: Annotated[Path | None, typer.Option(help="Copy its packets to this file.")] = None,
    sensor: Owner = None,
    config: Config = None,
) -> None:
    """Tell an incident's story, with Wireshark's dissection of its key packets."""
    from stillwell.cli.cases import find_case
    from stillwell.cli.explain import run_explain
    from stillwell.sensor.settings import Settings

    run_explain(find_case(incident, alerts, Settings.load(config, model=model), sensor), pcap)


@app.command()
def accept(
    incident: Incident,
    model: ModelFolder = None,
    alerts: Alerts = None,
    why: Why = "",
    by: By = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what it would add.")
    ] = False,
    sensor: Owner = None,
    config: Config = None,
) -> None:
    """Make what an incident did normal for every detector, and nothing more."""
    from stillwell.alerts.deciding import Decider
    from stillwell.cli.cases import find_case
    from stillwell.cli.decide import show_decision
    from stillwell.sensor.settings import Settings

    found = find_case(incident, alerts, Settings.load(config, model=model), sensor)
    show_decision(Decider(found.folder, by, why, dry_run).accept(found.case), found.folder, dry_run)


@app.command()
def mute(
    incident: Annotated[
        str | None, typer.Argument(metavar="[INCIDENT]", help="Mute its kind, on its device.")
    ] = None,
    model: ModelFolder = None,
    alerts: Alerts = None,
    length: Annotated[str | None, typer.Option("--for", help="Such as 30m, 4h or 2d.")] = None,
    until: Annotated[str | None, typer.Option(help="Such as 2026-03-25T18:00.")] = None,
    device: Annotated[
        str | None, typer.Option(help="Mute everything on this address or group.")
    ] = None,
    everywhere: Annotated[
        bool, typer.Option("--everywhere", help="Mute its kind on all devices.")
    ] = False,
    why: Why = "",
    by: By = None,
    sensor: Owner = None,
    config: Config = None,
) -> None:
    """Hide an incident's kind, or a device, until a set time."""
    from stillwell.alerts.deciding import Decider
    from stillwell.cli.cases import find_case
    from stillwell.cli.decide import end_of_mute, show_decision
    from stillwell.core.model import folder_for
    from stillwell.sensor.settings import Settings

    if not (incident or device) or (device and everywhere):
        raise StillwellError("name an incident, or a --device; --everywhere is for an incident")
    settings = Settings.load(config, model=model)
    end, case = end_of_mute(until, length, settings.timezone), None
    if not incident:
        folder = folder_for(sensor or "", settings.model_folder)
    else:
        case, folder, *_ = find_case(incident, alerts, settings, sensor)
        if not (case.is_placed or device or everywhere):
            raise StillwellError(
                f"incident {incident} has no IP address; add --device or --everywhere"
            )
    where = device or (case.muted_on if case and not everywhere else "")
    show_decision(Decider(folder, by, why).mute(end, case, where, is_of_kind=not device), folder)


@app.command()
def pair(
    host: Annotated[str, typer.Argument(help="An address in the baseline.")],
    partner: Annotated[str, typer.Argument(help="Its standby's address; or MAC, if it has none.")],
    model: ModelFolder = None,
    why: Why = "",
    by: By = None,
    sensor: Owner = None,
    config: Config = None,
) -> None:
    """Declare two hosts a redundant pair, so that a failover is no incident."""
    from stillwell.alerts.deciding import Decider
    from stillwell.cli.decide import show_decision

    folder = _folder(model, sensor, config)
    show_decision(Decider(folder, by, why).pair(host, partner), folder)


@app.command()
def undo(
    which: Annotated[
        str | None,
        typer.Argument(
            metavar="[INCIDENT]", help="Or a decision's number. By default, the latest."
        ),
    ] = None,
    model: ModelFolder = None,
    _: Annotated[
        Path | None, typer.Option("--alerts", help="Not needed: the log names incidents.")
    ] = None,
    why: Why = "",
    by: By = None,
    sensor: Owner = None,
    config: Config = None,
) -> None:
    """Revert an `accept`, a `mute` or a `pair`."""
    from stillwell.alerts.deciding import Decider
    from stillwell.cli.decide import show_decision

    folder = _folder(model, sensor, config)
    show_decision(Decider(folder, by, why).undo(which), folder)


@app.command()
def decisions(
    model: ModelFolder = None, as_json: Json = False, sensor: Owner = None, config: Config = None
) -> None:
    """List who decided what, when and why."""
    from stillwell.cli.decide import show_log

    show_log(_folder(model, sensor, config), as_json)


@app.command("test-alert")
def try_outputs(model: ModelFolder = None, config: Config = None) -> None:
    """Send one harmless alert to each output of a stream.yaml."""
    from stillwell.cli.sending import run_test_alert
    from stillwell.sensor.settings import Settings

    run_test_alert(Settings.load(config, model=model))
