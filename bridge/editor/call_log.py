"""The tool calls of each chat's current turn, as Cursor's hooks report them.

Cursor runs `preToolUse` before it asks the user about a call, so this log is never behind Cursor's prompt, as its
database is. The hooks write it themselves, so it stays complete while the daemon is down. It holds only hashes:

    calls/<chat>.<turn>/<call id>.<key>.open    renamed to ....ended when the call is over
    calls/<chat>.hold                           there while the daemon approves or rejects

This also runs on remote hosts, and so keeps to Python 3.8.
"""

from __future__ import annotations

import os
import time
from _blake2 import blake2s  # `hashlib` would load OpenSSL before every tool call
from collections import namedtuple

FOLDER = "calls"
START_EVENT = "preToolUse"
END_EVENTS = ("postToolUse", "postToolUseFailure")
SHELL_TOOL = "Shell"
HOLD_SECONDS = 4.0  # longer than the companion may take to act, and shorter than the hook's timeout
HOLD_POLL_SECONDS = 0.02
DISK_LAG_SECONDS = 45  # after which Cursor's database shows a call
KEEP_SECONDS = 30 * 24 * 3600

# `age` is the seconds since the call began. Not a `typing.NamedTuple`, since Cursor would wait for that import.
LoggedCall = namedtuple("LoggedCall", ["key", "is_open", "age"])


def make_key(call_id: str, command: str | None) -> str:
    """Identify a call in both the hooks and the database: a shell call by its command, any other by its id."""
    return _hash(f"id {call_id}" if command is None else f"shell {command.strip()}")


def _hash(text: str) -> str:
    return blake2s(text.encode(errors="replace"), digest_size=12).hexdigest()


class CallLog:
    """One chat's part of the log."""

    def __init__(self, state_dir: str, chat_id: str) -> None:
        self._state_dir = state_dir
        self._folder = os.path.join(state_dir, FOLDER)
        self._chat = _hash(chat_id)
        self._hold_file = os.path.join(self._folder, f"{self._chat}.hold")

    # The hooks' side

    def record_start(self, generation: str, call_id: str, command: str | None) -> None:
        """Log a call as open. If that fails, drop the chat's log, which would pass an older call off as the newest."""
        turn = os.path.join(self._folder, f"{self._chat}.{_hash(generation)}")
        call_id = call_id or os.urandom(8).hex()
        try:
            _make_folder(self._folder)
            is_new_turn = _make_folder(turn)
            _touch(os.path.join(turn, f"{_hash(call_id)}.{make_key(call_id, command)}.open"))
        except OSError:
            _remove_folders(self._list_turns())
            raise
        if is_new_turn and generation:
            earlier_turns = [each for each in self._list_turns() if each != turn]
            expired = [each for each in _list_paths(self._folder) if _find_age(each) > KEEP_SECONDS]
            _remove_folders(earlier_turns + expired)

    def record_end(self, call_id: str) -> None:
        """Log a call as ended. Some models reuse an id, so each ending gets a name of its own."""
        for turn in self._list_turns():
            for path in _list_paths(turn, prefix=_hash(call_id)):
                if path.endswith(".open"):
                    os.replace(path, f"{path}.{os.urandom(4).hex()}.ended")

    def wait_for_press(self, started_at: float) -> None:
        """Keep a logged call from reaching Cursor's prompt while a press meant for an earlier one is on its way.

        The hook logs and then looks for a hold, and the daemon holds and then reads the log, so one sees the other.
        """
        while _find_age(self._hold_file) < HOLD_SECONDS and time.monotonic() - started_at < HOLD_SECONDS:
            time.sleep(HOLD_POLL_SECONDS)

    # The daemon's side

    def list_calls(self) -> list[LoggedCall]:
        """Return the turn's calls, and any recent open call that names no chat."""
        unnamed = CallLog(self._state_dir, "")._read()
        return self._read() + [call for call in unnamed if call.is_open and call.age < DISK_LAG_SECONDS]

    def has_unsaved_call(self) -> bool:
        """Whether a call is open that Cursor's database may not show yet."""
        return any(call.is_open and call.age < DISK_LAG_SECONDS for call in self.list_calls())

    def hold(self) -> None:
        """Delay the chat's next calls until `release`, or for HOLD_SECONDS at most."""
        _make_folder(self._folder)
        _touch(self._hold_file)

    def release(self) -> None:
        if os.path.exists(self._hold_file):
            os.unlink(self._hold_file)

    def _read(self) -> list[LoggedCall]:
        calls = []
        for turn in self._list_turns():
            for path in _list_paths(turn):
                if path.endswith((".open", ".ended")):
                    key = os.path.basename(path).split(".")[1]
                    calls.append(LoggedCall(key, path.endswith(".open"), _find_age(path)))
        return calls

    def _list_turns(self) -> list[str]:
        return [path for path in _list_paths(self._folder, prefix=self._chat) if path != self._hold_file]


def record(state_dir: str, event: dict[str, object]) -> CallLog:
    """Log the start or end of a call that a hook's event reports, and return the chat's log."""
    log = CallLog(state_dir, str(event.get("conversation_id") or ""))
    call_id = str(event.get("tool_use_id") or "")
    if event["hook_event_name"] == START_EVENT:
        log.record_start(str(event.get("generation_id") or ""), call_id, _find_command(event))
    elif event["hook_event_name"] in END_EVENTS:
        log.record_end(call_id)
    return log


def _find_command(event: dict[str, object]) -> str | None:
    arguments = event.get("tool_input")
    if event.get("tool_name") == SHELL_TOOL and isinstance(arguments, dict):
        return str(arguments.get("command"))
    return None


def _make_folder(path: str) -> bool:
    """Create an owner-only folder, and return whether it is new."""
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        return False
    return True


def _touch(path: str) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    os.utime(path)


def _list_paths(folder: str, prefix: str = "") -> list[str]:
    try:
        return [os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(prefix)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _find_age(path: str) -> float:
    """Return the seconds since a file was written. One that is gone counts as expired."""
    try:
        return time.time() - os.path.getmtime(path)
    except OSError:
        return KEEP_SECONDS + 1


def _remove_folders(folders: list[str]) -> None:
    import shutil  # slow to load, and needed only once a turn

    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
