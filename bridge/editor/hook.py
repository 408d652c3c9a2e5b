"""`cursor-bridge hook`: what Cursor runs. It tells the daemon of an event, and at a turn's end waits for a reply.

Whatever goes wrong, it prints valid JSON and exits 0: to Cursor, exit code 2 means "block this prompt".
It blocks a prompt only when the daemon answers so, for a reply that has just been pasted into the wrong chat.
An event that is only observed is passed on unparsed and unanswered, so a hung daemon cannot hold it up.
It also runs on remote hosts, and so keeps to Python 3.8.
"""

from __future__ import annotations

import os
import sys
import time

from bridge.editor import hook_socket

REQUEST = "hook"
STATE_DIR_OPTION = "--state-dir"
# Keys of ours, beside Cursor's, in what the hook and the daemon say to each other. A hook outlives an upgrade.
ASKS_WAIT = "bridge_asks_wait"  # a request with no event, answered with WAIT_SECONDS
WAIT_SECONDS = "bridge_wait_seconds"
WAITING_SINCE = "bridge_waiting_since"  # marks a hook that has lost one daemon and found the next
WAITING_UNTIL = "bridge_waiting_until"
COME_BACK = "bridge_come_back"  # the daemon is stopping, perhaps to restart
BLOCK_PROMPT = "bridge_block_prompt"  # with the sentence that Cursor is to show
TIMEOUT = "bridge_timeout"  # of the hook's entry in `hooks.json`
IS_RELAYED = "bridge_is_relayed"  # from a remote host, so a lost connection says nothing about Cursor

LONGEST_WAIT_SECONDS = 24 * 3600
CURSORS_TIMEOUT = 60  # for an entry that names none
USUAL_TIMEOUT = 3600  # where the entry cannot be found; no release has installed a shorter one
OVERTIME_SECONDS = 5  # past the deadline, so that it is the daemon that ends a wait
TELL_SECONDS = 0.5
HUNG_SECONDS = 3.0
RESTART_SECONDS = 150  # the service files pause 90 s before a restart
RETRY_SECONDS, LATE_RETRY_SECONDS = 0.5, 5.0  # within that time, and after it
OUTPUT_SECONDS = 0.25  # Cursor can lose the output of a process that exits straight after writing it
KEPT_CHARACTERS = 150_000  # at each end of a text in an oversized event; together over the daemon's limit on a text
SUBAGENT_PREFIX, SDK_PREFIX = "task-", "agent-"  # of a chat's id
BOM = b"\xef\xbb\xbf"


def main(arguments: list[str], is_relayed: bool = False) -> None:
    answer, has_news = "{}", False
    try:
        event = read_event()
        if b'"beforeSubmitPrompt"' in event:
            answer = '{"continue": true}'
        if output := _report(find_state_dir(arguments), event, is_relayed):
            answer, has_news = output, True
    except (Exception, KeyboardInterrupt) as error:
        write_line(2, f"cursor-bridge hook: the daemon was not reached: {error!r}")  # shown in Cursor's Hooks channel
    write_line(1, answer)
    if has_news:
        time.sleep(OUTPUT_SECONDS)


def find_state_dir(arguments: list[str]) -> str:
    given = arguments[arguments.index(STATE_DIR_OPTION) + 1 :] if STATE_DIR_OPTION in arguments else []
    return given[0] if given else hook_socket.usual_state_dir()


def find_chat_id(event: dict[str, object]) -> str | None:
    """Return the id of an event's chat, or None for a subagent and for a run of Cursor's SDK, which is never saved."""
    chat_id = event.get("conversation_id")
    if not chat_id or not isinstance(chat_id, str):
        return None
    if chat_id.startswith((SUBAGENT_PREFIX, SDK_PREFIX)) or event.get("parent_conversation_id"):
        return None
    return chat_id


def read_event() -> bytes:
    event = sys.stdin.buffer.read()
    while event.startswith(BOM):
        event = event[len(BOM) :]
    if sys.platform == "win32" and (not event.isascii() or b"??" in event):  # an ASCII pipe leaves only "?"
        from bridge.editor.garbling import restore

        return restore(event)
    return event


class _JsonRules:
    """What the C scanner reads of a `json.JSONDecoder`."""

    strict, object_hook, object_pairs_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float


def parse_object(text: bytes) -> dict[str, object]:
    """Parse an object as `json.loads` does. Importing `json` would double the cost of a hook that every call runs."""
    from _json import make_scanner

    scan = make_scanner(_JsonRules())  # type: ignore[arg-type]
    return dict(scan(text.decode(errors="replace").lstrip(), 0)[0])


def write_line(descriptor: int, line: str) -> None:
    try:
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(line.encode(errors="replace") + os.linesep.encode())
    except OSError:
        return  # Cursor has gone, so there is nobody to tell


