"""Who may use the console: a holder of its token, at its own address, from its own pages."""

import hashlib
import hmac
import secrets
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from flask import Flask, Response, abort, redirect, request
from werkzeug.wrappers import Response as AnyResponse

from stillwell.console.views import POLICY
from stillwell.core.disk import replace_file
from stillwell.core.errors import StillwellError

LOOPBACK = ("localhost", "127.0.0.1", "::1")
TOKEN_FILE, _MIN_TOKEN = "console.token", 16
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def token_in(folder: Path) -> str:
    """Made once, and readable by its owner alone."""
    path = folder / TOKEN_FILE
    if not path.exists():
        replace_file(path, secrets.token_urlsafe(24).encode(), mode=0o600)
    if len(token := path.read_text(errors="replace").strip()) < _MIN_TOKEN:
        raise StillwellError(
            f"{path} must hold at least {_MIN_TOKEN} characters; delete it for a new one"
        )
    return token


class Guard:
    def __init__(self, app: Flask, token: str, hosts: Collection[str]) -> None:
        self._token, self._hosts = token, {*LOOPBACK, *map(str.lower, hosts)}
        # A browser sends a cookie to every port of a host, so it holds no more than it must.
        self._session, self.form_key = (self._derived(use) for use in ("session", "form"))
        self._cookie = f"stillwell-{self._derived('name')[:8]}"
        app.before_request(self._admit)
        app.after_request(_harden)

    def _derived(self, use: str) -> str:
        return hmac.new(self._token.encode(), use.encode(), hashlib.sha256).hexdigest()

    def _admit(self) -> AnyResponse | None:
        headers = request.headers
        if _part(f"//{headers.get('Host', '')}", "hostname") not in self._hosts:
            abort(
                421,
                "The console does not go by that name. Add it to `console: hosts:` in stream.yaml.",
            )
        is_foreign = "Origin" in headers and _part(headers["Origin"], "netloc") != headers["Host"]
        if is_foreign or headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            abort(403, "The console takes no request from another site. Paste its address instead.")
        if _same(headers.get("Authorization"), f"Bearer {self._token}"):
            return None
        if request.method == "GET" and _same(request.args.get("token"), self._token):
            response = redirect("/")
            response.set_cookie(self._cookie, self._session, httponly=True, samesite="Strict")
            return response
        if not _same(request.cookies.get(self._cookie), self._session):
            abort(401, "Open the address that `stillwell console` printed, with its token.")
        if request.method not in ("GET", "HEAD") and not _same(
            request.form.get("key"), self.form_key
        ):
            abort(403, "That form is not one of the console's.")
        return None


def _part(url: str, name: str) -> str | None:
    with suppress(ValueError):
        return getattr(urlsplit(url), name)
    return None


def _same(given: str | None, secret: str) -> bool:
    return hmac.compare_digest((given or "").encode(errors="replace"), secret.encode())


def _harden(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response
