"""Where more than one person is allowed: whom a turn's pings go to, and who pressed what."""

import contextlib
import sqlite3
import uuid
from typing import TYPE_CHECKING

from bridge.base.model import ChatView
from bridge.daemon.mirror.posts import Item, Post
from bridge.daemon.protocols import Turn
from bridge.daemon.replies.new_chats import find_launcher

if TYPE_CHECKING:
    from bridge.daemon.app import App


PROMPTER = "prompter:"  # before a chat's id: the user who prompted its last turn, or empty for the desk


class Teammates:
    """Tells the allowed users apart. With only one, it stores nothing and names nobody."""

    def __init__(self, app: "App") -> None:
        self._app, self._store = app, app.store
        self._is_team = len(set(app.settings.discord.allowed_user_ids)) > 1

    def find_recipient(self, chat_id: str) -> int:
        """Return whom to ping about a chat: whoever prompted its last turn, if still allowed, or else the owner."""
        user_id = int(self._store.facts.get(PROMPTER + chat_id) or 0)
        return user_id if self._app.is_allowed(user_id) else self._app.settings.owner_id

    def mention_asker(self, user_id: int) -> str:
        """Return the mention that pings whoever asked for something, if still allowed, or else the owner."""
        return f"<@{user_id if self._app.is_allowed(user_id) else self._app.settings.owner_id}>"

    def name_prompter(self, chat_id: str) -> str:
        """Return what a prompt's heading calls whoever prompted a chat's last turn."""
        user_id = self._store.facts.get(PROMPTER + chat_id)
        return f"<@{user_id}>" if self._is_team and user_id else self.name_owner()

    def name_owner(self) -> str:
        """Return what a prompt's heading calls the owner, who is taken to be the one at the desk."""
        return f"<@{self._app.settings.owner_id}>" if self._is_team else "You"

    async def follow_turn(self, view: ChatView, turn: Turn) -> None:
        """Record who prompted a chat's last turn. Call it once the view's receipts are recorded."""
        if not self._is_team:
            return
        chat_id, facts, inbox = view.head.id, self._store.facts, self._store.inbox
        user_id = None
        if not turn.is_ahead:
            user_id = await inbox.find_author(chat_id, turn.prompt_id) or find_launcher(facts, view)
        if not user_id and (turn.runs_process or turn.is_ahead):
            # Its prompt is not saved yet, or it failed before the agent began, or the agent went on by itself.
            in_flight = (reply.author_id for reply in inbox.open(chat_id) if reply.state == "sending")
            user_id = next(in_flight, None)
            if user_id is None:
                return
        if facts.get(PROMPTER + chat_id) != str(user_id or ""):
            await facts.set(PROMPTER + chat_id, str(user_id or ""))

    async def announce(self, chat_id: str, user_id: int, action: str, reply_to: int | None = None) -> None:
        """Say in a chat's thread, without a ping, that this user has done something, such as "pressed **Stop**"."""
        if self._is_team and user_id and self._store.bindings.get_bound(chat_id):
            post = Post(f"-# <@{user_id}> {action}", reply_to=reply_to)
            with contextlib.suppress(sqlite3.OperationalError):  # a Stop must work on a full disk
                await self._store.outbox.add(chat_id, Item(f"deed:{uuid.uuid4()}", (post,)))