def _report(state_dir: str, event: bytes, is_relayed: bool = False) -> str | None:
    """Pass the event on, and return the output that carries a reply, a note or a block, if one comes."""
    if len(event) > hook_socket.REQUEST_LIMIT:
        event = shrink(event)
    if b'"postToolUse"' in event:
        from bridge.editor import call_log

        call_log.record(state_dir, parse_object(event))
    if b'"stop"' in event:
        import json

        stop = json.loads(event.decode(errors="replace"))
        if stop.get("hook_event_name") == "stop":
            if find_chat_id(stop) is None:
                return None  # a script that uses the SDK waits for its hooks
            reply = _wait_for_reply(state_dir, {**stop, TIMEOUT: _read_timeout()}, is_relayed)
            # ASCII only, since PowerShell garbles the rest.
            return json.dumps({"followup_message": reply}) if reply and isinstance(reply, str) else None
    connection = hook_socket.open_request(state_dir, REQUEST, event, TELL_SECONDS)
    try:
        is_prompt = b'"beforeSubmitPrompt"' in event
        takes_note = is_prompt or b'"postToolUse"' in event
        answer = hook_socket.read_line(connection, time.time() + TELL_SECONDS) if takes_note else b""
    finally:
        connection.close()
    if b'"additional_context"' not in answer and BLOCK_PROMPT.encode() not in answer:
        return None
    import json

    fields = json.loads(answer)
    if is_prompt and isinstance(fields.get(BLOCK_PROMPT), str):
        return json.dumps({"continue": False, "user_message": fields[BLOCK_PROMPT]})
    note = {"additional_context": str(fields["additional_context"])}
    return json.dumps({"continue": True, **note} if is_prompt else note)


def _read_timeout() -> float:
    """When Cursor will end this hook. The entry may be from an older release, or the user may have changed it."""
    import json

    try:
        with open(os.path.expanduser("~/.cursor/hooks.json"), "rb") as file:
            entries = json.load(file)["hooks"]["stop"]
        commands = ((str(entry.get("command")), entry) for entry in entries)
        ours = [entry for command, entry in commands if STATE_DIR_OPTION in command or command.endswith("bridge hook")]
        return min(float(entry.get("timeout", CURSORS_TIMEOUT)) for entry in ours)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return USUAL_TIMEOUT


def shrink(event: bytes) -> bytes:
    """An event that the daemon would refuse, with the ends of its long texts and without its lists and objects."""
    import json

    fields = json.loads(event.decode(errors="replace"))
    kept = {name: value for name, value in fields.items() if not isinstance(value, (list, dict))}
    for name, value in kept.items():
        if isinstance(value, str) and len(value) > 2 * KEPT_CHARACTERS:
            kept[name] = f"{value[:KEPT_CHARACTERS]}\n…\n{value[-KEPT_CHARACTERS:]}"
    return json.dumps(kept).encode()


def _wait_for_reply(state_dir: str, stop: dict[str, object], is_relayed: bool) -> object:
    import signal

    from bridge.editor.orphans import leave_with_cursor

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform == "linux" or not is_relayed:  # elsewhere it takes psutil, which a host need not have
        leave_with_cursor()
    since, seconds = time.time(), _ask_wait(state_dir)
    if seconds is None and is_relayed and _await_restart(state_dir, since + RESTART_SECONDS):
        # The line was down as the turn ended. That is old news by now, so the hook comes as one that returns.
        seconds = _ask_wait(state_dir)
        stop = {**stop, WAITING_SINCE: since, WAITING_UNTIL: since + LONGEST_WAIT_SECONDS}
    if seconds is None:
        raise ConnectionError("it is stopped or not answering")
    until = since + min(seconds, LONGEST_WAIT_SECONDS)
    while True:
        answer = hook_socket.ask(state_dir, REQUEST, stop, until + OVERTIME_SECONDS - time.time())
        if answer is not None and not answer.get(COME_BACK):
            return answer.get("followup_message")
        if not _await_restart(state_dir, until):
            return None
        stop = {**stop, WAITING_SINCE: since, WAITING_UNTIL: until}


def _ask_wait(state_dir: str) -> float | None:
    """How long a wait may last. None if the daemon is down, hung or stopping."""
    answer = hook_socket.ask(state_dir, REQUEST, {ASKS_WAIT: True}, HUNG_SECONDS) or {}
    seconds = answer.get(WAIT_SECONDS)
    return seconds if isinstance(seconds, (int, float)) else None


def _await_restart(state_dir: str, deadline: float) -> bool:
    lost_at = time.time()
    while time.time() < deadline:
        time.sleep(RETRY_SECONDS if time.time() - lost_at < RESTART_SECONDS else LATE_RETRY_SECONDS)
        if _ask_wait(state_dir) is not None:
            return True
    return False
