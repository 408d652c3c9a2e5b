"""The part of /diff that asks git: the branch, the changed files, and a menu that shows each of them."""

import asyncio
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import discord

from bridge.discord.commands import naming
from bridge.discord.commands.answering import NOBODY, answer, defer, view_with
from bridge.discord.context import Context
from bridge.discord.findings import Upload
from bridge.errors import BridgeError
from bridge.files.places import find_places
from bridge.files.reading import show_path
from bridge.files.working_tree import FILTERED, WITHHELD, Uncommitted, WorkingTree, read_working_tree, write_patch
from bridge.model import ChatHead
from bridge.sync.markdown import MESSAGE_LIMIT, code_block, cut_parts, inline_code, length
from bridge.sync.wording import counted

MOST_LISTED = 12
MOST_MESSAGES = 4  # of one file's diff, beyond which it is also attached
NO_LONGER = "That file has no uncommitted change any more. `/diff of:git` shows what has."
WHY_WITHHELD = "-# A withheld file holds keys or passwords, came from an excluded folder, or may be encrypted in git."
REST_ATTACHED = "-# The whole diff is in the file."


async def read_tree(context: Context, chat: ChatHead) -> WorkingTree:
    return await asyncio.to_thread(lambda: read_working_tree(find_places(context.settings, chat.workspace)))


def describe_branches(tree: WorkingTree) -> str:
    branches = (
        inline_code(show_path(each.branch, 60)) + f" ({each.standing})" * bool(each.standing)
        for each in tree.repositories[:3]
    )
    total = f"+{sum(each.added for each in tree.changes)} −{sum(each.removed for each in tree.changes)}"
    count = len(tree.changes) + tree.unlisted
    status = f"{counted(count, 'file')} uncommitted" + f", {total}" * (not tree.unlisted)
    parts = [status] if count else []
    if tree.excluded:
        parts.append(f"{counted(tree.excluded, 'uncommitted file')} in excluded folders")
    return f"🌿 {', '.join(branches)} · {' · '.join(parts) or 'nothing uncommitted'}"


async def show_tree(interaction: discord.Interaction, heading: str, chat: ChatHead, tree: WorkingTree) -> None:
    lines = [heading, describe_branches(tree), *(f"- {_describe(tree, each)}" for each in tree.changes[:MOST_LISTED])]
    if len(tree.changes) > MOST_LISTED:
        lines.append(f"-# and {len(tree.changes) + tree.unlisted - MOST_LISTED} more")
    if tree.unlisted:
        lines.append(f"-# Only the first {len(tree.changes)} are in the menu and the diff.")
    patch = ""
    try:
        patch = await asyncio.to_thread(write_patch, tree.changes)
    except BridgeError as why:
        lines.append(f"-# {why} Choose one file at a time.")
    await answer_with_patch(
        interaction, "\n".join(lines), Upload("uncommitted.diff", patch.encode()), make_menu(chat, tree)
    )


async def answer_with_patch(
    interaction: discord.Interaction, summary: str, patch: Upload, menu: discord.ui.View | None, footer: str = ""
) -> None:
    """The patch is in the message if both fit one, and else attached."""
    is_short = patch.name.endswith(".diff") and 0 < len(patch.data) < MESSAGE_LIMIT
    if is_short and length(whole := f"{summary}\n{code_block(patch.data.decode(), 'diff')}\n{footer}") <= MESSAGE_LIMIT:
        await answer(interaction, whole, menu)
    else:
        await answer(interaction, f"{summary}\n{footer}", menu, patch if patch.data else None)


def make_menu(chat: ChatHead, tree: WorkingTree, page: int = 0) -> discord.ui.View | None:
    """Its ids name the chat and the file, so that it shows the tree as it is when it is used."""
    changes = list({each.path: each for each in reversed(tree.changes)}.values())[::-1]
    if not changes:
        return None
    last = (len(changes) - 1) // naming.MOST_CHOICES
    page, subject = min(page, last), f"diff:{naming.key(chat.id)}"
    options = [
        discord.SelectOption(label=_name(tree, each, 50) or "…", description=_measure(each), value=_key(each))
        for each in changes[page * naming.MOST_CHOICES :][: naming.MOST_CHOICES]
    ]
    placeholder = "Read a file's uncommitted changes" + f" ({page + 1} of {last + 1})" * bool(last)
    items: list[discord.ui.Item[Any]] = [
        discord.ui.Select(custom_id=f"{subject}:{page}", placeholder=placeholder, options=options)
    ]
    if last:
        items += [
            discord.ui.Button(label=label, custom_id=f"{subject}:{to}", disabled=not 0 <= to <= last)
            for label, to in (("Earlier files", page - 1), ("More files", page + 1))
        ]
    return view_with(items)


async def menu_used(context: Context, interaction: discord.Interaction, subject: str) -> None:
    data: Mapping[str, Any] = interaction.data or {}
    chat_key, _, page = subject.partition(":")
    chosen = data.get("values")
    await (defer(interaction) if chosen else interaction.response.defer())
    chat = await naming.meant_in_history(context, interaction, chat_key)
    tree = await read_tree(context, chat)
    menu = make_menu(chat, tree, int(page))
    if not chosen:
        await interaction.edit_original_response(view=menu, allowed_mentions=NOBODY)
    elif changes := [each for each in tree.changes if _key(each) == chosen[0]]:
        patch = await asyncio.to_thread(write_patch, changes)
        await _show_file(interaction, _describe(tree, changes[0]), changes[0], patch, menu)
    else:
        await answer(interaction, NO_LONGER, menu)


async def _show_file(
    interaction: discord.Interaction, title: str, change: Uncommitted, patch: str, menu: discord.ui.View | None
) -> None:
    """The menu comes again below it, so that the next file needs no scrolling back."""
    hunks = patch[patch.index("\n@@") + 1 :] if "\n@@" in patch else patch  # the title says what the header would
    start = hunks[: MESSAGE_LIMIT * (MOST_MESSAGES + 1)]
    body = code_block(start, "diff") if start else WHY_WITHHELD * (change.no_diff in (WITHHELD, FILTERED))
    parts = list(islice(cut_parts(f"{title}\n{body}"), MOST_MESSAGES + 1))
    is_whole = len(parts) <= MOST_MESSAGES and start == hunks
    *first, last = parts if is_whole else [*parts[:MOST_MESSAGES], REST_ATTACHED]
    for part in first:
        await answer(interaction, part)
    file = None if is_whole else Upload(f"{show_path(change.path.name, 100)}.diff", patch.encode())
    await answer(interaction, last, menu, file)


def _key(change: Uncommitted) -> str:
    return naming.key(str(change.path))


def _name(tree: WorkingTree, change: Uncommitted, limit: int) -> str:
    folder = f"{Path(change.repository.git.folder).name}/" if len(tree.repositories) > 1 else ""
    return show_path(folder + change.name, limit)


def _measure(change: Uncommitted) -> str:
    return f"{change.no_diff or f'+{change.added} −{change.removed}'} · {change.state}"


def _describe(tree: WorkingTree, change: Uncommitted) -> str:
    return f"{inline_code(_name(tree, change, 60))} {_measure(change)}"
