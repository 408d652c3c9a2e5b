"""One update of one chat: whether it gets a thread, then its receipts, posts, pictures, name and archive flag."""

import asyncio
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from bridge.base.head import ChatHead, find_project_of
from bridge.base.model import ChatView
from bridge.daemon.mirror.binding import (
    Binding,
    Mirror,
    MirrorNotice,
    MirrorPosition,
    Plan,
    ShownItems,
    backfill_start,
    decide_admission,
    thread_title,
)
from bridge.daemon.mirror.bubbles import is_older_copy, prose_key
from bridge.daemon.mirror.notices import add_notice, is_notice_due, retire_notice, skip_notice
from bridge.daemon.mirror.planner import is_quick_to_plan, plan_thread, window_start
from bridge.daemon.mirror.posts import (
    MAX_UPLOADS_PER_TURN,
    TOO_MANY_UPLOADS,
    Item,
    Post,
    describe_left_out,
    list_pictures,
    may_name_picture,
    note,
    upload_prefix,
)
from bridge.daemon.mirror.screening import Subagents
from bridge.daemon.project.reading import MissingFileError, show_path
from bridge.daemon.project.spool import copy_for_upload
from bridge.daemon.protocols import ENDED, Snapshot, Turn, is_long_ended, written_bubbles
from bridge.daemon.replies import briefing
from bridge.daemon.replies.new_chats import was_launched
from bridge.daemon.replies.questions import add_asking, record_questions
from bridge.daemon.settings import Settings
from bridge.daemon.store.database import FIRST_START
from bridge.daemon.wording import digest
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


