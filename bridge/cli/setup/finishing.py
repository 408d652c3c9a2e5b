"""What `setup` does once the config is saved. A step that fails is reported, and the rest go on."""

import asyncio
import sys
from collections.abc import Callable
from dataclasses import dataclass

from bridge.cli.doctor.exam import CheckContext
from bridge.cli.doctor.report import Check
from bridge.cli.doctor.system import SOME_CLOSED, find_closed_folders
from bridge.cli.service.service import START_SECONDS, install_service, is_service_running
from bridge.cli.setup.checklist import CHECKLIST
from bridge.cli.setup.dialogue import Choices, Dialogue
from bridge.daemon.agents.editor.extension import install_extension
from bridge.daemon.agents.editor.hooks.config_file import hooks_installed, install_hooks
from bridge.daemon.control import ask_daemon
from bridge.daemon.presence import ask_permissions
from bridge.daemon.replies.voice.models import fetch_model, find_model_folder, find_voice_obstacle, needs_fetching
from bridge.daemon.settings.draft import ConfigDraft
from bridge.errors import BridgeError

PERMISSION_SECONDS = 45


@dataclass(frozen=True, slots=True)
class SetupStep:
    """An optional step of `setup`: its question, and what to do on a yes."""

    choice: Callable[[Choices], bool | None]  # the answer that an option gave beforehand
    question: str
    actions: tuple[Callable[[Choices], str], ...]  # each returns what to tell the user
    default: bool = True
    is_worth_asking: Callable[[Choices], bool] = lambda _: True
    builds_on: "SetupStep | None" = None  # it is asked only once that earlier one is wanted


def _read_voice_model(choices: Choices) -> str:
    return ConfigDraft.read(choices.config).settings.voice.model


def _prepare_voice(choices: Choices) -> str:
    model = _read_voice_model(choices)
    if needs_fetching(model):
        fetch_model(model)
    if obstacle := find_voice_obstacle(model):
        raise BridgeError(obstacle)
    return f"✓ The speech model is in {find_model_folder(model)}."


_ADDONS = SetupStep(
    lambda choices: choices.install,
    "Add the hooks and the companion extension to Cursor, so that your replies get through?",
    (lambda _: install_hooks(), lambda _: install_extension()),
)
OPTIONAL_STEPS = (
    _ADDONS,
    SetupStep(
        lambda choices: choices.steering,
        "Steering makes Send now and Stop work in the Agents window, but its hook runs before every tool call, "
        "so a fault in it could block your agent. Add steering?",
        (lambda _: install_hooks(steering=True),),
        default=False,
        is_worth_asking=lambda _: not hooks_installed(steering=True),
        builds_on=_ADDONS,
    ),
    SetupStep(
        lambda choices: choices.service,
        "Run the bridge in the background, now and at each login?",
        (lambda choices: "\n".join(install_service(choices.config)),),
    ),
    SetupStep(
        lambda choices: choices.voice,
        "Download the speech model for voice notes from Hugging Face? The default one is about 500 MB.",
        (_prepare_voice,),
        is_worth_asking=lambda choices: needs_fetching(_read_voice_model(choices)),
    ),
)


def finish_setup(choices: Choices, dialogue: Dialogue) -> list[Check]:
    """Offer and run the optional steps, then show and return the checklist."""
    wanted: list[SetupStep] = []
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


def _is_wanted(step: SetupStep, earlier: list[SetupStep], choices: Choices, dialogue: Dialogue) -> bool:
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
    if context.settings and "paste" in context.settings.delivery.routes:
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
