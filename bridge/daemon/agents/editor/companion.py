"""The companion extension: packs and installs it, and talks to it in each of Cursor's editor windows."""

import asyncio
import json
import math
import os
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import unquote

import msgspec
import psutil

from bridge.base import paths
from bridge.base.processes import run_process
from bridge.base.workspace import Workspace
from bridge.daemon.agents.editor.installation import COMMAND_VARIABLE, list_cursor_commands
from bridge.daemon.agents.editor.learnt import Observations
from bridge.daemon.protocols import Outcome
from bridge.daemon.wording import project_name

EXTENSION_ID = "cursor-bridge.companion"
SOURCE = Path(__file__).with_name("extension")
CURSOR_TIMEOUT = 120.0

INSTALLED = "Installed the companion extension. Reload any Cursor window that is already open."
ADD_BY_HAND = (
    '{cause}, so the companion extension is not installed yet. In Cursor, run "Extensions: Install from VSIX…" '
    "from the command palette and choose {vsix}."
)
REMOVED = "Removed the companion extension."
WAS_ABSENT = "The companion extension was not installed."
REMOVE_BY_HAND = '{cause}. If Cursor\'s Extensions view lists "cursor-bridge companion", uninstall it there.'

CONTENT_TYPES = """<?xml version="1.0" encoding="utf-8"?>
<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">
  <Default Extension=".js" ContentType="application/javascript"/>
  <Default Extension=".json" ContentType="application/json"/>
  <Default Extension=".vsixmanifest" ContentType="text/xml"/>
</Types>
"""
MANIFEST = """<?xml version="1.0" encoding="utf-8"?>
<PackageManifest Version="2.0.0" xmlns="http://schemas.microsoft.com/developer/vsx-schema/2011">
  <Metadata>
    <Identity Language="en-US" Id="{name}" Version="{version}" Publisher="{publisher}"/>
    <DisplayName>{displayName}</DisplayName>
  </Metadata>
  <Installation><InstallationTarget Id="Microsoft.VisualStudio.Code"/></Installation>
  <Assets>
    <Asset Type="Microsoft.VisualStudio.Code.Manifest" Path="extension/package.json" Addressable="true"/>
  </Assets>
</PackageManifest>
"""


def companion_folder() -> Path:
    """Return the folder in which each window's companion leaves its address."""
    return paths.state_dir() / "windows"


def build_vsix(destination: Path, folder: Path | None = None) -> Path:
    """Write the extension to `destination`, a file or an existing directory, and return the file."""
    if destination.is_dir():
        destination /= _kept_vsix().name
    package = (SOURCE / "package.json").read_text("utf-8")
    contents = {
        "[Content_Types].xml": CONTENT_TYPES,
        "extension.vsixmanifest": MANIFEST.format_map(json.loads(package)),
        "extension/package.json": package,
        "extension/extension.js": (SOURCE / "extension.js").read_text("utf-8"),
        # Written down here, because Cursor's environment need not be the daemon's.
        "extension/settings.json": json.dumps({"folder": str(folder or companion_folder())}),
    }
    destination.parent.mkdir(parents=True, exist_ok=True)
    with paths.atomic_file(destination) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in contents.items():
            archive.writestr(name, text)
    return destination


def install_extension() -> str:
    """Install the companion with Cursor's command line, and return a sentence on how that went."""
    paths.private_dir(paths.state_dir())
    vsix = build_vsix(_kept_vsix())
    failure = _run_cursor("--install-extension", vsix.name, "--force")
    return ADD_BY_HAND.format(cause=failure, vsix=vsix) if failure else INSTALLED


def uninstall_extension() -> str:
    """Remove the companion with Cursor's command line, and return a sentence on how that went."""
    _kept_vsix().unlink(missing_ok=True)
    failure = _run_cursor("--uninstall-extension", EXTENSION_ID)
    if not failure:
        return REMOVED
    return WAS_ABSENT if "is not installed" in failure else REMOVE_BY_HAND.format(cause=failure)


