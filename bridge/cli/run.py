"""`run` and `demo`: the bridge in the foreground, for real or against simulators. Each imports what only it needs."""

import gc
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.options import DataPath
from bridge.errors import BridgeError, SetupError

if TYPE_CHECKING:
    from bridge.daemon.settings import Settings

EXIT_INTERRUPTED = 130

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def run(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Use this config file.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log the details of each failure.")] = False,
) -> None:
    """Run the bridge until it is stopped."""
    from bridge.cli.service.command import enter_service
    from bridge.daemon import app as main
    from bridge.daemon.logs import log_last_words, start_logging
    from bridge.daemon.settings.loading import ConfigWatch

    gc.freeze()  # the modules last, so the collector is spared walking them
    try:
        settings = _load_or_set_up(config)
        start_logging(settings.discord.token.get_secret_value(), verbose)
        enter_service()
        main.run(settings, config=ConfigWatch(config))
    except Exception as error:
        log_last_words(str(error) if isinstance(error, BridgeError) else traceback.format_exc())
        raise


def _load_or_set_up(config: Path | None) -> "Settings":
    from bridge.daemon.settings.loading import default_config_path, load_settings

    try:
        return load_settings(config)
    except SetupError:
        is_first_run = not (config or default_config_path()).expanduser().exists()
        is_at_terminal = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
        if not (is_first_run and is_at_terminal):
            raise
        if not typer.confirm("There is no config yet. Set the bridge up now?", default=True, err=True):
            raise
    from bridge.cli.setup.command import run_setup

    run_setup(config)
    return load_settings(config)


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
    from bridge.cli.output import console, report_warnings
    from bridge.demo import play

    report_warnings()
    if not play.run(console(), mine, data_path):
        raise typer.Exit(EXIT_INTERRUPTED)
