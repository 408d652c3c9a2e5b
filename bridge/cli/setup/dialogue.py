"""How `setup` gets its answers, and its two questions that offer a list: which channel, and which workspaces."""

import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from bridge.base.workspace import Workspace
from bridge.cursor.heads import last_active
from bridge.cursor.watch.reader import LiveReader
from bridge.daemon.discord.account import Account, ChannelInfo
from bridge.daemon.settings import CursorSettings
from bridge.daemon.wording import counted
from bridge.errors import SetupError

MAX_LISTED_WORKSPACES = 20
PATH_START = r"[/~]|[A-Za-z]:[/\\]"
NOT_LISTED = "A private channel is listed only once you add the bot to it, under Edit Channel > Permissions."


@dataclass(frozen=True, slots=True)
class Choices:
    """The answers that `setup` was given as options. What is None gets asked."""

    config: Path | None = None
    token: str | None = None
    channel: str | None = None
    user_ids: tuple[int, ...] = ()
    include: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None
    install: bool | None = None
    service: bool | None = None
    steering: bool | None = None
    voice: bool | None = None
    runs_next: bool = False  # this process goes on to be the bridge


class Dialogue(Protocol):
    """How `setup` talks to the user."""

    @property
    def is_interactive(self) -> bool:
        """Whether there is someone to answer questions."""

    def say(self, text: str) -> None:
        """Show the text."""

    def ask(self, question: str, default: str | None) -> str:
        """Ask for a line of text."""

    def secret(self, question: str) -> str:
        """Ask for text without echoing it."""

    def confirm(self, question: str, default: bool) -> bool:
        """Ask a yes-or-no question."""

    def require(self, option: str) -> None:
        """Raise an error that names the option to pass, if there is nobody to answer the coming question."""


def pick_channel(dialogue: Dialogue, account: Account, wanted: str | None, current: int | None) -> ChannelInfo | None:
    """Return the channel that `wanted` names, or ask for one. None means that the user wants the list refreshed."""
    channels = account.channels
    if wanted is not None:
        return _find_channel(channels, wanted)
    default = next((channel for channel in channels if channel.id == current), None)
    if not default and len(channels) == 1 and (dialogue.is_interactive or not current):
        default = channels[0]
    if default and not dialogue.is_interactive:
        return default
    dialogue.require(f"--channel ({_describe_visible_channels(channels)})")
    dialogue.say("\nWhich channel gets the threads? Give each machine its own.")
    for number, channel in enumerate(channels, 1):
        traits = ["forum"] if channel.is_forum else []
        traits.append("everyone can read it" if channel.is_public else "private")
        if channel.missing:
            traits.append("the bot lacks permissions")
        dialogue.say(f"  {number}. {channel.label} ({', '.join(traits)})")
    dialogue.say(f"{NOT_LISTED}\nFor another server, add the bot there: {account.invite_url}")
    suggestion = str(channels.index(default) + 1) if default else None
    while (answer := dialogue.ask("Number, or r to look again", suggestion).strip()).lower() != "r":
        if answer.isdecimal() and 1 <= int(answer) <= len(channels):
            return channels[int(answer) - 1]
        try:
            return _find_channel(channels, answer)
        except SetupError as error:
            dialogue.say(f"✗ {error}")
    return None


def _find_channel(channels: tuple[ChannelInfo, ...], wanted: str) -> ChannelInfo:
    """Return the one channel with that id, link or name, or raise a SetupError."""
    key = wanted.strip().replace("/#", "/").removeprefix("#").casefold()
    found = [
        channel
        for channel in channels
        if key in map(str.casefold, (str(channel.id), channel.url, channel.name, f"{channel.server}/{channel.name}"))
    ]
    if len(found) > 1:
        options = ", ".join(f"{channel.server}/{channel.name} ({channel.id})" for channel in found)
        raise SetupError(f"Several channels have that name; give SERVER/NAME or the id: {options}.")
    if not found:
        raise SetupError(
            f"There is no such text or forum channel; {_describe_visible_channels(channels)}. {NOT_LISTED}"
        )
    return found[0]


