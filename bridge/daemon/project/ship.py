"""`/ship`: keeps one card for each chat, and takes the step that is pressed if the state is still the one shown.

A step is recorded before it starts, and is never started from its record. After a restart the bridge waits for the git
that it left running, and then shows what has come of it.
"""

import asyncio
import logging
import os
from collections import defaultdict
from collections.abc import Coroutine
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from bridge.daemon.mirror.posts import Item, Post, ShipAction
from bridge.daemon.project import ship_steps
from bridge.daemon.project.branch import BranchState, read_branch, read_state
from bridge.daemon.project.branch_git import ToolFailure, UserGit, wait_for_marked_gits
from bridge.daemon.project.privacy import FileRule
from bridge.daemon.project.run_output import offer_to_agent, output_post, screen_command
from bridge.daemon.project.runs import PING_AFTER_SECONDS, find_chat_folder
from bridge.daemon.project.ship_card import ShipView, card_post, card_subject, quote
from bridge.daemon.project.ship_checks import CheckWatcher, find_pull_request, open_pull_request
from bridge.daemon.protocols import written_bubbles
from bridge.daemon.store.database import write_when_there_is_room
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App

log = logging.getLogger(__name__)

SHIP_CARD = "ship_card:"  # the name of a fact, before a chat's id
STEP_NAMES: dict[ShipAction, str] = {
    "commit": "Commit",
    "merge": "Merge",
    "push": "Push",
    "open_pr": "Open PR",
    "remove": "Remove",
}

CHANGED = "Things have changed since that was shown, so nothing was done. The card now shows how they are."
STEP_UNDER_WAY = "{step} is still under way, so nothing was done. The card will say how it ends."
NO_MESSAGE = "The commit message is empty, so nothing was committed."
INTERRUPTED = "⚠️ The bridge restarted during **{step}**, and did not repeat it. This is how things are now."
WATCHING = " You will be pinged with the outcome of its checks."
FAULT = "A fault in the bridge cut it off, and its log has the details. The card shows how things are now."


@dataclass(frozen=True, slots=True)
class PendingStep:
    """A step that has begun, with what it takes to tidy up after it. Stored by field name."""

    action: ShipAction
    mark: str  # of its gits
    root: str
    main_checkout: str
    branch: str
    commit: str
    untracked: tuple[bytes, ...] = ()  # names that Commit announces to git
    user_id: int = 0  # who pressed


@dataclass(frozen=True, slots=True)
class ShipCard:
    """A chat's card. Stored by field name."""

    key: str  # of its item
    message: str = ""  # for the next commit
    step: PendingStep | None = None


