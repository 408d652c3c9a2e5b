"""`cursor-bridge install`."""

from collections.abc import Callable

import typer

from bridge.editor.extension import install_extension
from bridge.editor.hooks import install_hooks
from bridge.errors import BridgeError

app = typer.Typer(add_completion=False)


@app.command()
def install() -> None:
    """Add the hooks and the companion extension to Cursor, so that replies reach any chat. Your own hooks are kept."""
    do_each(install_hooks, install_extension)


def do_each(*steps: Callable[[], str]) -> None:
    """One step's failure does not hold back the next."""
    has_failed = False
    for step in steps:
        try:
            typer.echo(step())
        except BridgeError as error:
            typer.echo(f"error: {error}", err=True)
            has_failed = True
    if has_failed:
        raise typer.Exit(1)
