"""`doctor` and `setup` on the agent that headless chats and Continue need."""

import subprocess
from collections.abc import Iterator

from bridge.admin.checkup.exam import Exam
from bridge.admin.checkup.report import Check
from bridge.errors import BridgeError
from bridge.headless.program import ACP_ARGUMENTS, find_command, make_environment

STATUS_SECONDS = 20
WORKS = "/new and Continue can start agents with the editor closed."
WITHOUT = "A chat that is out of reach can go on only in an open editor window."


def check_agent(exam: Exam) -> Iterator[Check]:
    if not (settings := exam.settings):
        return
    try:
        command = find_command(settings.headless.command)
    except BridgeError as error:
        yield Check("headless", "fail" if settings.headless.command else "warn", WITHOUT, str(error))
        return
    if settings.headless.command:  # ACP has no way to ask about a sign-in, short of beginning a session
        yield Check("headless", "ok", f"{command[0]} was found, and has not been started. {WORKS}")
    elif doubt := _doubt_sign_in(command[: -len(ACP_ARGUMENTS)], make_environment(settings)):
        yield Check("headless", "warn", f"{doubt} {WITHOUT}", "Run `agent login`.")
    else:
        yield Check("headless", "ok", f"Cursor's CLI is signed in. {WORKS}")


def _doubt_sign_in(cli: list[str], environment: dict[str, str]) -> str | None:
    try:
        done = subprocess.run(
            [*cli, "status"], stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=STATUS_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"Cursor's CLI did not say whether it is signed in ({error})."
    said = (done.stdout + done.stderr).lower()
    is_signed_in = not done.returncode and b"logged in" in said and b"not logged in" not in said
    return None if is_signed_in else "Cursor's CLI is not signed in."
