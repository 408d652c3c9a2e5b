"""The relay, which runs on a remote host. It stands in for the daemon's socket there, and serves the daemon's calls.

The daemon sends this source and the hook's with each connection, so it needs Python 3.8 and the standard library alone.
Each message, on standard input and output, is one line of JSON with a `kind` and a `number`:

    from the daemon   call (`name`, `arguments`), answer (`payload`, for the hook of that number)
    to the daemon     done (`result`), failed (`why`), hook (`payload`), gone (that hook has hung up)
"""

from __future__ import annotations

import base64
import contextlib
import itertools
import json
import os
import shutil
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bridge.daemon.agents.editor.hooks import hook  # on a host, the connection's first line provides this name

LINE_LIMIT = 4 * 2**20
HOOKS_FILE_LIMIT = 256 * 1024
REQUEST_SECONDS = 2  # for a hook to say all that it has to say
KEEP_FILES_SECONDS = 30 * 24 * 3600  # longer than at home, since nothing here knows which replies still wait
BUSY, NOT_INSTALLED, WINDOWS = "busy", "not installed", "windows"


class _RelayRefusal(Exception):
    """A call cannot be carried out. The message is a fixed reason, which the daemon puts into words for the user."""


class RelayCalls:
    """What the daemon may ask for. Each public method is a call, and takes and gives only what JSON can hold."""

    def __init__(self, hook_socket: _HookSocket) -> None:
        self._socket = hook_socket
        self._hooks_file = Path.home() / ".cursor" / "hooks.json"
        self._folder = Path.home() / ".cursor-bridge" / "host"

    def describe(self) -> dict[str, Any]:
        """Return the paths of this Python, our folder and hooks.json."""
        if os.name != "posix":
            raise _RelayRefusal(WINDOWS)
        return {"python": sys.executable, "folder": str(self._folder), "hooks_file": str(self._hooks_file)}

    def ping(self, steered: list[str]) -> dict[str, Any]:
        """Store the chats that are asked to stop.

        Return the time, a stamp of hooks.json, and whether the socket is there.
        """
        self._socket.write_steered(steered)
        stamp = ""
        with contextlib.suppress(OSError):
            status = self._hooks_file.stat()
            stamp = f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
        return {"now": time.time(), "hooks_stamp": stamp, "is_listening": self._socket.is_listening()}

    def read_hooks(self) -> str:
        """Return hooks.json in base64, or "" if there is none."""
        try:
            with self._hooks_file.open("rb") as file:
                content = file.read(HOOKS_FILE_LIMIT + 1)
        except FileNotFoundError:
            return ""
        if len(content) > HOOKS_FILE_LIMIT:
            raise OSError(0, f"It is over {HOOKS_FILE_LIMIT >> 10} KiB", str(self._hooks_file))
        return base64.b64encode(content).decode()

    def write_hooks(self, content: str, was: str) -> None:
        """Replace hooks.json if it is still as it `was`, keeping its mode and any link to it."""
        target = self._hooks_file.resolve()
        if self.read_hooks() != was:
            raise OSError(0, "It was edited just now", str(target))
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(0, "It is read-only", str(target))
        _replace_file(target, base64.b64decode(content), target.stat().st_mode if target.exists() else 0o600)

    def put_hook_files(self, sources: dict[str, str], is_update: bool) -> None:
        """Write the hook's program. An update does not bring back one that has been uninstalled."""
        if is_update and not self._folder.is_dir():
            raise _RelayRefusal(NOT_INSTALLED)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._folder.chmod(0o700)
        for name, source in sources.items():
            path = self._folder / name
            if not path.exists() or path.read_bytes() != source.encode():
                _replace_file(path, source.encode(), 0o600)

    def remove_hook_files(self) -> None:
        """Delete the relay's folder on this host, and its parent if that is then empty."""
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._folder)
        with contextlib.suppress(OSError):
            self._folder.parent.rmdir()  # unless a bridge of that machine's own keeps something there

    def listen(self) -> None:
        """Start taking the hooks' requests."""
        self._socket.open(self._folder)
        self._remove_old_files()

    def put_file(self, name: str, offset: int, content: str, is_last: bool) -> None:
        """Write one piece of an attachment. The file gets its name only once it is whole."""
        folder = self._folder / "attachments"
        folder.mkdir(exist_ok=True)
        partial = folder / f".partial-{name}"
        try:
            with partial.open("r+b" if offset else "wb") as file:
                file.seek(offset)
                file.write(base64.b64decode(content))
        except OSError:
            partial.unlink(missing_ok=True)
            raise
        if is_last:
            partial.replace(folder / name)
            self._remove_old_files()

    def list_calls(self, chat_id: str, hold: bool) -> list[tuple[str, bool, float]]:
        """Read a chat's call log. With `hold`, first delay its next calls."""
        log = self._open_call_log(chat_id)
        if hold:
            log.hold()
        return log.list_calls()

    def release_calls(self, chat_id: str) -> None:
        """Let a chat's held calls go on."""
        self._open_call_log(chat_id).release()

    def _open_call_log(self, chat_id: str) -> hook.CallLog:
        return hook.CallLog(hook.find_host_state_dir(str(self._folder)), chat_id)

    def _remove_old_files(self) -> None:
        for path in self._folder.glob("attachments/*"):
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > KEEP_FILES_SECONDS:
                    path.unlink()


