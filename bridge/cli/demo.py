"""cursor-bridge demo"""

from typing import Annotated

import typer

from bridge.cli.options import DataPath
from bridge.cli.output import console, report_warnings

EXIT_INTERRUPTED = 130

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def demo(
    mine: Annotated[
        bool, typer.Option("--mine", help="Show your own Cursor chats. Nothing leaves this machine or reaches Cursor.")
    ] = False,
    data_path: DataPath = None,
) -> None:
    """Watch the bridge work, with no token, Cursor or display."""
    if data_path and not mine:
        raise typer.BadParameter("it names your own chats, so add --mine.", param_hint="--data-path")
    report_warnings()
    from bridge.demo import play as show  # slow to load, and --help has no need of it

    if not show.run(console(), mine, data_path):
        raise typer.Exit(EXIT_INTERRUPTED)
