"""Which of a chat's bubbles become posts, in what order, and which earlier posts they change."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from bridge.model import Bubble, ChatView, Entry, Verbosity
from bridge.redact import redact
from bridge.sync import progress
from bridge.sync.binding import Mirror, backfill_start
from bridge.sync.markdown import clip, code_block
from bridge.sync.posts import Item, Known, Post, hold_back_ending, note, posts_for
from bridge.sync.timings import Timings
from bridge.sync.turn import ENDED, Turn, last_turn, written
from bridge.sync.wording import digest, likeness

REWOUND = "⏪ This chat was rewound in Cursor. Some of the messages above are no longer part of it."
ADOPTED = (
    "🔗 The bridge lost its records and has picked this thread up again. "
    "A reply above that has no ✅ will not be sent: write it again if you still want it."
)


@dataclass(frozen=True, slots=True)
class Thread:
    """What the store knows of the part of a thread that a view covers."""

    known: Mapping[str, Known]
    newest: str | None  # the only item that can still take more posts
    receipts: Collection[str]  # prompts that came from Discord
    launch: str | None = None  # the prompt that was given to /new


@dataclass(slots=True)
class Plan:
    mirror: Mirror
    items: list[Item] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    retired: list[str] = field(default_factory=list)  # these lose their buttons, and any ping not yet sent
    has_desk_prompt: bool = False
    is_blocked: bool = False  # behind a bubble that is not written yet
    is_holding: bool = False  # the end of a bubble is held back, and time alone may release it


@dataclass(frozen=True, slots=True)
class _Said:
    """One thing that a bubble says, as Cursor has it."""

    key: str
    text: str
    heading: str = ""  # with one, the text is shown as a quotation

    @property
    def mark(self) -> str:
        return digest(self.heading, self.text) if self.heading else digest(self.text)

    def render(self, had: int = 0, can_grow: bool = True) -> tuple[Post, ...]:
        # Redacted before it is quoted, since a secret is often known by where it stands in its line.
        source = _quoted(self.heading, redact(self.text)) if self.heading and self.text else self.text
        return posts_for(source, had, can_grow)


def window_start(view: ChatView, mirror: Mirror) -> int:
    """The position from which a view must reach for nothing to be missed."""
    if mirror.found is not None:
        return backfill_start(view)
    reached = (position for position, prompt_id in reversed(view.prompts) if prompt_id == mirror.prompt_id)
    return next(reached, mirror.floor)


def has_gone_back(view: ChatView, mirror: Mirror) -> bool:
    """Whether this is an older copy of the chat. A rewind also drops turns, but moves the chat's time forward."""
    is_older = 0 < (view.head.updated_at or 0) < mirror.updated_at
    return is_older and not view.is_partial and all(prompt_id != mirror.prompt_id for _, prompt_id in view.prompts)


def plan_thread(
    view: ChatView,
    turn: Turn,
    mirror: Mirror,
    thread: Thread,
    verbosity: Verbosity,
    now: float,
    timings: Timings,
    is_trusted: bool = True,
) -> Plan:
    """`is_trusted` is False when the database was swapped for a copy, whose missing bubbles are no rewind."""
    plan = Plan(mirror)
    if mirror.found is not None:
        _resume(plan, view, mirror.found)
    if mirror.verbosity not in (None, verbosity):
        # What the old verbosity left out would now be posted out of order.
        plan.mirror = replace(plan.mirror, floor=_after_known(thread, plan.mirror.floor))
    _notice_rewind(plan, view, thread, is_trusted)
    if not view.is_partial and view.end < plan.mirror.floor:  # it has shrunk where the store knows of no post
        plan.mirror = replace(plan.mirror, floor=_last_prompt(view) if is_trusted else view.end)
    unwritten = (entry.id for entry in view.entries if entry.bubble is None or entry.bubble.is_blank)
    gaps = {entry_id: mirror.gaps.get(entry_id, now) for entry_id in unwritten}
    plan.mirror = replace(plan.mirror, gaps=gaps, verbosity=verbosity, updated_at=view.head.updated_at or 0)

    # A bubble has all its text once the turn has finished, or the next has been there for as long as a save takes.
    # The last one of a turn that was cut off never has, and of an earlier turn it is not known whether it was.
    is_finished = turn.phase == "finished" and turn.is_settled and view.status != "running"
    for start, entries in _turns(view):
        is_last = start + len(entries) == view.end
        is_over = not is_last or turn.phase in ENDED
        answer_id = _answer_id(entries) if not is_last or turn.phase != "running" else None
        for position, entry in enumerate(entries, start):
            if entry.bubble is None or entry.bubble.is_blank:
                patience = timings.blank_wait if entry.bubble and is_over else timings.gap_wait
                plan.is_blocked |= position >= plan.mirror.floor and now - gaps[entry.id] < patience
            else:
                followed_at = _find_follower_time(entries, position - start)
                is_saved = followed_at is not None and (not is_last or now - followed_at >= timings.gap_wait)
                is_whole = entry.role == "user" or is_saved or (is_last and is_finished)
                for said in _list_said(entry.bubble, verbosity, entry.id == answer_id):
                    if not is_whole and (shorter := _without_unsafe_ending(said, thread)):
                        plan.is_holding |= followed_at is not None
                        said = shorter
                    _show(plan, thread, said, entry.bubble, position)
            if position == start and entry.role == "user" and not plan.is_blocked:
                _reach_turn(plan, view, thread, entries, turn if is_last else None, start)
                if is_last and mirror.prompt_id in turn.earlier_prompts and _is_wordless_prompt(entry.bubble):
                    plan.has_desk_prompt = True
    # A live progress message whose turn has left the chat.
    is_current = mirror.progress == _progress_key(plan.mirror, turn.prompt_id)
    if mirror.progress and not (is_current or plan.is_blocked or any(i.key == mirror.progress for i in plan.items)):
        plan.retired.append(mirror.progress)
        if plan.mirror.progress == mirror.progress:
            plan.mirror = replace(plan.mirror, progress="")
    return plan