class _HookSocket:
    """The socket that the hooks here call, as they would call the daemon's own."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._callers: dict[int, socket.socket] = {}
        self._steered: list[str] | None = None

    def open(self, folder: Path) -> None:
        """Listen on this machine's socket in `folder`. Raises _RelayRefusal if another relay does."""
        path = Path(hook.find_host_state_dir(str(folder)), hook.SOCKET_FILE)
        path.parent.mkdir(exist_ok=True)
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(REQUEST_SECONDS)
            # Never two at once, so a reply that is stuck on its way to an old relay cannot follow its own retry.
            if probe.connect_ex(str(path)) == 0:
                raise _RelayRefusal(BUSY)
        path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        path.chmod(0o600)
        listener.listen(128)
        self._path = path
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def is_listening(self) -> bool:
        """Return whether the socket is open, and its file still there."""
        return self._path is not None and self._path.exists()

    def write_steered(self, chat_ids: list[str]) -> None:
        """Write the chats that are asked to stop to the file that the steering hook reads."""
        if self._path and self.is_listening() and chat_ids != self._steered:
            marker = self._path.with_name(hook.STEERING_FILE)
            if chat_ids:
                _replace_file(marker, json.dumps({chat_id: {} for chat_id in chat_ids}).encode(), 0o600)
            else:
                marker.unlink(missing_ok=True)
            self._steered = chat_ids

    def answer(self, number: int, payload: dict[str, Any]) -> None:
        """Send a hook its answer, if it is still there."""
        caller = self._callers.pop(number, None)
        if caller:
            with contextlib.suppress(OSError):
                caller.sendall(json.dumps(payload).encode() + b"\n")

    def _accept(self, listener: socket.socket) -> None:
        """Forward each hook's request. They are read one at a time, so that events reach the daemon in order."""
        try:
            for number in itertools.count(1):
                caller = listener.accept()[0]
                try:
                    line = _encode_message(kind="hook", number=number, payload=_read_request(caller))
                except (OSError, ValueError, TypeError, AttributeError, RecursionError):
                    caller.close()
                    continue
                self._callers[number] = caller
                _send_line(line)
                threading.Thread(target=self._await_hang_up, args=(number, caller), daemon=True).start()
        except Exception as error:
            _exit_with(f"The relay cannot take hooks: {error!r}")

    def _await_hang_up(self, number: int, caller: socket.socket) -> None:
        with caller:
            with contextlib.suppress(OSError):
                caller.settimeout(None)
                while caller.recv(4096):
                    pass
            if self._callers.pop(number, None):
                _send_line(_encode_message(kind="gone", number=number))


def _read_request(caller: socket.socket) -> dict[str, Any]:
    """Read a hook's payload, and turn its times into seconds from now, since the daemon has another clock."""
    caller.settimeout(REQUEST_SECONDS)
    with caller.makefile("rb") as stream:
        name, length = stream.readline(100).decode().split()
        if name != hook.REQUEST or not 0 < int(length) <= hook.REQUEST_LIMIT:
            raise ValueError("It is no hook's request.")
        request = stream.read(int(length))
    if len(request) > LINE_LIMIT // 2:
        request = hook.shrink(request)
    payload = json.loads(request.decode(errors="replace"))
    if not isinstance(payload, dict):
        raise ValueError("It is no hook's payload.")
    for key in payload.keys() & {hook.WAITING_SINCE, hook.WAITING_UNTIL}:
        payload[key] -= time.time()
    return payload


def _replace_file(path: Path, content: bytes, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        os.chmod(temporary, mode)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def _encode_message(**message: Any) -> bytes:
    line = json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n"
    if len(line) > LINE_LIMIT:
        raise ValueError("The message is too long.")
    return line


_sending = threading.Lock()


def _send_line(line: bytes) -> None:
    with _sending:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()


def _exit_with(why: str) -> None:
    try:
        print(why, file=sys.stderr, flush=True)
    finally:
        os._exit(1)


class _Lease:
    """Ends the relay once the daemon has been silent for too long. A laptop that sleeps closes no connection."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._renewed_at = seconds, time.time()
        threading.Thread(target=self._watch, daemon=True).start()

    def renew(self) -> None:
        """Extend the lease, or exit if it has run out: the thread has by then said that the message did not arrive."""
        self._check()
        self._renewed_at = time.time()

    def _check(self) -> None:
        if abs(time.time() - self._renewed_at) > self._seconds:  # by the wall clock, so that sleep counts
            os._exit(0)

    def _watch(self) -> None:
        while True:
            time.sleep(min(self._seconds / 10, 1))
            self._check()


def serve(lease_seconds: float) -> None:
    """Serve the daemon's messages until it hangs up or falls silent."""
    os.umask(0o077)
    hook_socket, lease = _HookSocket(), _Lease(lease_seconds)
    calls = RelayCalls(hook_socket)
    for line in sys.stdin.buffer:
        lease.renew()
        message = json.loads(line)
        number = message["number"]
        if message["kind"] == "answer":
            hook_socket.answer(number, message["payload"])
            continue
        try:
            result = getattr(calls, message["name"])(**message["arguments"])
            _send_line(_encode_message(kind="done", number=number, result=result))
        except (OSError, _RelayRefusal) as error:
            place, why = getattr(error, "filename", None), getattr(error, "strerror", None) or str(error)
            _send_line(_encode_message(kind="failed", number=number, why=f"{place}: {why}" if place else why))
