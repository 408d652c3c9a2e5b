"""Commands that show a chat's project: /diff, with its menu of uncommitted files, and /file."""

import asyncio
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import discord
from discord import app_commands

from bridge.base.head import ChatHead
from bridge.daemon.discord.commands.answering import (
    NO_MENTIONS,
    answer,
    defer,
    make_page_buttons,
    make_view,
    read_menu_choice,
)
from bridge.daemon.discord.commands.naming import (
    LOOKUP_TIMEOUT_SECONDS,
    MAX_CHOICES,
    chat_completer,
    chat_heading,
    opaque_key,
    resolve_any_chat,
    resolve_chat,
)
from bridge.daemon.discord.history.runner import ChangedFile, Changes, Upload
from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, code_block, cut_parts, escape, inline_code, length
from bridge.daemon.mirror.posts import shown
from bridge.daemon.project.branch_diff import diff_branch
from bridge.daemon.project.checkpoint_diffs import read_turns_diff
from bridge.daemon.project.privacy import ProjectFolders, find_places, find_worktree_elsewhere
from bridge.daemon.project.reading import ProjectFile, fetch_file, find_files, is_binary, show_path
from bridge.daemon.project.working_tree import (
    DIFF_WITHHELD,
    FILTERED,
    MAX_LISTED_CHANGES,
    Uncommitted,
    WorkingTree,
    read_working_tree,
    write_patch,
)
from bridge.daemon.wording import counted
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


MAX_LISTED_FILES = 12
MAX_DIFF_MESSAGES = 4  # of one file's diff, beyond which it is also attached
GIT_TIMEOUT_SECONDS = 10  # for the branch and the menu, where something else was asked for
MAX_CHOICE_LENGTH = 100
MAX_REMEMBERED_PATHS = 1000

NO_EDITS = {
    "turn": "The last turn has changed no file with the agent's edit tools. `/diff of:chat` covers the whole chat.",
    "chat": "This chat has changed no file with the agent's edit tools.",
}
NO_LONGER_CHANGED = "That file has no uncommitted change any more. `/diff of:git` shows what has."
WHY_WITHHELD = "-# A withheld file holds keys or passwords, came from an excluded folder, or may be encrypted in git."
NOT_SHOWN = "-# Not shown: {files} in excluded folders, or past a turn's first {limit}."
FOLDER_GONE = (
    "-# What was changed in a worktree or folder that is gone is withheld, since git can no longer say which of its "
    "files are encrypted. `/run git log` shows what was committed."
)
FULL_DIFF_ATTACHED = "-# The whole diff is in the file."
FILE_NOT_SENT = "{path} was not sent. {reason}"


def register(tree: app_commands.CommandTree, app: "App") -> None:
    """Add this file's commands to the tree."""
    paths_by_key: dict[str, str] = {}  # the paths that autocomplete could not spell out

    @tree.command(description="What the agent changed, and what is not committed yet")
    @app_commands.describe(
        of="The last turn, the chat, all that is uncommitted, or the branch. By default, the last edits",
        chat="By default, this thread's",
    )
    @app_commands.autocomplete(chat=chat_completer(app, of_any_kind=True))
    async def diff(
        interaction: discord.Interaction,
        of: Literal["turn", "chat", "git", "branch"] | None = None,
        chat: str | None = None,
    ) -> None:
        await defer(interaction)
        head = await resolve_any_chat(app, interaction, chat)
        if of == "git":
            await _show_tree(app, interaction, head, await _read_tree(app, head))
        elif of == "branch":
            found = await diff_branch(app.settings, head)
            summary = f"{chat_heading(app, head)}\n{found.summary}"
            await _answer_with_patch(interaction, summary, Upload("branch.diff", found.patch.encode()), None)
        else:
            await _show_edits(app, interaction, head, of)

    async def complete_path(interaction: discord.Interaction, typed: str) -> list[app_commands.Choice[str]]:
        try:
            head = resolve_chat(app, interaction, interaction.namespace.chat)
            async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS * 2):  # a folder can be on a disk that hangs
                places = await asyncio.to_thread(find_places, app.settings, head.workspace, head.worktree)
                found = await asyncio.to_thread(find_files, places, typed, MAX_CHOICES, LOOKUP_TIMEOUT_SECONDS)
        except (BridgeError, TimeoutError):
            return []
        return [_make_path_choice(places, path, paths_by_key) for path in found]

    @tree.command(description="Fetch a picture or a file from a chat's project")
    @app_commands.describe(path="From the project's folder; the newest come first", chat="By default, this thread's")
    @app_commands.autocomplete(path=complete_path, chat=chat_completer(app))
    async def file(interaction: discord.Interaction, path: str, chat: str | None = None) -> None:
        await defer(interaction)
        head = resolve_chat(app, interaction, chat)
        places = await asyncio.to_thread(find_places, app.settings, head.workspace, head.worktree)
        typed = path.strip().strip("`")
        try:
            found = await asyncio.to_thread(fetch_file, places, paths_by_key.get(typed, typed))
        except BridgeError as why:
            refusal = FILE_NOT_SENT.format(path=inline_code(show_path(typed, 100)), reason=why)
            raise BridgeError(refusal.strip()) from None
        await answer(interaction, _describe_file(found), file=Upload(found.name, found.data))


