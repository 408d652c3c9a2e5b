"""`doctor` on the running daemon. Routes are asked of it, because its environment differs from a terminal's."""

import time
from collections.abc import Callable, Iterator

from bridge.admin.checkup.report import Check
from bridge.admin.service import service_file
from bridge.daemon.control import ask_status
from bridge.editor.hooks import hooks_installed
from bridge.errors import BridgeError
from bridge.settings import Settings
from bridge.status.report import ReplyReport, Report
from bridge.sync.wording import counted, duration

LIVE_SECONDS = 600
LOOK_EVERY_SECONDS = 0.5
STUCK_SECONDS = 60  # beyond its interval, with no poll

NEEDS_A_THREAD = "There is no thread yet. Send a prompt to an agent in Cursor, and wait for its thread."
PLEASE_REPLY = (
    "\nIn Discord, write a harmless reply in one of the bridge's threads, such as: Say OK and do nothing else.\n"
    "The agent will really get it. Waiting for that (Ctrl+C stops)…"
)
HOW_IT_ENDED = {
    "unconfirmed": "was handed over, but never showed up in its chat",
    "skipped": "was handed over, but never showed up in its chat",
    "failed": "was not delivered",
    "withdrawn": "was withdrawn before it was sent",
}


def check_daemon(settings: Settings | None) -> Iterator[Check]:
    try:
        report = _ask()
    except BridgeError as error:
        yield Check.failure("daemon", error)
        if (not settings or "hook" in settings.delivery.routes) and not hooks_installed():
            yield Check("route hook", "warn", "The hooks are not installed.", "Run `cursor-bridge install`.")
        return
    yield _check_running(report, settings)
    if report.problems:
        detail = f"The bridge reports {counted(len(report.problems), 'problem')}."
        yield Check("problems", "fail", detail, items=tuple(report.problems))
    for route in report.routes:
        yield Check(f"route {route.name}", "ok" if route.usable else "warn", route.reason or "Usable.")
    if not report.routes:
        yield Check("replies", "warn", "No route is switched on, so replies are not delivered.", "Set delivery.routes.")
    elif not any(route.usable for route in report.routes):
        yield Check("replies", "fail", "No route is usable, so replies stay queued.", "Mend one of the routes above.")
    if report.queue.unconfirmed:
        detail = f"Unconfirmed replies hold up later ones: {report.queue.unconfirmed}."
        yield Check("queue", "warn", detail, "Press Retry or Skip under each ❓.")
    if report.out_of_reach:
        yield Check(
            "reach",
            "warn",
            "Some chats will be out of reach once the screen locks.",
            "With the hooks installed, a chat is in reach for a while after each turn. Prompt it before you leave.",
            tuple(chat.name for chat in report.out_of_reach),
        )


def _check_running(report: Report, settings: Settings | None) -> Check:
    overdue = STUCK_SECONDS + (settings.sync.poll_interval if settings else 0)
    if report.last_poll_at and (age := time.time() - report.last_poll_at.timestamp()) > overdue:
        return Check("daemon", "fail", f"It last looked at Cursor {duration(age)} ago.", "Restart the bridge.")
    if not report.connected:
        return Check("daemon", "fail", "Running, but not connected to Discord.", "Check the network; it keeps trying.")
    if report.cursor.health != "ok":
        return Check("daemon", "fail", f"Running, but it cannot read Cursor. {report.cursor.detail}")
    return Check("daemon", "ok", f"Running and connected, with {counted(report.threads, 'thread')}.")


def round_trip(say: Callable[[str], None]) -> Check:
    """Follow the user's next reply from Discord to its receipt."""
    reply = None
    try:
        for reply in _follow(say):
            say(f"Your reply is {reply.state}. {reply.reason}".strip())
            if reply.state == "delivered":
                seconds = ((reply.settled_at or reply.written_at) - reply.written_at).total_seconds()
                return Check("round trip", "ok", f"Delivered by the {reply.route} route in {max(seconds, 0):.1f} s.")
            if reply.state in HOW_IT_ENDED:
                break
    except BridgeError as error:
        return Check.failure("round trip", error)
    except KeyboardInterrupt:
        pass  # someone who gives up needs the report most
    if reply is None:
        fix = "Write inside a thread, not in the channel, from an account in allowed_user_ids."
        return Check("round trip", "fail", "No reply reached the bridge.", fix)
    ending = HOW_IT_ENDED.get(reply.state, f"is still {reply.state}")
    route = f" (route: {reply.route})" if reply.route else ""
    fix = "" if reply.reason else "See the note under it in the thread."
    return Check("round trip", "fail", f"The reply {ending}{route}. {reply.reason}".strip(), fix)


def _follow(say: Callable[[str], None]) -> Iterator[ReplyReport]:
    """Each change of the newest reply, leaving out the one that was there before."""
    report = _ask()
    seen = earlier = report.last_reply
    say(PLEASE_REPLY if report.threads else f"\n{NEEDS_A_THREAD}{PLEASE_REPLY}")
    deadline = time.monotonic() + LIVE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(LOOK_EVERY_SECONDS)
        reply = _ask().last_reply
        if reply and reply != seen and not (earlier and reply.id == earlier.id):
            yield (seen := reply)


def _ask() -> Report:
    report = ask_status()
    if report is None:
        start = "`cursor-bridge run`, or in the background with `cursor-bridge service install`"
        if service_file().exists():
            start = "`cursor-bridge service install`, which also says where the service's log is"
        raise BridgeError(f"The bridge is not running; start it with {start}.")
    return report
