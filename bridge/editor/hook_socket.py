"""The calling end of the daemon's control socket.

It lives beside the hook, which Cursor waits for, and so imports only what Python has loaded anyway:
`socket`, `json`, `pathlib` and `typing` would each cost more than all the rest of the hook.

A request is the line `<name> <length>` and then that many bytes of JSON. The answer is one line of JSON. The caller
keeps its end open meanwhile, since closing it cancels the request.

Where a Unix socket cannot be had, the daemon listens on loopback, and an owner-only file holds the port and two
passwords. The caller says the first and the daemon the second, so a stranger on a stale port is told nothing.
"""

from __future__ import annotations

import _socket
import os
import sys
import time

SOCKET_FILE = "control.sock"
PORT_FILE = "control.port"
STEERING_FILE = "steering.json"  # there only while a turn is asked to stop; an object with a key for each such chat
REQUEST_LIMIT = 16 * 1024 * 1024
ANSWER_LIMIT = 64 * 1024 * 1024


def usual_state_dir() -> str:
    """`paths.state_dir()`, without loading platformdirs."""
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/AppData/Local")
    else:
        usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
        base = os.environ.get("XDG_STATE_HOME", "").strip() or os.path.expanduser(usual)
    return os.path.join(base, "cursor-bridge")


def open_request(state_dir: str, name: str, payload: bytes, timeout: float) -> _socket.socket:
    """Send a request, and return the connection for the caller to close. Raises OSError if no daemon takes it."""
    try:
        with open(os.path.join(state_dir, PORT_FILE), "rb") as file:
            note = file.read().split()
    except FileNotFoundError:
        note = []
    is_loopback = len(note) == 3 and note[0].isdigit() and int(note[0]) < 65536
    if not is_loopback and not hasattr(_socket, "AF_UNIX"):
        raise ConnectionRefusedError("the daemon is not running")
    connection = _socket.socket(_socket.AF_INET if is_loopback else _socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        if is_loopback:
            connection.connect(("127.0.0.1", int(note[0])))
            connection.sendall(note[1] + b"\n")
            if read_line(connection, time.time() + timeout) != note[2]:
                raise ConnectionRefusedError("another program has the daemon's old port")
        else:
            connection.connect(os.path.join(state_dir, SOCKET_FILE))
        connection.settimeout(timeout)
        connection.sendall(b"%b %d\n%b" % (name.encode(), len(payload), payload))
    except BaseException:
        connection.close()
        raise
    return connection


def read_line(connection: _socket.socket, deadline: float) -> bytes:
    """Raises OSError unless a whole line comes by `deadline`, which is by the wall clock so that sleep counts."""
    line = bytearray()
    while not line.endswith(b"\n"):
        remaining = deadline - time.time()
        if remaining <= 0:
            raise TimeoutError("the daemon did not answer")
        connection.settimeout(min(remaining, 5))
        try:
            part = connection.recv(65536)
        except _socket.timeout:
            continue
        line += part
        if not part or len(line) > ANSWER_LIMIT:
            raise ConnectionResetError("the daemon went away")
    return bytes(line[:-1])


def ask(state_dir: str, name: str, payload: dict[str, object], timeout: float) -> dict[str, object] | None:
    """The daemon's answer, or None if there is none in time."""
    import json

    deadline = time.time() + timeout
    request = json.dumps(payload).encode()
    try:
        connection = open_request(state_dir, name, request, min(timeout, 5))
        try:
            answer = json.loads(read_line(connection, deadline))
        finally:
            connection.close()
    except (OSError, ValueError):
        return None
    return answer if isinstance(answer, dict) else None
