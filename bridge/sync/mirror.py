"""Which of a chat's bubbles become posts, in what order, and which earlier posts they change."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from bridge.live import ChatView, Entry
from bridge.model import Bubble, Verbosity
from bridge.sync import heard, progress
from bridge.sync.binding import Heard, Mirror, backfill_start
from bridge.sync.briefing import find_own_words
from bridge.sync.closing import list_answer_bubbles
from bridge.sync.plan import Plan, Shown
from bridge.sync.posts import Item, hold_back_ending
from bridge.sync.rewinds import follow_rewind, resume_adopted
from bridge.sync.said import Said, list_said, prompt_key, prose_key
from bridge.sync.timings import Timings
from bridge.sync.turn import ENDED, Turn, written
from bridge.sync.wording import digest


@dataclass(frozen=True, slots=True)
class _Given:
    """All that stays the same while a plan is made."""

    view: ChatView
    turn: Turn
    shown: Shown
    verbosity: Verbosity
    now: float
    timings: Timings
    stop: progress.StopOffer


def window_start(view: ChatView, mirror: Mirror) -> int:
    """The position from which a view must reach for nothing to be missed."""
    if mirror.found is not None:
        return backfill_start(view)
    reached = (position for position, prompt_id in reversed(view.prompts) if prompt_id == mirror.prompt_id)
    unsaved = (position for position, prompt_id in view.prompts if prompt_id in mirror.heard)
    return min([next(reached, mirror.floor), *unsaved])


def plan_thread(
    view: ChatView,
    turn: Turn,
    mirror: Mirror,
    shown: Shown,
    verbosity: Verbosity,
    now: float,
    timings: Timings,
    is_trusted: bool = True,
    stop: progress.StopOffer = "button",
) -> Plan:
    """What a thread needs in order to show `view`. Only the plan's own mirror moves on.

    `is_trusted` is False when the database was swapped for a copy, whose missing bubbles are no rewind.
    """
    plan, given = Plan(mirror), _Given(view, turn, shown, verbosity, now, timings, stop)
    live_progress, is_new_turn = mirror.progress, mirror.prompt_id in turn.earlier_prompts
    resume_adopted(plan, view)
    _change_verbosity(plan, given)
    follow_rewind(plan, view, shown, is_trusted)
    _note_gaps(plan, given)
    _forget_heard(plan, given)
    for start, entries in _split_turns(view):
        _plan_turn(plan, given, entries, start, is_new_turn)
    _retire_left_progress(plan, live_progress, turn)
    return plan


def _change_verbosity(plan: Plan, given: _Given) -> None:
    floor = plan.mirror.floor
    if plan.mirror.verbosity not in (None, given.verbosity):
        # What the old verbosity left out would now be posted out of order.
        floor = max([floor, *((known.position or 0) + 1 for known in given.shown.known.values() if not known.is_gone)])
    plan.mirror = replace(plan.mirror, floor=floor, verbosity=given.verbosity)


def _note_gaps(plan: Plan, given: _Given) -> None:
    unwritten = (entry.id for entry in given.view.entries if entry.bubble is None or entry.bubble.is_blank)
    gaps = {entry_id: plan.mirror.gaps.get(entry_id, given.now) for entry_id in unwritten}
    plan.mirror = replace(plan.mirror, gaps=gaps, updated_at=given.view.head.updated_at or 0)


def _split_turns(view: ChatView) -> Iterator[tuple[int, tuple[Entry, ...]]]:
    starts = [index for index, entry in enumerate(view.entries) if index == 0 or entry.role == "user"]
    for start, end in zip(starts, [*starts[1:], len(view.entries)], strict=False):
        yield view.start + start, view.entries[start:end]


def _plan_turn(plan: Plan, given: _Given, entries: tuple[Entry, ...], start: int, is_new_turn: bool) -> None:
    turn = given.turn if start + len(entries) == given.view.end else None  # None for one that a later prompt has ended
    is_over = turn is None or turn.phase in ENDED
    awaited = {at for at, entry in enumerate(entries, start) if _is_awaited(plan, given, entry, at, is_over)}
    stand_in = _find_stand_in(plan, given, dict(enumerate(entries, start)), awaited, turn)
    answer = _find_answer_ids(given, entries, start, turn) if stand_in.answer is None else stand_in.answer
    for position, (entry, follower) in enumerate(zip(entries, [*entries[1:], None], strict=True), start):
        if position in stand_in.withheld:
            pass
        elif entry.bubble is None or entry.bubble.is_blank:
            plan.is_blocked |= position in awaited
        else:
            is_answer = entry.id in answer or prose_key(entry.id) in given.shown.known
            _plan_bubble(plan, given, entry.bubble, position, turn, follower, is_answer)
        if position == start and entry.role == "user" and not plan.is_blocked:
            _reach_turn(plan, given, entries, turn, start)
            plan.has_desk_prompt |= turn is not None and is_new_turn and _is_wordless_prompt(entry.bubble)
        if position == min(stand_in.start, start + len(entries)) - 1:
            plan.items += stand_in.items


def _plan_bubble(
    plan: Plan, given: _Given, bubble: Bubble, position: int, turn: Turn | None, follower: Entry | None, is_answer: bool
) -> None:
    followed_at = _find_follower_time(follower)
    is_whole = bubble.role == "user" or _is_saved_whole(given, turn, followed_at)
    for said in list_said(bubble, given.verbosity, is_answer):
        if bubble.role == "user" and given.view.head.is_terminal:
            said = replace(said, heading="🧑 You, in the terminal")
        shorter = None if is_whole else _without_unsafe_ending(said, given.shown)
        plan.is_holding |= shorter is not None and (followed_at is not None or given.now < given.turn.unsure_until)
        _show(plan, given.shown, shorter or said, bubble, position)


def _is_awaited(plan: Plan, given: _Given, entry: Entry, position: int, is_over: bool) -> bool:
    """Whether this is an unwritten bubble that the prose after it still waits for."""
    patience = given.timings.blank_wait if entry.bubble and is_over else given.timings.gap_wait
    since = plan.mirror.gaps.get(entry.id)
    return since is not None and position >= plan.mirror.floor and given.now - since < patience


def _forget_heard(plan: Plan, given: _Given) -> None:
    """No bubble will come for an answer whose turn was rewound, or is long past."""
    cut = min((given.shown.known[key].position or 0 for key in plan.gone), default=given.view.end + 1)
    prompts = [prompt_id for _, prompt_id in given.view.prompts]
    kept = {
        prompt_id: each
        for prompt_id, each in plan.mirror.heard.items()
        if each.start < cut and prompt_id in (prompts[-2:] if _is_overdue(given, each) else prompts)
    }
    plan.mirror = plan.mirror if given.view.is_partial else replace(plan.mirror, heard=kept)


def _is_overdue(given: _Given, answer: Heard) -> bool:
    return given.now - answer.at >= given.timings.gap_wait


def _find_stand_in(
    plan: Plan, given: _Given, entries: dict[int, Entry], awaited: set[int], turn: Turn | None
) -> heard.StandIn:
    prompt, mirror = entries[min(entries)], plan.mirror
    is_over = turn is not None and given.view.status == "completed"
    stored = heard.StoredTurn(entries, awaited, is_over, given.shown, given.verbosity, turn is not None)
    words = turn.heard_answer if turn and prompt.role == "user" and prompt.bubble and not plan.is_blocked else ""
    key = f"{heard.HEARD_ITEM}{digest(mirror.rewinds, prompt.id, words)}"
    if waiting := mirror.heard.get(prompt.id):
        stand_in = heard.await_bubble(stored, waiting, _is_overdue(given, waiting))
    elif words and key not in given.shown.known:
        stand_in = heard.post_early(stored, words, key, mirror.floor, given.now)
    else:
        return heard.follow_taken_over(stored)
    others = {prompt_id: each for prompt_id, each in mirror.heard.items() if prompt_id != prompt.id}
    plan.mirror = replace(mirror, heard=others | ({prompt.id: stand_in.heard} if stand_in.heard else {}))
    plan.is_holding |= stand_in.heard is not None and not _is_overdue(given, stand_in.heard)
    return stand_in


def _is_saved_whole(given: _Given, turn: Turn | None, followed_at: float | None) -> bool:
    """A bubble has all its text once its turn has finished, or the next has been there for as long as a save takes.

    The last one of a turn that was cut off never has, and of an earlier turn it is not known whether it was.
    """
    if turn is None:
        return followed_at is not None
    is_sure = turn.is_settled and given.now >= turn.unsure_until
    is_finished = turn.phase == "finished" and is_sure and given.view.status != "running"
    patience = 0 if turn.is_witnessed else given.timings.gap_wait
    return is_finished or (followed_at is not None and given.now - followed_at >= patience)


def _find_follower_time(follower: Entry | None) -> float | None:
    """When the agent went on to its next bubble. An error is no going on."""
    bubble = follower.bubble if follower else None
    return None if bubble is None or bubble.error else bubble.created_at or 0


def _find_answer_ids(given: _Given, entries: tuple[Entry, ...], start: int, turn: Turn | None) -> set[str]:
    """The bubbles that `final` shows. None goes below a later one that the thread has already."""
    if given.verbosity != "final" or (turn and turn.phase == "running"):
        return set()
    posted = (known.position or 0 for known in given.shown.known.values() if known.post_count and not known.is_gone)
    unpassed = {entry.id for entry in entries[max(max(posted, default=0) - start, 0) :]}
    return {bubble.id for bubble in list_answer_bubbles(written(entries))} & unpassed


def _is_wordless_prompt(bubble: Bubble | None) -> bool:
    return bubble is not None and not bubble.is_injected and not bubble.text.strip()


def _without_unsafe_ending(said: Said, shown: Shown) -> Said | None:
    """A bubble is saved while it streams, and half a secret cannot be recognised. None if its ending is safe."""
    is_shown_whole = said.key in shown.known and shown.known[said.key].digest == said.mark
    if is_shown_whole or said.key.startswith("tool:"):
        return None
    safe = hold_back_ending(said.text)
    return None if safe == said.text else replace(said, text=safe)


def _show(plan: Plan, shown: Shown, said: Said, bubble: Bubble, position: int) -> None:
    """Post what is new, or edit what has changed. A prompt's post is never edited."""
    key = _find_sending_key(said.key, bubble, shown, plan.mirror.rewinds) if bubble.role == "user" else said.key
    known = shown.known.get(key)
    if known is None and not plan.is_blocked and position >= plan.mirror.floor:
        said = _take_prompt(plan, shown, said, bubble) if bubble.role == "user" else said
        plan.items.append(Item(key, said.render(), said.mark, bubble.id, position))
    elif (
        known and bubble.role != "user" and known.digest != said.mark and not known.digest.startswith(heard.HEARD_ITEM)
    ):
        is_last = key == shown.newest and all(item.key in shown.known for item in plan.items if item.bubble_id)
        plan.items.append(Item(key, said.render(known.post_count, is_last), said.mark, bubble.id, position, is_last))


