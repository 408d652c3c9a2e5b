"""`cursor-bridge hook`: what Cursor runs. It tells the daemon of an event, and at a turn's end waits for a reply.

Whatever goes wrong, it prints valid JSON and exits 0: to Cursor, exit code 2 means "block this prompt".
An event that is only observed is passed on unparsed and unanswered, so a hung daemon cannot hold it up.
"""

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

LONGEST_WAIT_SECONDS = 59 * 60
OVERTIME_SECONDS = 5  # past the deadline, so that it is the daemon that ends a wait
TELL_SECONDS = 0.5
HUNG_SECONDS = 3.0
RESTART_SECONDS = 150  # the service files pause 90 s before a restart
RETRY_SECONDS = 0.5
OUTPUT_SECONDS = 0.25  # Cursor can lose the output of a process that exits straight after writing it
KEPT_CHARACTERS = 150_000  # at each end of a text in an oversized event; together over the daemon's limit on a text
BOM = b"\xef\xbb\xbf"


def main(arguments: list[str]) -> None:
    answer, is_followup = "{}", False
    try:
        given = dict(zip(arguments[::2], arguments[1::2], strict=False))
        state_dir = given.get(STATE_DIR_OPTION) or hook_socket.usual_state_dir()
        event = sys.stdin.buffer.read()
        while event.startswith(BOM):
            event = event.removeprefix(BOM)
        if sys.platform == "win32" and (not event.isascii() or b"??" in event):  # an ASCII pipe leaves only "?"
            from bridge.editor.garbling import restore

            event = restore(event)
        if b'"beforeSubmitPrompt"' in event:
            answer = '{"continue": true}'
        if followup := _report(state_dir, event):
            answer, is_followup = followup, True
    except (Exception, KeyboardInterrupt) as error:
        _write(2, f"cursor-bridge hook: the daemon was not reached: {error!r}")  # shown in Cursor's Hooks channel
    _write(1, answer)
    if is_followup:
        time.sleep(OUTPUT_SECONDS)


def _write(descriptor: int, line: str) -> None:
    try:
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(line.encode(errors="replace") + os.linesep.encode())
    except OSError:
        return  # Cursor has gone, so there is nobody to tell


def _report(state_dir: str, event: bytes) -> str | None:
    """Pass the event on, and return the output that carries a reply, if one comes."""
    if len(event) > hook_socket.REQUEST_LIMIT:
        event = _shrink(event)
    if b'"stop"' in event:
        import json

        stop = json.loads(event.decode(errors="replace"))
        if stop.get("hook_event_name") == "stop" and stop.get("status") == "completed":
            reply = _wait_for_reply(state_dir, stop)
            # ASCII only, since PowerShell garbles the rest.
            return json.dumps({"followup_message": reply}) if reply and isinstance(reply, str) else None
    hook_socket.open_request(state_dir, REQUEST, event, TELL_SECONDS).close()
    return None


def _shrink(event: bytes) -> bytes:
    """An event that the daemon would refuse, with the ends of its long texts and without its lists and objects."""
    import json

    fields = json.loads(event.decode(errors="replace"))
    kept = {name: value for name, value in fields.items() if not isinstance(value, list | dict)}
    for name, value in kept.items():
        if isinstance(value, str) and len(value) > 2 * KEPT_CHARACTERS:
            kept[name] = f"{value[:KEPT_CHARACTERS]}\n…\n{value[-KEPT_CHARACTERS:]}"
    return json.dumps(kept).encode()


def _wait_for_reply(state_dir: str, stop: dict[str, object]) -> object:
    import signal

    from bridge.editor.orphans import leave_with_cursor

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    leave_with_cursor()
    seconds = _ask_wait(state_dir)
    if seconds is None:
        raise ConnectionError("it is stopped or not answering")
    since = time.time()
    until = since + min(seconds, LONGEST_WAIT_SECONDS)
    while True:
        answer = hook_socket.ask(state_dir, REQUEST, stop, until + OVERTIME_SECONDS - time.time())
        if answer is not None and not answer.get(COME_BACK):
            return answer.get("followup_message")
        if not _await_restart(state_dir, min(until, time.time() + RESTART_SECONDS)):
            return None
        stop = {**stop, WAITING_SINCE: since, WAITING_UNTIL: until}


def _ask_wait(state_dir: str) -> float | None:
    """How long a wait may last. None if the daemon is down, hung or stopping."""
    answer = hook_socket.ask(state_dir, REQUEST, {ASKS_WAIT: True}, HUNG_SECONDS) or {}
    seconds = answer.get(WAIT_SECONDS)
    return seconds if isinstance(seconds, int | float) else None


def _await_restart(state_dir: str, deadline: float) -> bool:
    while time.time() < deadline:
        time.sleep(RETRY_SECONDS)
        if _ask_wait(state_dir) is not None:
            return True
    return False
