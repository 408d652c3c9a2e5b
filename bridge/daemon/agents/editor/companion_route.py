"""The `companion` route: Stop, Approve, Reject and new chats, through Cursor's own commands in an editor window.

Cursor's commands name a chat and settle whatever it waits for, and its database lags by up to half a minute. So the
call to approve or reject must also be the only open one in the hooks' call log, which does not lag.
"""

import asyncio
import contextlib
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

from bridge.base import paths
from bridge.base.head import ChatHead
from bridge.base.model import ToolUse
from bridge.base.workspace import Workspace
from bridge.daemon.agents.acp.offers import match_choice
from bridge.daemon.agents.editor.companion import REQUEST_TTL_SECONDS, Action, Companion, EditorWindow
from bridge.daemon.agents.editor.disk import EditorDisk
from bridge.daemon.agents.editor.hooks.config_file import has_tool_hooks
from bridge.daemon.agents.editor.hooks.hook import DISK_LAG_SECONDS, CallLog, make_call_key
from bridge.daemon.agents.editor.inference import find_open_ask
from bridge.daemon.agents.remote.host import Host
from bridge.daemon.agents.remote.hosts import Hosts
from bridge.daemon.protocols import Approve, Choice, Outcome, Reach, Reject, Route, Setting, Start, Stop, list_answers
from bridge.errors import BridgeError

CompanionCommand = Stop | Approve | Reject | Start
_ACTIONS: dict[type[CompanionCommand], Action] = {Stop: "cancel", Approve: "accept", Reject: "reject", Start: "create"}

MODES = [Choice("agent", "Agent"), Choice("plan", "Plan"), Choice("ask", "Ask"), Choice("debug", "Debug")]
NOT_A_MODEL = "For the editor, give the model's id, such as `auto` or `composer-2.5`, or choose one from the list."
# A headless agent's ids end in options, which the editor is not given. Twenty hex digits are a key that has gone stale.
_MODEL = re.compile(r"(?![0-9a-f]{20}$)([\w./:-]{1,80})(?:\[.*\])?")

SIBLING_POLLS, SIBLING_POLL_SECONDS = 10, 0.15  # for a quick call of the same step, such as a read, to end

NO_TOOL_HOOKS = (
    "Approving from here takes the tool hooks, which show what Cursor is really asking. "
    "Run `cursor-bridge install`; it needs Cursor 2.4."
)
NOT_SHOWN = "Cursor's database no longer shows that request."
TOO_LONG = "This command is too long to show whole, or to check against what Cursor is asking."
NOT_LOGGED = "Cursor's hooks did not report this request, so a press could settle another one."
SETTLED = "Cursor's hooks show that this request has been settled, and the agent has gone on."
SEVERAL_OPEN = "The agent has another call under way, and Cursor cannot be told which one is meant."
LOG_FAILED = "The hooks' call log cannot be used ({error}). Check the bridge's state folder."


class CompanionRoute(Route[CompanionCommand]):
    """Carries commands to a chat's window.

    A busy window takes seconds to find, in which the chat can move on. So `run` uses the one that `reach` found.
    """

    commands = tuple(_ACTIONS)

    def __init__(self, companion: Companion, approvals: "Approvals") -> None:
        self._companion, self._approvals = companion, approvals
        self._found: dict[tuple[str | None, Action], EditorWindow | Outcome] = {}

    async def reach(self, chat: ChatHead | None, kind: type[CompanionCommand]) -> Reach:
        wanted = chat.workspace if chat else None, _ACTIONS[kind]
        found = self._found[wanted] = await self._companion.window_for(*wanted)
        if isinstance(found, Outcome):
            return Reach(found.reason)
        if chat and kind in (Approve, Reject):
            return Reach(await self._approvals.find_obstacle(chat), workspace=found.workspace)
        return Reach(workspace=found.workspace)

    async def run(self, chat: ChatHead, command: CompanionCommand) -> Outcome:
        action = _ACTIONS[type(command)]
        found = self._found.get((chat.workspace, action)) or await self._companion.window_for(chat.workspace, action)
        if isinstance(found, Outcome):
            return found
        if isinstance(command, Start):
            try:
                settings: dict[str, str] = {
                    key: _translate_setting(key, typed) for key, typed in command.settings.items()
                }
            except BridgeError as error:
                return Outcome("refused", str(error))
            return await self._companion.create(found, command.prompt, **settings)
        act = partial(self._companion.act_on, found, action, chat.id)
        if isinstance(command, Stop):
            return await act()
        return await self._approvals.press(chat, command.call_id, act)

    async def list_workspaces(self) -> list[str]:
        return [window.workspace for window in await self._companion.windows() if window.workspace]

    def list_choices(self, chat_id: str | None, setting: Setting) -> list[Choice]:
        """Return the modes for a new chat. Cursor has no command to list models, or to change a chat that has begun."""
        return MODES if chat_id is None and setting == "mode" else []


def _translate_setting(setting: Setting, typed: str) -> str:
    """Return the editor's name for a model or a mode that the user typed. Raises BridgeError if it has none."""
    if setting == "mode":
        mode = match_choice(setting, MODES, typed).value
        return "chat" if mode == "ask" else mode
    if model := _MODEL.fullmatch(typed.strip()):
        return "default" if model[1].casefold() == "auto" else model[1]
    raise BridgeError(NOT_A_MODEL)


