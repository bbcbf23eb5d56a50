"""`stillwell console`."""

import logging
import signal
import sys
from urllib.parse import quote

from waitress.server import create_server

from stillwell.alerts.store import DATABASE
from stillwell.cli.terminal import say
from stillwell.console.app import Pages
from stillwell.console.guard import LOOPBACK, TOKEN_FILE, token_in
from stillwell.core.errors import StillwellError
from stillwell.sensor.settings import Settings


def run_console(settings: Settings, shows_replays: bool) -> None:
    """It shows what `watch` keeps, unless there are only replays."""
    if not settings.model_folder.exists() and not settings.state_folder.exists():
        raise StillwellError(f"{settings.model_folder} does not exist")
    live, replays = (settings.store_folder(is_live) for is_live in (True, False))
    shows_replays |= (replays / DATABASE).exists() and not (live / DATABASE).exists()
    address, token = settings.console.listen, token_in(settings.make_state_folder())
    host = address.rpartition(":")[0].strip("[]")
    names = [host] * (host not in ("0.0.0.0", "::", "*")) + list(settings.console.hosts)
    pages = Pages(replays if shows_replays else live, settings.model_folder, token, names)
    logging.getLogger("waitress").setLevel(logging.ERROR)
    try:
        server = create_server(pages.app, listen=address, ident="", max_request_body_size=1 << 17)
    except (OSError, ValueError) as error:
        raise StillwellError(f"cannot listen on `{address}`: {error}") from None
    if host not in LOOPBACK:
        say(
            "warning: the console speaks plain HTTP; put a TLS proxy in front, or use an SSH tunnel"
        )
    shown = names[0] if names else "localhost"
    port = getattr(server, "effective_port", address.rpartition(":")[2])
    say(f"Showing {'replays' if shows_replays else 'the live sensor'}. Ctrl-C stops it.")
    start = f"http://{f'[{shown}]' if ':' in shown else shown}:{port}/?token="
    # Where output goes to a log, the token does not.
    secret = (
        quote(token) if sys.stdout.isatty() else f"TOKEN, from {settings.state_folder / TOKEN_FILE}"
    )
    print(start + secret, flush=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    server.run()
