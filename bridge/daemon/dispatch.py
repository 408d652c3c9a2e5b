"""Chooses the route for each command and runs it there."""

from dataclasses import replace
from typing import TYPE_CHECKING

from bridge.base.head import ChatHead, find_project_of
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.protocols import Approve, Choice, Command, MakeWay, Order, Outcome, Reach, Send, Setting, Start
from bridge.daemon.store.database import PASTE_PAUSED

if TYPE_CHECKING:
    from bridge.daemon.app import App


PAUSED = "It is paused, because a paste landed in the wrong chat. Look at Cursor, then use `/resume`."
NO_ROUTE = "That cannot be done for this chat from here, so it needs the desk."
NO_FOLDER = "This chat's project is not known, so there is no folder to carry it on in. Use `/new`."
LEFT_OUT = "That folder is open as part of a workspace that the config leaves out, so this needs the desk."
NEEDS_HEADLESS = "Only a headless agent can be given a worktree. Leave that out, or `where`."
AGENT_NEEDS_HEADLESS = "An agent that you name runs headless. Leave out `agent`, or `where`."
OPTION_NEEDS_HEADLESS = "Only a headless agent can be given an option. Leave that out, or `where`."


class Dispatch:
    """Finds the route for a command, and runs it there."""

    def __init__(self, app: "App") -> None:
        self._store, self._directory, self._kinds = app.store, app.directory, app.kinds
        self._headless = app.headless
        makers = {name: make for kind in app.kinds.values() for name, make in kind.routes.items()}
        # In the order in which to try them.
        self.routes = {name: makers[name](app) for name in app.settings.delivery.order_routes(makers)}

    def list_routes(self, chat: ChatHead | None, kind: type[Command]) -> list[str]:
        """Return the names of the routes that could ever carry such a command to that chat."""
        agent = self._directory.find_kind(chat.id) if chat else None
        carriers = ((name, route) for name, route in self.routes.items() if kind in route.commands)
        return [name for name, route in carriers if agent is None or name in agent.routes]

    async def reach(self, route: str, chat: ChatHead | None, kind: type[Command]) -> Reach:
        """Ask a route whether it could carry such a command now. One that may misaim cannot while paste is paused."""
        reach = await self.routes[route].reach(chat, kind)
        if self.routes[route].may_misaim and self._store.facts.get(PASTE_PAUSED):
            return replace(reach, obstacle=PAUSED)
        return reach

    async def choose(self, chat: ChatHead, kind: type[Command]) -> tuple[str | None, Reach]:
        """Return the first route that reaches the chat now and its reach, or None and the obstacle.

        A route that can only ask the agent comes last.
        """
        obstacle, request = None, None
        for route in self.list_routes(chat, kind):
            reach = await self.reach(route, chat, kind)
            if self.is_request(route, kind):
                request = request or (route, reach)
            elif reach.obstacle is None:
                return route, reach
            else:
                obstacle = obstacle or reach.obstacle
        if request and request[1].obstacle is None:
            return request
        obstacles = [obstacle, request[1].obstacle if request else None]
        return None, Reach(" ".join(filter(None, obstacles)) or NO_ROUTE)

    async def list_reaches(self, chat: ChatHead, kind: type[Command]) -> dict[str, Reach]:
        """Return the reach of each route that could carry such a command to the chat, by name."""
        return {route: await self.reach(route, chat, kind) for route in self.list_routes(chat, kind)}

    async def can_hurry(self, chat: ChatHead) -> bool:
        """Return whether Send now could get a reply past a running turn."""
        return bool((await self.choose(chat, MakeWay))[0] or (await self.choose(chat, Send))[0])

    async def list_lockproof_reaches(self, chat: ChatHead) -> list[Reach]:
        """Return the reach of each route that could carry a reply to the chat now, even with the screen locked."""
        reaches = await self.list_reaches(chat, Send)
        return [each for route, each in reaches.items() if each.obstacle is None and self.routes[route].survives_lock]

    async def would_stop_end_reach(self, chat: ChatHead) -> bool:
        """Return whether stopping the turn would lose the only lasting way to send the chat a reply."""
        routes = [self.routes[name] for name in self.list_routes(chat, Send)]
        if await self.list_lockproof_reaches(chat) or any(route.opens_after_stop(chat) for route in routes):
            return False
        return any(route.opens_at_turn_end(chat) for route in routes)

    async def choose_start(self, order: Order) -> tuple[str | None, Reach]:
        """Return the first route that could start this chat now, and its reach.

        With no route, the reach holds every one's obstacle, since mending any would do.
        """
        if order.draft.workspace is None:
            return None, Reach(NO_FOLDER)
        kinds = [kind for kind in self._kinds.values() if order.kind in (None, kind.name)]
        if order.in_new_worktree or order.draft.agent or order.option:
            kinds = [kind for kind in kinds if kind.runs_process]
            if order.kind and not kinds and order.option:
                return None, Reach(OPTION_NEEDS_HEADLESS)
            if order.kind and not kinds:
                return None, Reach(AGENT_NEEDS_HEADLESS if order.draft.agent else NEEDS_HEADLESS)
        obstacles, should_retry = [], False
        routes = [route for route in self.list_routes(None, Start) if any(route in kind.routes for kind in kinds)]
        for route in sorted(routes, key=lambda route: self.runs_process(route) == order.prefers_editor):
            reach = await self.reach(route, order.draft, Start)
            project = find_project_of(order.draft) if order.draft.worktree else None
            is_allowed = await self._directory.allows(reach.workspace or order.draft.workspace, project)
            if reach.obstacle is None and is_allowed:
                return route, reach
            if self.runs_process(route) or order.kind or not await self._headless.has_only_other_makes():
                obstacles.append(reach.obstacle or LEFT_OUT)
            should_retry |= reach.should_retry
        return None, Reach(" ".join(obstacles) or NO_ROUTE, should_retry=should_retry)

    async def plan_continuation(self, chat: ChatHead, kind_name: str | None = None, agent: str = "") -> Order:
        """Describe the chat that Continue would start: headless if it can be, and in the editor for a headless one.

        A headless chat that goes on headless keeps its agent, unless another is named or its own is gone.
        """
        if not agent and self._directory.runs_process(chat) and not await self._headless.has_lost_agent(chat):
            if kind_name is None:
                kind_name = "editor"
            elif self._kinds[kind_name].runs_process:
                agent = chat.agent
        draft = ChatHead("", chat.name, chat.workspace, is_draft=True, worktree=chat.worktree, agent=agent)
        return Order(draft, kind_name)

    async def reach_by_continuing(self, chat: ChatHead) -> Reach:
        """Return the reach of the route by which Continue would start a new chat for this one."""
        return (await self.choose_start(await self.plan_continuation(chat)))[1]

    def runs_process(self, route: str) -> bool:
        """Return whether the route serves agents that the bridge runs, and so needs no Cursor."""
        return any(kind.runs_process for kind in self._kinds.values() if route in kind.routes)

    def is_request(self, route: str | None, kind: type[Command]) -> bool:
        """Return whether the route can only ask the agent to carry out such a command."""
        return route is not None and kind in self.routes[route].requests

    def list_choices(self, chat_id: str | None, setting: Setting) -> list[Choice]:
        """Return the models or modes that the routes offer for a chat, or with None for a new one."""
        routes = self.list_routes(ChatHead(chat_id) if chat_id else None, Start)
        return [choice for route in routes for choice in self.routes[route].list_choices(chat_id, setting)]

    async def run(self, route: str, chat: ChatHead, command: Command) -> Outcome:
        """Carry a command to the chat by that route."""
        return await self.routes[route].run(chat, command)

    async def settle(self, route: str, chat_id: str) -> None:
        """Let a route release what it holds for the chat, now that its last command is decided."""
        await self.routes[route].settle(chat_id)

    async def list_workspaces(self) -> list[str]:
        """Return the folders in which a chat could be started now, of the projects that the config includes."""
        found = [workspace for route in self.routes.values() for workspace in await route.list_workspaces()]
        return [workspace for workspace in dict.fromkeys(found) if await self._directory.allows(workspace)]

    async def list_out_of_reach(self) -> list[Binding]:
        """Return the open threads, most recent first, whose chat is stuck, or will be once the screen locks."""
        threads = [each for each in self._directory.list_bindings() if each.thread_id and not each.state.closed_by]
        lost = threads
        for route in self.list_routes(None, Send):
            if not lost:
                break
            if self.routes[route].survives_lock and (await self.reach(route, None, Send)).obstacle is None:
                lost = [binding for binding in lost if not await self._will_reach(route, binding)]
        lost_ids = {each.chat_id for each in lost}
        stuck = [each for each in threads if each.chat_id in lost_ids or await self._is_stuck_at_approval(each)]
        return sorted(stuck, key=lambda binding: -binding.posted_up_to)

    async def _will_reach(self, route: str, binding: Binding) -> bool:
        """Return whether the route reaches the chat now, or will when its turn ends."""
        chat = self._directory.find_head(binding.chat_id)
        if route not in self.list_routes(chat, Send):
            return False
        if self.routes[route].reaches_all_alike or (await self.reach(route, chat, Send)).obstacle is None:
            return True
        will_end = binding.mirror.phase == "running" or _awaits_approval(binding)
        return will_end and self.routes[route].opens_at_turn_end(chat)

    async def _is_stuck_at_approval(self, binding: Binding) -> bool:
        if not _awaits_approval(binding):
            return False
        route, _ = await self.choose(self._directory.find_head(binding.chat_id), Approve)
        return route is None

    async def close(self) -> None:
        """Close every route."""
        for route in self.routes.values():
            await route.close()


def _awaits_approval(binding: Binding) -> bool:
    return binding.mirror.phase == "waiting" and any(
        each.is_approval and not each.settled_at for each in binding.mirror.asked
    )
