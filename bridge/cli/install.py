"""`install` and `uninstall`: add and remove the hooks and the companion, on this machine or on a remote host."""

import asyncio
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from bridge.daemon.agents.editor.companion import install_extension, uninstall_extension
from bridge.daemon.agents.editor.hooks.config_file import install_hooks, uninstall_hooks
from bridge.daemon.agents.remote.connection import match_host_name, normalize_host_name, suggest_command
from bridge.daemon.agents.remote.installing import install_on, uninstall_from
from bridge.daemon.settings import HostSettings
from bridge.daemon.settings.draft import ConfigDraft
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
        _refuse_command(command)
        _do_each(partial(install_hooks, steering), install_extension)
    else:
        _do_each(partial(_add_host, config, host, command, steering))


@app.command()
def uninstall(host: HostOption = None, command: CommandOption = None, config: ConfigOption = None) -> None:
    """Take the bridge's hooks and companion extension out of Cursor. Your own hooks are kept."""
    if host is None:
        _refuse_command(command)
        _do_each(uninstall_hooks, uninstall_extension)
    else:
        _do_each(partial(_remove_host, config, host, command))


def _refuse_command(command: str | None) -> None:
    if command is not None:
        raise typer.BadParameter("It is the command of a host, so it needs --host.", param_hint="--command")


def _do_each(*steps: Callable[[], str]) -> None:
    """Run each step and print its message, even after a failure. Exit 1 if any failed."""
    has_failed = False
    for step in steps:
        try:
            typer.echo(step())
        except BridgeError as error:
            typer.echo(f"error: {error}", err=True)
            has_failed = True
    if has_failed:
        raise typer.Exit(1)


def _add_host(config: Path | None, typed: str, command: str | None, steering: bool | None) -> str:
    """Install the hooks on a host, and only then add it to the config. Return a message for the user."""
    host = _find_entry(ConfigDraft.read(config), typed, command)
    done = asyncio.run(install_on(host.name, host.command, steering))
    draft = ConfigDraft.read(config)  # it may have been edited while the host was being reached
    if host in draft.settings.hosts:
        return done
    draft.save_host(host.name, host.command)
    return f"{done}\nThe host is in {draft.file}, and a running bridge connects to it by itself."


def _remove_host(config: Path | None, typed: str, command: str | None) -> str:
    """Remove a host's config entry and its hooks, and return a message for the user.

    The entry goes even if the host cannot be reached, since it may be gone for good.
    """
    draft = ConfigDraft.read(config)
    host = _find_entry(draft, typed, command)
    words, removed = host.command or suggest_command(host.name), ""
    if any(each.name == host.name for each in draft.settings.hosts):
        draft.save_host(host.name, None)
        removed = f"Removed the host from {draft.file}.\n"
    try:
        return removed + asyncio.run(uninstall_from(host.name, words))
    except BridgeError as error:
        again = ["cursor-bridge", "uninstall", "--host", host.name, "--command", shlex.join(words)]
        advice = f"\nIts hooks are still there. To remove them later: {shlex.join(again)}" if words else ""
        raise BridgeError(f"{error}\n{removed}".strip() + advice) from None


def _find_entry(draft: ConfigDraft, typed: str, command: str | None) -> HostSettings:
    """Return the host's entry in the config, or else a new one. A given `command` overrides either's."""
    known = {host.name: host for host in draft.settings.hosts}
    name = normalize_host_name(typed)
    name = match_host_name(name, known) or name
    if command is None and name in known:
        return known[name]
    try:
        words = suggest_command(name) if command is None else tuple(shlex.split(command))
        return HostSettings(name=name, command=words)
    except ValidationError as error:
        raise BridgeError(f"--host {error.errors()[0]['ctx']['error']}.") from None
    except ValueError:
        raise BridgeError("--command has a quote or backslash that is left open; write it as for a shell.") from None
