"""Our hooks on a host. Its `hooks.json` is fetched, merged here by the same rules as our own, and sent back."""

import base64
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec

from bridge.editor import hook, hooks
from bridge.errors import BridgeError
from bridge.remote.connection import GARBAGE, Connection, HostError, connect, quote_words, read_source, spell_install
from bridge.remote.relay import HOOKS_FILE_LIMIT

LAUNCHER = "remote/launcher.py"
CLIENT = (
    LAUNCHER,
    "editor/hook.py",
    "editor/hook_socket.py",
    "editor/orphans.py",
    "editor/steer.py",
    "editor/witness.py",
    "editor/call_log.py",
)
LONGEST_COMMAND = 4000

_FarPath = Annotated[str, msgspec.Meta(pattern=r"^/[^\x00-\x1f\x7f-\x9f]*\Z", max_length=1000)]


class Places(msgspec.Struct, frozen=True):
    python: _FarPath
    folder: _FarPath
    hooks_file: _FarPath


@dataclass(frozen=True, slots=True)
class FarHooks:
    """A host's `hooks.json`, as it was fetched."""

    places: Places
    encoded: str
    text: str
    config: dict[str, Any]

    @classmethod
    async def fetch(cls, connection: Connection, places: Places) -> Self:
        encoded = await connection.call("read_hooks", str)
        if len(encoded) > 2 * HOOKS_FILE_LIMIT:
            raise connection.give_up(GARBAGE)
        try:
            return cls(places, encoded, *hooks.parse_hooks(base64.b64decode(encoded), places.hooks_file))
        except (BridgeError, ValueError, RecursionError) as error:
            cause = quote_words(str(error).removesuffix(hooks.FIX_IT)).rstrip(".")
            raise HostError(
                f"The host {connection.name} has a hooks.json that cannot be used ({cause}); "
                "put that right there, then try again."
            ) from None

    @property
    def has_steering(self) -> bool:
        return any(shlex.split(entry["command"])[-3] == "steer" for entry in self._list_ours("preToolUse"))

    def list_wanted(self, steering: bool) -> dict[str, dict[str, Any]]:
        return hooks.list_entries(steering, self._spell_command)

    def find_fault(self, name: str) -> str | None:
        """Say what keeps the hooks from carrying replies, or from steering if that is installed."""
        if not any(map(self._list_ours, hooks.EVENTS | hooks.TOOL_EVENTS)):
            return f"The host {name} does not have the hooks; run `{spell_install(name)}`."
        needed = [*hooks.EVENTS, "preToolUse"] if self.has_steering else hooks.EVENTS
        if not all(map(self._is_current, needed)):
            return f"The host {name} has hooks that are out of date; run `{spell_install(name)}`."
        return None

    def find_missing_witness(self, name: str) -> str | None:
        """Say how to get the tool hooks, if they are missing. Only Approve and Reject need them."""
        if self._is_current("preToolUse"):
            return None
        return f"The host {name} lacks the tool hooks that approving from Discord takes; run `{spell_install(name)}`."

    def _is_current(self, event: str) -> bool:
        role = "hook"
        if event == "preToolUse":
            role = "steer" if self.has_steering else "witness"
        wanted = {"command": self._spell_command(role), **(hooks.EVENTS | hooks.TOOL_EVENTS)[event]}
        same = [entry for entry in self._list_ours(event) if entry["command"] == wanted["command"]]
        return any(hooks.has_options(entry, wanted) for entry in same)

    async def update(self, connection: Connection, wanted: dict[str, dict[str, Any]]) -> bool:
        """Make these our only entries. Returns whether that changed anything."""
        after = hooks.merge_entries(self.config, wanted, _is_ours)
        if after != self.config:
            content = base64.b64encode(hooks.encode_hooks(after, like=self.text)).decode()
            await connection.call("write_hooks", type(None), content=content, was=self.encoded)
        return after != self.config

    def _list_ours(self, event: str) -> list[dict[str, Any]]:
        return list(filter(_is_ours, self.config.get("hooks", {}).get(event, [])))

    def _spell_command(self, role: str) -> str:
        """Always guarded: Python exits with 2 once its script is gone, which would block every prompt."""
        python, folder = self.places.python, self.places.folder
        words = (python, "-IS", f"{folder}/bridge/{LAUNCHER}", role, hook.STATE_DIR_OPTION, folder)
        return f"{hooks.GUARD} {shlex.join(words)}"


def _is_ours(entry: object) -> bool:
    """A bridge that runs on the host itself has other commands, so neither takes the other's entries for its own."""
    command = entry.get("command") if isinstance(entry, dict) else None
    if not isinstance(command, str) or not command.startswith(hooks.GUARD) or len(command) > LONGEST_COMMAND:
        return False
    try:
        _python, _flags, script, _role, _option, folder = shlex.split(command.removeprefix(hooks.GUARD))
    except ValueError:
        return False
    return script == f"{folder}/bridge/{LAUNCHER}"


async def put_client(connection: Connection, is_update: bool) -> None:
    sources = {f"bridge/{path}": read_source(path) for path in CLIENT}
    await connection.call("put_client", type(None), sources=sources, is_update=is_update)


async def install_on(name: str, command: Sequence[str], steering: bool | None) -> str:
    """Add our hooks, or bring them up to date, and say what was done. With None, steering stays as it is."""
    if steering:
        hooks.require_steering()
    async with connect(name, command) as connection:
        far = await FarHooks.fetch(connection, await connection.call("describe", Places))
        steering = far.has_steering if steering is None else steering
        await put_client(connection, is_update=False)
        if not await far.update(connection, far.list_wanted(steering)):
            return f"The hooks are already in {far.places.hooks_file} on {name}."
    return f"Installed the hooks{', with steering,' * steering} in {far.places.hooks_file} on {name}."


async def uninstall_from(name: str, command: Sequence[str]) -> str:
    async with connect(name, command) as connection:
        far = await FarHooks.fetch(connection, await connection.call("describe", Places))
        had_hooks = await far.update(connection, {})
        await connection.call("remove_client", type(None))
    place = f"{far.places.hooks_file} on {name}"
    return f"Removed our hooks from {place}." if had_hooks else f"There are no hooks of ours in {place}."


async def inspect(name: str, command: Sequence[str]) -> str | None:
    """What is wrong with a host, found without changing anything there."""
    try:
        async with connect(name, command) as connection:
            far = await FarHooks.fetch(connection, await connection.call("describe", Places))
            return far.find_fault(name) or far.find_missing_witness(name)
    except HostError as error:
        return str(error)