def _make_path_choice(places: ProjectFolders, path: Path, paths_by_key: dict[str, str]) -> app_commands.Choice[str]:
    """Return a path as an autocomplete choice. One that cannot be its own value gets a key in `paths_by_key`."""
    short = places.shorten(path)
    name = show_path(short, MAX_CHOICE_LENGTH if short.isascii() else MAX_CHOICE_LENGTH // 2)
    if name == short and path.is_relative_to(places.folders[0]) and len(places.folders) == 1:
        return app_commands.Choice(name=name, value=name)
    key = opaque_key(str(path))
    paths_by_key[key] = str(path)
    if len(paths_by_key) > MAX_REMEMBERED_PATHS:
        del paths_by_key[next(iter(paths_by_key))]
    return app_commands.Choice(name=name or "…", value=key)


def _describe_file(found: ProjectFile) -> str:
    """Return a file's path, and its text if that is short, since a phone shows nothing of an attached one."""
    title = f"📎 {inline_code(found.path)}"
    if not found.data or len(found.data) > MESSAGE_LIMIT or is_binary(found.data):
        return title
    whole = f"{title}\n{code_block(found.data.decode(errors='replace'), Path(found.name).suffix[1:])}"
    return whole if length(whole) <= MESSAGE_LIMIT else title


async def _show_edits(
    app: "App", interaction: discord.Interaction, chat: ChatHead, scope: Literal["turn", "chat"] | None
) -> None:
    """Answer with the agent's edits. With no `scope` and no edits, show what is uncommitted instead."""
    (changes, remark), tree = await asyncio.gather(_read_edits(app, chat, scope), _try_read_tree(app, chat))
    footer = _describe_branches(tree) if tree else ""
    menu = _make_file_menu(chat, tree) if tree else None
    if changes.files or remark:
        summary = f"{chat_heading(app, chat)}\n{_summarise_edits(changes, is_of_chat=scope == 'chat')}{remark}"
        await _answer_with_patch(interaction, summary, changes.patch, menu, footer)
    elif scope is None and tree and tree.changes:
        await _show_tree(app, interaction, chat, tree)
    else:
        await answer(interaction, f"{NO_EDITS[scope or 'chat']}\n{footer}", menu)


async def _read_edits(app: "App", chat: ChatHead, scope: Literal["turn", "chat"] | None) -> tuple[Changes, str]:
    """Return a chat's changes from its checkpoints, or else from its edit tools, and any lines to add below them."""
    diff = await read_turns_diff(app, chat, scope)
    if diff is None:
        return await app.history.changes(chat.id, scope or "edited turn"), ""
    files = tuple(ChangedFile(path, each.added, each.removed, each.note) for path, each in diff.files.items())
    remark = "\n-# That turn has been undone." if diff.is_undone else ""
    if diff.has_lost_folder:
        remark += f"\n{FOLDER_GONE}"
    if diff.unlisted:
        remark += "\n" + NOT_SHOWN.format(files=counted(diff.unlisted, "file"), limit=MAX_LISTED_CHANGES)
    return Changes(files, Upload("changes.diff", diff.patch.encode()), diff.turns_ago), remark


def _summarise_edits(changes: Changes, is_of_chat: bool) -> str:
    """Return a line of totals, and a line for each of the first edited files."""
    files = changes.files
    if is_of_chat:
        when = "in this chat"
    elif changes.turns_ago:
        when = f"{counted(changes.turns_ago, 'turn')} before the last"
    else:
        when = "in the last turn"
    added, removed = sum(file.added for file in files), sum(file.removed for file in files)
    total = f", +{added} −{removed}"
    if not (added or removed) and any(file.note == DIFF_WITHHELD for file in files):
        total = ""
    lines = [f"{counted(len(files), 'file')} changed {when}{total}"]
    for file in files[:MAX_LISTED_FILES]:
        note = f" ({escape(shown(file.note, 60))})" if file.note else ""
        is_uncounted = file.note == DIFF_WITHHELD and not (file.added or file.removed)
        size = "" if is_uncounted else f" +{file.added} −{file.removed}"
        lines.append(f"- {inline_code(show_path(file.path, 60))}{size}{note}")
    if len(files) > MAX_LISTED_FILES:
        lines.append(f"-# and {len(files) - MAX_LISTED_FILES} more")
    return "\n".join(lines)


async def _read_tree(app: "App", chat: ChatHead) -> WorkingTree:
    folder = find_worktree_elsewhere(chat.workspace, chat.worktree) or chat.workspace
    return await asyncio.to_thread(lambda: read_working_tree(find_places(app.settings, folder)))


async def _try_read_tree(app: "App", chat: ChatHead) -> WorkingTree | None:
    """Return the chat's git working tree, or None if git fails or is slow. `/diff of:git` would say why."""
    with suppress(BridgeError, TimeoutError):
        async with asyncio.timeout(GIT_TIMEOUT_SECONDS):
            return await _read_tree(app, chat)
    return None


def _describe_branches(tree: WorkingTree) -> str:
    """Return one line that names the branches and counts the uncommitted files."""
    branches = []
    for each in tree.repositories[:3]:
        standing = f" ({each.standing})" if each.standing else ""
        branches.append(inline_code(show_path(each.branch, 60)) + standing)
    parts = []
    if tree.unlisted:
        parts.append(f"{counted(len(tree.changes) + tree.unlisted, 'file')} uncommitted")
    elif tree.changes:
        total = f"+{sum(each.added for each in tree.changes)} −{sum(each.removed for each in tree.changes)}"
        parts.append(f"{counted(len(tree.changes), 'file')} uncommitted, {total}")
    if tree.excluded:
        parts.append(f"{counted(tree.excluded, 'uncommitted file')} in excluded folders")
    return f"🌿 {', '.join(branches)} · {' · '.join(parts) or 'nothing uncommitted'}"


async def _show_tree(app: "App", interaction: discord.Interaction, chat: ChatHead, tree: WorkingTree) -> None:
    """Answer with the uncommitted files, their patch, and the menu that shows each."""
    lines = [chat_heading(app, chat), _describe_branches(tree)]
    lines += [f"- {_describe_change(tree, each)}" for each in tree.changes[:MAX_LISTED_FILES]]
    if len(tree.changes) > MAX_LISTED_FILES:
        lines.append(f"-# and {len(tree.changes) + tree.unlisted - MAX_LISTED_FILES} more")
    if tree.unlisted:
        lines.append(f"-# Only the first {len(tree.changes)} are in the menu and the diff.")
    patch = ""
    try:
        patch = await asyncio.to_thread(write_patch, tree.changes)
    except BridgeError as why:
        lines.append(f"-# {why} Choose one file at a time.")
    upload = Upload("uncommitted.diff", patch.encode())
    await _answer_with_patch(interaction, "\n".join(lines), upload, _make_file_menu(chat, tree))


async def _answer_with_patch(
    interaction: discord.Interaction, summary: str, patch: Upload, menu: discord.ui.View | None, footer: str = ""
) -> None:
    """Answer with a summary and a patch, which is inline if both fit one message, and else attached."""
    if patch.name.endswith(".diff") and 0 < len(patch.data) < MESSAGE_LIMIT:
        whole = f"{summary}\n{code_block(patch.data.decode(), 'diff')}\n{footer}"
        if length(whole) <= MESSAGE_LIMIT:
            await answer(interaction, whole, menu)
            return
    await answer(interaction, f"{summary}\n{footer}", menu, patch if patch.data else None)


def _make_file_menu(chat: ChatHead, tree: WorkingTree, page: int = 0) -> discord.ui.View | None:
    """Build a page of the menu of uncommitted files. Its ids name only the chat and the file, so it is never stale."""
    changes = list({each.path: each for each in reversed(tree.changes)}.values())  # one for each path: its first
    changes.reverse()
    if not changes:
        return None
    last = (len(changes) - 1) // MAX_CHOICES
    page = min(page, last)
    options = [
        discord.SelectOption(
            label=_name_change(tree, each, 50) or "…",
            description=_measure_change(each),
            value=opaque_key(str(each.path)),
        )
        for each in changes[page * MAX_CHOICES :][:MAX_CHOICES]
    ]
    placeholder = "Read a file's uncommitted changes"
    if last:
        placeholder += f" ({page + 1} of {last + 1})"
    prefix = f"diff:{opaque_key(chat.id)}"
    menu = discord.ui.Select[discord.ui.View](custom_id=f"{prefix}:{page}", placeholder=placeholder, options=options)
    buttons = make_page_buttons("Earlier files", "More files", page, last, lambda target: f"{prefix}:{target}")
    return make_view([menu, *buttons])


async def on_file_menu(app: "App", interaction: discord.Interaction, subject: str) -> None:
    """Handle the menu under `/diff`: show the chosen file's changes, or turn to another page."""
    chat_key, _, page = subject.partition(":")
    file_key = read_menu_choice(interaction)
    if file_key:
        await defer(interaction)
    else:
        await interaction.response.defer()
    chat = await resolve_any_chat(app, interaction, chat_key)
    tree = await _read_tree(app, chat)
    menu = _make_file_menu(chat, tree, int(page))
    if not file_key:
        await interaction.edit_original_response(view=menu, allowed_mentions=NO_MENTIONS)
    elif changes := [each for each in tree.changes if opaque_key(str(each.path)) == file_key]:
        patch = await asyncio.to_thread(write_patch, changes)
        await _show_file_diff(interaction, _describe_change(tree, changes[0]), changes[0], patch, menu)
    else:
        await answer(interaction, NO_LONGER_CHANGED, menu)


async def _show_file_diff(
    interaction: discord.Interaction, title: str, change: Uncommitted, patch: str, menu: discord.ui.View | None
) -> None:
    """Answer with one file's diff, and the menu again below it, so that the next file needs no scrolling back."""
    hunks = patch[patch.index("\n@@") + 1 :] if "\n@@" in patch else patch  # the title says what the header would
    start = hunks[: MESSAGE_LIMIT * (MAX_DIFF_MESSAGES + 1)]
    body = ""
    if start:
        body = code_block(start, "diff")
    elif change.no_diff in (DIFF_WITHHELD, FILTERED):
        body = WHY_WITHHELD
    parts = list(islice(cut_parts(f"{title}\n{body}"), MAX_DIFF_MESSAGES + 1))
    file = None
    if len(parts) > MAX_DIFF_MESSAGES or start != hunks:
        parts = [*parts[:MAX_DIFF_MESSAGES], FULL_DIFF_ATTACHED]
        file = Upload(f"{show_path(change.path.name, 100)}.diff", patch.encode())
    for part in parts[:-1]:
        await answer(interaction, part)
    await answer(interaction, parts[-1], menu, file)


def _name_change(tree: WorkingTree, change: Uncommitted, limit: int) -> str:
    """Return a changed file's path, after its repository's name if there are several."""
    folder = f"{Path(change.repository.git.folder).name}/" if len(tree.repositories) > 1 else ""
    return show_path(folder + change.name, limit)


def _measure_change(change: Uncommitted) -> str:
    """Return a changed file's line counts, or why it has no diff, and its state in git."""
    size = change.no_diff or f"+{change.added} −{change.removed}"
    return f"{size} · {change.state}"


def _describe_change(tree: WorkingTree, change: Uncommitted) -> str:
    return f"{inline_code(_name_change(tree, change, 60))} {_measure_change(change)}"
