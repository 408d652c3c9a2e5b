"""The turns that have been asked to stop. They are kept in a file, which `steer.py` looks for and a restart finds."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from bridge import paths
from bridge.editor import hook_socket

KEPT_SECONDS = 24 * 3600  # for a turn whose end is never heard of
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

STOP = "The user has pressed Stop. Make no more tool calls, and end your turn now with one short line and no question."
MAKE_WAY = (
    "The user has a new message for you, which arrives when your turn ends. "
    "Make no more tool calls, and end your turn now with one short line and no question."
)


class _Plea(msgspec.Struct, frozen=True):
    generation: str  # Cursor's id of the turn; empty until its next call gives that away
    is_stop: bool  # and not just to make way for a reply
    at: float
    has_denied: bool = False


class Steering:
    def __init__(self, state_dir: Path, clock: Callable[[], float]) -> None:
        self._file, self._clock = state_dir / hook_socket.STEERING_FILE, clock
        self.on_change: list[Callable[[], None]] = []
        try:
            stored = msgspec.json.decode(self._file.read_bytes(), type=dict[str, _Plea])
        except (OSError, msgspec.DecodeError):
            stored = {}
        # With no id, a plea could be taken for a turn that began while the bridge was off.
        self._pleas = {chat_id: plea for chat_id, plea in stored.items() if plea.generation}

    def list_chats(self) -> list[str]:
        return list(self._pleas)

    def ask(self, chat_id: str, generation: str, is_stop: bool) -> None:
        """Ask a turn to end. Raises OSError if the hook cannot be told, which a full disk does not prevent."""
        before = self._pleas.get(chat_id)
        if before is None or (is_stop and not before.is_stop):
            plea = replace(before, is_stop=True) if before else _Plea(generation, is_stop, self._clock())
            self._save(self._pleas | {chat_id: plea})

    def withdraw(self, chat_id: str) -> None:
        """The reply that the turn was to make way for is gone. A Stop stands."""
        if (plea := self._pleas.get(chat_id)) and not plea.is_stop:
            self.end_turn(chat_id)

    def end_turn(self, chat_id: str) -> bool:
        """Forget the chat's request. Return whether a Stop cut the turn short, by denying one of its calls."""
        plea = self._pleas.pop(chat_id, None)
        if plea:
            with suppress(OSError):  # a stale list only makes the hook ask
                self._save(self._pleas)
        return plea is not None and plea.is_stop and plea.has_denied

    def judge(self, chat_id: str, generation: str) -> dict[str, str]:
        """The answer to a `preToolUse` hook."""
        plea = self._pleas.get(chat_id)
        if plea is None or not generation or plea.generation not in ("", generation):
            return {}
        if not plea.has_denied:
            self._pleas[chat_id] = replace(plea, generation=generation, has_denied=True)
            with suppress(OSError):
                self._save(self._pleas)
        return {"permission": "deny", "user_message": STOP if plea.is_stop else MAKE_WAY}

    def _save(self, pleas: dict[str, _Plea]) -> None:
        pleas = {chat_id: plea for chat_id, plea in pleas.items() if self._clock() - plea.at < KEPT_SECONDS}
        if pleas:
            paths.private_dir(self._file.parent)
            self._write(msgspec.json.encode(pleas))
        else:
            self._file.unlink(missing_ok=True)
        self._pleas = pleas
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