class Shipping:
    """Shows each chat's card, and takes its steps one at a time."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self._checks = CheckWatcher(app)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by chat, around a card's changes
        self._tasks: set[asyncio.Task[None]] = set()

    def find_card(self, chat_id: str) -> ShipCard | None:
        """Return the chat's card, or None if it has had none."""
        stored = self._app.store.facts.get(SHIP_CARD + chat_id)
        return msgspec.json.decode(stored, type=ShipCard) if stored else None

    def list_busy_folders(self) -> list[str]:
        """Return the checkouts whose files a step that is under way may be reading or changing."""
        cards = map(self.find_card, self._app.store.facts.find_all(SHIP_CARD))
        steps = [card.step for card in cards if card and card.step]
        merged_into = [step.main_checkout for step in steps if step.action == "merge"]
        return [*merged_into, *(step.root for step in steps if step.action in ("commit", "remove"))]

    def resume(self) -> None:
        """Report on the steps that the last daemon left under way, and go on following checks."""
        self._checks.resume()
        for chat_id in self._app.store.facts.find_all(SHIP_CARD):
            if (card := self.find_card(chat_id)) and card.step:
                self._start_task(self._recover(chat_id, card, card.step))

    async def close(self) -> None:
        """Stop waiting for steps and checks. A git that is at work finishes by itself."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, self._checks.workers.close(), return_exceptions=True)

    async def show(self, chat_id: str, message: str, idempotency_key: str) -> None:
        """Post a chat's card at the end of its thread, in place of any earlier one. A BridgeError says why not."""
        async with self._locks[chat_id]:
            old = self._find_idle_card(chat_id)
            card = ShipCard(f"ship:{idempotency_key}", message.strip())
            post = await self._draw(chat_id, card, await self._look(chat_id), "")
            deleted = [Item(old.key, ())] if old and old.key != card.key else []
            await self._save(chat_id, card, post, *deleted)

    async def press(
        self,
        chat_id: str,
        action: ShipAction,
        subject: str,
        idempotency_key: str,
        user_id: int,
        typed_message: str | None = None,
    ) -> None:
        """Start a step if the state is the one that `subject` names. Else redraw the card and raise a BridgeError."""
        async with self._locks[chat_id]:
            card = self._find_idle_card(chat_id)
            if card is None:
                raise BridgeError(CHANGED)
            try:
                view = await self._look(chat_id)
            except BridgeError as error:
                await self._save(chat_id, card, Post(f"🚢 ⚠️ {error}"))
                raise
            is_as_shown = subject == card_subject(view, card.message)
            if typed_message is not None:
                card = replace(card, message=typed_message.strip())  # kept, whatever becomes of this press
            if not is_as_shown or action not in replace(view, pull_request="").list_steps():
                await self._save(chat_id, card, await self._draw(chat_id, card, view, ""))
                raise BridgeError(CHANGED)
            if action == "commit" and not card.message:
                raise BridgeError(NO_MESSAGE)
            branch = view.state.branch
            untracked = tuple(map(os.fsencode, view.state.files.untracked)) if action == "commit" else ()
            step = PendingStep(
                action,
                idempotency_key,
                branch.root,
                branch.main_checkout,
                branch.name,
                branch.commit,
                untracked,
                user_id,
            )
            working = Post(f"🚢 {quote(branch.name)}\n⚙️ **{STEP_NAMES[action]}** is under way…")
            await self._save(chat_id, replace(card, step=step), working)
            self._start_task(self._take_step(chat_id, card, step, view.state))

    def _find_idle_card(self, chat_id: str) -> ShipCard | None:
        """Return the chat's card, if any. Raise a BridgeError while it has a step under way."""
        card = self.find_card(chat_id)
        if card and card.step:
            raise BridgeError(STEP_UNDER_WAY.format(step=STEP_NAMES[card.step.action]))
        return card

    def _start_task(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _look(self, chat_id: str) -> ShipView:
        """Read the state of a chat's repository, and who is at work in it."""
        app = self._app
        folder, rule = await asyncio.to_thread(find_chat_folder, app.settings, app.directory.find_head(chat_id))
        state = await read_state(folder, rule, partial(self._list_own_files, chat_id, folder))
        branch = state.branch
        is_busy = app.runs.is_running_in(branch.root) or await app.journal.is_agent_working(branch.root)
        merges_into = branch.base_checkout if branch.main_checkout else ""
        return ShipView(state, is_busy, bool(merges_into) and await app.journal.is_agent_working(merges_into))

    async def _list_own_files(self, chat_id: str, folder: str) -> set[str]:
        """Return the files that a chat has changed: by the journal or, if it has no turn there, by its tools."""
        files: set[str] = await self._app.journal.list_changed_files(chat_id)
        source = self._app.chats.find_source(chat_id)
        if source is None or self._app.journal.chats[chat_id].turns:
            return files
        snapshot = await source.read(chat_id, 0)
        source.hint(chat_id)  # so that the mirror misses nothing that this read has seen
        calls = [call for bubble in written_bubbles(snapshot.view.entries if snapshot else ()) for call in bubble.tools]
        edits = [call for call in calls if call.kind in ("edit", "delete") and call.status == "completed"]
        return {os.path.join(folder, file) for call in edits for file in call.files}

    async def _draw(self, chat_id: str, card: ShipCard, view: ShipView, news: str) -> Post:
        view = replace(view, pull_request=await find_pull_request(view.state.branch))
        run, last_run = self._app.runs.find_last(chat_id), ""
        if run:
            last_run = f"Last `/run`, <t:{int(run.started_at)}:R>: {run.ending or f'▶️ {run.command}'}"
        return card_post(view, card.message, last_run, news)

    async def _take_step(self, chat_id: str, card: ShipCard, step: PendingStep, state: BranchState) -> None:
        """Take a recorded step, and bring the card up to date. A failure gets a post of its own."""
        app, name, key = self._app, STEP_NAMES[step.action], f"shipped:{step.mark}"
        started_at, report = app.clock.now(), None
        try:
            news = f"✅ {await self._act(chat_id, card, step, state)}"
            if step.action == "commit":
                card = replace(card, message="")
        except Exception as error:
            news = f"❌ **{name}** failed."
            report = await self._describe_failure(chat_id, key, news, error)
        if app.clock.now() - started_at >= PING_AFTER_SECONDS:  # since an edit notifies nobody
            report = report or Post(news)
            report = replace(report, text=f"{app.teammates.mention_asker(step.user_id)} {report.text}", pings=True)
        await self._finish(chat_id, card, step, news, *([Item(key, (report,))] if report else []))

    async def _act(self, chat_id: str, card: ShipCard, step: PendingStep, state: BranchState) -> str:
        """Do what a step does, and return the line that says so."""
        git, branch, outgoing = UserGit(step.root, step.mark), state.branch, state.outgoing
        if step.action == "commit":
            return await ship_steps.commit(git, state, card.message)
        if step.action == "merge":
            return await ship_steps.merge(git, state)
        if step.action == "remove":
            return await ship_steps.remove(git, branch)
        assert outgoing
        done = await ship_steps.push(git, branch, outgoing)
        url = await find_pull_request(branch) if outgoing.branch == branch.name else None
        if step.action == "open_pr" and not url:
            url, done = await open_pull_request(branch, step.mark), "Opened a pull request."
        if url:
            await self._checks.watch(chat_id, url, outgoing.commit, step.user_id)
            done += WATCHING
        return done

    async def _describe_failure(self, chat_id: str, key: str, heading: str, error: Exception) -> Post:
        if not isinstance(error, BridgeError):
            log.error("A step of /ship failed in the bridge", exc_info=error)
            return Post(f"{heading} {FAULT}")
        if not isinstance(error, ToolFailure):
            return output_post(f"{heading} {error}", "")
        chat = self._app.directory.find_head(chat_id)
        workspace = (chat.worktree and chat.worktree.folder) or chat.workspace
        rule = FileRule(self._app.settings.cursor, workspace, chat.worktree)
        screened = await asyncio.to_thread(screen_command, rule, "git", error.output)
        buttons = offer_to_agent(key) if error.agent_can_help else ()
        return await asyncio.to_thread(output_post, f"{heading} {error}", screened.output, buttons)

    async def _recover(self, chat_id: str, card: ShipCard, step: PendingStep) -> None:
        """Wait for what is left of an interrupted step, tidy up after it, and show how things are."""
        news, git = INTERRUPTED.format(step=STEP_NAMES[step.action]), UserGit(step.root, step.mark)
        await wait_for_marked_gits(step.mark)
        try:
            if step.action == "commit":
                await ship_steps.forget_intents(git, map(os.fsdecode, step.untracked))
                if await git.find("rev-parse", "--quiet", "--verify", "HEAD") != step.commit:
                    card = replace(card, message="")
            elif step.action == "remove" and await _is_gone(step.root):
                main = replace(git, folder=step.main_checkout)
                news = f"✅ {await ship_steps.delete_branch(main, step.branch, step.commit)}"
            elif step.action in ("push", "open_pr"):
                branch = await read_branch(step.root)
                pushed = await git.find("rev-parse", "--verify", f"refs/remotes/{branch.remote}/{branch.name}")
                if pushed == step.commit and (url := await find_pull_request(branch)):
                    await self._checks.watch(chat_id, url, step.commit, step.user_id)
                    news += f" The pull request has the commit.{WATCHING}"
        except BridgeError as error:
            log.warning("What an interrupted step of /ship has left cannot be tidied up: %s", error)
        await self._finish(chat_id, card, step, news)

    async def _finish(self, chat_id: str, card: ShipCard, step: PendingStep, news: str, *reports: Item) -> None:
        """Record that a step is over, together with the card as it now is."""
        post = Post(f"🚢 {news}")
        if not (step.action == "remove" and await _is_gone(step.root)):
            try:
                post = await self._draw(chat_id, card, await self._look(chat_id), news)
            except Exception as error:
                log.warning("The card of /ship cannot be drawn: %r", error)
                post = Post(f"🚢 {news}\n⚠️ The repository cannot be read now. `/ship` tries again.")
        save = partial(self._save, chat_id, replace(card, step=None), post, *reports)
        await write_when_there_is_room(save, self._app.timings.retry_max)

    async def _save(self, chat_id: str, card: ShipCard, post: Post, *others: Item) -> None:
        items = [Item(card.key, (post,)), *others]
        await self._app.store.post_with_fact(chat_id, items, SHIP_CARD + chat_id, msgspec.json.encode(card).decode())


async def _is_gone(folder: str) -> bool:
    return not await asyncio.to_thread(os.path.exists, folder)