class Admission:
    """Decides whether a chat gets a thread, now or once it has a name, and how much of its past the thread shows."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self._first_start = float(app.store.facts.get(FIRST_START))
        self.pending_since: dict[str, float] = {}  # new chats that wait for their name or workspace

    def may_have_missed(self, head: ChatHead) -> bool:
        """Return whether a chat with no thread may have earned one while the bridge was not running."""
        is_since = max(head.created_at or 0, head.updated_at or 0) >= self._first_start
        return is_since and not self._app.store.bindings.get(head.id)

    async def consider(self, snapshot: Snapshot) -> Binding | None:
        """Give the chat a thread if it has earned one, and return its binding or None."""
        app, view, turn = self._app, snapshot.view, snapshot.turn
        since = self.pending_since.get(view.head.id, app.clock.monotonic())
        verdict = decide_admission(
            view,
            turn,
            app.store.bindings.get(view.head.id),
            was_seen_to_grow=bool(snapshot.grew_at),
            first_start=self._first_start,
            waited=app.clock.monotonic() - since,
            needs_workspace=bool(app.settings.projects),
            timings=app.timings,
        )
        if verdict == "pending":
            self.pending_since[view.head.id] = since
            return None
        binding = None
        if verdict != "none":
            floor = 0 if verdict == "whole" else backfill_start(view)
            is_old = is_long_ended(turn.ended_at, app.clock.now(), app.timings)
            binding = await self._bind(view, Mirror(MirrorPosition(floor)), defers_owner_join=is_old)
        self.pending_since.pop(view.head.id, None)
        return binding

    async def open(self, view: ChatView) -> None:
        """Give the chat a thread because the user has asked for one."""
        mirror = Mirror(MirrorPosition(backfill_start(view)), notice=MirrorNotice(skips_ending=True))
        await self._bind(view, mirror, defers_owner_join=False)
        self.pending_since.pop(view.head.id, None)

    async def _bind(self, view: ChatView, mirror: Mirror, defers_owner_join: bool) -> Binding:
        head, bindings = view.head, self._app.store.bindings
        floor = mirror.position.floor
        if not head.name and view.start > floor and (wider := await self._app.chats.read(head.id, floor)):
            view = wider.view
        typed = (bubble for bubble in written_bubbles(view.entries) if bubble.role == "user" and not bubble.is_injected)
        prompt = next((bubble.text for bubble in typed), "")
        if briefing.find_own_words(prompt):  # the rest of a summary can quote words that have been taken back
            prompt = briefing.OPENING
        settings = self._app.settings
        channel_id = settings.discord.channel_id
        if settings.projects:  # matching them follows links
            channel_id = await asyncio.to_thread(settings.channel_for, head.workspace, find_project_of(head))
        binding = replace(
            bindings.get(head.id) or Binding(head.id, 0, ""),
            channel_id=channel_id,
            title=thread_title(head, prompt),
            workspace=head.workspace,
            worktree=head.worktree,
            agent=head.agent,
            is_unbound=False,
            defers_owner_join=defers_owner_join,
            is_chat_archived=head.is_archived,
            mirror=mirror,
        )
        return await bindings.add(binding)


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


async def add_pictures(app: "App", plan: Plan, view: ChatView, turn: Turn, shown: ShownItems) -> None:
    """Plan an upload for each newly named picture, or a line that says why not. Call it once the prose is planned."""
    _move_pictures_start(plan, view, shown, app.settings.sync.send_images)
    if plan.position.pictures_from is None or plan.is_blocked:
        return
    if not any(may_name_picture(bubble.text) for bubble in written_bubbles(view.entries) if bubble.text):
        return
    pictures = await asyncio.to_thread(list, _list_new_pictures(plan, view, turn, shown))
    head = view.head if view.head.workspace else app.directory.find_head(view.head.id)
    keys, deadline = set(shown.known), asyncio.get_running_loop().time() + PICTURES_TIMEOUT
    for picture in pictures:
        has_room = sum(key.startswith(picture.prefix) for key in keys) < MAX_UPLOADS_PER_TURN
        if has_room:
            item = await _upload_or_explain(app.settings, head, picture, deadline)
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
    settings: Settings, head: ChatHead, picture: _NamedPicture, deadline: float
) -> Item | None:
    """Return the upload, or the line that says why there is none, or None while the agent may yet write the file."""
    try:
        async with asyncio.timeout_at(deadline):
            await asyncio.sleep(0)  # past the deadline, no further thread is left hanging
            return await asyncio.to_thread(
                copy_for_upload,
                settings,
                head.workspace,
                picture.path,
                picture.prefix,
                picture.turn_start,
                head.worktree,
            )
    except (BridgeError, TimeoutError) as why:
        if isinstance(why, MissingFileError) and not picture.is_turn_over:
            return None
        reason = FOLDER_TOO_SLOW if isinstance(why, TimeoutError) else str(why)
        return _explanation_item(picture, digest(picture.path), describe_left_out(show_path(picture.path, 100), reason))


def _explanation_item(picture: _NamedPicture, subject: str, text: str) -> Item:
    return Item(f"{picture.prefix}not:{subject}", (Post(text),), position=picture.turn_start)


DELETED = "🗑️ This chat was deleted in Cursor."


@dataclass(frozen=True, slots=True)
class PendingUpdate:
    """A change to a chat that its thread does not yet show in full. With no snapshot, only its head has changed."""

    kind_name: str
    snapshot: Snapshot | None = None
    is_trusted: bool = True
    is_deleted: bool = False

    def after(self, earlier: "PendingUpdate | None") -> "PendingUpdate":
        """Merge this with an earlier pending update. If that was untrusted, so is the result."""
        if earlier is None or self.is_deleted:
            return self
        snapshot = self.snapshot or earlier.snapshot
        return replace(self, snapshot=snapshot, is_trusted=self.is_trusted and earlier.is_trusted)


class Updates:
    """Writes a chat's changes to the store, and remembers each chat's turn as of its last update."""

    def __init__(self, app: "App", admission: Admission) -> None:
        self._app, self._store = app, app.store
        self._admission, self._situations = admission, app.situations
        self._subagents = Subagents(app)
        self.turns: dict[str, Turn] = {}

    async def apply(self, chat_id: str, pending: PendingUpdate) -> bool:
        """Apply a pending update.

        Return whether all is done, so that nothing more can happen until the chat changes.
        """
        if pending.is_deleted:
            await self._end_thread(chat_id)
            return True
        is_done, is_trusted = True, pending.is_trusted
        if snapshot := pending.snapshot:
            binding = self._store.bindings.get_bound(chat_id)
            if binding and is_older_copy(snapshot.view, binding.mirror):  # swapped while we were not running
                is_trusted = False
            turn = add_asking(snapshot.view, snapshot.turn, snapshot.closing_words)
            is_done = await self._apply_snapshot(replace(snapshot, turn=turn, is_trusted=is_trusted))
        directory = self._app.directory
        binding, head = self._store.bindings.get_bound(chat_id), directory.heads.get(chat_id)
        if binding and head and directory.includes(chat_id) and (is_done or not self._awaits_gap(binding)):
            await self._store.follow(head, is_trusted)
        return is_done

    async def _end_thread(self, chat_id: str) -> None:
        self.turns.pop(chat_id, None)
        self._admission.pending_since.pop(chat_id, None)
        if (binding := self._store.bindings.get_bound(chat_id)) and not binding.is_chat_deleted:
            await self._store.end(chat_id, note("deleted", DELETED))

    async def _apply_snapshot(self, snapshot: Snapshot) -> bool:
        view, turn, chat_id = snapshot.view, snapshot.turn, snapshot.view.head.id
        binding, receipts = None, set[str]()
        if self._app.directory.includes(chat_id):
            binding = self._store.bindings.get_bound(chat_id) or await self._admission.consider(snapshot)
        if binding:
            if (start := window_start(view, binding.mirror)) < view.start:
                wider = await self._app.chats.read(chat_id, start)
                if wider is None or wider.view.fingerprint != view.fingerprint:
                    return False  # if it has changed again, the next update has it
                view = wider.view
            receipts = await self._app.replies.record_receipts(view)
            self._app.undo.forget_delivered_notes(view)
            self._app.journal.observe(view, turn)
            is_done = await self._store_posts(binding, view, turn, receipts, snapshot.is_trusted)
        elif view.head.is_subagent:
            is_done = await self._subagents.update(snapshot)
        else:
            is_done = chat_id not in self._admission.pending_since
        if not binding:
            self._app.journal.observe(view, turn)
        await self._app.replies.report_stray_paste(view, turn, receipts)
        if turn != self.turns.get(chat_id):
            self.turns[chat_id] = turn
            self._app.replies.wake(chat_id)
        return is_done

    async def _store_posts(
        self, binding: Binding, view: ChatView, turn: Turn, receipts: set[str], is_trusted: bool
    ) -> bool:
        """Store what the agent said, then the notice of its turn. Return whether the view can be dropped."""
        store, timings, now = self._app.store, self._app.timings, self._app.clock.now()
        posted = binding.mirror.position.early_answers.get(turn.prompt_id)
        if posted and not turn.early_answer and now - posted.at < timings.gap_wait:
            turn = replace(turn, is_ahead=True)  # a restart has lost the early answer, and the disk is still behind it
        launch = turn.prompt_id if was_launched(store.facts, view) else None
        shown = ShownItems(*await store.outbox.read_items(binding.chat_id, view.start), receipts, launch)
        teammates = self._app.teammates
        await teammates.follow_turn(view, turn)
        shown = replace(shown, launcher=teammates.name_prompter(binding.chat_id), desk_user=teammates.name_owner())
        verbosity = binding.verbosity or self._app.settings.sync.verbosity
        stop = await self._situations.find_stop_offer(view.head, turn)
        changed_files, undo_obstacle = self._app.journal.describe_changes(binding.chat_id, turn.prompt_id)
        described = replace(turn, changed_files=changed_files, undo_obstacle=undo_obstacle)
        make_plan = partial(
            plan_thread, view, described, binding.mirror, shown, verbosity, now, timings, is_trusted, stop
        )
        if is_quick_to_plan(view, turn, shown, verbosity):
            plan = make_plan()
        else:  # a long catch-up has much to redact and split
            plan = await asyncio.to_thread(make_plan)
        await add_pictures(self._app, plan, view, turn, shown)
        if not turn.is_ahead:
            retire_notice(plan, view, turn, now, timings)
            if not is_trusted or binding.mirror.notice.skips_ending:
                skip_notice(plan, view, turn)
        plan.notice = replace(plan.notice, skips_ending=False)
        record_questions(plan, turn, shown.known, now)
        needs_notice = is_notice_due(plan, view, turn, now)
        is_holding = plan.is_holding or turn.is_ahead
        if needs_notice:
            # Prose goes first: learning the situation can take a while.
            await store.apply(binding, plan)
            plan = Plan(plan.mirror)
            began_in_discord = turn.prompt_id in receipts or launch is not None or turn.runs_process
            if situation := await self._situations.learn(view.head, turn, began_in_discord):
                add_notice(plan, binding, view, turn, situation, now, timings)
                record_questions(plan, turn, shown.known, now)
                needs_notice = False
        else:
            self._situations.abandon(binding.chat_id)
        is_pending = turn.is_open_ended or needs_notice or is_holding or plan.is_blocked or plan.notice.is_ping_pending
        plan.position = replace(plan.position, fingerprint="" if is_pending else view.fingerprint)
        await store.apply(binding, plan)
        return not is_pending

    def _awaits_gap(self, binding: Binding) -> bool:
        """Return whether prose may be waiting behind a missing bubble. It must go out before an archive."""
        now, timeout = self._app.clock.now(), self._app.timings.gap_wait
        return any(now - since < timeout for since in binding.mirror.position.gaps.values())
