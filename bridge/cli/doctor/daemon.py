"""Checks of the running daemon. It reports on its own routes, because its environment differs from a terminal's."""

import asyncio
import time
from collections.abc import Callable, Iterator

from bridge.cli.doctor.report import Check, CheckContext, require_report
from bridge.daemon.agents.acp.roster import is_headless_only
from bridge.daemon.agents.editor.companion import Companion
from bridge.daemon.settings import Settings
from bridge.daemon.status.health import check_addons
from bridge.daemon.status.report import ReplyReport, Report
from bridge.daemon.wording import counted, duration
from bridge.errors import BridgeError

ROUND_TRIP_TIMEOUT_SECONDS = 600
REPLY_POLL_SECONDS = 0.5
STUCK_SECONDS = 60  # beyond its interval, with no poll

NEEDS_A_THREAD = "There is no thread yet. Send a prompt to an agent in Cursor, and wait for its thread."
PLEASE_REPLY = (
    "\nIn Discord, write a harmless reply in one of the bridge's threads, such as: Say OK and do nothing else.\n"
    "The agent will really get it. Waiting for that (Ctrl+C stops)…"
)
FAILED_REPLY_TEXTS = {
    "unconfirmed": "was handed over, but never showed up in its chat",
    "skipped": "was handed over, but never showed up in its chat",
    "continued": "went to a new chat instead",
    "failed": "was not delivered",
    "withdrawn": "was withdrawn before it was sent",
}


def check_running(context: CheckContext) -> Iterator[Check]:
    """Check that the daemon is running, polling Cursor and connected to Discord."""
    if isinstance(context.report_or_error, BridgeError):
        yield Check.failure("daemon", context.report_or_error)
    else:
        yield _check_health(context.report_or_error, context.settings)


def check_config_in_force(context: CheckContext) -> Iterator[Check]:
    """Check that the running daemon uses the settings that this terminal sees."""
    if not (report := context.report):
        return
    if context.settings and not context.is_in_force(report):
        if report.config.path != str(context.file):
            fix = f"It reads {report.config.path}. Name that with --config, or start the bridge with this one."
        elif report.problems:
            fix = "See the problems that it reports."
        else:
            fix = "Its CURSOR_BRIDGE_… variables are not this terminal's. Start it, or install its service, again."
        yield Check("settings", "fail", "The running bridge does not go by these settings.", fix)


def check_problems(context: CheckContext) -> Iterator[Check]:
    """Report the problems that the daemon knows of."""
    if context.report and (problems := context.report.problems):
        yield Check(
            "problems", "fail", f"The bridge reports {counted(len(problems), 'problem')}.", items=tuple(problems)
        )


def check_addons_in_cursor(context: CheckContext) -> Iterator[Check]:
    """Check the hooks and the companion. A running bridge is asked, since the hooks must call its socket."""
    report = context.report
    addons = report.addons if report else asyncio.run(check_addons(context.settings, Companion()))
    for addon in addons:
        yield Check(addon.name, "ok" if addon.ok else "warn", addon.detail, addon.fix)


def check_routes(context: CheckContext) -> Iterator[Check]:
    """Check that a route can deliver replies, and that no unconfirmed reply blocks the queue."""
    if not (report := context.report):
        return
    for route in report.routes:
        if route.optional:
            yield Check(f"route {route.name}", "note", f"Optional. {route.reason}")
        else:
            yield Check(f"route {route.name}", "ok" if route.usable else "warn", route.reason or "Usable.")
    if not report.routes:
        yield Check("replies", "warn", "No route is switched on, so replies are not delivered.", "Set delivery.routes.")
    elif not any(route.usable for route in report.routes):
        yield Check("replies", "fail", "No route is usable, so replies stay queued.", "Mend one of the routes above.")
    if report.queue.unconfirmed:
        detail = f"Unconfirmed replies hold up later ones: {report.queue.unconfirmed}."
        yield Check("queue", "warn", detail, "Press Retry or Skip under each ❓.")


def check_reach(context: CheckContext) -> Iterator[Check]:
    """Warn of chats that no reply can reach once the screen locks."""
    if (report := context.report) and report.out_of_reach:
        yield Check(
            "reach",
            "warn",
            "Some chats will be out of reach once the screen locks.",
            "With the hooks installed, a chat is in reach for a while after each turn. Prompt it before you leave.",
            tuple(chat.name for chat in report.out_of_reach),
        )


def _check_health(report: Report, settings: Settings | None) -> Check:
    overdue = STUCK_SECONDS + (settings.sync.poll_interval if settings else 0)
    if report.last_poll_at and (age := time.time() - report.last_poll_at.timestamp()) > overdue:
        return Check("daemon", "fail", f"It last looked at Cursor {duration(age)} ago.", "Restart the bridge.")
    if not report.connected:
        return Check("daemon", "fail", "Running, but not connected to Discord.", "Check the network; it keeps trying.")
    if report.cursor.health != "ok" and not (settings and is_headless_only(settings)):
        return Check("daemon", "fail", f"Running, but it cannot read Cursor. {report.cursor.detail}")
    return Check("daemon", "ok", f"Running and connected, with {counted(report.threads, 'thread')}.")


def check_round_trip(say: Callable[[str], None]) -> Check:
    """Follow the user's next reply from Discord to its receipt."""
    reply = None
    try:
        for reply in _watch_newest_reply(say):
            say(f"Your reply is {reply.state}. {reply.reason}".strip())
            if reply.state == "delivered":
                seconds = ((reply.settled_at or reply.written_at) - reply.written_at).total_seconds()
                return Check("round trip", "ok", f"Delivered by the {reply.route} route in {max(seconds, 0):.1f} s.")
            if reply.state in FAILED_REPLY_TEXTS:
                break
    except BridgeError as error:
        return Check.failure("round trip", error)
    except KeyboardInterrupt:
        pass  # someone who gives up needs the report most
    if reply is None:
        fix = "Write inside a thread, not in the channel, from an account in allowed_user_ids."
        return Check("round trip", "fail", "No reply reached the bridge.", fix)
    ending = FAILED_REPLY_TEXTS.get(reply.state, f"is still {reply.state}")
    route = f" (route: {reply.route})" if reply.route else ""
    fix = "" if reply.reason else "See the note under it in the thread."
    return Check("round trip", "fail", f"The reply {ending}{route}. {reply.reason}".strip(), fix)


def _watch_newest_reply(say: Callable[[str], None]) -> Iterator[ReplyReport]:
    """Yield each change of the newest reply, ignoring the reply that was there at the start."""
    report = require_report()
    seen = earlier = report.last_reply
    say(PLEASE_REPLY if report.threads else f"\n{NEEDS_A_THREAD}{PLEASE_REPLY}")
    deadline = time.monotonic() + ROUND_TRIP_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(REPLY_POLL_SECONDS)
        reply = require_report().last_reply
        if reply and reply != seen and not (earlier and reply.id == earlier.id):
            seen = reply
            yield reply
