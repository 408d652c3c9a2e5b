"""The daemon's owner-only control socket. The editor's `hook.py` is the other end, and describes the protocol."""

import asyncio
import json
import logging
import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import msgspec

from bridge.base import paths
from bridge.daemon.agents.editor.hooks import hook
from bridge.daemon.status.report import Report
from bridge.errors import BridgeError

log = logging.getLogger(__name__)

Handler = Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]

SOCKET_PATH_LIMIT = 103  # bytes, on macOS; Linux allows a few more
REQUEST_SECONDS = 10.0
STATUS_SECONDS = 15.0

HUNG = "The bridge is running, but does not answer; resume it if it was suspended (Ctrl+Z), or else restart it."
OTHER_VERSION = "The running bridge is another version than this command; run `cursor-bridge service restart`."


def ask_daemon(request: str, payload: dict[str, Any] | None = None, timeout: float = 5.0) -> dict[str, Any] | None:
    """Return the daemon's answer, or None if none is running. One that cannot comply answers `{"error": why}`."""
    return hook.ask_socket(str(paths.state_dir()), request, payload or {}, timeout)


def ask_status() -> Report | None:
    """Return the daemon's status report, or None if none is running."""
    answer = ask_daemon("status", timeout=STATUS_SECONDS)
    if answer is None:
        if _is_listening():
            raise BridgeError(HUNG)
        return None
    if "error" in answer:
        raise BridgeError(answer["error"])
    try:
        return msgspec.convert(answer, Report)
    except msgspec.ValidationError:
        raise BridgeError(OTHER_VERSION) from None


def _is_listening() -> bool:
    try:
        hook.open_request(str(paths.state_dir()), "status", b"{}", 1).close()
    except OSError:
        return False
    return True


class RequestRouter:
    """Passes requests to the daemon's parts. While those are being rebuilt, a request waits for the new ones."""

    def __init__(self) -> None:
        self._handlers: Mapping[str, Handler] = {}
        self._is_connected = asyncio.Event()

    def connect(self, handlers: Mapping[str, Handler]) -> None:
        """Pass requests to these handlers from now on."""
        self._handlers = handlers
        self._is_connected.set()

    def disconnect(self) -> None:
        """Hold requests until the next `connect`."""
        self._handlers = {}
        self._is_connected.clear()

    def forward(self, name: str, can_repeat: bool = False) -> Handler:
        """Return a handler for that request. One that `can_repeat` is asked again if its parts close under it."""

        async def handle(payload: dict[str, Any]) -> dict[str, Any]:
            while True:
                await self._is_connected.wait()
                if not (handlers := self._handlers):
                    continue
                try:
                    return await handlers[name](payload)
                except Exception:
                    if not can_repeat or handlers is self._handlers:
                        raise

        return handle


class ControlServer:
    """Serves one request per connection, and cancels its handler if the caller goes away.

    Hold the single-instance lock first: whatever an earlier daemon left behind is removed.
    """

    def __init__(self, handlers: Mapping[str, Handler], state_dir: Path | None = None) -> None:
        self._handlers = handlers
        self._folder = state_dir or paths.state_dir()
        self._passwords: tuple[bytes, bytes] | None = None
        self._callers: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        try:
            paths.private_dir(self._folder)
            self._remove_files()
            self._server = await self._listen()
        except OSError as error:
            raise BridgeError(
                f"Cannot open the control socket in {self._folder}: {error.strerror}. Check that folder's permissions."
            ) from error
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        self._remove_files()
        for caller in self._callers:
            caller.cancel()
        await asyncio.gather(*self._callers, return_exceptions=True)

    async def _listen(self) -> asyncio.Server:
        path = self._folder / hook.SOCKET_FILE
        if hasattr(socket, "AF_UNIX") and len(os.fsencode(path)) <= SOCKET_PATH_LIMIT:
            server = await asyncio.start_unix_server(self._accept, path)
            path.chmod(0o600)
            return server
        self._passwords = (secrets.token_hex(32).encode(), secrets.token_hex(32).encode())
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        with paths.atomic_file(self._folder / hook.PORT_FILE) as file:
            file.write(b"%d %b %b\n" % (server.sockets[0].getsockname()[1], *self._passwords))
        return server

    def _remove_files(self) -> None:
        for name in (hook.SOCKET_FILE, hook.PORT_FILE):
            (self._folder / name).unlink(missing_ok=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = asyncio.create_task(self._serve(reader, writer))
        self._callers.add(caller)
        caller.add_done_callback(self._callers.discard)
        caller.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                name, payload = await self._read_request(reader, writer)
        except (OSError, EOFError, ValueError, RecursionError) as error:
            log.debug("Ignored a malformed control request (%s)", type(error).__name__)
            return
        # Started in this order, the handler hears even a caller that hung up straight after asking.
        answering = asyncio.create_task(self._answer(name, payload, writer))
        hanging_up = asyncio.create_task(_hang_up(reader))
        try:
            await asyncio.wait([answering, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            answering.cancel()
            hanging_up.cancel()
            await asyncio.wait([answering, hanging_up])

    async def _read_request(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> tuple[str, dict[str, Any]]:
        if self._passwords:
            callers, ours = self._passwords
            if not secrets.compare_digest((await reader.readline()).strip(), callers):
                raise PermissionError
            writer.write(ours + b"\n")
        name, length = (await reader.readline()).decode().split()
        if int(length) > hook.REQUEST_LIMIT:
            raise ValueError
        payload = json.loads((await reader.readexactly(int(length))).decode(errors="replace"))
        if not isinstance(payload, dict):
            raise ValueError
        return name, payload

    async def _answer(self, name: str, payload: dict[str, Any], writer: asyncio.StreamWriter) -> None:
        try:
            if name not in self._handlers:
                raise BridgeError(f"The running daemon does not know the request {name!r}. Restart it.")
            answer = json.dumps(await self._handlers[name](payload))
        except BridgeError as error:
            answer = json.dumps({"error": str(error)})
        except Exception:
            log.exception("The control request %r failed", name)
            answer = json.dumps({"error": f"The daemon failed to answer {name!r}. Its log says why."})
        with suppress(OSError):
            writer.write(answer.encode() + b"\n")
            await writer.drain()


async def _hang_up(reader: asyncio.StreamReader) -> None:
    with suppress(OSError):
        while await reader.read(4096):
            pass
