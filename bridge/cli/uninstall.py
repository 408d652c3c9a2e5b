"""`cursor-bridge uninstall`."""

from functools import partial

import typer

from bridge.cli.hosts import remove_host
from bridge.cli.install import CommandOption, ConfigOption, HostOption, do_each, refuse_command
from bridge.daemon.agents.editor.companion import uninstall_extension
from bridge.daemon.agents.editor.hooks.config_file import uninstall_hooks

app = typer.Typer(add_completion=False)


@app.command()
def uninstall(host: HostOption = None, command: CommandOption = None, config: ConfigOption = None) -> None:
    """Take the bridge's hooks and companion extension out of Cursor. Your own hooks are kept."""
    if host is None:
        refuse_command(command)
        do_each(uninstall_hooks, uninstall_extension)
    else:
        do_each(partial(remove_host, config, host, command))