class LoggedCall(NamedTuple):
    """One row of a call log."""

    key: str
    is_open: bool
    age: float  # seconds since the call began


def find_doubt(shown: ToolUse, stored: Sequence[ToolUse], logged: Sequence[LoggedCall]) -> str | None:
    """Say why a press might settle another call than `shown`, or return None if it cannot.

    `stored` are the turn's calls in Cursor's database, `shown` among them.
    """
    key = _make_key(shown)
    same_stored = [call for call in stored if _make_key(call) == key]
    same_logged = sorted((call for call in logged if call.key == key), key=lambda call: -call.age)
    if len(same_logged) < len(same_stored):
        return NOT_LOGGED
    if not same_logged[-1].is_open:
        return SETTLED
    if len(same_logged) > len(same_stored) or same_stored[-1] is not shown:
        return SEVERAL_OPEN  # the agent has asked for the same command again

    # Cursor may report no end for a call, as after a rejection. The database then has to show that it is over.
    unfinished = {_make_key(call) for call in stored if call.status == "running" and call is not shown}
    stored_counts = Counter(map(_make_key, stored))
    logged_counts = Counter(call.key for call in logged)
    for other in logged:
        if not other.is_open or other is same_logged[-1]:
            continue
        is_stored_as_ended = other.key not in unfinished and stored_counts[other.key] == logged_counts[other.key]
        is_left_over = other.age > DISK_LAG_SECONDS and not unfinished
        if not (is_stored_as_ended or is_left_over):
            return SEVERAL_OPEN
    return None


def _make_key(call: ToolUse) -> str:
    command = call.ask.text if call.ask else call.subject  # a subject may be only the command's ends
    return make_call_key(call.call_id, command if call.kind == "shell" else None)


class Approvals:
    """Checks a chat's waiting call against the call log of the machine on which its hooks run."""

    def __init__(self, disk: EditorDisk, hosts: Hosts) -> None:
        self._disk, self._hosts = disk, hosts

    async def find_obstacle(self, chat: ChatHead) -> str | None:
        """Say why the call that the chat waits on cannot be approved or rejected from here, or return None."""
        obstacle = await self._check(chat)
        for _ in range(SIBLING_POLLS):
            if obstacle != SEVERAL_OPEN:
                break
            await asyncio.sleep(SIBLING_POLL_SECONDS)
            obstacle = await self._check(chat)
        return obstacle

    async def press(self, chat: ChatHead, call_id: str, act: Callable[[float], Awaitable[Outcome]]) -> Outcome:
        """Run `act` if the chat waits on that call alone, and keep its next call from Cursor's prompt meanwhile.

        `act` is given the time after which Cursor must not act, since the hold runs out soon after.
        """
        not_after = time.time() + REQUEST_TTL_SECONDS
        obstacle = await self._check(chat, call_id, hold=True)
        outcome = Outcome("unsent", obstacle) if obstacle else await act(not_after)
        if outcome.kind != "unknown":  # otherwise Cursor may be about to act
            with contextlib.suppress(BridgeError, OSError):  # the hold runs out by itself
                await self._release(chat)
        return outcome

    async def _check(self, chat: ChatHead, call_id: str | None = None, hold: bool = False) -> str | None:
        """Say why a press might not settle the shown call, or return None. With `hold`, delay the chat's next calls."""
        view = await self._disk.view(chat.id)
        answers = list_answers(view) if view else []
        shown = find_open_ask(view, answers) if view else None
        if shown is None or call_id not in (None, shown.call_id):
            return NOT_SHOWN
        if shown.ask and shown.ask.is_cut:
            return TOO_LONG
        try:
            logged = await self._read_log(chat, hold)
        except BridgeError as error:
            return str(error)
        except OSError as error:
            return LOG_FAILED.format(error=error.strerror)
        return find_doubt(shown, [call for bubble in answers for call in bubble.tools], logged)

    async def _read_log(self, chat: ChatHead, hold: bool) -> list[LoggedCall]:
        if host := self._find_host(chat):
            rows = await host.list_calls(chat.id, hold)
        else:
            rows = await asyncio.to_thread(_read_local_log, chat.id, hold)
        return [LoggedCall(*row) for row in rows]

    async def _release(self, chat: ChatHead) -> None:
        if host := self._find_host(chat):
            await host.release_calls(chat.id)
        else:
            await asyncio.to_thread(CallLog(str(paths.state_dir()), chat.id).release)

    def _find_host(self, chat: ChatHead) -> Host | None:
        if chat.workspace and Workspace(chat.workspace).is_remote:
            return self._hosts.require(chat.workspace)
        return None


def _read_local_log(chat_id: str, hold: bool) -> list[tuple[str, bool, float]]:
    if not has_tool_hooks():
        raise BridgeError(NO_TOOL_HOOKS)
    log = CallLog(str(paths.state_dir()), chat_id)
    if hold:
        log.hold()
    return log.list_calls()
