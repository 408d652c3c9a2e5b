"""Chats and projects as options: what autocomplete offers, and what the text that comes back means.

A person can submit text that was never offered, so it is looked up among what they may see, and nowhere else.
"""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from itertools import islice
from typing import Any, Literal

import discord
from discord.app_commands import Choice

from bridge.discord.context import Context
from bridge.errors import BridgeError
from bridge.model import ChatHead, find_project_of
from bridge.sync.binding import Binding
from bridge.sync.markdown import clip, escape
from bridge.sync.posts import shown
from bridge.sync.wording import digest, place_name, project_name
from bridge.workspace import Workspace

MOST_CHOICES = 25
SHORTEST_ID = 8  # "db" and "add" are far more likely part of a name
PATIENCE = 1.2  # neither a modal nor autocomplete can be deferred

NO_CHAT = "No chat matches that. Pick one from the list that appears as you type."
NO_PROJECT = "No project matches that. Pick one from the list that appears as you type."
SEVERAL = "Several {kind} match that. Pick one from the list that appears as you type."
NOT_IN_A_THREAD = "Use this in a chat's thread, or name a chat."
NO_THREAD = "That chat has no thread. `/open` gives it one."
LEFT_OUT = "The config no longer includes this chat's project."

Where = Literal["editor", "headless"]
Completer = Callable[[discord.Interaction, str], Coroutine[Any, Any, list[Choice[str]]]]


def key(name: str) -> str:
    """Stands for a chat id or a path, which may be too long for Discord or unfit to leave the machine."""
    return digest(name)


def title(context: Context, chat: ChatHead) -> str:
    """Return the title under which Discord may see a chat."""
    if chat.name:
        return context.store.bindings.screen_title(chat.id, chat.name)
    binding = context.store.bindings.get(chat.id)
    return binding.title if binding else "Untitled chat"


def heading(context: Context, chat: ChatHead) -> str:
    return f"**{escape(shown(title(context, chat), 60))}** · {escape(shown(place_name(chat), 24))}"


def has_words(text: str, typed: str) -> bool:
    return all(word in text.casefold() for word in typed.casefold().split())


def _matching_chats(context: Context, chats: Iterable[ChatHead], typed: str) -> Iterable[ChatHead]:
    for chat in chats:
        is_id = len(typed) >= SHORTEST_ID and chat.id.startswith(typed)
        if is_id or has_words(f"{title(context, chat)} {place_name(chat)}", typed):
            yield chat


def _with_history(context: Context, in_history: Iterable[ChatHead]) -> list[ChatHead]:
    """The editor's chats, then those that only the history library reads."""
    chats = context.agents.chats()
    known = {chat.id for chat in chats}
    return [*chats, *(chat for chat in in_history if chat.id not in known)]


def chat_completer(context: Context, *, of_any_kind: bool = False) -> Completer:
    async def complete(interaction: discord.Interaction, typed: str) -> list[Choice[str]]:
        offered = _with_history(context, await context.agents.history.chats_at_hand(PATIENCE) if of_any_kind else ())
        return [
            Choice(name=f"{shown(title(context, c), 70)} · {shown(place_name(c), 24)}", value=key(c.id))
            for c in islice(_matching_chats(context, offered, typed), MOST_CHOICES)
        ]

    return complete


def _identified(chats: Iterable[ChatHead], given: str) -> list[ChatHead]:
    return [chat for chat in chats if given.strip() in (chat.id, key(chat.id))]


def _named_chat(context: Context, chats: Sequence[ChatHead], given: str) -> ChatHead:
    given = given.strip()
    found = (
        _identified(chats, given)
        or [chat for chat in chats if title(context, chat).casefold() == given.casefold()]
        or list(_matching_chats(context, chats, given))
    )
    if len(found) != 1:
        raise BridgeError(SEVERAL.format(kind="chats") if found else NO_CHAT)
    return found[0]


def meant_chat(context: Context, interaction: discord.Interaction, given: str | None) -> ChatHead:
    """The chat that is named, or else the one whose thread this is."""
    if given:
        return _named_chat(context, context.agents.chats(), given)
    binding = context.store.bindings.of_thread(interaction.channel_id)
    if binding is None:
        raise BridgeError(NOT_IN_A_THREAD)
    if not context.agents.includes(binding.chat_id):
        raise BridgeError(LEFT_OUT)
    return ChatHead(binding.chat_id, binding.title, binding.workspace, worktree=binding.worktree)


async def meant_in_history(context: Context, interaction: discord.Interaction, given: str | None) -> ChatHead:
    """The same, of any kind. For a command that has deferred."""
    if not given or _identified(context.agents.chats(), given):
        return meant_chat(context, interaction, given)
    return _named_chat(context, _with_history(context, await context.agents.history.chats()), given)


def meant_thread(context: Context, interaction: discord.Interaction, given: str | None) -> Binding:
    here = None if given else context.store.bindings.of_thread(interaction.channel_id)
    binding = here or context.store.bindings.get(meant_chat(context, interaction, given).id)
    if binding is None or binding.thread_id is None:
        raise BridgeError(NO_THREAD)
    return binding


def workspaces(context: Context) -> list[str]:
    return _once_each(map(find_project_of, context.agents.chats()))


def add_known_projects(context: Context, opened: Sequence[str]) -> list[str]:
    return _once_each([*opened, *workspaces(context), *context.agents.configured_projects()])


def _once_each(places: Iterable[str | None]) -> list[str]:
    """In its first spelling."""
    spellings = dict.fromkeys(filter(None, places))
    return [workspace.spelling for workspace in dict.fromkeys(map(Workspace, spellings))]


def project_choices(offered: Sequence[str], typed: str, note: Callable[[str], str] = lambda _: "") -> list[Choice[str]]:
    names = [project_name(workspace) for workspace in offered]

    def label(workspace: str) -> str:
        name = project_name(workspace)
        where = f" (…{shown(workspace, 4096)[-40:]})" if names.count(name) > 1 else ""
        return clip(f"{shown(name, 30)}{where}", 80) + note(workspace)

    matching = (workspace for workspace in offered if has_words(workspace, typed))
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
        or [workspace for workspace in offered if has_words(project_name(workspace), given)]
    )
    if len(found) != 1:
        raise BridgeError(SEVERAL.format(kind="projects") if found else NO_PROJECT)
    return found[0]