def _find_sending_key(key: str, bubble: Bubble, shown: Shown, rewinds: int) -> str:
    """A prompt that is edited back to its earlier words needs a key of its own."""
    live = next((name for name, known in shown.known.items() if known.bubble_id == bubble.id and not known.is_gone), "")
    if live.startswith(key):
        return live
    return f"{key}:{rewinds}" if live and key in shown.known else key


def _take_prompt(plan: Plan, shown: Shown, said: Said, bubble: Bubble) -> Said:
    """How a new prompt is shown. One that came from the thread is there already."""
    was_edited = any(other.bubble_id == bubble.id for other in shown.known.values())
    if bubble.id in shown.receipts and not was_edited:
        return replace(said, text="")
    if words := find_own_words(said.text):  # the rest quotes earlier prompts, which may have been taken back
        said = replace(said, text=words, heading="🧑 You, with a summary of the earlier chat")
    if bubble.id == shown.launch and not was_edited:
        return said if words else replace(said, heading="🧑 You, with /new")
    plan.has_desk_prompt = True
    plan.mirror = replace(plan.mirror, prompted_at=bubble.created_at or 0)
    return said


def _reach_turn(plan: Plan, given: _Given, entries: tuple[Entry, ...], turn: Turn | None, position: int) -> None:
    """Record that the thread has come to this turn, and keep its progress message current."""
    plan.mirror = replace(plan.mirror, prompt_id=entries[0].id)
    key = _progress_key(plan.mirror, entries[0].id)
    known = given.shown.known.get(key)
    if turn is None:
        is_wanted = known is not None and key == plan.mirror.progress
    else:
        is_wanted = not turn.is_ahead and (known is not None or _earns_progress(plan, given, entries[0], position))
    if is_wanted:
        if turn:
            plan.mirror = progress.follow_turn(plan.mirror, given.view, turn, is_new=known is None)
        todos = progress.list_own_todos(given.view.todos, plan.mirror)
        post = progress.progress_post(entries, turn, todos, plan.mirror.setup, given.stop)
        if not known or known.digest != digest(post):
            plan.items.append(Item(key, (post,), digest(post), None, position))
        plan.mirror = replace(plan.mirror, progress=key if turn and turn.phase not in ENDED else "")


def _earns_progress(plan: Plan, given: _Given, prompt: Entry, position: int) -> bool:
    is_shown = prompt.bubble is not None and prompt_key(prompt.bubble) in given.shown.known
    is_earlier_turn = is_shown and given.turn.phase in ENDED  # that a rewind has made the last
    return given.verbosity != "final" and position >= plan.mirror.floor and not is_earlier_turn


def _retire_left_progress(plan: Plan, key: str, turn: Turn) -> None:
    """Take the buttons off a live progress message whose turn has left the chat."""
    is_current = key == _progress_key(plan.mirror, turn.prompt_id)
    if key and not (is_current or plan.is_blocked or any(item.key == key for item in plan.items)):
        plan.retired.append(key)
        if plan.mirror.progress == key:
            plan.mirror = replace(plan.mirror, progress="")


def _progress_key(mirror: Mirror, prompt_id: str) -> str:
    return f"{progress.PROGRESS_ITEM}{mirror.rewinds}:{prompt_id}"
