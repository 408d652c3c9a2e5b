"""The `companion` route: Stop, Approve, Reject and new chats, through Cursor's own commands in an editor window."""

import re

from bridge.editor.windows import Action, Companion, EditorWindow
from bridge.errors import BridgeError
from bridge.headless.options import match_choice
from bridge.live import Choice, Outcome, Reach, Setting
from bridge.model import ChatHead
from bridge.ports import Approve, Reject, Route, Start, Stop

Carried = Stop | Approve | Reject | Start
_ACTIONS: dict[type[Carried], Action] = {Stop: "cancel", Approve: "accept", Reject: "reject", Start: "create"}

MODES = [Choice("agent", "Agent"), Choice("plan", "Plan"), Choice("ask", "Ask"), Choice("debug", "Debug")]
NOT_A_MODEL = "For the editor, give the model's id, such as `auto` or `composer-2.5`, or choose one from the list."
# A headless agent's ids end in options, which the editor is not given. Twenty hex digits are a key that has gone stale.
_MODEL = re.compile(r"(?![0-9a-f]{20}$)([\w./:-]{1,80})(?:\[.*\])?")


class CompanionRoute(Route[Carried]):
    """A busy window takes seconds to find, in which the chat can move on. So `run` uses the one that `reach` found."""

    sources = ("editor",)
    commands = tuple(_ACTIONS)

    def __init__(self, companion: Companion) -> None:
        self._companion = companion
        self._found: dict[tuple[str | None, Action], EditorWindow | Outcome] = {}

    async def reach(self, chat: ChatHead | None, kind: type[Carried]) -> Reach:
        wanted = chat.workspace if chat else None, _ACTIONS[kind]
        found = self._found[wanted] = await self._companion.window_for(*wanted)
        return Reach(found.reason) if isinstance(found, Outcome) else Reach(workspace=found.workspace)

    async def run(self, chat: ChatHead, command: Carried) -> Outcome:
        action = _ACTIONS[type(command)]
        found = self._found.get((chat.workspace, action)) or await self._companion.window_for(chat.workspace, action)
        if isinstance(found, Outcome):
            return found
        if isinstance(command, Start):
            try:
                settings: dict[str, str] = {key: _translate(key, typed) for key, typed in command.settings.items()}
            except BridgeError as error:
                return Outcome("refused", str(error))
            return await self._companion.create(found, command.prompt, **settings)
        return await self._companion.act_on(found, action, chat.id)

    async def list_workspaces(self) -> list[str]:
        return [window.workspace for window in await self._companion.windows() if window.workspace]

    def list_choices(self, chat_id: str | None, setting: Setting) -> list[Choice]:
        """Cursor has no command that lists its models, or that changes a chat once it has begun."""
        return MODES if chat_id is None and setting == "mode" else []


def _translate(setting: Setting, typed: str) -> str:
    """What the editor calls a model or a mode."""
    if setting == "mode":
        mode = match_choice(setting, MODES, typed).value
        return "chat" if mode == "ask" else mode
    if model := _MODEL.fullmatch(typed.strip()):
        return "default" if model[1].casefold() == "auto" else model[1]
    raise BridgeError(NOT_A_MODEL)
