"""`cursor-bridge install`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bridge.cli.hosts import add_host
from bridge.daemon.agents.editor.companion import install_extension
from bridge.daemon.agents.editor.hooks.config_file import install_hooks
from bridge.errors import BridgeError

app = typer.Typer(add_completion=False)

HostOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Do it on this SSH host instead, or on wsl+NAME or attached-container+NAME."),
]
CommandOption = Annotated[
    str | None, typer.Option(metavar="WORDS", help="What runs a program on that host, if not the usual `ssh NAME`.")
]
ConfigOption = Annotated[Path | None, typer.Option(metavar="FILE", help="The config file that lists the hosts.")]


@app.command()
def install(
    steering: Annotated[
        bool | None,
        typer.Option(
            "--steering/--no-steering",
            help="Also let Stop and Send now ask a running agent to end its turn. By default this stays as it is.",
            show_default=False,
        ),
    ] = None,
    host: HostOption = None,
    command: CommandOption = None,
    config: ConfigOption = None,
) -> None:
    """Add the hooks and the companion extension to Cursor, so that replies reach any chat. Your own hooks are kept."""
    if host is None:
        refuse_command(command)
        do_each(partial(install_hooks, steering), install_extension)
    else:
        do_each(partial(add_host, config, host, command, steering))


def refuse_command(command: str | None) -> None:
    if command is not None:
        raise typer.BadParameter("It is the command of a host, so it needs --host.", param_hint="--command")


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
