"""Chats and projects as options of a command: what autocomplete offers, and what the submitted text means.

A person can submit text that was never offered, so it is looked up among what they may see, and nowhere else.
"""

from collections.abc import Callable, Collection, Coroutine, Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import discord
from discord.app_commands import Choice

from bridge.base.head import ChatHead, find_project_of
from bridge.base.workspace import Workspace
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.markdown import clip, escape
from bridge.daemon.mirror.posts import shown
from bridge.daemon.wording import digest, place_name, project_name
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


MAX_CHOICES = 25
MIN_ID_LENGTH = 8  # "db" and "add" are far more likely part of a name
LOOKUP_TIMEOUT_SECONDS = 1.2  # neither a modal nor autocomplete can be deferred

NO_CHAT = "No chat matches that. Pick one from the list that appears as you type."
NO_PROJECT = "No project matches that. Pick one from the list that appears as you type."
SEVERAL = "Several {kind} match that. Pick one from the list that appears as you type."
NOT_IN_A_THREAD = "Use this in a chat's thread, or name a chat."
NO_THREAD = "That chat has no thread. `/open` gives it one."

Completer = Callable[[discord.Interaction, str], Coroutine[Any, Any, list[Choice[str]]]]


def opaque_key(name: str) -> str:
    """Return a short hash to stand for a chat id or a path, which may be too long or too private for Discord."""
    return digest(name)


def chat_title(app: "App", chat: ChatHead) -> str:
    """Return the title under which Discord may see a chat."""
    if chat.name:
        return app.store.bindings.screen_title(chat.id, chat.name)
    binding = app.store.bindings.get(chat.id)
    return binding.title if binding else "Untitled chat"


def chat_heading(app: "App", chat: ChatHead) -> str:
    """Return a chat's title in bold and its project, escaped for a message."""
    return f"**{escape(shown(chat_title(app, chat), 60))}** · {escape(shown(place_name(chat), 24))}"


def has_words(text: str, typed: str) -> bool:
    """Return whether every typed word occurs in the text, ignoring case."""
    return all(word in text.casefold() for word in typed.casefold().split())


def _matching_chats(app: "App", chats: Iterable[ChatHead], typed: str) -> Iterable[ChatHead]:
    """Yield the chats whose id starts with the typed text, or whose title and project have its words."""
    for chat in chats:
        is_id = len(typed) >= MIN_ID_LENGTH and chat.id.startswith(typed)
        if is_id or has_words(f"{chat_title(app, chat)} {place_name(chat)}", typed):
            yield chat


def _with_history(app: "App", in_history: Iterable[ChatHead]) -> list[ChatHead]:
    """Return the live chats, followed by those that only the history library reads."""
    chats = app.directory.list_chats()
    known = {chat.id for chat in chats}
    return [*chats, *(chat for chat in in_history if chat.id not in known)]


def chat_completer(app: "App", *, of_any_kind: bool = False) -> Completer:
    """Return an autocomplete callback that offers the live chats, and with `of_any_kind` all of the history."""

    async def complete(interaction: discord.Interaction, typed: str) -> list[Choice[str]]:
        in_history = await app.history.cached_chats(LOOKUP_TIMEOUT_SECONDS) if of_any_kind else []
        matching = _matching_chats(app, _with_history(app, in_history), typed)
        return [
            Choice(
                name=f"{shown(chat_title(app, chat), 70)} · {shown(place_name(chat), 24)}",
                value=opaque_key(chat.id),
            )
            for chat in islice(matching, MAX_CHOICES)
        ]

    return complete


def _filter_by_id(chats: Iterable[ChatHead], given: str) -> list[ChatHead]:
    """Return the chats whose id or key is the given text."""
    return [chat for chat in chats if given.strip() in (chat.id, opaque_key(chat.id))]


