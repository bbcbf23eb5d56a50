"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
Keep = Annotated[
    bool | None,
    typer.Option("--keep/--no-keep", help="Keep incidents and their packets in MODEL.state."),
]
Incident = Annotated[str, typer.Argument(metavar="INCIDENT", help="Its id.")]
Alerts = Annotated[Path | None, typer.Option(help="An EVE file that has the incident.")]
Why = Annotated[str, typer.Option(help="The reason, for the log.")]
By = Annotated[str | None, typer.Option(help="Who decides, if not you.")]
