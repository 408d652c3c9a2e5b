"""`cursor-bridge hook`, for someone at a terminal. When Cursor runs it, `bridge.__main__` goes straight to the hook."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from bridge.daemon.agents.editor.hooks import hook as client

app = typer.Typer(add_completion=False)


@app.command()
def hook(
    state_dir: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="The daemon's state folder, if it is not the usual one.")
    ] = None,
) -> None:
    """Pass one of Cursor's hook events, given as JSON on stdin, to the daemon. Cursor runs this; you need not."""
    if sys.stdin.isatty():
        typer.echo("Cursor runs this command, with an event on stdin. To set that up: cursor-bridge install", err=True)
        raise typer.Exit(2)
    client.main(client.REPORT, [client.STATE_DIR_OPTION, str(state_dir)] if state_dir else [])
