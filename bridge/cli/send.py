"""cursor-bridge send"""

import json
import os
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from bridge.base import paths
from bridge.daemon.agents.editor.hooks import hook
from bridge.errors import BridgeError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

CHAT_VARIABLE = "CURSOR_CONVERSATION_ID"
ANSWER_SECONDS = 60  # a new chat's thread is waited for

NO_CHAT = f"{CHAT_VARIABLE} is not set. This command is for an agent's shell; in Discord, `/file` fetches a file."
NOT_SENT = "{name} was not sent. {reason}"
UNREACHABLE = (
    "The bridge cannot be reached ({cause}). If this shell is sandboxed, run the command outside the sandbox. "
    "Otherwise the bridge is not running on this machine: `cursor-bridge status` tells."
)
NO_ANSWER = "The bridge did not answer, so {name} may not have been sent. Run this again: it will not be posted twice."
QUEUED = "{name} is on its way to this chat's thread."
HELD = "{name} will be posted once this chat's thread is reopened."
ALREADY = "{name} has been sent in this turn already, and has not changed since."


@app.command()
def send(file: Annotated[Path, typer.Argument(metavar="FILE", help="In the chat's project.", readable=False)]) -> None:
    """Post a file in the Discord thread of the agent that runs this. Text is redacted, and Discord limits its size."""
    if not (chat_id := os.environ.get(CHAT_VARIABLE, "").strip()):
        raise BridgeError(NO_CHAT)
    answer = _ask({"chat": chat_id, "path": str(file.absolute())}, str(file))
    if "error" in answer:
        raise BridgeError(NOT_SENT.format(name=file, reason=answer["error"]))
    print((HELD if answer["isHeld"] else QUEUED if answer["isNew"] else ALREADY).format(name=file))


def _ask(request: dict[str, str], name: str) -> Any:
    """Not `hook.ask_socket`, which cannot tell a request that never arrived from one that got no answer."""
    try:
        connection = hook.open_request(str(paths.state_dir()), "send", json.dumps(request).encode(), 5)
    except OSError as error:
        reason = UNREACHABLE.format(cause=error.strerror or error)
        raise BridgeError(NOT_SENT.format(name=name, reason=reason)) from None
    with closing(connection):
        try:
            return json.loads(hook.read_line(connection, time.time() + ANSWER_SECONDS))
        except OSError:
            raise BridgeError(NO_ANSWER.format(name=name)) from None
