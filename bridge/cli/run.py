"""cursor-bridge run"""

import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

from bridge.cli.service.command import enter_service
from bridge.daemon import app as main
from bridge.daemon.logs import log_last_words, start_logging
from bridge.daemon.settings import Settings, default_config_path, load_settings
from bridge.daemon.settings.loading import ConfigWatch
from bridge.errors import BridgeError, SetupError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def run(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Use this config file.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log the details of each failure.")] = False,
) -> None:
    """Run the bridge until it is stopped."""
    try:
        settings = _load_or_set_up(config)
        start_logging(settings.discord.token.get_secret_value(), verbose)
        enter_service(settings)
        main.run(settings, config=ConfigWatch(config))
    except Exception as error:
        log_last_words(str(error) if isinstance(error, BridgeError) else traceback.format_exc())
        raise


def _load_or_set_up(config: Path | None) -> Settings:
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
