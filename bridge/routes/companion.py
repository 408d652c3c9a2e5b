"""The `companion` route: Stop, Approve, Reject and new chats, through Cursor's own commands in an editor window."""

from bridge.editor.windows import Action, Companion, EditorWindow
from bridge.live import Outcome, Reach
from bridge.model import ChatHead
from bridge.ports import Approve, Reject, Route, Start, Stop

Carried = Stop | Approve | Reject | Start
_ACTIONS: dict[type[Carried], Action] = {Stop: "cancel", Approve: "accept", Reject: "reject", Start: "create"}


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
            return await self._companion.create(found, command.prompt)
        return await self._companion.act_on(found, action, chat.id)

    async def list_workspaces(self) -> list[str]:
        return [window.workspace for window in await self._companion.windows() if window.workspace]