def _describe_visible_channels(channels: tuple[ChannelInfo, ...]) -> str:
    return f"the bot sees {', '.join(channel.label for channel in channels) or 'none'}"


def pick_workspaces(dialogue: Dialogue, cursor: CursorSettings, *, is_first_time: bool) -> dict[str, tuple[str, ...]]:
    """Ask whose chats may go to Discord. Return new `include` and `exclude` values, or {} to keep the old ones."""
    has_filters = bool(cursor.include or cursor.exclude)
    if not dialogue.is_interactive and (has_filters or not is_first_time):
        return {}
    dialogue.require("--all-workspaces, or --include or --exclude, to say whose chats may go to Discord")
    chats = _count_chats_by_workspace(cursor)
    listed = list(chats)[:MAX_LISTED_WORKSPACES]
    dialogue.say("\nWhich workspaces' chats may go to Discord? A folder stands for all that is inside it.")
    for number, workspace in enumerate(listed, 1):
        dialogue.say(f"  {number}. {workspace} ({counted(chats[workspace], 'chat')})")
    if len(chats) > len(listed):
        dialogue.say(f"  and {len(chats) - len(listed)} older ones")
    if has_filters:
        dialogue.say(f"Now: {', '.join(cursor.include) or 'all'}" + "".join(f", not {one}" for one in cursor.exclude))
    examples = "numbers like `1 3`, `all but 2`, " if listed else ""
    question = f"`all` (future ones too), {examples}or a path like ~/code"
    while (answer := dialogue.ask(question, "keep" if has_filters else "all").strip()).lower() != "keep":
        if (filters := _parse_workspace_answer(answer, listed)) is not None:
            return filters
        dialogue.say("✗ Answer `all`, numbers from the list, or a path that starts with / or ~.")
    return {}


def warn_of_unmatched_patterns(dialogue: Dialogue, cursor: CursorSettings) -> None:
    """Warn of each `include` or `exclude` pattern that matches no workspace.

    A mistyped `exclude` would send the very chats that it was to keep back.
    """
    known = _count_chats_by_workspace(cursor) if cursor.include or cursor.exclude else ()
    for verb, patterns in (("includes", cursor.include), ("excludes", cursor.exclude)):
        for pattern in patterns:
            if known and not any(Workspace(workspace).matches(pattern) for workspace in known):
                dialogue.say(f"Warning: `{pattern}` {verb} none of the workspaces that have chats so far.")


def _parse_workspace_answer(answer: str, listed: list[str]) -> dict[str, tuple[str, ...]] | None:
    """Turn an answer into `include` and `exclude` values, or return None if it is not understood."""
    if answer.lower() == "all":
        return {"include": (), "exclude": ()}
    rest, is_inverted = re.subn(r"(?i)^all (?:but|except) +", "", answer)
    numbers = rest.replace(",", " ").split()
    if re.match(PATH_START, rest):
        chosen = tuple(re.split(rf"(?:,\s*|,?\s+and\s+|\s+)(?={PATH_START})", rest))  # a path may hold spaces
    elif numbers and all(number.isdecimal() and 1 <= int(number) <= len(listed) for number in numbers):
        chosen = tuple(dict.fromkeys(listed[int(number) - 1] for number in numbers))
    else:
        return None
    return {"include": (), "exclude": chosen} if is_inverted else {"include": chosen}


def _count_chats_by_workspace(cursor: CursorSettings) -> Counter[str]:
    """Count each workspace's chats, with the most recently used workspace first."""
    with closing(LiveReader(cursor.data_path)) as reader:
        heads = sorted(reader.scan({}).heads, key=last_active, reverse=True)
    return Counter(head.workspace for head in heads if head.workspace and not head.is_draft and not head.is_subagent)
