"""What people do in Discord. Everything is done by the owner unless `by` names someone else.

Channels, threads, messages and users can be given as objects or ids. What Discord would refuse raises `Refusal`,
and what its client would not let a person enter raises `ValueError`.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from bridge.demo.discord import channels, forms, interactions, limits, messages, payloads, sending, threads
from bridge.demo.discord.messages import Draft, Reference
from bridge.demo.discord.model import (
    Channel,
    ChannelType,
    File,
    Flag,
    Interaction,
    InteractionType,
    Json,
    LoopbackMessage,
    Permission,
    Thread,
    User,
)
from bridge.demo.discord.refusals import Code, Refusal
from bridge.demo.discord.threads import ThreadEdit
from bridge.demo.discord.world import World

Who = User | int | None
Where = Channel | int
Which = LoopbackMessage | int

MAX_DEFERRED_SECONDS = 30


class People(World):
    """What a person can do in Discord's client. The owner acts unless `by` names someone else."""

    def say(
        self,
        where: Where,
        text: str = "",
        *,
        by: Who = None,
        files: Sequence[File] = (),
        reply_to: Which | None = None,
        forward: Which | None = None,
        voice: bool = False,
        nitro: bool = False,
    ) -> LoopbackMessage:
        """Text past the length limit (4000 with `nitro`, else 2000) arrives as message.txt."""
        draft = Draft(text)
        if limits.units(text) > (4000 if nitro else 2000):
            draft.content, files = "", [File("message.txt", text.encode()), *files]
        if voice:
            draft.flags, files = Flag.VOICE, files or [File("voice-message.ogg", b"OggS" + bytes(60), "audio/ogg")]
        if target := forward or reply_to:
            draft.message_reference = Reference(self._message(target).id, type=sending.FORWARD if forward else 0)
        message = sending.send(self, self._user(by), self._channel(where), draft, files)
        messages.preview_links(self, message)
        return message

    def edit(self, message: Which, text: str) -> None:
        """Change a message's text, as its author."""
        message = self._message(message)
        messages.edit(self, message.author, message, Draft(text))

    def delete(self, message: Which, *, by: Who = None) -> None:
        """Delete a message."""
        messages.delete(self, self._user(by), self._message(message))

    def react(self, message: Which, emoji: str, *, by: Who = None, add: bool = True) -> None:
        """Add or remove a reaction."""
        messages.react(self, self._user(by), self._message(message), emoji, add=add)

    def block_bot(self, *, by: Who = None, blocked: bool = True) -> None:
        """While someone blocks the bot, it cannot add a reaction to their messages."""
        self._user(by).blocks_bot = blocked

    def start_thread(self, name: str, text: str = "", *, parent: Where | None = None, by: Who = None) -> Thread:
        """Start a public thread, from a message if there is `text`; in a forum, a post."""
        user, channel = self._user(by), self._channel(parent or self.channel_id)
        new = threads.NewThread(name, type=11, message=Draft(text or name))
        if text and channel.type is ChannelType.TEXT:
            return threads.from_message(self, user, self.say(channel, text, by=user), new)
        return threads.start(self, user, channel, new)

    def close_thread(self, thread: Where, *, by: Who = None) -> None:
        """Archive a thread."""
        threads.update(self, self._user(by), self._thread(thread), ThreadEdit(archived=True))

    def reopen_thread(self, thread: Where, *, by: Who = None) -> None:
        """Unarchive a thread."""
        threads.update(self, self._user(by), self._thread(thread), ThreadEdit(archived=False))

    def lock_thread(self, thread: Where, *, by: Who = None, locked: bool = True) -> None:
        """Lock or unlock a thread, which also unarchives it."""
        threads.update(self, self._user(by), self._thread(thread), ThreadEdit(locked=locked, archived=False))

    def rename_thread(self, thread: Where, name: str, *, by: Who = None) -> None:
        """Change a thread's name."""
        threads.update(self, self._user(by), self._thread(thread), ThreadEdit(name=name))

    def delete_thread(self, thread: Where, *, by: Who = None) -> None:
        """Delete a thread and its messages."""
        threads.delete(self, self._user(by), self._thread(thread))

    def add_channel(
        self, name: str, *, forum: bool = False, tags: Sequence[str] = (), require_tag: bool = False
    ) -> Channel:
        """Create a text channel or a forum, as the owner."""
        new = channels.ChannelEdit(name, 15 if forum else 0, flags=payloads.REQUIRE_TAG if require_tag else 0)
        new.available_tags = [channels.NewTag(tag) for tag in tags]
        return channels.create(self, self._user(None), new)

    def delete_channel(self, channel: Where) -> None:
        """Delete a channel, as the owner."""
        channels.delete(self, self._user(None), self._channel(channel))

    def invite_bot(self, permissions: int | None = None) -> None:
        """Add the bot to the server, optionally with other permissions."""
        if permissions is not None:
            self.bot_role.permissions = int(permissions)
        self.joined = True
        self.emit("GUILD_CREATE", {k: v for k, v in payloads.guild_create(self).items() if k != "unavailable"})

    def kick_bot(self) -> None:
        """Remove the bot from the server."""
        self.emit("GUILD_DELETE", {"id": str(self.guild_id)})
        self.joined = False

    def remove_user(self, user: User | int) -> None:
        """Take someone off the server. As with `add_user`, a bot without the members intent is told nothing."""
        self._user(user).has_left = True

    def show_to_everyone(self, shown: bool = True) -> None:
        """Give @everyone View Channel, as a new server does, or take it away."""
        everyone, view = self.roles[self.guild_id], Permission.VIEW_CHANNEL.value
        everyone.permissions = everyone.permissions | view if shown else everyone.permissions & ~view
        self.emit("GUILD_ROLE_UPDATE", {"guild_id": str(self.guild_id), "role": payloads.role(self, everyone)})

    def remove_permission(self, permission: Permission, channel: Where | None = None) -> None:
        """Take it from the bot, in one channel or in the whole server."""
        self._permit(permission, channel, held=False)

    def grant_permission(self, permission: Permission, channel: Where | None = None) -> None:
        """Give the bot a permission, in the server or in one channel."""
        self._permit(permission, channel, held=True)

    def overwrite(self, channel: Where, target_id: int, *, allow: int = 0, deny: int = 0) -> None:
        """Set a channel's overwrite for a user or a role. The id of @everyone is `guild_id`."""
        channel = self._parent(channel)
        channel.overwrites[target_id] = int(allow), int(deny)
        channels.announce(self, channel)

    def _permit(self, permission: Permission, channel: Where | None, *, held: bool) -> None:
        bits = permission.value
        if channel is not None:
            allow, deny = self._parent(channel).overwrites.get(self.bot_id, (0, 0))
            allow, deny = (allow | bits, deny & ~bits) if held else (allow & ~bits, deny | bits)
            self.overwrite(channel, self.bot_id, allow=allow, deny=deny)
            return
        for role in [self.bot_role] if held else [self.bot_role, self.roles[self.guild_id]]:
            role.permissions = role.permissions | bits if held else role.permissions & ~bits
            self.emit("GUILD_ROLE_UPDATE", {"guild_id": str(self.guild_id), "role": payloads.role(self, role)})

    async def command(
        self, where: Where, name: str, /, *, by: Who = None, wait: bool = True, **options: Any
    ) -> Interaction:
        """Run a slash command.

        Like every interaction, this returns when the answer is there or the deadline has passed.
        """
        data = forms.command(self, name, options)
        return await self._interact(by, where, InteractionType.COMMAND, data, None, wait)

    async def autocomplete(
        self, where: Where, name: str, option: str, typed: str = "", /, *, by: Who = None, **options: Any
    ) -> Interaction:
        """Type into a command's option, and wait for the bot's suggestions."""
        data = forms.command(self, name, options | {option: typed}, focused=option)
        return await self._interact(by, where, InteractionType.AUTOCOMPLETE, data, None, True)

    async def press(self, message: Which, button: str, *, by: Who = None, wait: bool = True) -> Interaction:
        """Press a message's button. `button` is a label or a custom id."""
        message = self._message(message)
        data = forms.button(message, button)
        return await self._interact(by, message.channel, InteractionType.COMPONENT, data, message, wait)

    async def select(
        self, message: Which, *values: str, menu: str | None = None, by: Who = None, wait: bool = True
    ) -> Interaction:
        """Choose values in a message's menu."""
        message = self._message(message)
        data = forms.select(message, values, menu)
        return await self._interact(by, message.channel, InteractionType.COMPONENT, data, message, wait)

    async def submit(
        self, opener: Interaction, values: Mapping[str, Any], *, by: Who = None, wait: bool = True
    ) -> Interaction:
        """Fill in the modal that answered `opener`. Fields are named by label or custom id."""
        if opener.modal is None:
            raise ValueError(f"The bot did not answer with a modal: {opener!r}")
        data = forms.submission(opener.modal, values)
        kind = InteractionType.MODAL_SUBMIT
        return await self._interact(by or opener.user, opener.channel, kind, data, opener.message, wait)

    async def _interact(
        self, by: Who, where: Where, kind: InteractionType, data: Json, message: LoopbackMessage | None, wait: bool
    ) -> Interaction:
        interaction = interactions.begin(self, self._user(by), self._channel(where), kind, data, message)
        now = asyncio.get_running_loop().time
        began = now()
        while wait and not interaction.answered and not interactions.overdue(self, interaction):
            # Real time counts too, in case the injected clock stands still.
            interaction.expired = now() - began > self.rules.interaction_deadline
            await asyncio.sleep(0.002)
        while wait and any(answer.loading and not answer.deleted for answer in interaction.answers):
            if now() - began > MAX_DEFERRED_SECONDS:
                raise AssertionError(f"The bot deferred {data} and had not answered after {MAX_DEFERRED_SECONDS} s.")
            await asyncio.sleep(0.002)
        return interaction

    def _user(self, who: Who) -> User:
        return who if isinstance(who, User) else self.users[who or self.owner_id]

    def _channel(self, where: Where) -> Channel:
        return self.find(where if isinstance(where, int) else where.id)

    def _parent(self, where: Where) -> Channel:
        channel = self._channel(where)
        return channel.parent if isinstance(channel, Thread) else channel

    def _thread(self, where: Where) -> Thread:
        if not isinstance(thread := self._channel(where), Thread):
            raise Refusal(Code.WRONG_CHANNEL_TYPE)
        return thread

    def _message(self, which: Which) -> LoopbackMessage:
        message = self.messages.get(which) if isinstance(which, int) else which
        if message is None or message.deleted:
            raise Refusal(Code.UNKNOWN_MESSAGE)
        return message
