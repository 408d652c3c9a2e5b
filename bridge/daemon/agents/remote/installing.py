"""Installs our hooks on a host. Its `hooks.json` is fetched, merged here by the rules for our own, and sent back."""

import base64
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from inspect import getsource
from typing import Annotated, Any, Self

import msgspec

from bridge.daemon.agents.editor.hooks import config_file, hook
from bridge.daemon.agents.remote.connection import (
    GARBAGE,
    HostConnection,
    HostError,
    connect,
    format_install_command,
    sanitize_host_text,
)
from bridge.daemon.agents.remote.relay import HOOKS_FILE_LIMIT
from bridge.errors import BridgeError

# In our folder on a host. The hook is imported, since Python would compile a script anew at each start.
HOOK_FILE, LAUNCHER_FILE = "cursor_bridge_hook.py", "launcher.py"
LAUNCHER = """import sys
sys.path.insert(0, sys.argv[-1])
from cursor_bridge_hook import main_on_host
sys.exit(main_on_host(*sys.argv[1:]))
"""
# What earlier releases wrote. Their files stay until `uninstall`, so a Cursor that has not reread its hooks works on.
OLD_LAUNCHER_FILE = "bridge/remote/launcher.py"
MAX_COMMAND_LENGTH = 4000

_HostPath = Annotated[str, msgspec.Meta(pattern=r"^/[^\x00-\x1f\x7f-\x9f]*\Z", max_length=1000)]


class HostPaths(msgspec.Struct, frozen=True):
    """Where a host has its Python, our folder and its hooks.json."""

    python: _HostPath
    folder: _HostPath
    hooks_file: _HostPath


@dataclass(frozen=True, slots=True)
class HostHooks:
    """A host's `hooks.json`, as it was fetched."""

    paths: HostPaths
    encoded: str
    text: str
    config: dict[str, Any]

    @classmethod
    async def fetch(cls, connection: HostConnection, paths: HostPaths | None = None) -> Self:
        """Read the host's hooks.json, asking for `paths` if none are given. Raises HostError if it is unusable."""
        paths = paths or await connection.call("describe", HostPaths)
        encoded = await connection.call("read_hooks", str)
        if len(encoded) > 2 * HOOKS_FILE_LIMIT:
            raise connection.give_up(GARBAGE)
        try:
            return cls(paths, encoded, *config_file.parse_hooks(base64.b64decode(encoded), paths.hooks_file))
        except (BridgeError, ValueError, RecursionError) as error:
            cause = sanitize_host_text(str(error).removesuffix(config_file.FIX_IT)).rstrip(".")
            raise HostError(
                f"The host {connection.name} has a hooks.json that cannot be used ({cause}); "
                "put that right there, then try again."
            ) from None

    @property
    def has_steering(self) -> bool:
        """Whether the steering hook is installed."""
        return hook.STEER in map(_find_host_role, self._list_ours("preToolUse"))

    def find_fault(self, name: str) -> str | None:
        """Say what keeps the hooks from carrying replies, or from steering if that is installed."""
        if not any(map(self._list_ours, config_file.EVENTS | config_file.TOOL_EVENTS)):
            return f"The host {name} does not have the hooks; run `{format_install_command(name)}`."
        needed = [*config_file.EVENTS, "preToolUse"] if self.has_steering else config_file.EVENTS
        if not all(map(self._is_current, needed)):
            return f"The host {name} has hooks that are out of date; run `{format_install_command(name)}`."
        return None

    def find_missing_tool_hooks(self, name: str) -> str | None:
        """Say how to get the tool hooks, if they are missing. Only Approve and Reject need them."""
        if self._is_current("preToolUse"):
            return None
        install = format_install_command(name)
        return f"The host {name} lacks the tool hooks that approving from Discord takes; run `{install}`."

    def _is_current(self, event: str) -> bool:
        """Return whether an event has the entry that this release would write."""
        role = hook.REPORT
        if event == "preToolUse":
            role = hook.STEER if self.has_steering else hook.LOG_CALL
        wanted = {"command": self.format_command(role), **(config_file.EVENTS | config_file.TOOL_EVENTS)[event]}
        same = [entry for entry in self._list_ours(event) if entry["command"] == wanted["command"]]
        return any(config_file.has_options(entry, wanted) for entry in same)

    async def update(self, connection: HostConnection, wanted: dict[str, dict[str, Any]]) -> bool:
        """Make these our only entries. Returns whether that changed anything."""
        return await self._save(connection, config_file.merge_entries(self.config, wanted, _find_host_role))

    async def upgrade(self, connection: HostConnection) -> None:
        """Bring the entries of an earlier release up to date, if there are any."""
        ours = [entry for event in self.config.get("hooks", {}) for entry in self._list_ours(event)]
        if any(OLD_LAUNCHER_FILE in entry["command"] for entry in ours):
            upgraded = config_file.upgrade_entries(self.config, _find_host_role, self.format_command)
            await self._save(connection, upgraded)

    async def _save(self, connection: HostConnection, config: dict[str, Any]) -> bool:
        """Write `config` to the host if it differs from what was fetched, and return whether it did."""
        if config == self.config:
            return False
        content = base64.b64encode(config_file.encode_hooks(config, like=self.text)).decode()
        await connection.call("write_hooks", type(None), content=content, was=self.encoded)
        return True

    def _list_ours(self, event: str) -> list[dict[str, Any]]:
        return list(filter(_find_host_role, self.config.get("hooks", {}).get(event, [])))

    def format_command(self, role: str) -> str:
        """Return the command for a role.

        It is guarded: Python exits with 2 if its script is gone, which blocks prompts.
        """
        python, folder = self.paths.python, self.paths.folder
        words = (python, "-IS", f"{folder}/{LAUNCHER_FILE}", role, hook.STATE_DIR_OPTION, folder)
        return f"{config_file.GUARD} {shlex.join(words)}"


