"""Takes what is private out of each snapshot as it enters, and shows a subagent's request in its parent's thread."""

import asyncio
import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from bridge.base.head import ChatHead
from bridge.base.model import ChatView, Entry
from bridge.daemon.mirror import notices
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.posts import Item
from bridge.daemon.project.privacy import FileRule
from bridge.daemon.project.withholding import Calls, follow_shell, withhold_groups, withhold_subject, without_output
from bridge.daemon.protocols import Snapshot
from bridge.daemon.store.database import SUBAGENT_NOTICE

if TYPE_CHECKING:
    from bridge.daemon.app import App

log = logging.getLogger(__name__)


MAX_SUBAGENT_DEPTH = 5


class Subagents:
    """Keeps the notice of each subagent that waits for approval in its parent's thread."""

    def __init__(self, app: "App") -> None:
        self._app, self._store = app, app.store

    async def update(self, snapshot: Snapshot) -> bool:
        """Post or take back a subagent's notice. Returns whether the snapshot can be dropped."""
        app, head, turn = self._app, snapshot.view.head, snapshot.turn
        binding = self._binding_above(head)
        if binding is None or binding.is_chat_deleted or not app.directory.includes(binding.chat_id):
            return True
        if head.workspace and not app.directory.includes(head.id):
            return True
        recipient_id = app.teammates.find_recipient(binding.chat_id)
        fact = SUBAGENT_NOTICE + head.id
        posted_key = self._store.facts.get(fact)
        notice = notices.subagent_notice(binding, head, turn, bool(snapshot.grew_at or posted_key), recipient_id)
        if notice and notice.key == posted_key:
            return False  # a restart of Cursor ends a wait, and writes no row
        if posted_key:
            await self._store.post_with_fact(binding.chat_id, [Item(posted_key, ())], fact, "")
        if notice is None:
            return turn.is_settled
        # Someone at the desk answers sooner, and Cursor takes about this long to save that they have.
        if app.clock.now() - snapshot.changed_at >= app.timings.desk_wait:
            await self._store.post_with_fact(binding.chat_id, [notice], fact, notice.key)
        return False

    def _binding_above(self, head: ChatHead | None) -> Binding | None:
        for _ in range(MAX_SUBAGENT_DEPTH):
            if head is None or head.parent_id is None:
                break
            if binding := self._store.bindings.get_bound(head.parent_id):
                return binding
            head = self._app.directory.heads.get(head.parent_id)
        return None


MAX_REMEMBERED_CHATS = 32
MAX_BATCH = 100  # bubbles that are judged together, with one question to git
MAX_SCREENING_SECONDS = 1.0  # after which no batch starts, since the source's other chats are waiting
MAX_QUICK_STEPS = 4  # of one snapshot, that are judged on the event loop
MAX_QUICK_SUBJECT = 1000  # characters
_PLAIN_KINDS = ("read", "search", "edit", "delete", "shell")


class _BubbleCalls(NamedTuple):
    """One bubble's calls as they were read, and the folder that earlier calls left the shell in."""

    calls: Calls
    shell_folder: str
    shows_output: bool  # its thread shows what every call prints, and not only one that fails

    @property
    def needs_only_subjects(self) -> bool:
        """Whether its thread shows no more of these calls than their subjects."""
        if self.shows_output:
            return False
        return all(call.kind in _PLAIN_KINDS and not call.ask and call.status != "error" for call in self.calls)