def _turns(view: ChatView) -> Iterator[tuple[int, tuple[Entry, ...]]]:
    starts = [index for index, entry in enumerate(view.entries) if index == 0 or entry.role == "user"]
    for start, end in zip(starts, [*starts[1:], len(view.entries)], strict=False):
        yield view.start + start, view.entries[start:end]


def _answer_id(entries: tuple[Entry, ...]) -> str | None:
    prose = (e.id for e in reversed(entries) if e.role == "assistant" and e.bubble and e.bubble.text.strip())
    return next(prose, None)


def _last_prompt(view: ChatView) -> int:
    return view.prompts[-1][0] if view.prompts else 0


def _is_wordless_prompt(bubble: Bubble | None) -> bool:
    return bubble is not None and not bubble.is_injected and not bubble.text.strip()


def prose_key(bubble_id: str) -> str:
    return f"prose:{bubble_id}"


def _prompt_key(bubble: Bubble) -> str:
    # Edit-and-resend keeps the id. The new words are a new prompt, and belong at the end of the thread.
    return f"prompt:{digest(bubble.text)}:{bubble.id}"


def _this_sending(key: str, bubble: Bubble, thread: Thread, rewinds: int) -> str:
    """A prompt that is edited back to its earlier words needs a key of its own."""
    live = next(
        (name for name, known in thread.known.items() if known.bubble_id == bubble.id and not known.is_gone), ""
    )
    if live.startswith(key):
        return live
    return f"{key}:{rewinds}" if live and key in thread.known else key


def _progress_key(mirror: Mirror, prompt_id: str) -> str:
    return f"progress:{mirror.rewinds}:{prompt_id}"


def _quoted(heading: str, text: str) -> str:
    # Discord shows a fence inside a line-by-line quote as plain text.
    body = text.strip() if "```" in text else "\n".join(f"> {line}" for line in text.strip().splitlines())
    return f"-# {heading}\n{body}"


def _list_said(bubble: Bubble, verbosity: Verbosity, is_answer: bool) -> Iterator[_Said]:
    """A prompt counts even when it is not shown."""
    if bubble.is_injected:
        return
    if bubble.role == "user":
        if bubble.text.strip():
            yield _Said(_prompt_key(bubble), "" if verbosity == "final" else bubble.text, "🧑 You, in Cursor")
        return
    if verbosity == "full" and bubble.thinking.strip():
        yield _Said(f"thought:{bubble.id}", bubble.thinking, "💭 Thinking")
    if bubble.text.strip() and (verbosity != "final" or is_answer):
        yield _Said(prose_key(bubble.id), bubble.text)
    if verbosity == "full":
        for index, tool in enumerate(bubble.tools):
            output = clip(redact(progress.settled_part(tool, tool.error or tool.result or "")).strip(), 1200)
            yield _Said(f"tool:{index}:{bubble.id}", f"-# {progress.tool_line(tool)}\n{output and code_block(output)}")


def _without_unsafe_ending(said: _Said, thread: Thread) -> _Said | None:
    """Cursor saves a bubble while it streams, and half a secret cannot be recognised. None if its ending is safe."""
    is_shown_whole = said.key in thread.known and thread.known[said.key].digest == said.mark
    if is_shown_whole or said.key.startswith("tool:"):
        return None
    safe = hold_back_ending(said.text)
    return None if safe == said.text else replace(said, text=safe)


