"""Chats and projects as options: what autocomplete offers, and what the text that comes back means.

A person can submit text that was never offered, so it is looked up among what they may see, and nowhere else.
"""

import re
from collections.abc import Callable, Coroutine, Iterable, Sequence
from itertools import islice
from typing import Any

import discord
from discord.app_commands import Choice

from bridge.discord.context import Context
from bridge.errors import BridgeError
from bridge.model import ChatHead
from bridge.sync.binding import Binding
from bridge.sync.markdown import clip, escape
from bridge.sync.posts import shown
from bridge.sync.wording import digest, project_name

MOST_CHOICES = 25
ID = re.compile(r"[\w:.-]{8,}")  # shorter text is far more likely a mistyped name

NO_CHAT = "No chat matches that. Pick one from the list that appears as you type."
NO_PROJECT = "No project matches that. Pick one from the list that appears as you type."
SEVERAL = "Several {kind} match that. Pick one from the list that appears as you type."
NOT_IN_A_THREAD = "Use this in a chat's thread, or name a chat."
NO_THREAD = "That chat has no thread. `/open` gives it one."
LEFT_OUT = "The config no longer includes this chat's project."

Completer = Callable[[discord.Interaction, str], Coroutine[Any, Any, list[Choice[str]]]]


def key(name: str) -> str:
    """Stands for a chat id or a path, which may be too long for Discord or unfit to leave the machine."""
    return digest(name)


def title(context: Context, chat: ChatHead) -> str:
    binding = context.store.bindings.get(chat.id)
    return chat.name or (binding.title if binding else "Untitled chat")


def heading(context: Context, chat: ChatHead) -> str:
    return f"**{escape(shown(title(context, chat), 60))}** · {escape(shown(project_name(chat.workspace), 24))}"


def _has_words(text: str, typed: str) -> bool:
    return all(word in text.casefold() for word in typed.casefold().split())


def _matching_chats(context: Context, typed: str) -> Iterable[ChatHead]:
    for chat in context.agents.chats():
        if chat.id.startswith(typed) or _has_words(f"{title(context, chat)} {project_name(chat.workspace)}", typed):
            yield chat


def chat_completer(context: Context) -> Completer:
    async def complete(interaction: discord.Interaction, typed: str) -> list[Choice[str]]:
        chats = islice(_matching_chats(context, typed), MOST_CHOICES)
        return [
            Choice(name=f"{shown(title(context, c), 70)} · {shown(project_name(c.workspace), 24)}", value=key(c.id))
            for c in chats
        ]

    return complete


def _candidates(context: Context, given: str) -> list[ChatHead]:
    chats, given = context.agents.chats(), given.strip()
    return (
        [chat for chat in chats if given in (chat.id, key(chat.id))]
        or [chat for chat in chats if title(context, chat).casefold() == given.casefold()]
        or list(_matching_chats(context, given))
    )


async def only_in_history(context: Context, given: str | None) -> ChatHead | None:
    """The chat with that id, if it is not among the editor's: the daemon does not follow those, so it has to ask."""
    if given and ID.fullmatch(given.strip()) and not _candidates(context, given):
        return await context.agents.history.find(given.strip())
    return None


def named_chat(context: Context, given: str) -> ChatHead:
    found = _candidates(context, given)
    if len(found) != 1:
        raise BridgeError(SEVERAL.format(kind="chats") if found else NO_CHAT)
    return found[0]


def meant_chat(context: Context, interaction: discord.Interaction, given: str | None) -> ChatHead:
    """The chat that is named, or else the one whose thread this is."""
    if given:
        return named_chat(context, given)
    binding = context.store.bindings.of_thread(interaction.channel_id)
    if binding is None:
        raise BridgeError(NOT_IN_A_THREAD)
    if not context.settings.mirrors(binding.workspace):
        raise BridgeError(LEFT_OUT)
    return ChatHead(binding.chat_id, binding.title, binding.workspace)


async def meant_in_history(context: Context, interaction: discord.Interaction, given: str | None) -> ChatHead:
    """For a command that only reads, and has deferred."""
    return await only_in_history(context, given) or meant_chat(context, interaction, given)


def meant_thread(context: Context, interaction: discord.Interaction, given: str | None) -> Binding:
    here = None if given else context.store.bindings.of_thread(interaction.channel_id)
    binding = here or context.store.bindings.get(meant_chat(context, interaction, given).id)
    if binding is None or binding.thread_id is None:
        raise BridgeError(NO_THREAD)
    return binding


def workspaces(context: Context) -> list[str]:
    return list(dict.fromkeys(chat.workspace for chat in context.agents.chats() if chat.workspace))


def project_choices(offered: Sequence[str], typed: str, note: Callable[[str], str] = lambda _: "") -> list[Choice[str]]:
    names = [project_name(workspace) for workspace in offered]

    def label(workspace: str) -> str:
        name = project_name(workspace)
        where = f" (…{shown(workspace, 4096)[-40:]})" if names.count(name) > 1 else ""
        return clip(f"{shown(name, 30)}{where}", 80) + note(workspace)

    matching = (workspace for workspace in offered if _has_words(workspace, typed))
    return [Choice(name=label(workspace), value=key(workspace)) for workspace in islice(matching, MOST_CHOICES)]


def project_completer(context: Context) -> Completer:
    async def complete(interaction: discord.Interaction, typed: str) -> list[Choice[str]]:
        return project_choices(workspaces(context), typed)

    return complete


def named_project(offered: Sequence[str], given: str) -> str:
    given = given.strip()
    found = (
        [workspace for workspace in offered if given in (workspace, key(workspace))]
        or [workspace for workspace in offered if project_name(workspace).casefold() == given.casefold()]
        or [workspace for workspace in offered if _has_words(project_name(workspace), given)]
    )
    if len(found) != 1:
        raise BridgeError(SEVERAL.format(kind="projects") if found else NO_PROJECT)
    return found[0]
