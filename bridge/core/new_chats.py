"""Starts an agent, and finds the chat that it runs in."""

import asyncio

from bridge.core.chats import Chats
from bridge.core.context import CoreContext
from bridge.core.dispatch import Dispatch
from bridge.core.launches import Launch, record_launch
from bridge.errors import BridgeError
from bridge.model import ChatHead
from bridge.ports import Start

LEFT_OUT = "That folder is open as part of a workspace that the config leaves out, so this needs the desk."
UNSEEN = (
    "❓ Cursor was asked to start the agent, but has not saved a chat with this prompt. "
    "If it did start, its thread will appear by itself: look at `/chats` before you try again."
)


class NewChats:
    """What `/new` does."""

    def __init__(self, context: CoreContext, chats: Chats, dispatch: Dispatch) -> None:
        self._context, self._chats, self._dispatch = context, chats, dispatch
        self._lock = asyncio.Lock()  # a route may tell a new chat only by the tab that appears

    async def open_projects(self) -> list[str]:
        return await self._dispatch.list_workspaces()

    async def obstacle(self, workspace: str) -> str | None:
        return (await self._choose_route(_draft_in(workspace)))[1]

    async def start(self, workspace: str, prompt: str) -> str:
        context, draft = self._context, _draft_in(workspace)
        async with self._lock:
            route, obstacle = await self._choose_route(draft)
            if route is None:
                raise BridgeError(f"No agent was started. {obstacle}")
            known = {chat_id for chat_id, head in context.directory.heads.items() if head.updated_at}
            launch = Launch.of(prompt, context.clock.now())
            await record_launch(context.store.facts, launch)  # first, since a short turn can end before Cursor answers
            outcome = await self._dispatch.run(route, draft, Start(prompt))
        if outcome.kind in ("unsent", "refused"):
            raise BridgeError(f"No agent was started. {outcome.reason}")
        told = None if outcome.chat_id in known else outcome.chat_id  # an old chat's tab can open at that moment
        async for _ in context.while_saves_lag():
            for candidate in [told] if told else self._list_arrivals(known, launch):
                view = await self._chats.refresh(candidate)
                if view and view.prompts and (told or launch.began(view)):
                    return candidate
        raise BridgeError(f"{UNSEEN} {outcome.reason}".strip())

    async def _choose_route(self, draft: ChatHead) -> tuple[str | None, str | None]:
        """The route that would start it, or else why there is none."""
        route, reach = await self._dispatch.choose(draft, Start)
        if route and not self._context.directory.allows(reach.workspace or draft.workspace):
            return None, LEFT_OUT
        return route, reach.obstacle

    def _list_arrivals(self, known: set[str], launch: Launch) -> list[str]:
        heads = self._context.directory.heads
        return [new for new in heads.keys() - known if (heads[new].updated_at or 0) >= launch.at - 1]


def _draft_in(workspace: str) -> ChatHead:
    return ChatHead("", workspace=workspace, is_draft=True)
