"""`cursor-bridge logs`."""

import os
import time
from pathlib import Path
from typing import Annotated

import typer

from bridge.base import paths
from bridge.errors import BridgeError
from bridge.history.export.text import printable

LOOK_SECONDS = 0.3

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def logs(
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="Show this many of the last lines.")] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on showing new lines.")] = False,
) -> None:
    """Show the end of the bridge's log, whether it runs as a service or in a terminal."""
    file = paths.log_file()
    older = Path(f"{file}.1")
    if not (follow or file.exists()):
        raise BridgeError(f"There is no log at {file}, so the bridge has not run yet. Try `cursor-bridge run`.")
    identity, text = _read(file, 0)
    kept = (_read(older, 0)[1] + text).splitlines()
    _show(kept[max(len(kept) - lines, 0) :])
    position = len(text)
    while follow:
        time.sleep(LOOK_SECONDS)
        now, text = _read(file, position)
        if now != identity:  # it was full, and has become the older one
            _show(_read(older, position)[1].splitlines() if identity else [])
            (identity, text), position = _read(file, 0), 0
        _show(text.splitlines())
        position += len(text)


def _read(file: Path, position: int) -> tuple[int | None, bytes]:
    """The file's identity and its whole lines. It is not kept open, or Windows would not let the daemon rename it."""
    try:
        with file.open("rb") as stream:
            stream.seek(position)
            text = stream.read()
            return os.fstat(stream.fileno()).st_ino, text[: text.rfind(b"\n") + 1]
    except FileNotFoundError:
        return None, b""


def _show(lines: list[bytes]) -> None:
    for line in lines:
        print(printable(line.decode(errors="replace")), flush=True)
