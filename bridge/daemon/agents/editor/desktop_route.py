"""The `desktop` route: Cursor's own Desktop Bridge, a beta that the user has to be offered and switch on."""

import os
import sys
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
import psutil

from bridge.base.head import ChatHead
from bridge.daemon.protocols import Outcome, Reach, Route, Send

PROTOCOL_VERSION = 1
BODY_LIMIT = 256 * 1024
SEND_SECONDS = 15.0  # longer than Cursor's own 10 s, so that its verdict normally comes first
PROBE_SECONDS = 2.0
TURNED_AWAY = (400, 401, 403, 404, 405, 413)  # HTTP statuses given before a message is looked at

SWITCHED_OFF = (
    "Cursor's Desktop Bridge is off. If Settings > Beta offers “Allow CLI to access desktop agents”, "
    "turn it on and restart Cursor."
)
OTHER_PROTOCOL = "Cursor's Desktop Bridge speaks a protocol that this version does not know. Update cursor-bridge."
NOT_ANSWERING = "Cursor's Desktop Bridge is not answering. Restart Cursor."
REJECTED = "Cursor's Desktop Bridge turned the request away (HTTP {status}). Restart Cursor."
NO_WINDOW = "No open Cursor window has this chat. Open its project in Cursor."
NOT_SENDABLE = "Cursor's Desktop Bridge cannot send to this chat: {detail}"
TOO_LONG = "The reply is over the Desktop Bridge's limit of 256 KiB. Shorten it."
EMPTY = "The reply has no text."
UNCONFIRMED = "Cursor's Desktop Bridge did not confirm the reply ({detail}). Look at the chat before sending it again."


class _Instance(msgspec.Struct, rename="camel", frozen=True):
    """A running Cursor, as its discovery file describes it."""

    protocol_version: int
    pid: int
    socket_path: str
    token: str

    def __repr__(self) -> str:
        return f"<Cursor {self.pid}>"  # never the token


class _NotSent(Exception):
    """The request certainly had no effect."""


class _NoVerdict(Exception):
    """The request may have been acted on."""


class DesktopRoute(Route[Send]):
    """Sends a reply through the socket of a running Cursor's Desktop Bridge."""

    commands = (Send,)
    reaches_all_alike = True
    optional_obstacle = SWITCHED_OFF

    def __init__(self, discovery_dir: Path | None = None) -> None:
        usual = os.environ.get("CURSOR_DESKTOP_BRIDGE_DIR") or Path.home() / ".cursor" / "desktop-bridge"
        self._discovery_dir = discovery_dir or Path(usual)

    async def reach(self, chat: ChatHead | None, kind: type[Send] = Send) -> Reach:
        # The list stops at 200 chats, so only a send can tell that a chat is out of reach.
        reason = SWITCHED_OFF
        for instance in self._instances():
            try:
                await _post(instance, msgspec.json.encode({"type": "listThreads"}), PROBE_SECONDS)
            except _NotSent as error:
                reason = str(error)
            except _NoVerdict:
                reason = NOT_ANSWERING
            else:
                return Reach()
        return Reach(reason)

    async def run(self, chat: ChatHead, command: Send) -> Outcome:
        text, force = command.text, command.interrupts
        if not text.strip():
            return Outcome("refused", EMPTY)
        body = msgspec.json.encode({"type": "sendMessage", "threadId": chat.id, "text": text, "force": force})
        if len(body) > BODY_LIMIT:
            return Outcome("unsent", TOO_LONG)
        outcome = Outcome("unsent", SWITCHED_OFF)
        for instance in self._instances():
            outcome = await _send(instance, body)
            if outcome.kind != "unsent":
                break
        return outcome

    def _instances(self) -> list[_Instance]:
        """Return the running Cursors, newest first. Their files outlive a crash."""
        found = []
        for path in self._discovery_dir.glob("*.json"):
            try:
                instance = msgspec.json.decode(path.read_bytes(), type=_Instance)
                if _is_alive(instance):
                    found.append((path.stat().st_mtime, instance))
            except (OSError, ValueError, OverflowError, msgspec.DecodeError):
                continue
        return [instance for _, instance in sorted(found, key=lambda pair: pair[0], reverse=True)]


def _is_alive(instance: _Instance) -> bool:
    if instance.pid <= 0 or not psutil.pid_exists(instance.pid):
        return False
    # Once Cursor has gone, another user could put a socket at its old path.
    return sys.platform == "win32" or os.stat(instance.socket_path).st_uid == os.getuid()


async def _send(instance: _Instance, body: bytes) -> Outcome:
    """Send a message to one Cursor, and return what became of it."""
    try:
        answer = await _post(instance, body, SEND_SECONDS)
    except _NotSent as error:
        return Outcome("unsent", str(error))
    except _NoVerdict as error:
        return Outcome("unknown", UNCONFIRMED.format(detail=error))
    status = answer.get("status")
    detail = str(answer.get("reason") or answer.get("message") or status).replace(instance.token, "…")[:300]
    match status:
        case "submitted" | "queued":
            return Outcome("sent")
        case "unknown-thread":
            return Outcome("unsent", NO_WINDOW)
        case "not-sendable":
            return Outcome("unsent", NOT_SENDABLE.format(detail=detail))
    # Nothing says that an "error" cannot come after the message went in.
    return Outcome("unknown", UNCONFIRMED.format(detail=detail))


async def _post(instance: _Instance, body: bytes, seconds: float) -> dict[str, Any]:
    """Post a request, and return its answer. Raises _NotSent or _NoVerdict.

    aiohttp's own errors hold the request's headers, token included, so none of them leaves here.
    """
    if instance.protocol_version != PROTOCOL_VERSION or not instance.token.isalnum():
        raise _NotSent(OTHER_PROTOCOL)
    connect = aiohttp.NamedPipeConnector if sys.platform == "win32" else aiohttp.UnixConnector
    headers = {"Authorization": f"Bearer {instance.token}", "Content-Type": "application/json"}
    timeout = aiohttp.ClientTimeout(total=seconds)
    try:
        async with (
            aiohttp.ClientSession(connector=connect(instance.socket_path), timeout=timeout) as session,
            session.post("http://localhost/", data=body, headers=headers, allow_redirects=False) as response,
        ):
            if response.status in TURNED_AWAY:
                raise _NotSent(REJECTED.format(status=response.status))
            return msgspec.json.decode(await response.read(), type=dict[str, Any])
    except aiohttp.ClientConnectorError:
        raise _NotSent(NOT_ANSWERING) from None
    except TimeoutError:
        raise _NoVerdict("no answer in time") from None
    except (aiohttp.ClientError, OSError):
        raise _NoVerdict("the connection broke") from None
    except (msgspec.DecodeError, ValueError):
        raise _NoVerdict("its answer was unreadable") from None
