"""The `kafka` section of `stream.yaml`. It holds no secret, only the files that do."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from stillwell.core.documents import Names, Strict

NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


def _name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise ValueError("expected up to 100 letters, digits, dots, dashes and underscores")
    return text


def _brokers(brokers: tuple[str, ...]) -> tuple[str, ...]:
    for broker in brokers:
        match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\])(?::(\d{1,5}))?", broker)
        if not match or int(match[1] or 0) > 0xFFFF:
            raise ValueError("expected host:port, with commas between several")
    return brokers


SafeName = Annotated[str, AfterValidator(_name)]  # fit for a topic, and for a folder
_UPPER = BeforeValidator(lambda text: str(text).upper())


class Kafka(Strict):
    brokers: Annotated[Names, AfterValidator(_brokers)] = ()
    topic: SafeName | None = None
    group: SafeName = "stillwell"
    alerts_topic: SafeName | None = None
    states_topic: SafeName | None = None
    partitions: int = Field(default=8, ge=1, le=1024)
    checkpoint_s: float = Field(default=30, ge=0.1, le=3600)
    session_timeout_s: int = Field(default=10, ge=1, le=300)
    timeout_s: int = Field(default=10, ge=1, le=300)
    security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], _UPPER
    ] = "PLAINTEXT"
    ssl_cafile: Path | None = None
    ssl_certfile: Path | None = None
    ssl_keyfile: Path | None = None
    ssl_password_file: Path | None = None
    sasl_mechanism: Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], _UPPER] = "PLAIN"
    sasl_username: str = ""
    sasl_password_file: Path | None = None
