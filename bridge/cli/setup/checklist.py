"""The end of `setup`: what works, what does not, and what that benefits away from the desk."""

import math
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from bridge.cli.doctor.cursor import check_cursor
from bridge.cli.doctor.daemon import check_addons_in_cursor, check_config_in_force, check_problems, check_running
from bridge.cli.doctor.exam import CheckContext
from bridge.cli.doctor.headless import check_agent
from bridge.cli.doctor.report import Check
from bridge.cli.doctor.system import check_shell
from bridge.cli.doctor.voice import check_voice
from bridge.cli.service.service import is_service_installed, is_service_running
from bridge.daemon.wording import counted

ROUTE_CONSEQUENCES = {
    "desktop": ("Replies reach any open chat, also past a locked screen.", "The bridge works without it."),
    "paste": ("Replies can be pasted while the screen is unlocked.", "Only a chat's other routes can reach it."),
}


def _check_reading(context: CheckContext) -> Iterator[Check]:
    for check in check_cursor(context):
        if check.name == "cursor" or check.status != "ok":
            yield _add_consequence(check, "No chat gets a thread." if check.status == "fail" else "")


def _check_bridge(context: CheckContext) -> Iterator[Check]:
    if context.report is None and not is_service_installed():
        option = f" --config {shlex.quote(str(context.config))}" if context.config else ""
        detail = "The bridge is not running, so nothing is mirrored or delivered yet."
        yield Check("daemon", "fail", detail, f"Start it with `cursor-bridge run{option}`.")
        return
    for check in check_running(context):
        yield _add_consequence(check, "" if check.status == "ok" else "Nothing is mirrored or delivered.")


def _check_service(_: CheckContext) -> Iterator[Check]:
    stops = "The bridge stops with its terminal, and after a reboot."
    if is_service_running():
        yield Check("service", "ok", "The bridge starts at each login, and again after a crash.")
    elif is_service_installed():
        yield Check("service", "fail", "Installed, but not running.", "Run `cursor-bridge service status`.")
    else:
        yield Check("service", "warn", f"Not installed. {stops}", "Run `cursor-bridge service install`.")


def describe_wait(minutes: float) -> str:
    """Say how long a chat takes replies after a turn. It says "up to", since Cursor may end a hook sooner."""
    if not minutes:
        return "No hook waits for a reply, since `hook_wait_minutes` is 0."
    hours, rest = divmod(math.ceil(minutes), 60)
    wait = " and ".join(counted(number, unit) for number, unit in ((hours, "hour"), (rest, "minute")) if number)
    return f"Past a locked screen, a chat takes a reply for up to {wait} after each turn."


def _explain_addons(context: CheckContext) -> Iterator[Check]:
    benefits = {
        "hooks": describe_wait(context.settings.delivery.hook_wait_minutes if context.settings else 0),
        "companion": "/new, Stop and Approve work from Discord.",
    }
    for check in check_addons_in_cursor(context):
        yield _add_consequence(check, benefits.get(check.name, "") if check.status == "ok" else "")


def _explain_routes(context: CheckContext) -> Iterator[Check]:
    for route in context.report.routes if context.report else ():
        if route.name in ROUTE_CONSEQUENCES:
            with_it, without = ROUTE_CONSEQUENCES[route.name]
            if route.usable:
                yield Check(f"route {route.name}", "ok", with_it)
            else:
                yield Check(f"route {route.name}", "note" if route.optional else "warn", f"{route.reason} {without}")


def _note_lid(_: CheckContext) -> Iterator[Check]:
    yield Check("lid", "note", "Closing a laptop's lid stops the agents and the bridge.")


def _add_consequence(check: Check, consequence: str) -> Check:
    """Return the check with a sentence about its consequence added to its detail."""
    return replace(check, detail=f"{check.detail} {consequence}".strip())


CHECKLIST: tuple[Callable[[CheckContext], Iterable[Check]], ...] = (
    _check_reading,
    _check_bridge,
    check_config_in_force,
    check_problems,
    _check_service,
    _explain_addons,
    check_agent,
    check_shell,
    check_voice,
    _explain_routes,
    _note_lid,
)
