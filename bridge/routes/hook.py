"""The `hook` route: a reply goes out as the `followup_message` of a `stop` hook that has waited for it."""

from bridge.editor.hook_server import HookServer
from bridge.editor.hooks import hooks_installed
from bridge.live import Outcome, Reach
from bridge.model import ChatHead
from bridge.ports import KnownChats, Route, Send
from bridge.workspace import Workspace

NOT_INSTALLED = "The hooks are not installed. Run `cursor-bridge install`."
NOT_WAITING = "No hook is waiting on this chat. One will, for {minutes:g} minutes, when its next turn completes."
NEVER_WAITS = "A hook takes a reply only as a turn completes. Raise `hook_wait_minutes` to have it wait for one."
REMOTE = "This chat's hooks run on its remote host, out of the bridge's reach."
GONE = "The hook that was waiting on this chat has just gone."


class HookRoute(Route[Send]):
    sources = ("editor",)
    commands = (Send,)

    def __init__(self, hooks: HookServer, known: KnownChats, wait_minutes: float) -> None:
        self._hooks = hooks
        hooks.keep_waiting(wait_minutes, known)

    async def reach(self, chat: ChatHead | None, kind: type[Send] = Send) -> Reach:
        hooks = self._hooks
        if chat and (until := hooks.reachable_until(chat.id)):
            return Reach(until=until)
        if chat and chat.workspace and Workspace(chat.workspace).is_remote:
            return Reach(REMOTE)
        if not (hooks.waiting_chats() or hooks_installed()):
            return Reach(NOT_INSTALLED)
        if chat is None:
            return Reach()
        if not hooks.wait_seconds:
            return Reach(NEVER_WAITS)
        return Reach(NOT_WAITING.format(minutes=hooks.wait_seconds / 60), opens_at_turn_end=True)

    async def run(self, chat: ChatHead, command: Send) -> Outcome:
        if obstacle := (await self.reach(chat)).obstacle:
            return Outcome("unsent", obstacle)
        return Outcome("sent") if await self._hooks.hand_over(chat.id, command.text) else Outcome("unsent", GONE)