def _find_host_role(entry: object) -> str | None:
    """Return which of `hook.ROLES` an entry on a host runs, or None if it is not ours.

    A bridge that runs on the host itself has other commands, so neither takes the other's entries for its own.
    """
    command = entry.get("command") if isinstance(entry, dict) else None
    if not isinstance(command, str) or not command.startswith(config_file.GUARD) or len(command) > MAX_COMMAND_LENGTH:
        return None
    try:
        _python, _flags, script, role, _option, folder = shlex.split(command.removeprefix(config_file.GUARD))
    except ValueError:
        return None
    if script not in (f"{folder}/{LAUNCHER_FILE}", f"{folder}/{OLD_LAUNCHER_FILE}"):
        return None
    return config_file.OLD_ROLES.get(role, role)


async def put_hook_files(connection: HostConnection, is_update: bool) -> None:
    """Copy the hook's program to the host. An update raises HostError if it has been uninstalled there."""
    sources = {HOOK_FILE: getsource(hook), LAUNCHER_FILE: LAUNCHER}
    await connection.call("put_hook_files", type(None), sources=sources, is_update=is_update)


async def install_on(name: str, command: Sequence[str], steering: bool | None) -> str:
    """Add our hooks, or bring them up to date, and say what was done. With None, steering stays as it is."""
    if steering:
        config_file.require_steering()
    async with connect(name, command) as connection:
        fetched = await HostHooks.fetch(connection)
        steering = fetched.has_steering if steering is None else steering
        await put_hook_files(connection, is_update=False)
        if not await fetched.update(connection, config_file.list_entries(steering, fetched.format_command)):
            return f"The hooks are already in {fetched.paths.hooks_file} on {name}."
    what = "the hooks, with steering," if steering else "the hooks"
    return f"Installed {what} in {fetched.paths.hooks_file} on {name}."


async def uninstall_from(name: str, command: Sequence[str]) -> str:
    """Remove our hooks and our folder from a host, and say what was done."""
    async with connect(name, command) as connection:
        fetched = await HostHooks.fetch(connection)
        had_hooks = await fetched.update(connection, {})
        await connection.call("remove_hook_files", type(None))
    place = f"{fetched.paths.hooks_file} on {name}"
    return f"Removed our hooks from {place}." if had_hooks else f"There are no hooks of ours in {place}."


async def find_host_fault(name: str, command: Sequence[str]) -> str | None:
    """Say what is wrong with a host, or return None. Nothing is changed there."""
    try:
        async with connect(name, command) as connection:
            fetched = await HostHooks.fetch(connection)
            return fetched.find_fault(name) or fetched.find_missing_tool_hooks(name)
    except HostError as error:
        return str(error)
