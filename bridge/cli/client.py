"""The commands that talk to the daemon or read its log: `status`, `logs`, `send` and `hook`."""

import json
import os
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from bridge.base import paths
from bridge.daemon.agents.editor.hooks import hook as hook_client
from bridge.errors import BridgeError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

FOLLOW_POLL_SECONDS = 0.3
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
NOT_RUNNING = "The bridge is not running. Start it with `cursor-bridge run`, or `cursor-bridge service install`."


@app.command()
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Not needed: a user has one bridge.")] = None,
) -> None:
    """Show how the running bridge is. Exits 1 if it is not running."""
    import msgspec

    from bridge.daemon.control import ask_status
    from bridge.daemon.status.report import describe_report

    report = ask_status()
    if as_json:
        print(json.dumps(msgspec.to_builtins(report or {"running": False, "connected": False}), indent=2))
    elif report:
        print("\n".join("".join(filter(str.isprintable, line)) for line in describe_report(report)))
    if report is None:
        raise BridgeError(NOT_RUNNING)


@app.command()
def logs(
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="Show this many of the last lines.")] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on showing new lines.")] = False,
) -> None:
    """Show the end of the bridge's log, whether it runs as a service or in a terminal."""
    file = paths.log_file()
    older = Path(f"{file}.1")
    if not (follow or file.exists()):
        raise BridgeError(f"There is no log at {file}, so the bridge has not run yet. Try `cursor-bridge run`.")
    identity, text = _read_log(file, 0)
    kept = (_read_log(older, 0)[1] + text).splitlines()
    _print_log(kept[max(len(kept) - lines, 0) :])
    position = len(text)
    while follow:
        time.sleep(FOLLOW_POLL_SECONDS)
        now, text = _read_log(file, position)
        if now != identity:  # it was full, and has become the older one
            _print_log(_read_log(older, position)[1].splitlines() if identity else [])
            (identity, text), position = _read_log(file, 0), 0
        _print_log(text.splitlines())
        position += len(text)


def _read_log(file: Path, position: int) -> tuple[int | None, bytes]:
    """Return the file's inode, and its whole lines from `position` on. Held open, Windows could not rotate it."""
    try:
        with file.open("rb") as stream:
            stream.seek(position)
            text = stream.read()
            return os.fstat(stream.fileno()).st_ino, text[: text.rfind(b"\n") + 1]
    except FileNotFoundError:
        return None, b""


def _print_log(lines: list[bytes]) -> None:
    from bridge.history.export.text import printable

    for line in lines:
        print(printable(line.decode(errors="replace")), flush=True)


@app.command()
def send(file: Annotated[Path, typer.Argument(metavar="FILE", help="In the chat's project.", readable=False)]) -> None:
    """Post a file in the Discord thread of the agent that runs this. Text is redacted, and Discord limits its size."""
    if not (chat_id := os.environ.get(CHAT_VARIABLE, "").strip()):
        raise BridgeError(NO_CHAT)
    answer = _request_send({"chat": chat_id, "path": str(file.absolute())}, str(file))
    if "error" in answer:
        raise BridgeError(NOT_SENT.format(name=file, reason=answer["error"]))
    print((HELD if answer["isHeld"] else QUEUED if answer["isNew"] else ALREADY).format(name=file))


def _request_send(request: dict[str, str], name: str) -> Any:
    """Return the daemon's answer. Unlike `ask_socket`, tell a request that never arrived from one with no answer."""
    try:
        connection = hook_client.open_request(str(paths.state_dir()), "send", json.dumps(request).encode(), 5)
    except OSError as error:
        reason = UNREACHABLE.format(cause=error.strerror or error)
        raise BridgeError(NOT_SENT.format(name=name, reason=reason)) from None
    with closing(connection):
        try:
            return json.loads(hook_client.read_line(connection, time.time() + ANSWER_SECONDS))
        except OSError:
            raise BridgeError(NO_ANSWER.format(name=name)) from None


@app.command()
def hook(
    state_dir: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="The daemon's state folder, if it is not the usual one.")
    ] = None,
) -> None:
    """Pass one of Cursor's hook events, given as JSON on stdin, to the daemon. Cursor runs this; you need not."""
    if sys.stdin.isatty():
        typer.echo("Cursor runs this command, with an event on stdin. To set that up: cursor-bridge install", err=True)
        raise typer.Exit(2)
    hook_client.main(hook_client.REPORT, [hook_client.STATE_DIR_OPTION, str(state_dir)] if state_dir else [])
