"""`install --host` and `uninstall --host`: manage a remote host's hooks and its entry in the config."""

import asyncio
import shlex
from pathlib import Path

from pydantic import ValidationError

from bridge.daemon.agents.remote.connection import match_host_name, normalize_host_name, suggest_command
from bridge.daemon.agents.remote.installing import install_on, uninstall_from
from bridge.daemon.settings.draft import ConfigDraft
from bridge.daemon.settings.schema import HostSettings
from bridge.errors import BridgeError


def add_host(config: Path | None, typed: str, command: str | None, steering: bool | None) -> str:
    """Install the hooks on a host, and only then add it to the config. Return a message for the user."""
    draft = ConfigDraft.read(config)
    host = _find_entry(draft, typed, command)
    done = asyncio.run(install_on(host.name, host.command, steering))
    if host in draft.settings.hosts:
        return done
    draft.save_host(host.name, host.command)
    return f"{done}\nThe host is in {draft.file}, and a running bridge connects to it by itself."


def remove_host(config: Path | None, typed: str, command: str | None) -> str:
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
