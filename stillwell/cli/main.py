"""The command line."""

import gc
import io
import logging
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from stillwell.cli.commands import files, incidents, running
from stillwell.core.errors import StillwellError, describe, printable

app = typer.Typer(
    help="Learn a water plant from its clean traffic, then report what departs from it.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for group in (files, running, incidents):
    app.add_typer(group.app)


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


class _Say(logging.Handler):
    """It looks standard error up each time, since a progress bar takes that over."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def main() -> None:
    log = logging.getLogger("stillwell")
    log.setLevel(logging.INFO)
    log.addHandler(_Say())
    # The thread that decodes needs the interpreter often, and only for a moment.
    sys.setswitchinterval(0.0005)
    # Once it has freed so large a block, glibc keeps freed batches, in place of mapping each anew.
    bytes(31 << 20)
    # Imports make many objects and no garbage, and nothing needs collecting at the end.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a signal's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    with suppress(OSError):  # `run` has reported that, and Python would again, with status 120
        sys.stdout.close()
    gc.freeze()
    sys.exit(status)
