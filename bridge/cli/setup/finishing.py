"""What `setup` does once the config is saved, and its closing checklist. A failed step stops no other."""

import asyncio
import math
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from bridge.cli.doctor.checks import (
    SOME_CLOSED,
    check_agents,
    check_cursor,
    check_shell,
    check_voice,
    find_closed_folders,
)
from bridge.cli.doctor.daemon import check_addons_in_cursor, check_config_in_force, check_problems, check_running
from bridge.cli.doctor.report import Check, CheckContext
from bridge.cli.service.command import (
    START_SECONDS,
    install_service,
    is_service_installed,
    is_service_running,
    prepare_install,
)
from bridge.cli.setup.dialogue import Choices, Dialogue
from bridge.daemon.agents.acp.roster import has_only_other_agents
from bridge.daemon.agents.editor.companion import install_extension
from bridge.daemon.agents.editor.hooks.config_file import hooks_installed, install_hooks
from bridge.daemon.control import ask_daemon
from bridge.daemon.machine import ask_permissions
from bridge.daemon.replies.voice.transcriber import fetch_model, find_model_folder, find_voice_obstacle, needs_fetching
from bridge.daemon.settings.draft import ConfigDraft
from bridge.daemon.wording import counted
from bridge.errors import BridgeError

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
    check_agents,
    check_shell,
    check_voice,
    _explain_routes,
    _note_lid,
)


PERMISSION_SECONDS = 45
WAITING_TO_RESTART = (
    "Waiting for these to end, to restart the service. The config is saved, and Ctrl+C leaves the bridge running."
)


@dataclass(frozen=True, slots=True)
class ChecklistStep:
    """An optional step of `setup`: its question, and what to do on a yes."""

    choice: Callable[[Choices], bool | None]  # the answer that an option gave beforehand
    question: str
    actions: tuple[Callable[[Choices], str], ...]  # each returns what to tell the user
    default: bool = True
    is_worth_asking: Callable[[Choices], bool] = lambda _: True
    builds_on: "ChecklistStep | None" = None  # it is asked only once that earlier one is wanted


def _install_service(choices: Choices) -> str:
    """Install the service once no turn would be cut off, and return what to tell the user."""
    prepare_install(notice=WAITING_TO_RESTART)
    return "\n".join(install_service(choices.config))


def _read_voice_model(choices: Choices) -> str:
    return ConfigDraft.read(choices.config).settings.voice.model


def _prepare_voice(choices: Choices) -> str:
    """Fetch the speech model if it is missing, and return a line that says where it is."""
    model = _read_voice_model(choices)
    if needs_fetching(model):
        fetch_model(model)
    if obstacle := find_voice_obstacle(model):
        raise BridgeError(obstacle)
    return f"✓ The speech model is in {find_model_folder(model)}."


_ADDONS = ChecklistStep(
    lambda choices: choices.install,
    "Add the hooks and the companion extension to Cursor, so that your replies get through?",
    (lambda _: install_hooks(), lambda _: install_extension()),
    is_worth_asking=lambda choices: not has_only_other_agents(ConfigDraft.read(choices.config).settings),
)
OPTIONAL_STEPS = (
    _ADDONS,
    ChecklistStep(
        lambda choices: choices.steering,
        "Steering makes Send now and Stop work in the Agents window, but its hook runs before every tool call, "
        "so a fault in it could block your agent. Add steering?",
        (lambda _: install_hooks(steering=True),),
        default=False,
        is_worth_asking=lambda _: not hooks_installed(steering=True),
        builds_on=_ADDONS,
    ),
    ChecklistStep(
        lambda choices: choices.service,
        "Run the bridge in the background, now and at each login?",
        (_install_service,),
    ),
    ChecklistStep(
        lambda choices: choices.voice,
        "Download the speech model for voice notes from Hugging Face? The default one is about 500 MB.",
        (_prepare_voice,),
        is_worth_asking=lambda choices: needs_fetching(_read_voice_model(choices)),
    ),
)


def finish_setup(choices: Choices, dialogue: Dialogue) -> list[Check]:
    """Offer and run the optional steps, then show and return the checklist."""
    wanted: list[ChecklistStep] = []
    for step in OPTIONAL_STEPS:
        if _is_wanted(step, wanted, choices, dialogue):
            wanted.append(step)
    has_failed = False
    for action in (action for step in wanted for action in step.actions):
        try:
            dialogue.say(action(choices))
        except BridgeError as error:
            dialogue.say(f"✗ {error}")
            has_failed = True
    start_seconds = START_SECONDS if is_service_running() else 0
    permissions = _obtain_permissions(CheckContext(choices.config, start_seconds), dialogue)
    context = CheckContext(choices.config)
    checks = [check for run_check in CHECKLIST for check in run_check(context)] + permissions
    if choices.runs_next:
        checks = [check for check in checks if check.name != "daemon"]
    dialogue.say("\n".join(["\nWhat works, and what that means away from the desk:", *map(Check.lines, checks), ""]))
    if has_failed:
        raise BridgeError("The config is saved, but a step above failed; fix it and run `cursor-bridge setup` again.")
    return checks


def _is_wanted(step: ChecklistStep, earlier: list[ChecklistStep], choices: Choices, dialogue: Dialogue) -> bool:
    """Return whether to run a step, asking the user unless an option has answered."""
    if (given := step.choice(choices)) is not None:
        return given
    is_asked = dialogue.is_interactive and step.builds_on in (None, *earlier) and step.is_worth_asking(choices)
    return is_asked and dialogue.confirm(step.question, step.default)


def _obtain_permissions(context: CheckContext, dialogue: Dialogue) -> list[Check]:
    """Request the system's permissions while the user is at the desk, and return a warning for each one lacking."""
    is_running = context.report is not None
    checks = []
    if sys.platform == "darwin":
        dialogue.say("If macOS asks for Documents, Desktop and Downloads, allow those that hold your projects.")
    if closed := _ask_until_allowed(lambda: find_closed_folders(is_running), dialogue):
        checks.append(Check("folders", "warn", SOME_CLOSED, closed))
    if context.settings and "paste" in context.settings.delivery.routes and not has_only_other_agents(context.settings):
        ask = _request_daemon_permissions if is_running else lambda: asyncio.run(ask_permissions())
        if lacking := _ask_until_allowed(ask, dialogue):
            checks.append(Check("permissions", "warn", "No reply can be pasted.", lacking))
    return checks


def _ask_until_allowed(ask: Callable[[], str | None], dialogue: Dialogue) -> str | None:
    """Repeat a permission request. Return what is still lacking when the user gives up, or None if nothing is."""
    while (lacking := ask()) and dialogue.is_interactive:
        dialogue.say(lacking)
        if not dialogue.confirm("Look again, once you have allowed it?", True):
            break
    return lacking


def _request_daemon_permissions() -> str | None:
    """Have the daemon request permission to paste, and return what is lacking.

    A service has permissions of its own. A bridge that is yet to run in this terminal will have the terminal's.
    """
    answer = ask_daemon("permissions", timeout=PERMISSION_SECONDS)
    if answer is None:
        return "The bridge did not say whether it may paste. Run `cursor-bridge doctor`."
    return answer.get("lacking") or answer.get("error")
