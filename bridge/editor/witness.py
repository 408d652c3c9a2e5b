"""The tool hooks of a plain `install`: they keep the call log, against which Approve and Reject are checked.

To Cursor, `preToolUse` is a permission hook, whose only way to give no verdict is to fail with a code other than 2.
So for that event this prints nothing and exits with 1, whatever happens: it can neither deny a call nor allow one.
It never calls the daemon. It keeps to Python 3.8, like `hook.py`.
"""

from __future__ import annotations

import sys
import time

from bridge.editor import call_log, hook

NO_OPINION = 1


def main(arguments: list[str]) -> int:
    started_at = time.monotonic()
    try:
        event = hook.parse_object(hook.read_event())
        log = call_log.record(hook.find_state_dir(arguments), event)
        if event["hook_event_name"] in call_log.END_EVENTS:
            hook.write_line(1, "{}")
            return 0
        log.wait_for_press(started_at)
    except (Exception, KeyboardInterrupt):
        return NO_OPINION
    return NO_OPINION


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
