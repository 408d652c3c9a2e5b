"""Adds the pictures that an agent embeds or links to its thread's plan, behind the prose that names them."""

import asyncio
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bridge.base.live import ChatView
from bridge.daemon.context import CoreContext
from bridge.daemon.mirror.bubbles import prose_key
from bridge.daemon.mirror.plan import Plan, ShownItems
from bridge.daemon.mirror.posts import Item, Post
from bridge.daemon.mirror.uploads import (
    MAX_UPLOADS_PER_TURN,
    TOO_MANY_UPLOADS,
    describe_left_out,
    list_pictures,
    upload_prefix,
)
from bridge.daemon.project.reading import MissingFileError, show_path
from bridge.daemon.project.spool import copy_for_upload
from bridge.daemon.settings import Settings
from bridge.daemon.turn import ENDED, Turn
from bridge.daemon.wording import digest
from bridge.errors import BridgeError

PICTURES_TIMEOUT = 5  # seconds for all of one update's pictures, since the chats behind it wait meanwhile
TOO_MANY_PICTURES = f"-# ⚠️ {TOO_MANY_UPLOADS}"
FOLDER_TOO_SLOW = "Its folder did not answer. On a Mac, look for a dialog that asks for access to it."


@dataclass(frozen=True, slots=True)
class _NamedPicture:
    """One picture in one bubble."""

    path: str  # as written
    bubble_id: str
    position: int
    prefix: str  # of its turn's keys
    turn_start: int
    is_turn_over: bool

    @property
    def key(self) -> str:
        """The key of the item that records it as dealt with."""
        return f"picture:{digest(self.path)}:{self.bubble_id}"


async def add_pictures(context: CoreContext, plan: Plan, view: ChatView, turn: Turn, shown: ShownItems) -> None:
    """Plan an upload for each newly named picture, or a line that says why not. Call it once the prose is planned."""
    _move_pictures_start(plan, view, shown, context.settings.sync.send_images)
    if plan.position.pictures_from is None or plan.is_blocked:
        return
    pictures = await asyncio.to_thread(list, _list_new_pictures(plan, view, turn, shown))
    workspace = view.head.workspace or context.directory.find_head(view.head.id).workspace
    keys, deadline = set(shown.known), asyncio.get_running_loop().time() + PICTURES_TIMEOUT
    for picture in pictures:
        has_room = sum(key.startswith(picture.prefix) for key in keys) < MAX_UPLOADS_PER_TURN
        if has_room:
            item = await _upload_or_explain(context.settings, workspace, picture, deadline)
        else:
            item = _explanation_item(picture, "full", TOO_MANY_PICTURES)
        if item is None:
            continue
        if item.key not in keys:
            keys.add(item.key)
            plan.items.append(item)
        plan.items.append(Item(picture.key, (), bubble_id=picture.bubble_id, position=picture.position))


def _move_pictures_start(plan: Plan, view: ChatView, shown: ShownItems, is_wanted: bool) -> None:
    """Set the position from which pictures are uploaded.

    What a thread showed before it had pictures gets none, since they would come far below their prose.
    """
    start = plan.position.pictures_from
    if start is None:
        start = max([view.start, *((known.position or 0) + 1 for known in shown.known.values() if known.bubble_id)])
    start = min([start, view.end, *(shown.known[key].position or 0 for key in plan.gone)])
    plan.position = replace(plan.position, pictures_from=start if is_wanted else None)


def _list_new_pictures(plan: Plan, view: ChatView, turn: Turn, shown: ShownItems) -> Iterator[_NamedPicture]:
    """Yield the pictures that are not dealt with yet.

    The newest bubble of a running turn waits, since a post below it would keep it from growing.
    """
    planned = {item.key for item in plan.items}
    first = max(plan.position.floor, plan.position.pictures_from or 0)
    end = view.end - 1 if turn.phase == "running" else view.end
    for position, entry in enumerate(view.entries, view.start):
        bubble, key = entry.bubble, prose_key(entry.id)
        if not (first <= position < end and bubble and bubble.role == "assistant") or bubble.is_injected:
            continue
        if plan.position.verbosity == "final" and key not in shown.known and key not in planned:
            continue
        for path in list_pictures(bubble.text)[: MAX_UPLOADS_PER_TURN + 1]:
            turns = bisect_right(view.prompts, position, key=lambda prompt: prompt[0])
            start, prompt_id = view.prompts[turns - 1] if turns else (0, "")
            is_over = turns < len(view.prompts) or turn.phase in ENDED
            prefix = upload_prefix(prompt_id, plan.position.rewinds)
            picture = _NamedPicture(path, bubble.id, position, prefix, max(start, view.start), is_over)
            if picture.key not in shown.known:
                yield picture


async def _upload_or_explain(
    settings: Settings, workspace: str | None, picture: _NamedPicture, deadline: float
) -> Item | None:
    """Return the upload, or the line that says why there is none, or None while the agent may yet write the file."""
    try:
        async with asyncio.timeout_at(deadline):
            await asyncio.sleep(0)  # past the deadline, no further thread is left hanging
            return await asyncio.to_thread(
                copy_for_upload, settings, workspace, picture.path, picture.prefix, picture.turn_start
            )
    except (BridgeError, TimeoutError) as why:
        if isinstance(why, MissingFileError) and not picture.is_turn_over:
            return None
        reason = FOLDER_TOO_SLOW if isinstance(why, TimeoutError) else str(why)
        return _explanation_item(picture, digest(picture.path), describe_left_out(show_path(picture.path, 100), reason))


def _explanation_item(picture: _NamedPicture, subject: str, text: str) -> Item:
    return Item(f"{picture.prefix}not:{subject}", (Post(text),), position=picture.turn_start)
