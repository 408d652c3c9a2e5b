"""A Cursor window without a screen: the real companion extension under plain node, whose commands call the test.

    async with node_window("/home/dev/shop") as window:
        window.commands["composer.cancelChat"] = lambda chat_id: cursor.chats[chat_id].stop()

`window.play(cursor)` wires every command to a scripted Cursor. A command taken out of `commands` is one that this
Cursor lacks. The extension announces itself where a `Companion()` with this process's environment looks.
"""

import asyncio
import inspect
import json
import tempfile
import zipfile
from contextlib import asynccontextmanager
from pathlib import Path

from bridge.daemon.agents.editor.companion import build_vsix
from tests.daemon.agents.paste.desktop.processes import WAIT_TIMEOUT
from tests.needs import program

SELECTED = "composer.getOrderedSelectedComposerIds"


class NodeWindow:
    def __init__(self, process, workspace):
        self.process = process
        self.workspace = workspace
        self.selected = []
        self.calls = []  # (command, *arguments), without the polling of the selected chats
        self.commands = {
            SELECTED: lambda: self.selected,
            "composer.openComposer": lambda chat_id, options: self.selected.append(chat_id),
            "composer.focusComposer": lambda chat_id: None,
            "composer.createNew": lambda options: None,
            "composer.cancelChat": lambda chat_id: None,
            "composer.acceptPendingFromNotification": lambda chat_id: None,
            "composer.rejectPendingFromNotification": lambda chat_id: None,
        }

    def play(self, cursor):
        def create(options):
            chat = cursor.new_chat(self.workspace)
            self.selected.append(chat.id)
            if options.get("autoSubmit"):
                chat.prompt(options["partialState"]["text"])

        self.commands |= {
            "composer.createNew": create,
            "composer.cancelChat": lambda chat_id: cursor.chats[chat_id].stop(),
            "composer.acceptPendingFromNotification": lambda chat_id: cursor.chats[chat_id].approve(),
            "composer.rejectPendingFromNotification": lambda chat_id: cursor.chats[chat_id].reject(),
        }

    async def _answer(self):
        async for line in self.process.stdout:
            message = json.loads(line)
            try:
                answer = {"result": await self._execute(message["command"], message["args"])}
            except Exception as error:  # becomes the command's rejection
                answer = {"error": str(error) or repr(error)}
            self.process.stdin.write(json.dumps({"call": message["call"], **answer}).encode() + b"\n")

    async def _execute(self, command, arguments):
        if command == "getCommands":
            return list(self.commands)
        if command not in self.commands:
            raise LookupError(f"command '{command}' not found")
        if command != SELECTED:
            self.calls.append((command, *arguments))
        result = self.commands[command](*arguments)
        return await result if inspect.isawaitable(result) else result


@asynccontextmanager
async def node_window(*folders, workspace_file=None, notes=None):
    """`notes` is the `folder` of a `Companion` that does not use the default."""
    with tempfile.TemporaryDirectory() as scratch:
        with zipfile.ZipFile(build_vsix(Path(scratch), notes)) as vsix:
            vsix.extractall(scratch)
        setup = {"extensionPath": f"{scratch}/extension", "folders": folders, "workspaceFile": workspace_file}
        process = await asyncio.create_subprocess_exec(
            program("node"),
            Path(__file__).with_suffix(".js"),
            json.dumps(setup),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=2**24,
        )
        window = NodeWindow(process, workspace_file or next(iter(folders), None))
        answering = None
        try:
            assert json.loads(await asyncio.wait_for(process.stdout.readline(), WAIT_TIMEOUT)) == "active"
            answering = asyncio.create_task(window._answer())
            yield window
        finally:
            if answering:
                answering.cancel()
            process.stdin.close()
            await asyncio.wait_for(process.wait(), WAIT_TIMEOUT)