@dataclass(slots=True)
class _ChatVerdicts:
    """What is known of one chat's last snapshot. Each key is a bubble's id."""

    steps: dict[str, _BubbleCalls] = field(default_factory=dict)
    judged: dict[str, tuple[_BubbleCalls, Calls]] = field(default_factory=dict)  # with the calls as they may be shown
    entries: dict[str, tuple[Entry, Calls, Entry]] = field(default_factory=dict)  # as read, its shown calls, as shown

    def update(self, by_bubble: dict[str, Calls], shows_output: bool) -> None:
        """Take a new snapshot's calls, and forget the verdicts that no longer apply."""
        first = next(iter(by_bubble))
        shell_folder = ""
        if first in self.steps:
            shell_folder = self.steps[first].shell_folder
        elif self.steps and self.steps.keys().isdisjoint(by_bubble):  # a new turn
            last = next(reversed(self.steps.values()))
            shell_folder = follow_shell(last.shell_folder, last.calls)
        self.steps = {}
        for key, calls in by_bubble.items():
            self.steps[key] = _BubbleCalls(calls, shell_folder, shows_output)
            shell_folder = follow_shell(shell_folder, calls)
        for key, (step, _) in list(self.judged.items()):
            if self.steps.get(key) != step:
                del self.judged[key]

    def judge(self, rule: FileRule, steps: dict[str, _BubbleCalls]) -> None:
        """Judge these steps and keep the verdicts, even if nobody waits for them any more. It blocks."""
        in_full = {key: step for key, step in steps.items() if not step.needs_only_subjects}
        groups = [(step.calls, step.shell_folder) for step in in_full.values()]
        for (key, step), shown in zip(in_full.items(), withhold_groups(rule, groups), strict=True):
            self.judged[key] = step, shown
        for key, step in steps.items():
            if key not in in_full:
                self.judged[key] = step, _keep_only_subjects(rule, step)

    def judge_harmless(self, strictest: FileRule) -> None:
        """Keep the verdicts on a few new steps that show only subjects, if even the strictest rule leaves those alone.

        That takes no look at the disk, and so no thread.
        """
        new = [(key, step) for key, step in self.steps.items() if key not in self.judged]
        for key, step in new[-MAX_QUICK_STEPS:]:
            if step.needs_only_subjects and all(len(call.subject) <= MAX_QUICK_SUBJECT for call in step.calls):
                shown = _keep_only_subjects(strictest, step)
                if [call.subject for call in shown] == [call.subject for call in step.calls]:
                    self.judged[key] = step, shown

    def list_shown(self) -> dict[str, Calls]:
        """Return the judged calls as they may be shown, by bubble id."""
        return {key: shown for key, (step, shown) in list(self.judged.items()) if self.steps.get(key) == step}

    def show_entries(self, entries: Iterable[Entry], shown: dict[str, Calls]) -> tuple[Entry, ...]:
        """Return the entries with these calls in place of their own. One that has not changed is not made again."""
        before, self.entries = self.entries, {}
        result = []
        for entry in entries:
            if entry.bubble is None or entry.id not in shown:
                result.append(entry)
                continue
            calls, made = shown[entry.id], before.get(entry.id)
            if made is None or made[:2] != (entry, calls):
                made = entry, calls, replace(entry, bubble=replace(entry.bubble, tools=calls))
            self.entries[entry.id] = made
            result.append(made[2])
        return tuple(result)


class _UnreachableFolder(FileRule):
    """Stands in for calls that are not judged yet. It reads nothing, and takes every file for withheld."""

    def is_excluded(self, path: str) -> bool:
        return self.has_exclusions

    def find_private(self, named: Iterable[str]) -> set[str]:
        return set(named)

    def list_existing(self, word: str) -> list[str]:
        return [word]

    def list_repositories_above(self, folder: str) -> list[str]:
        return []

    def expand_glob(self, word: str) -> list[str]:
        return []