def _find_follower_time(entries: tuple[Entry, ...], index: int) -> float | None:
    """When the agent went on to its next bubble. An error is no going on."""
    follower = entries[index + 1].bubble if index + 1 < len(entries) else None
    return None if follower is None or follower.error else follower.created_at or 0


def _show(plan: Plan, thread: Thread, said: _Said, bubble: Bubble, position: int) -> None:
    key = _this_sending(said.key, bubble, thread, plan.mirror.rewinds) if bubble.role == "user" else said.key
    known = thread.known.get(key)
    if known is None:
        if plan.is_blocked or position < plan.mirror.floor:
            return
        if bubble.role == "user":
            was_edited = any(other.bubble_id == bubble.id for other in thread.known.values())
            if bubble.id in thread.receipts and not was_edited:
                said = replace(said, text="")
            elif bubble.id == thread.launch and not was_edited:
                said = replace(said, heading="🧑 You, with /new")
            else:
                plan.has_desk_prompt = True
                plan.mirror = replace(plan.mirror, prompted_at=bubble.created_at or 0)
        plan.items.append(Item(key, said.render(), said.mark, bubble.id, position))
    elif bubble.role != "user" and known.digest != said.mark:
        can_grow = key == thread.newest and all(item.key in thread.known for item in plan.items)
        plan.items.append(Item(key, said.render(known.post_count, can_grow), said.mark, bubble.id, position))


def _reach_turn(
    plan: Plan, view: ChatView, thread: Thread, entries: tuple[Entry, ...], turn: Turn | None, position: int
) -> None:
    """Keep a turn's progress message current. `turn` is None for one that a later prompt has ended."""
    prompt_id, mirror = entries[0].id, plan.mirror
    key = _progress_key(mirror, prompt_id)
    known = thread.known.get(key)
    plan.mirror = replace(mirror, prompt_id=prompt_id)
    if turn and turn.is_ahead:
        return
    if not known and (turn is None or mirror.verbosity == "final" or position < mirror.floor):
        return
    if turn is None and key != mirror.progress:
        return
    is_shown = entries[0].bubble is not None and _prompt_key(entries[0].bubble) in thread.known
    if not known and is_shown and turn and turn.phase in ENDED:
        return  # an earlier turn that a rewind has made the last
    post = progress.progress_post(entries, turn, view.todos)
    if not known or known.digest != digest(post):
        plan.items.append(Item(key, (post,), digest(post), None, position))
    plan.mirror = replace(plan.mirror, progress=key if post.buttons else "")


def _notice_rewind(plan: Plan, view: ChatView, thread: Thread, is_trusted: bool) -> None:
    present = {entry.id: entry.bubble for entry in view.entries}
    shown = {key: known for key, known in thread.known.items() if known.bubble_id and not known.is_gone}

    def is_dropped(key: str, bubble_id: str | None) -> bool:
        if bubble_id not in present:
            return True
        bubble = present[bubble_id]
        return bool(
            bubble and bubble.role == "user" and bubble.text.strip() and not key.startswith(_prompt_key(bubble))
        )

    dropped = [known.position or 0 for key, known in shown.items() if is_dropped(key, known.bubble_id)]
    if view.is_partial or not dropped:
        return
    # An edited prompt reaches the disk before the list is cut, so all that follows it goes with it.
    cut = min(dropped)
    plan.gone = [key for key, known in shown.items() if (known.position or 0) >= cut]
    if is_trusted:
        mirror = plan.mirror
        # A turn below the floor is posted only if it is new: an old one may have been posted, and forgotten since.
        newest = max((bubble.created_at or 0 for bubble in written(last_turn(view))), default=0)
        start = _last_prompt(view) if view.status == "running" or newest > mirror.updated_at else view.end
        plan.mirror = replace(mirror, rewinds=mirror.rewinds + 1, floor=min(mirror.floor, cut, start))
        # Sent again, perhaps unchanged. A prompt that is stopped at once is only taken back.
        plan.has_desk_prompt = view.status == "running" or view.end > cut
        plan.items.append(note(f"rewound:{plan.mirror.rewinds}", REWOUND))


def _after_known(thread: Thread, floor: int) -> int:
    return max([floor, *((known.position or 0) + 1 for known in thread.known.values() if not known.is_gone)])


def _resume(plan: Plan, view: ChatView, found: tuple[str, ...]) -> None:
    """Go on after the last bubble that an adopted thread already shows."""
    floor = backfill_start(view)
    for position, entry in enumerate(view.entries, view.start):
        for said in _list_said(entry.bubble, "normal", True) if entry.bubble else ():
            if any(likeness(post.text) in found for post in said.render()):
                floor = position + 1
    plan.mirror = replace(plan.mirror, floor=floor, found=None)
    plan.items.append(note("adopted", ADOPTED))
