"""`cursor-bridge service`."""

from pathlib import Path
from typing import Annotated

import typer

from bridge.cli.service.service import describe_service, install_service, restart_service, uninstall_service

app = typer.Typer(
    help="Run the bridge in the background, from login on.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def install(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Use this config file.")] = None,
) -> None:
    """Start the bridge now and at each login. Run it again after moving the program."""
    typer.echo("\n".join(install_service(config)))


@app.command()
def uninstall() -> None:
    """Stop the bridge and remove its service. The config and the threads stay."""
    typer.echo("\n".join(uninstall_service()))


@app.command()
def status() -> None:
    """Say whether the service is installed and running. Exits 1 if it is not."""
    typer.echo(describe_service())


@app.command()
def restart() -> None:
    """Stop the bridge and start it again, as after an update."""
    typer.echo(restart_service())
