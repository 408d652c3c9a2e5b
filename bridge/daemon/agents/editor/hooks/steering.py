"""Tracks the turns that were asked to stop, in a file that the `steer` hook reads and that outlasts a restart."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from bridge.base import paths
from bridge.daemon.agents.editor.hooks import hook

REQUEST_KEPT_SECONDS = 24 * 3600  # for a turn whose end is never heard of
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

STOP = "The user has pressed Stop. Make no more tool calls, and end your turn now with one short line and no question."
MAKE_WAY = (
    "The user has a new message for you, which arrives when your turn ends. "
    "Make no more tool calls, and end your turn now with one short line and no question."
)


class _StopRequest(msgspec.Struct, frozen=True):
    generation: str  # Cursor's id of the turn; empty until its next call gives that away
    is_stop: bool  # and not just to make way for a reply
    at: float
    has_denied: bool = False


class Steering:
    """The open requests for a turn to stop, at most one for each chat."""

    def __init__(self, state_dir: Path, clock: Callable[[], float]) -> None:
        self._file, self._clock = state_dir / hook.STEERING_FILE, clock
        self.on_change: list[Callable[[], None]] = []
        try:
            stored = msgspec.json.decode(self._file.read_bytes(), type=dict[str, _StopRequest])
        except (OSError, msgspec.DecodeError):
            stored = {}
        # With no id, a request could be taken for a turn that began while the bridge was off.
        self._requests = {chat_id: request for chat_id, request in stored.items() if request.generation}

    def list_chats(self) -> list[str]:
        """Return the ids of the chats whose turn is asked to stop."""
        return list(self._requests)

    def ask(self, chat_id: str, generation: str, is_stop: bool) -> None:
        """Ask a turn to end. Raises OSError if the hook's file cannot be written, though not for a full disk."""
        before = self._requests.get(chat_id)
        if before is None or (is_stop and not before.is_stop):
            request = replace(before, is_stop=True) if before else _StopRequest(generation, is_stop, self._clock())
            self._save(self._requests | {chat_id: request})

    def withdraw(self, chat_id: str) -> None:
        """Take back a request to make way for a reply, which has gone. A Stop stands."""
        if (request := self._requests.get(chat_id)) and not request.is_stop:
            self.end_turn(chat_id)

    def end_turn(self, chat_id: str) -> bool:
        """Forget the chat's request. Return whether a Stop cut the turn short, by denying one of its calls."""
        request = self._requests.pop(chat_id, None)
        if request:
            with suppress(OSError):  # a stale list only makes the hook ask
                self._save(self._requests)
        return request is not None and request.is_stop and request.has_denied

    def judge(self, chat_id: str, generation: str) -> dict[str, str]:
        """Return the answer to a `preToolUse` hook: a denial if its turn is asked to stop, and otherwise nothing."""
        request = self._requests.get(chat_id)
        if request is None or not generation or request.generation not in ("", generation):
            return {}
        if not request.has_denied:
            self._requests[chat_id] = replace(request, generation=generation, has_denied=True)
            with suppress(OSError):
                self._save(self._requests)
        return {"permission": "deny", "user_message": STOP if request.is_stop else MAKE_WAY}

    def _save(self, requests: dict[str, _StopRequest]) -> None:
        requests = {
            chat_id: request
            for chat_id, request in requests.items()
            if self._clock() - request.at < REQUEST_KEPT_SECONDS
        }
        if requests:
            paths.private_dir(self._file.parent)
            self._write(msgspec.json.encode(requests))
        else:
            self._file.unlink(missing_ok=True)
        self._requests = requests
        for listener in self.on_change:
            listener()

    def _write(self, data: bytes) -> None:
        """Write the list. On a full disk it is left empty, which makes the hook ask about every chat."""
        try:
            with paths.atomic_file(self._file) as file:
                file.write(data)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            with suppress(OSError):  # the hook then cannot write its own log either, and asks for that reason
                os.close(os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