class Screening:
    """Applies `withholding.py` to snapshots. Prompts and prose are untouched, so receipts still match."""

    def __init__(self, app: "App") -> None:
        self._settings, self._directory, self._clock = app.settings.cursor, app.directory, app.clock
        self._app = app
        self._verdicts_by_chat: dict[str, _ChatVerdicts] = {}  # by chat, the most recent last

    async def screen(self, snapshot: Snapshot) -> Snapshot:
        """Return the snapshot as Discord may see it. Only new or changed calls cost a look at the disk.

        A long turn takes several snapshots, and the calls that are still to be judged are withheld meanwhile.
        """
        view, turn = snapshot.view, snapshot.turn
        by_bubble = {entry.id: entry.bubble.tools for entry in view.entries if entry.bubble and entry.bubble.tools}
        waiting = None
        if turn.waits_on:
            waiting = next((key for key, calls in by_bubble.items() if turn.waits_on in calls), "")
            by_bubble.setdefault(waiting, (turn.waits_on,))
        if not by_bubble:
            return snapshot
        verdicts = self._find_verdicts(view.head.id)
        verdicts.update(by_bubble, self.shows_output(view.head.id))
        strictest = _UnreachableFolder(self._settings, None)
        if not strictest.has_exclusions:
            verdicts.judge_harmless(strictest)
        await self._judge_new_steps(view, verdicts, waiting)
        shown = verdicts.list_shown()
        if unjudged := {key: step for key, step in verdicts.steps.items() if key not in shown}:
            shown.update(zip(unjudged, await asyncio.to_thread(_withhold_unjudged, strictest, unjudged), strict=True))
        if turn.waits_on and waiting is not None:
            turn = replace(turn, waits_on=shown[waiting][by_bubble[waiting].index(turn.waits_on)])
        entries = verdicts.show_entries(view.entries, shown)
        return replace(snapshot, view=replace(view, entries=entries), turn=turn)

    def lacks_output(self, chat_id: str) -> bool:
        """Return whether a thread now shows its calls' output, which was left out of the chat's last snapshot."""
        verdicts = self._verdicts_by_chat.get(chat_id)
        if verdicts is None or not self.shows_output(chat_id):
            return False
        return any(step.needs_only_subjects for step in verdicts.steps.values())

    def shows_output(self, chat_id: str) -> bool:
        """Return whether a chat's thread has a post for each tool call, with its output."""
        binding = self._app.store.bindings.get(chat_id)
        own_verbosity = binding.verbosity if binding else None
        return (own_verbosity or self._app.settings.sync.verbosity) == "full"

    def _find_verdicts(self, chat_id: str) -> _ChatVerdicts:
        verdicts = self._verdicts_by_chat.pop(chat_id, _ChatVerdicts())
        self._verdicts_by_chat[chat_id] = verdicts
        if len(self._verdicts_by_chat) > MAX_REMEMBERED_CHATS:
            del self._verdicts_by_chat[next(iter(self._verdicts_by_chat))]
        return verdicts

    async def _judge_new_steps(self, view: ChatView, verdicts: _ChatVerdicts, waiting: str | None) -> None:
        """Judge the step that waits for the user, and then the newest first, for as long as time allows."""
        new = [key for key in reversed(verdicts.steps) if key not in verdicts.judged and key != waiting]
        batches = [new[start : start + MAX_BATCH] for start in range(0, len(new), MAX_BATCH)]
        if waiting is not None and waiting not in verdicts.judged:
            batches.insert(0, [waiting])
        if not batches:
            return
        head = view.head
        place = self._find_place(head)
        rule = FileRule(self._settings, place.workspace, place.worktree)
        deadline = self._clock.monotonic() + MAX_SCREENING_SECONDS
        if not _list_earlier_turns(view).isdisjoint(new):
            deadline = math.inf  # those are posted once, so what was withheld for want of time would stay so
        for batch in batches:
            steps = {key: verdicts.steps[key] for key in batch}
            try:
                await self._directory.read_folder(place.workspace, partial(verdicts.judge, rule, steps))
            except TimeoutError:
                log.info("Chat %s shows no tool output until its folder answers.", head.id)
                return
            except Exception:  # one odd call must not stop its source's other chats
                log.exception("Chat %s has a call that cannot be judged, so its output is withheld.", head.id)
                continue
            if batch is not batches[-1] and self._clock.monotonic() >= deadline:
                self._app.chats.hint(head.id)
                return

    def _find_place(self, head: ChatHead) -> ChatHead:
        """Return the chat whose folder this one works in: itself, or for a subagent that records none, one above."""
        head = self._directory.complete(head)
        for _ in range(MAX_SUBAGENT_DEPTH):
            if head.workspace or head.parent_id is None:
                break
            head = self._directory.find_head(head.parent_id)
        return head


def _list_earlier_turns(view: ChatView) -> set[str]:
    """Return the ids of the view's bubbles that come before its last prompt."""
    last_prompt = view.prompts[-1][0] if view.prompts else 0
    return {entry.id for entry in view.entries[: max(0, last_prompt - view.start)]}


def _keep_only_subjects(rule: FileRule, step: _BubbleCalls) -> Calls:
    """Return the calls with their parameters and output withheld unjudged, which saves asking git about each file."""
    shown, shell_folder = [], step.shell_folder
    for call in step.calls:
        shown.append(replace(without_output(withhold_subject(rule, call, shell_folder)), params={}))
        shell_folder = follow_shell(shell_folder, [call])
    return tuple(shown)


def _withhold_unjudged(rule: FileRule, steps: dict[str, _BubbleCalls]) -> list[Calls]:
    """Take the outputs away first, since looking through them is what takes time."""
    groups = []
    for calls, shell_folder, _ in steps.values():
        groups.append((list(map(without_output, calls)), shell_folder))
    return withhold_groups(rule, groups)