def compare_installed() -> Literal["absent", "same", "other"]:
    """Compare the companion in Cursor's own list of extensions with the one that `install` would add."""
    folder = Path.home() / ".cursor" / "extensions"
    try:
        listed = json.loads((folder / "extensions.json").read_bytes())
        (place, *_) = (each["relativeLocation"] for each in listed if each["identifier"]["id"] == EXTENSION_ID)
        code = (folder / place / "extension.js").read_text("utf-8")
        notes = json.loads((folder / place / "settings.json").read_bytes())["folder"]
    except (OSError, ValueError, LookupError, TypeError):
        return "absent"
    ours = (SOURCE / "extension.js").read_text("utf-8")
    return "same" if (code, notes) == (ours, str(companion_folder())) else "other"


def _kept_vsix() -> Path:
    return paths.state_dir() / "cursor-bridge-companion.vsix"


def _run_cursor(*arguments: str) -> str | None:
    """Run Cursor's command line. Returns what went wrong, if anything did."""
    failure: str | None = f"There is no `cursor` command on the path, in the usual places or in {COMMAND_VARIABLE}"
    for program in list_cursor_commands():
        failure = _run_program(program, arguments)
        if failure is None or "is not installed" in failure:
            break
    return failure


def _run_program(program: str, arguments: tuple[str, ...]) -> str | None:
    """Run one `cursor` program, and return what went wrong, or None."""
    try:
        done = run_process(
            [program, *arguments],
            cwd=paths.private_dir(paths.state_dir()),  # on Windows, cmd would act on a path's `&` or `%`
            encoding="utf-8",
            errors="replace",
            timeout=CURSOR_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        return f"`cursor {arguments[0]}` did not finish"
    except OSError as error:
        return f"`cursor` could not be run ({error.strerror})"
    # Some launchers exit 0 having done nothing.
    if done.returncode == 0 and "successfully" in done.stdout.lower():
        return None
    said = " ".join(f"{done.stdout} {done.stderr}".split())[-300:] or f"exit status {done.returncode}, no output"
    return f"`cursor {arguments[0]}` did not report success ({said})"


Action = Literal["open", "create", "cancel", "accept", "reject"]

PROTOCOL = 2  # as in extension.js
COMMANDS: dict[Action, tuple[str, ...]] = {
    "open": ("composer.openComposer", "composer.focusComposer"),
    "create": ("composer.createNew",),
    "cancel": ("composer.cancelChat",),
    "accept": ("composer.acceptPendingFromNotification",),
    "reject": ("composer.rejectPendingFromNotification",),
}
LIST_TABS = "composer.getOrderedSelectedComposerIds"
ASK_TIMEOUT = 3.0
ACT_TIMEOUT = 10.0
REQUEST_TTL_SECONDS = 3.0
HUNG_PAUSE = 15.0
STRAGGLER_SECONDS = 0.5  # for the other windows, once the one that is wanted has answered

NO_COMPANION = (
    "No Cursor window has the companion extension running. Run `cursor-bridge install`, then open the project in an "
    "editor window. The Agents window loads no extensions, so a chat there needs the desk."
)
OTHER_VERSION = (
    "Cursor is running the companion extension of another version of the bridge. "
    "Run `cursor-bridge install`, then reload Cursor's windows."
)
NO_WINDOW = "No Cursor editor window has {name} open. Open it at the desk."
NO_WORKSPACE = "It is not known which Cursor window has this chat, so this needs the desk."
LACKS = "This version of Cursor lacks the command `{command}`, so this needs the desk."
GONE = "Cursor's window closed or is reloading. Try again."
NO_ANSWER = "Cursor did not answer, so it may or may not have acted. Look before trying again."


class _WindowAddress(msgspec.Struct, frozen=True):
    """The address file that a window's companion leaves, so as to be found."""

    protocol: int
    pid: Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
    socket: str
    token: str


class _CompanionAnswer(msgspec.Struct, frozen=True):
    refused: str | None = None  # nothing was done
    failed: str | None = None  # a command began and threw
    workspace: str | None = None
    folders: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()
    focused: bool = False
    selected: tuple[str, ...] | None = None
    created: str | None = None
    in_editor: bool = False


@dataclass(frozen=True, slots=True)
class EditorWindow:
    """One of Cursor's editor windows, as its companion describes it."""

    workspace: str | None  # its one folder, or its .code-workspace file
    folders: tuple[str, ...]
    lacks: tuple[str, ...]  # Cursor commands
    address: _WindowAddress = field(repr=False)


class Companion:
    """The daemon's end of the extension. Each question goes to the windows that are there at that moment."""

    def __init__(self, folder: Path | None = None, observations: Observations | None = None) -> None:
        self._observations = observations or Observations()
        self._folder = folder or companion_folder()
        self._hung_until: dict[_WindowAddress, float] = {}

    async def windows(self, is_wanted: Callable[[EditorWindow], bool] = lambda _: True) -> list[EditorWindow]:
        """Return the windows that answer. A hung one is not waited out once one that `is_wanted` has answered."""
        asking = [asyncio.create_task(self._describe(address)) for address in self._list_addresses()]
        try:
            for answered in asyncio.as_completed(asking):
                if (window := await answered) and is_wanted(window):
                    await asyncio.wait(asking, timeout=STRAGGLER_SECONDS)
                    break
            return [window for task in asking if task.done() and (window := task.result())]
        finally:
            for task in asking:
                task.cancel()

    async def _describe(self, address: _WindowAddress) -> EditorWindow | None:
        answer = await self._ask(address, "state")
        if answer is None:
            return None
        used = [*(command for commands in COMMANDS.values() for command in commands), LIST_TABS]
        self._observations.note(commands={command: command not in answer.lacks for command in used})
        return EditorWindow(answer.workspace, answer.folders, answer.lacks, address)

    async def selected_chats(self) -> dict[str, str | None]:
        """Return the workspace of each chat with an open tab. A chat that leaves this list is not thereby archived."""
        now = time.monotonic()
        self._hung_until = {address: until for address, until in self._hung_until.items() if until > now}
        addresses = [address for address in self._list_addresses() if address not in self._hung_until]
        answers = await asyncio.gather(*(self._ask(address, "selected") for address in addresses))
        return {chat_id: answer.workspace for answer in answers if answer for chat_id in answer.selected or ()}

    async def create(self, window: EditorWindow, prompt: str, **settings: str) -> Outcome:
        """Start an agent, with any `model` and `mode` in Cursor's own words. The outcome may have the chat's id."""
        return await self._act(window, "create", {"text": prompt, **settings})

    async def act_on(self, window: EditorWindow, action: Action, chat_id: str, not_after: float = math.inf) -> Outcome:
        """Run a command on a chat, unless the window gets to it only after the time `not_after`.

        `accept` and `reject` settle whatever the chat waits for now. `open` works only in the active window.
        """
        return await self._act(window, action, {"id": chat_id}, not_after)

    async def window_for(self, workspace: str | None, action: Action) -> EditorWindow | Outcome:
        """Return the window that can do `action` in a workspace, or an Outcome that says why none can.

        Cursor's commands succeed even for a chat that their window lacks, so only the workspace can choose.
        """
        wanted = Workspace(workspace) if workspace else None

        def is_its_own(window: EditorWindow) -> bool:
            return bool(window.workspace and Workspace(window.workspace) == wanted)

        windows = await self.windows(lambda window: wanted is None or is_its_own(window))
        if not windows:
            return Outcome("unsent", OTHER_VERSION if self._has_other_version() else NO_COMPANION)
        if workspace is None:
            return Outcome("unsent", NO_WORKSPACE)
        matches = list(filter(is_its_own, windows))
        if action == "create":
            matches += [window for window in windows if Workspace(workspace) in map(Workspace, window.folders)]
        if not matches and self._has_other_version():
            return Outcome("unsent", OTHER_VERSION)
        if not matches:
            return Outcome("unsent", NO_WINDOW.format(name=folder_name(workspace)))
        for command in COMMANDS[action]:
            if command in matches[0].lacks:
                return Outcome("refused", LACKS.format(command=command))
        return matches[0]

    async def is_focused(self, window: EditorWindow) -> bool:
        """Return whether the window has the keyboard's focus."""
        answer = await self._ask(window.address, "state")
        return bool(answer and answer.focused)

    async def selected_in(self, window: EditorWindow) -> tuple[str, ...] | None:
        """Return the ids of the chats with an open tab in the window, or None if it does not say."""
        answer = await self._ask(window.address, "selected")
        return answer.selected if answer else None

    async def is_in_editor(self, window: EditorWindow, text: str) -> bool | None:
        """Return whether a text editor, rather than a chat, holds just this text. None if the window does not say."""
        answer = await self._ask(window.address, "inEditor", text=text)
        return answer.in_editor if answer else None

    async def _act(
        self, window: EditorWindow, request: str, fields: dict[str, str], not_after: float = math.inf
    ) -> Outcome:
        """Send a request that changes something, and return what became of it."""
        answer = await self._exchange(window.address, request, fields, ACT_TIMEOUT, not_after)
        if answer.refused is not None:
            return Outcome("unsent", answer.refused)
        return Outcome("sent" if answer.failed is None else "unknown", answer.failed or "", answer.created)

    async def _ask(self, address: _WindowAddress, request: str, **fields: str) -> _CompanionAnswer | None:
        """Send a request that only reads, and return its answer, or None if it fails."""
        answer = await self._exchange(address, request, fields, ASK_TIMEOUT)
        return answer if answer.refused is None and answer.failed is None else None

    async def _exchange(
        self, address: _WindowAddress, request: str, fields: dict[str, str], timeout: float, not_after: float = math.inf
    ) -> _CompanionAnswer:
        """Send one request and read its answer. A failure comes back as an answer too."""
        # A window that thaws must not act on what we have given up on, or on checks that have gone stale.
        not_after = min(not_after, time.time() + min(timeout, REQUEST_TTL_SECONDS))
        message = {"request": request, "token": address.token, "notAfter": not_after * 1000, **fields}
        writer = None
        try:
            async with asyncio.timeout(timeout):
                reader, writer = await _connect(address.socket)
                writer.write(msgspec.json.encode(message) + b"\n")
                return msgspec.json.decode(await reader.readline(), type=_CompanionAnswer)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            if isinstance(error, TimeoutError):
                self._hung_until[address] = time.monotonic() + HUNG_PAUSE
            if writer:
                return _CompanionAnswer(failed=NO_ANSWER)
            self._remove_if_crashed(address)
            return _CompanionAnswer(refused=GONE)
        finally:
            if writer:
                writer.close()

    def _list_addresses(self) -> list[_WindowAddress]:
        """Return the addresses of the companions, newest first, since a reloaded window's old self can linger."""
        return [address for address in self._read_address_files() if address.protocol == PROTOCOL]

    def _has_other_version(self) -> bool:
        """Return whether a live window runs a companion with another protocol. It is never sent a request."""
        return any(
            address.protocol != PROTOCOL and psutil.pid_exists(address.pid) for address in self._read_address_files()
        )

    def _read_address_files(self) -> dict[_WindowAddress, Path]:
        try:
            names = sorted((name for name in os.listdir(self._folder) if name.endswith(".json")), reverse=True)
        except OSError:
            return {}
        addresses = {}
        for name in names:
            with suppress(OSError, ValueError, msgspec.DecodeError):
                address = msgspec.json.decode((self._folder / name).read_bytes(), type=_WindowAddress)
                addresses[address] = self._folder / name
        return addresses

    def _remove_if_crashed(self, address: _WindowAddress) -> None:
        """Remove what a crashed window left."""
        if not psutil.pid_exists(address.pid) and (path := self._read_address_files().get(address)):
            with suppress(OSError):
                path.unlink()
                path.with_suffix(".sock").unlink()


async def _connect(address: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    platform: str = sys.platform
    if platform != "win32":
        return await asyncio.open_unix_connection(address)
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    transport, _ = await loop.create_pipe_connection(lambda: protocol, address)  # type: ignore[attr-defined]
    return reader, asyncio.StreamWriter(transport, protocol, reader, loop)


def folder_name(workspace: str) -> str:
    """Return a workspace's name as in a window's title. Reasons go to Discord, which is not shown whole paths."""
    return project_name(unquote(workspace) if "://" in workspace else workspace)
