"""Takes what is private out of each snapshot as it enters the core, so that posts and presses see the same values."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from bridge.core.context import CoreContext
from bridge.core.subagents import MOST_NESTED
from bridge.files.privacy import FileRule
from bridge.files.withholding import withhold_calls
from bridge.live import Entry
from bridge.model import ChatHead, ToolUse
from bridge.ports import Snapshot

log = logging.getLogger(__name__)

MAX_REMEMBERED_CHATS = 16

Calls = tuple[ToolUse, ...]
Screened = dict[str, tuple[Calls, Calls]]  # by bubble: its calls as they were read, and as they may be shown


class _UnreachableFolder(FileRule):
    """Stands in while a project's folder does not answer. It reads nothing, and takes every file for withheld."""

    def is_excluded(self, path: str) -> bool:
        return self.has_exclusions

    def find_private(self, named: Iterable[str]) -> set[str]:
        return set(named)

    def list_existing(self, word: str) -> list[str]:
        return [word]

    def expand_glob(self, word: str) -> list[str]:
        return []


class Screening:
    """Applies `files/withholding.py` to snapshots. Prompts and prose are untouched, so receipts still match."""

    def __init__(self, context: CoreContext) -> None:
        self._settings, self._directory = context.settings.cursor, context.directory
        self._remembered: dict[str, Screened] = {}  # by chat, the most recent last

    async def screen(self, snapshot: Snapshot) -> Snapshot:
        """Return the snapshot as Discord may see it. Only new or changed calls cost a look at the disk."""
        view, turn = snapshot.view, snapshot.turn
        by_bubble = {entry.id: entry.bubble.tools for entry in view.entries if entry.bubble and entry.bubble.tools}
        if turn.waits_on and not any(turn.waits_on in calls for calls in by_bubble.values()):
            by_bubble[""] = (turn.waits_on,)
        if not by_bubble:
            return snapshot
        screened = await self._screen_calls(view.head, by_bubble)
        entries = tuple(_show_entry(entry, screened) for entry in view.entries)
        for read, shown in screened.values():
            if snapshot.turn.waits_on in read:
                turn = replace(turn, waits_on=shown[read.index(snapshot.turn.waits_on)])
        return replace(snapshot, view=replace(view, entries=entries), turn=turn)

    async def _screen_calls(self, head: ChatHead, by_bubble: dict[str, Calls]) -> Screened:
        earlier = self._remembered.pop(head.id, {})
        screened = {
            key: earlier[key] for key, calls in by_bubble.items() if key in earlier and earlier[key][0] == calls
        }
        self._remembered[head.id] = screened
        if len(self._remembered) > MAX_REMEMBERED_CHATS:
            del self._remembered[next(iter(self._remembered))]
        new = {key: calls for key, calls in by_bubble.items() if key not in screened}
        if not new:
            return screened

        def withhold(rule: FileRule) -> Screened:
            return {key: (calls, withhold_calls(rule, calls)) for key, calls in new.items()}

        place = self._find_place(head)
        rule = FileRule(self._settings, place.workspace, place.worktree)
        try:
            screened |= await self._directory.read_folder(place.workspace, lambda: withhold(rule))
        except TimeoutError:
            log.info("Chat %s shows no tool output until its folder answers.", head.id)
        except Exception:  # one odd call must not stop its source's other chats
            log.exception("Chat %s has a call that cannot be judged, so its output is withheld.", head.id)
        else:
            return screened
        return screened | withhold(_UnreachableFolder(self._settings, None))

    def _find_place(self, head: ChatHead) -> ChatHead:
        """Return the chat whose folder this one works in: itself, or for a subagent that records none, one above."""
        head = self._directory.complete(head)
        for _ in range(MOST_NESTED):
            if head.workspace or head.parent_id is None:
                break
            head = self._directory.find_head(head.parent_id)
        return head


def _show_entry(entry: Entry, screened: Screened) -> Entry:
    if entry.bubble is None or entry.id not in screened:
        return entry
    return replace(entry, bubble=replace(entry.bubble, tools=screened[entry.id][1]))
