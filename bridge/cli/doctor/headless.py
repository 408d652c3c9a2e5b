"""Checks the agent that headless chats and Continue need."""

import subprocess
from collections.abc import Iterator

from bridge.cli.doctor.exam import CheckContext
from bridge.cli.doctor.report import Check
from bridge.daemon.agents.acp.program import ACP_ARGUMENTS, find_command, make_environment
from bridge.errors import BridgeError

SIGN_IN_TIMEOUT_SECONDS = 20
WITH_AGENT = "/new and Continue can start agents with the editor closed."
WITHOUT_AGENT = "A chat that is out of reach can go on only in an open editor window."


def check_agent(context: CheckContext) -> Iterator[Check]:
    """Check that the agent's program exists and, if it is Cursor's CLI, that it is signed in."""
    if not (settings := context.settings):
        return
    try:
        command = find_command(settings.headless.command)
    except BridgeError as error:
        yield Check("headless", "fail" if settings.headless.command else "warn", WITHOUT_AGENT, str(error))
        return
    if settings.headless.command:  # ACP has no way to ask about a sign-in, short of beginning a session
        yield Check("headless", "ok", f"{command[0]} was found, and has not been started. {WITH_AGENT}")
    elif problem := _find_sign_in_problem(command[: -len(ACP_ARGUMENTS)], make_environment(settings)):
        yield Check("headless", "warn", f"{problem} {WITHOUT_AGENT}", "Run `agent login`.")
    else:
        yield Check("headless", "ok", f"Cursor's CLI is signed in. {WITH_AGENT}")


def _find_sign_in_problem(cli: list[str], environment: dict[str, str]) -> str | None:
    """Run the CLI's `status`, and return why it does not seem signed in, or None if it is."""
    try:
        done = subprocess.run(
            [*cli, "status"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment,
            timeout=SIGN_IN_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"Cursor's CLI did not say whether it is signed in ({error})."
    output = (done.stdout + done.stderr).lower()
    is_signed_in = not done.returncode and b"logged in" in output and b"not logged in" not in output
    return None if is_signed_in else "Cursor's CLI is not signed in."
