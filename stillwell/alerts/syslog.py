"""Records sent to a syslog receiver, through a spool on disk.

Syslog has no acknowledgement. So a message stays in the spool until its connection has outlived it
by a while, and is sent again if the connection breaks first. A restart may thus repeat a few.
"""

import hashlib
import socket
import ssl
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from stillwell.alerts.outputs import Document, Output
from stillwell.alerts.spool import Spool
from stillwell.alerts.syslog_formats import syslog_message
from stillwell.core.documents import Strict
from stillwell.core.errors import StillwellError

TIMEOUT_S = 5
TRUSTED_S = 2 * TIMEOUT_S  # by then, data that the receiver never acknowledged has broken the link
_LARGEST_DATAGRAM = 65_000


class Syslog(Output):
    class Options(Strict):
        host: str = Field(min_length=1, max_length=253)
        port: int | None = Field(default=None, ge=1, le=0xFFFF)
        transport: Literal["udp", "tcp", "tls"] = "tcp"
        format: Literal["json", "cef"] = "json"
        framing: Literal["octets", "lines"] = "octets"
        facility: int = Field(default=16, ge=0, le=23)
        spool_mb: float = Field(default=256, gt=0, le=100_000)
        ca_file: Path | None = None
        cert_file: Path | None = None
        key_file: Path | None = None

        @model_validator(mode="after")
        def _is_secure_if_it_seems_so(self) -> Self:
            if self.transport != "tls" and (self.ca_file or self.cert_file):
                raise ValueError("certificates need `transport: tls`")
            return self

    def __init__(self, options: Options, folder: Path) -> None:
        self._options = options
        self._address = (
            options.host,
            options.port or (6514 if options.transport == "tls" else 514),
        )
        self.name = "syslog at {} port {}".format(*self._address)
        self._tls = None
        if options.transport == "tls":
            try:
                self._tls = ssl.create_default_context(cafile=options.ca_file)
                if options.cert_file:
                    self._tls.load_cert_chain(options.cert_file, options.key_file, password="")
            except OSError as error:
                raise StillwellError(f"{self.name}: cannot load a certificate: {error}") from None
        identity = repr((self._address, options.transport, options.format)).encode()
        self._spool = Spool(
            folder / f"syslog-{hashlib.sha256(identity).hexdigest()[:8]}.db", options.spool_mb
        )
        self._socket: socket.socket | None = None
        self._sent, self._doubtful = (
            0,
            deque[tuple[float, int]](),
        )  # when each batch's last was sent

    def send(self, records: list[Document]) -> None:
        facility, is_cef = self._options.facility, self._options.format == "cef"
        self._spool.add([syslog_message(record, facility, is_cef) for record in records])

    def tend(self) -> None:
        try:
            self._check_alive()
            while self._doubtful and time.monotonic() - self._doubtful[0][0] > TRUSTED_S:
                self._spool.remove_through(self._doubtful.popleft()[1])
            while batch := self._spool.after(self._sent):
                self._write([message for _, message in batch])
                self._sent = batch[-1][0]
                self._doubtful.append((time.monotonic(), self._sent))
        except (OSError, UnicodeError):
            self._hang_up()
            raise

    def close(self) -> None:
        """A receiver that reads to the end, and then hangs up too, has had it all."""
        try:
            self.tend()
            if self._socket and self._doubtful:
                if self._options.transport == "udp":
                    time.sleep(0.2)  # for word that nobody listens
                    self._check_alive()
                else:
                    self._socket.shutdown(socket.SHUT_WR)
                    with suppress(TimeoutError):
                        while self._socket.recv(4096):
                            pass
                self._spool.remove_through(self._sent)
        finally:
            self._hang_up()
            self._spool.close()

    def _connect(self) -> socket.socket:
        if self._options.transport == "udp":
            *kind, _, address = socket.getaddrinfo(*self._address, type=socket.SOCK_DGRAM)[0]
            link = socket.socket(*kind)
            link.connect(address)
            return link
        link = socket.create_connection(self._address, TIMEOUT_S)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * TIMEOUT_S)
        return self._tls.wrap_socket(link, server_hostname=self._address[0]) if self._tls else link

    def _write(self, messages: list[bytes]) -> None:
        self._socket = self._socket or self._connect()
        if self._options.transport == "udp":
            for message in messages:
                self._socket.send(message[:_LARGEST_DATAGRAM])
        elif self._options.framing == "lines":
            self._socket.sendall(b"".join(message + b"\n" for message in messages))
        else:
            self._socket.sendall(b"".join(b"%d %b" % (len(one), one) for one in messages))

    def _check_alive(self) -> None:
        if self._socket:
            self._socket.settimeout(0)
            with suppress(BlockingIOError, ssl.SSLWantReadError):
                if not self._socket.recv(4096):
                    raise ConnectionError("the receiver hung up")
            self._socket.settimeout(TIMEOUT_S)

    def _hang_up(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._sent = None, 0
        self._doubtful.clear()
