"""`cursor-bridge uninstall`."""

import typer

from bridge.cli.install import do_each
from bridge.editor.extension import uninstall_extension
from bridge.editor.hooks import uninstall_hooks

app = typer.Typer(add_completion=False)


@app.command()
def uninstall() -> None:
    """Take the bridge's hooks and companion extension out of Cursor. Your own hooks are kept."""
    do_each(uninstall_hooks, uninstall_extension)
