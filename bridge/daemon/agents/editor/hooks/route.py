"""The `hook` route: a reply goes out as the `followup_message` of a `stop` hook that has waited for it.

With steering installed, it can also ask a running turn to end.
"""

from bridge.base.head import ChatHead
from bridge.base.workspace import Workspace
from bridge.daemon.agents.editor.hooks.config_file import hooks_installed
from bridge.daemon.agents.editor.hooks.server import HookServer
from bridge.daemon.agents.remote.hosts import Hosts
from bridge.daemon.directory import Directory
from bridge.daemon.protocols import MakeWay, Outcome, Reach, Route, Send, Stop
from bridge.daemon.workers import Clock

HookCommand = Send | Stop | MakeWay

NOT_INSTALLED = "The hooks are not installed. Run `cursor-bridge install`."
NOT_WAITING = "No hook is waiting on this chat. One will when its next turn ends."
NEVER_WAITS = "A hook takes a reply only as a turn ends. Raise `hook_wait_minutes` to have it wait for one."
NO_STEERING = "Steering is off. `cursor-bridge install --steering` turns it on."
NOT_RUNNING = "The turn has just ended."
GONE = "The hook that was waiting on this chat has just gone."
CANNOT_NOTIFY = "The steering hook cannot be notified ({error}). Check the bridge's state folder."


class HookRoute(Route[HookCommand]):
    """Carries a reply through a waiting `stop` hook, and a request to stop through the steering hook."""

    commands = (Send, Stop, MakeWay)
    requests = (Stop, MakeWay)

    def __init__(self, hooks: HookServer, known: Directory, wait_minutes: float, hosts: Hosts | None = None) -> None:
        self._hooks, self._hosts = hooks, hosts or Hosts(hooks.handle, Clock())
        hooks.keep_waiting(wait_minutes, known)

    async def reach(self, chat: ChatHead | None, kind: type[HookCommand] = Send) -> Reach:
        hooks = self._hooks
        if chat and (waiter := hooks.waits.find(chat.id)):
            return Reach(until=hooks.waits.predict_end(waiter)) if kind is Send else Reach(NOT_RUNNING)
        is_coming = chat is not None and self._hosts.is_expected(chat.workspace)
        if obstacle := self._find_missing(chat, steering=kind is not Send):
            return Reach(obstacle, should_retry=is_coming)
        if chat is None or kind is not Send:
            return Reach()
        if not hooks.wait_seconds:
            return Reach(NEVER_WAITS)
        return Reach(NOT_WAITING, should_retry=is_coming)

    def opens_at_turn_end(self, chat: ChatHead) -> bool:
        return bool(self._hooks.wait_seconds) and self._find_missing(chat, steering=False) is None

    def opens_after_stop(self, chat: ChatHead) -> bool:
        return self.opens_at_turn_end(chat) and self._hooks.waits_after_stop(chat.id)

    def is_deadline_proven(self, chat: ChatHead) -> bool:
        waiter = self._hooks.waits.find(chat.id)
        return waiter is None or self._hooks.waits.is_proven(waiter)

    async def run(self, chat: ChatHead, command: HookCommand) -> Outcome:
        if obstacle := await self._hosts.confirm(chat.workspace) or (await self.reach(chat, type(command))).obstacle:
            return Outcome("unsent", obstacle)
        if isinstance(command, Send):
            was_taken = await self._hooks.waits.send_follow_up(chat.id, command.text)
            if was_taken:
                self._hooks.on_follow_up(chat.id)
            return Outcome("sent") if was_taken else Outcome("unsent", GONE)
        try:
            self._hooks.ask_to_stop(chat.id, is_stop=isinstance(command, Stop))
        except OSError as error:
            return Outcome("unsent", CANNOT_NOTIFY.format(error=error.strerror))
        await self._hosts.confirm(chat.workspace)  # a host that misses this is told once it is back
        return Outcome("sent")

    async def settle(self, chat_id: str) -> None:
        self._hooks.steering.withdraw(chat_id)

    def _find_missing(self, chat: ChatHead | None, steering: bool) -> str | None:
        """Say what is not installed where the chat's hooks run, or return None."""
        if chat and chat.workspace and Workspace(chat.workspace).is_remote:
            return self._hosts.find_missing(chat.workspace, steering)
        if steering:
            return None if hooks_installed(steering=True) else NO_STEERING
        return None if self._hooks.waits.list_chats() or hooks_installed() else NOT_INSTALLED