def _pick_chat(app: "App", chats: Sequence[ChatHead], given: str) -> ChatHead:
    """Return the one chat that the text means: by id or key, else by its whole title, else by words."""
    given = given.strip()
    found = (
        _filter_by_id(chats, given)
        or [chat for chat in chats if chat_title(app, chat).casefold() == given.casefold()]
        or list(_matching_chats(app, chats, given))
    )
    if len(found) != 1:
        raise BridgeError(SEVERAL.format(kind="chats") if found else NO_CHAT)
    return found[0]


def resolve_chat(app: "App", interaction: discord.Interaction, given: str | None) -> ChatHead:
    """Return the live chat that `given` names, or else the one whose thread this is. Raise BridgeError if none."""
    if given:
        return _pick_chat(app, app.directory.list_chats(), given)
    binding = app.store.bindings.of_thread(interaction.channel_id)
    if binding is None:
        raise BridgeError(NOT_IN_A_THREAD)
    app.directory.check_included(binding.chat_id)
    return ChatHead(binding.chat_id, binding.title, binding.workspace, worktree=binding.worktree)


async def resolve_any_chat(app: "App", interaction: discord.Interaction, given: str | None) -> ChatHead:
    """Return the chat that `given` names anywhere in the history, or else this thread's. It is slow, so defer first."""
    if not given or _filter_by_id(app.directory.list_chats(), given):
        return resolve_chat(app, interaction, given)
    return _pick_chat(app, _with_history(app, await app.history.chats()), given)


def resolve_thread(app: "App", interaction: discord.Interaction, given: str | None) -> Binding:
    """Return the binding of the chat that `given` names, or else this thread's. Raise BridgeError if it has none."""
    here = None if given else app.store.bindings.of_thread(interaction.channel_id)
    binding = here or app.store.bindings.get(resolve_chat(app, interaction, given).id)
    if binding is None or binding.thread_id is None:
        raise BridgeError(NO_THREAD)
    return binding


def list_chat_projects(app: "App") -> list[str]:
    """Return the projects of the live chats, the most recently used first."""
    return _unique_workspaces(map(find_project_of, app.directory.list_chats()))


def add_known_projects(app: "App", opened: Sequence[str], in_roots: Sequence[str]) -> list[str]:
    """Return the open projects, followed by those of the live chats, of the config and of its roots."""
    return _unique_workspaces([*opened, *list_chat_projects(app), *app.directory.list_configured_projects(), *in_roots])


def _unique_workspaces(places: Iterable[str | None]) -> list[str]:
    """Return each workspace once, in its first spelling."""
    spellings = dict.fromkeys(filter(None, places))
    return [workspace.spelling for workspace in dict.fromkeys(map(Workspace, spellings))]


def project_choices(offered: Sequence[str], typed: str, opened: Collection[str] = ()) -> list[Choice[str]]:
    """Return the projects that match the typed text as autocomplete choices, marking those in `opened`."""
    names = [project_name(workspace) for workspace in offered]

    def label(workspace: str) -> str:
        name = project_name(workspace)
        where = f" (…{shown(workspace, 4096)[-40:]})" if names.count(name) > 1 else ""
        note = " · open" if workspace in opened else ""
        return clip(f"{shown(name, 30)}{where}", 80) + note

    matching = (workspace for workspace in offered if has_words(workspace, typed))
    return [Choice(name=label(workspace), value=opaque_key(workspace)) for workspace in islice(matching, MAX_CHOICES)]


def project_completer(app: "App") -> Completer:
    """Return an autocomplete callback that offers the projects of the live chats."""

    async def complete(interaction: discord.Interaction, typed: str) -> list[Choice[str]]:
        return project_choices(list_chat_projects(app), typed)

    return complete


def resolve_project(offered: Sequence[str], given: str) -> str:
    """Return the one offered project that the text means: by path or key, else by its whole name, else by words."""
    given = given.strip()
    found = (
        [workspace for workspace in offered if given in (workspace, opaque_key(workspace))]
        or [workspace for workspace in offered if project_name(workspace).casefold() == given.casefold()]
        or [workspace for workspace in offered if has_words(project_name(workspace), given)]
    )
    if len(found) != 1:
        raise BridgeError(SEVERAL.format(kind="projects") if found else NO_PROJECT)
    return found[0]
