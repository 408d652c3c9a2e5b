"""The only caller of routes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bridge.core.context import CoreContext
from bridge.live import Choice, Order, Outcome, Reach, Setting
from bridge.model import ChatHead, find_project_of
from bridge.ports import Approve, Command, MakeWay, Route, Send, Start
from bridge.store.facts import PASTE_PAUSED
from bridge.sync.binding import Binding

PAUSED = "It is paused, because a paste landed in the wrong chat. Look at Cursor, then use `/resume`."
NO_ROUTE = "That cannot be done for this chat from here, so it needs the desk."
NO_FOLDER = "This chat's project is not known, so there is no folder to carry it on in. Use `/new`."
LEFT_OUT = "That folder is open as part of a workspace that the config leaves out, so this needs the desk."
NEEDS_HEADLESS = "Only a headless agent can be given a worktree. Leave that out, or `where`."


class Dispatch:
    """Finds the route for a command, and runs it there. `routes` are by name, in the order in which to try them."""

    def __init__(self, context: CoreContext, routes: Mapping[str, Route[Any]]) -> None:
        self._store, self._directory, self._routes = context.store, context.directory, routes

    def list_routes(self, chat: ChatHead | None, kind: type[Command]) -> list[str]:
        """Those that could ever carry such a command to that chat."""
        source = self._directory.source_names.get(chat.id) if chat else None
        carriers = ((name, route) for name, route in self._routes.items() if kind in route.commands)
        return [name for name, route in carriers if source is None or source in route.sources]

    async def reach(self, route: str, chat: ChatHead | None, kind: type[Command]) -> Reach:
        reach = await self._routes[route].reach(chat, kind)
        return replace(reach, obstacle=PAUSED) if reach.may_misaim and self._store.facts.get(PASTE_PAUSED) else reach

    async def choose(self, chat: ChatHead, kind: type[Command]) -> tuple[str | None, Reach]:
        """The first route that reaches the chat now, and how. One that can only ask the agent comes last."""
        obstacle, request = None, None
        for route in self.list_routes(chat, kind):
            reach = await self.reach(route, chat, kind)
            if reach.is_request:
                request = request or (route, reach)
            elif reach.obstacle is None:
                return route, reach
            else:
                obstacle = obstacle or reach.obstacle
        if request and request[1].obstacle is None:
            return request
        return None, Reach(" ".join(filter(None, [obstacle, request and request[1].obstacle])) or NO_ROUTE)

    async def list_reaches(self, chat: ChatHead, kind: type[Command]) -> dict[str, Reach]:
        return {route: await self.reach(route, chat, kind) for route in self.list_routes(chat, kind)}

    async def can_hurry(self, chat: ChatHead) -> bool:
        """Whether Send now could get a reply past a running turn."""
        return bool((await self.choose(chat, MakeWay))[0] or (await self.choose(chat, Send))[0])

    async def would_stop_end_reach(self, chat: ChatHead) -> bool:
        reaches = (await self.list_reaches(chat, Send)).values()
        if any(each.opens_after_stop or (each.obstacle is None and each.survives_lock) for each in reaches):
            return False
        return any(each.opens_at_turn_end for each in reaches)

    async def choose_start(self, order: Order) -> tuple[str | None, Reach]:
        """The same for a new chat. With no route, every one's obstacle, since mending any would do."""
        needs_headless = order.in_new_worktree
        if order.draft.workspace is None or (needs_headless and order.in_editor):
            return None, Reach(NEEDS_HEADLESS if order.draft.workspace else NO_FOLDER)
        in_editor, obstacles, is_only_busy = False if needs_headless else order.in_editor, [], False
        routes = [route for route in self.list_routes(None, Start) if in_editor in (None, self.needs_editor(route))]
        for route in sorted(routes, key=lambda route: self.needs_editor(route) != order.prefers_editor):
            reach = await self.reach(route, order.draft, Start)
            is_allowed = await self._directory.allows(
                reach.workspace or order.draft.workspace, find_project_of(order.draft) if order.draft.worktree else None
            )
            if reach.obstacle is None and is_allowed:
                return route, reach
            obstacles.append(reach.obstacle or LEFT_OUT)
            is_only_busy |= reach.is_only_busy
        return None, Reach(" ".join(obstacles) or NO_ROUTE, is_only_busy=is_only_busy)

    def plan_continuation(self, chat: ChatHead, in_editor: bool | None = None) -> Order:
        """A chat goes on headless if it can, and one that is headless goes back to the editor."""
        draft = ChatHead("", chat.name, chat.workspace, is_draft=True, worktree=chat.worktree)
        return Order(draft, True if chat.is_headless and in_editor is None else in_editor)

    async def reach_by_continuing(self, chat: ChatHead) -> Reach:
        return (await self.choose_start(self.plan_continuation(chat)))[1]

    def needs_editor(self, route: str) -> bool:
        return self._routes[route].needs_editor

    def list_choices(self, chat_id: str | None, setting: Setting) -> list[Choice]:
        routes = self.list_routes(ChatHead(chat_id) if chat_id else None, Start)
        return [choice for route in routes for choice in self._routes[route].list_choices(chat_id, setting)]

    async def run(self, route: str, chat: ChatHead, command: Command) -> Outcome:
        return await self._routes[route].run(chat, command)

    async def settle(self, route: str, chat_id: str) -> None:
        await self._routes[route].settle(chat_id)

    async def list_workspaces(self) -> list[str]:
        """Where a chat could be started now, of the projects that the config includes."""
        found = [workspace for route in self._routes.values() for workspace in await route.list_workspaces()]
        return [workspace for workspace in dict.fromkeys(found) if await self._directory.allows(workspace)]

    async def list_out_of_reach(self) -> list[Binding]:
        """The open threads, most recent first, whose chat is stuck, or will be once the screen locks."""
        threads = [each for each in self._directory.list_bindings() if each.thread_id and not each.state.closed_by]
        lost = threads
        for route in self.list_routes(None, Send):
            if not lost:
                break
            overall = await self.reach(route, None, Send)
            if overall.obstacle is None and overall.survives_lock:
                lost = [binding for binding in lost if not await self._will_reach(route, overall, binding)]
        lost_ids = {each.chat_id for each in lost}
        stuck = [each for each in threads if each.chat_id in lost_ids or await self._lacks_approval(each)]
        return sorted(stuck, key=lambda binding: -binding.posted_up_to)

    async def _will_reach(self, route: str, overall: Reach, binding: Binding) -> bool:
        chat = self._directory.find_head(binding.chat_id)
        if route not in self.list_routes(chat, Send):
            return False
        reach = overall if overall.is_for_every_chat else await self.reach(route, chat, Send)
        will_end = binding.mirror.phase == "running" or _awaits_approval(binding)
        return reach.obstacle is None or (reach.opens_at_turn_end and will_end)

    async def _lacks_approval(self, binding: Binding) -> bool:
        return (
            _awaits_approval(binding)
            and not (await self.choose(self._directory.find_head(binding.chat_id), Approve))[0]
        )

    async def close(self) -> None:
        for route in self._routes.values():
            await route.close()


def _awaits_approval(binding: Binding) -> bool:
    return binding.mirror.phase == "waiting" and any(
        each.is_approval and not each.settled_at for each in binding.mirror.asked
    )
