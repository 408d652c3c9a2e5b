"""Long paths and tool names, shown so that two of them can still be told apart."""

from bridge.export.text import one_line

LONGEST_NAME = 300  # characters
_LONGEST_PATH = 4096


def shorten(name: str, limit: int = LONGEST_NAME) -> str:
    """One line, cut in the middle if it must be, since a name ends in what matters most."""
    if len(name) > 2 * _LONGEST_PATH:
        name = name[:_LONGEST_PATH] + name[-_LONGEST_PATH:]
    line = one_line(name, 2 * _LONGEST_PATH)
    return line if len(line) <= limit else f"{line[: limit // 3]}…{line[limit // 3 + 1 - limit :]}"
