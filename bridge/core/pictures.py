"""Adds the pictures that an agent embeds or links to its thread's plan, behind the prose that names them."""

import asyncio
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bridge.core.context import CoreContext
from bridge.errors import BridgeError
from bridge.files.reading import MissingFileError, show_path
from bridge.files.spool import copy_for_upload
from bridge.live import ChatView
from bridge.settings import Settings
from bridge.sync.plan import Plan, Shown
from bridge.sync.posts import Item, Post
from bridge.sync.said import prose_key
from bridge.sync.turn import ENDED, Turn
from bridge.sync.uploads import MOST_IN_A_TURN, TOO_MANY, describe_left_out, list_pictures, upload_prefix
from bridge.sync.wording import digest

READING_SECONDS = 5  # for all of one update's pictures, since the chats behind it wait meanwhile
FULL = f"-# ⚠️ {TOO_MANY}"
TOO_SLOW = "Its folder did not answer. On a Mac, look for a dialog that asks for access to it."


@dataclass(frozen=True, slots=True)
class _Naming:
    """One picture in one bubble."""

    path: str  # as written
    bubble_id: str
    position: int
    prefix: str  # of its turn's keys
    turn_start: int
    is_turn_over: bool

    @property
    def key(self) -> str:
        """Of the item that records it as dealt with."""
        return f"picture:{digest(self.path)}:{self.bubble_id}"


async def add_pictures(context: CoreContext, plan: Plan, view: ChatView, turn: Turn, shown: Shown) -> None:
    """Call it once the prose is planned. Each picture is uploaded, or a line says why not."""
    _move_start(plan, view, shown, context.settings.sync.send_images)
    if plan.mirror.pictures_from is None or plan.is_blocked:
        return
    namings = await asyncio.to_thread(list, _list_new(plan, view, turn, shown))
    workspace = view.head.workspace or context.directory.find_head(view.head.id).workspace
    keys, deadline = set(shown.known), asyncio.get_running_loop().time() + READING_SECONDS
    for naming in namings:
        has_room = sum(key.startswith(naming.prefix) for key in keys) < MOST_IN_A_TURN
        item = await _take(context.settings, workspace, naming, deadline) if has_room else _tell(naming, "full", FULL)
        if item is None:
            continue
        if item.key not in keys:
            keys.add(item.key)
            plan.items.append(item)
        plan.items.append(Item(naming.key, (), bubble_id=naming.bubble_id, position=naming.position))


def _move_start(plan: Plan, view: ChatView, shown: Shown, is_wanted: bool) -> None:
    """What a thread showed before it had pictures gets none, since they would come far below their prose."""
    start = plan.mirror.pictures_from
    if start is None:
        start = max([view.start, *((known.position or 0) + 1 for known in shown.known.values() if known.bubble_id)])
    start = min([start, view.end, *(shown.known[key].position or 0 for key in plan.gone)])
    plan.mirror = replace(plan.mirror, pictures_from=start if is_wanted else None)


def _list_new(plan: Plan, view: ChatView, turn: Turn, shown: Shown) -> Iterator[_Naming]:
    """The newest bubble of a running turn waits, since a post below it would keep it from growing."""
    mirror, planned = plan.mirror, {item.key for item in plan.items}
    first, end = max(mirror.floor, mirror.pictures_from or 0), view.end - (turn.phase == "running")
    for position, entry in enumerate(view.entries, view.start):
        bubble, key = entry.bubble, prose_key(entry.id)
        if not (first <= position < end and bubble and bubble.role == "assistant") or bubble.is_injected:
            continue
        if mirror.verbosity == "final" and key not in shown.known and key not in planned:
            continue
        for path in list_pictures(bubble.text)[: MOST_IN_A_TURN + 1]:
            turns = bisect_right(view.prompts, position, key=lambda prompt: prompt[0])
            start, prompt_id = view.prompts[turns - 1] if turns else (0, "")
            is_over = turns < len(view.prompts) or turn.phase in ENDED
            prefix = upload_prefix(prompt_id, mirror.rewinds)
            naming = _Naming(path, bubble.id, position, prefix, max(start, view.start), is_over)
            if naming.key not in shown.known:
                yield naming


async def _take(settings: Settings, workspace: str | None, naming: _Naming, deadline: float) -> Item | None:
    """The upload, or the line that says why there is none. None while the agent may yet write the file."""
    try:
        async with asyncio.timeout_at(deadline):
            await asyncio.sleep(0)  # past the deadline, no further thread is left hanging
            return await asyncio.to_thread(
                copy_for_upload, settings, workspace, naming.path, naming.prefix, naming.turn_start
            )
    except (BridgeError, TimeoutError) as why:
        if isinstance(why, MissingFileError) and not naming.is_turn_over:
            return None
        reason = TOO_SLOW if isinstance(why, TimeoutError) else str(why)
        return _tell(naming, digest(naming.path), describe_left_out(show_path(naming.path, 100), reason))


def _tell(naming: _Naming, subject: str, text: str) -> Item:
    return Item(f"{naming.prefix}not:{subject}", (Post(text),), position=naming.turn_start)
