"""Trouble that users are meant to see."""


class StillwellError(Exception):
    """Bad input or usage. The message is one line that names the cause."""


def describe(error: Exception) -> str:
    if isinstance(error, OSError):
        return ": ".join(map(str, filter(None, [error.filename, error.strerror or error])))
    return str(error) if isinstance(error, StillwellError) else repr(error)


def printable(text: str) -> str:
    r"""Text that stays on one line and cannot steer a terminal.

    >>> printable("a\x1b[2J\né")
    'a\\x1b[2J\\né'
    """
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
