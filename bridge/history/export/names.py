"""Long paths and tool names, shown so that two of them can still be told apart."""

from bridge.history.export.text import one_line

MAX_NAME_LENGTH = 300  # characters
_MAX_PATH_LENGTH = 4096


def shorten(name: str, limit: int = MAX_NAME_LENGTH) -> str:
    """Return a name as one line, cut in the middle if it must be, since it ends in what matters most."""
    if len(name) > 2 * _MAX_PATH_LENGTH:
        name = name[:_MAX_PATH_LENGTH] + name[-_MAX_PATH_LENGTH:]
    line = one_line(name, 2 * _MAX_PATH_LENGTH)
    return line if len(line) <= limit else f"{line[: limit // 3]}…{line[limit // 3 + 1 - limit :]}"
