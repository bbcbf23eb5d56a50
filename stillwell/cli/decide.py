"""What `accept`, `mute`, `pair`, `undo` and `decisions` read from their user, and show."""

import json
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from stillwell.cli.terminal import console, say, table
from stillwell.core.baseline import as_items
from stillwell.core.decisions import Decision, in_force
from stillwell.core.errors import StillwellError, printable
from stillwell.core.model import BASELINE, Model, read_decisions

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def end_of_mute(until: str | None, length: str | None, timezone: str) -> datetime:
    if bool(until) == bool(length):
        raise StillwellError("say when it ends, with either --for 4h or --until 2026-03-25T18:00")
    if length:
        match = re.fullmatch(r"\s*(\d{1,5}(?:\.\d+)?)\s*([a-z]+)\s*", length.lower())
        unit = _UNITS.get(match[2][0], "") if match else ""
        if not match or not unit.startswith(match[2].removesuffix("s")):
            raise StillwellError(f"--for {length}: expected a length such as 30m, 4h or 2d")
        return (datetime.now(UTC) + timedelta(**{unit: float(match[1])})).replace(microsecond=0)
    try:
        time = datetime.fromisoformat(str(until))
    except ValueError:
        raise StillwellError(f"--until {until}: expected a time such as 2026-03-25T18:00") from None
    return (
        time
        if time.tzinfo
        else time.replace(tzinfo=UTC if timezone == "UTC" else ZoneInfo(timezone))
    )


def show_decision(decision: Decision, folder: Path, is_trial: bool = False) -> None:
    print("\n".join(map(printable, as_items([decision]).splitlines())))
    if is_trial:
        say("Nothing was changed.")
    else:
        undoing = f" `stillwell undo {decision.number}` reverts it." * (decision.action != "undo")
        say(f"Added to {folder / BASELINE}, which a running sensor reads within seconds.{undoing}")


def show_log(folder: Path, as_json: bool) -> None:
    Model.check_exists(folder)
    log = read_decisions(folder / BASELINE)
    current = {d.number for d in in_force(log)}
    if as_json:
        dumped = (d.model_dump(mode="json", exclude_unset=True) for d in log)
        print(json.dumps([d | {"in_force": d["number"] in current} for d in dumped], indent=2))
        return
    rows = [
        (
            d.number,
            f"{d.at.astimezone(UTC):%Y-%m-%d %H:%M}",
            d.by,
            d.summary,
            d.why,
            "yes" * (d.number in current),
        )
        for d in log
    ]
    console(sys.stdout).print(
        table("Decisions", ("No.", "Time (UTC)", "Who", "What", "Why", "In force"), rows)
    )
