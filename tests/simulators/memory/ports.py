"""A source and a route with no Cursor behind them."""

import asyncio
import contextlib

from bridge.daemon.protocols import Approve, Condition, Outcome, Reach, Reject, Route, Send, Source, Start, Stop


class MemorySource(Source):
    def __init__(self, app, memory):
        self._app, self._memory = app, memory
        self._changed, self._woken, self._read_at = set(memory.chats), asyncio.Event(), None
        memory.changed = self.hint

    async def run(self, emit):
        while True:
            self._woken.clear()
            changed, self._changed = self._changed & self._memory.chats.keys(), set()
            await emit([self._memory.chats[chat_id].take_snapshot() for chat_id in changed])
            self._read_at = self._app.clock.now()  # by which the rig counts polls
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._app.settings.sync.poll_interval):
                    await self._woken.wait()

    async def read(self, chat_id, start=None):
        return self._memory.chats[chat_id].take_snapshot() if chat_id in self._memory.chats else None

    def hint(self, chat_id):
        self._changed.add(chat_id)
        self._woken.set()

    def find_condition(self):
        return Condition(read_at=self._read_at)


class MemoryRoute(Route):
    """Set `offer` for how it reaches, and `outcome` to have a send end so and do nothing. `gate` holds one up."""

    commands = (Send, Stop, Approve, Reject, Start)

    def __init__(self, memory):
        self._memory = memory
        self.offer, self.outcome, self.gate = Reach(), None, None
        self.on_prompt = lambda chat, text: None
        self.sent = []

    async def reach(self, chat, kind):
        return self.offer

    async def list_workspaces(self):
        return [chat.head.workspace for chat in self._memory.chats.values()]

    async def run(self, head, command):
        if isinstance(command, Start):
            chat = self._memory.new_chat(head.workspace, command.prompt)
            chat.prompt(command.prompt)
            return Outcome("sent", chat_id=chat.id)
        chat = self._memory.chats[head.id]
        if isinstance(command, Send):
            return await self._send(chat, command.text)
        {Stop: chat.stop, Approve: chat.approve, Reject: chat.reject}[type(command)]()
        return Outcome("sent")

    async def _send(self, chat, text):
        self.sent.append((chat.id, text))
        if outcome := await self.gate if self.gate else self.outcome:
            self.gate = None
            return outcome
        chat.prompt(text)
        self.on_prompt(chat, text)
        return Outcome("sent")
