"""The one exception that users are meant to see."""


class StillwellError(Exception):
    """Bad input or usage. The message is one line that names the cause."""
