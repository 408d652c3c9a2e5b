"""The `preToolUse` hook of `install --steering`: it denies the tool calls of a turn that was asked to stop.

Cursor blocks the call if this exits with 2, or with 0 and anything but a valid verdict, and it goes ahead after any
other failure. So the only way to say "no opinion" is to fail: this never prints `allow`, and never exits 0 but to deny.
It also logs each call, as `witness.py` does without steering.
It is a module of its own so that a bridge too old to have it fails too. It keeps to Python 3.8, like `hook.py`.
"""

from __future__ import annotations

import os
import sys
import time

from bridge.editor import call_log, hook, hook_socket
from bridge.editor.witness import NO_OPINION

ASK_SECONDS = 2.0


def main(arguments: list[str]) -> int:
    started_at = time.monotonic()
    try:
        state_dir = hook.find_state_dir(arguments)
        call = hook.parse_object(hook.read_event())
        try:
            call_log.record(state_dir, call).wait_for_press(started_at)
            may_be_stopped = _is_listed(state_dir, call)
        except OSError:  # on a full disk the daemon cannot write its list either
            may_be_stopped = True
        reason = _find_objection(state_dir, call) if may_be_stopped else ""
        if not reason:
            return NO_OPINION
    except (Exception, KeyboardInterrupt):
        return NO_OPINION
    import json

    # The model is given `user_message` in some versions, and `agent_message` in others.
    hook.write_line(1, json.dumps({"permission": "deny", "user_message": reason, "agent_message": reason}))
    time.sleep(hook.OUTPUT_SECONDS)
    return 0


def _is_listed(state_dir: str, call: dict[str, object]) -> bool:
    """Whether the daemon's list may hold the call's chat, so that a hung daemon slows no other."""
    try:
        with open(os.path.join(state_dir, hook_socket.STEERING_FILE), "rb") as file:
            listed = file.read()
    except FileNotFoundError:
        return False
    return not listed or call.get("conversation_id") in hook.parse_object(listed)  # an empty one had no room


def _find_objection(state_dir: str, call: dict[str, object]) -> str:
    """Return why the call is to be denied, or ""."""
    if call["hook_event_name"] != "preToolUse":
        return ""
    request = {name: call.get(name) for name in ("hook_event_name", "conversation_id", "generation_id")}
    answer = hook_socket.ask(state_dir, hook.REQUEST, request, ASK_SECONDS) or {}
    return str(answer["user_message"]) if answer.get("permission") == "deny" else ""


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
