"""Which of a chat's bubbles become posts, in what order, and which earlier posts they change."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from bridge.base.model import Bubble, ChatView, Entry, Verbosity
from bridge.base.usage import describe_usage
from bridge.daemon.mirror.binding import Mirror, MirrorPosition, Plan, PostedEarlyAnswer, ShownItems, backfill_start
from bridge.daemon.mirror.bubbles import (
    EARLY_ANSWER_ITEM,
    Passage,
    StandIn,
    StoredTurn,
    follow_rewind,
    list_passages,
    post_early_answer,
    prompt_key,
    prose_key,
    resume_adopted,
    take_over_when_saved,
    update_taken_over,
)
from bridge.daemon.mirror.posts import Item, hash_post, hold_back_ending
from bridge.daemon.mirror.progress import (
    PROGRESS_ITEM,
    StopOffer,
    follow_turn,
    list_answer_bubbles,
    list_own_todos,
    progress_post,
)
from bridge.daemon.mirror.usage import add_usage_notes
from bridge.daemon.protocols import ENDED, Turn, written_bubbles
from bridge.daemon.replies.briefing import find_own_words
from bridge.daemon.wording import digest
from bridge.daemon.workers import Timings

QUICK_PLAN_ENTRIES = 1000
QUICK_PLAN_CHARACTERS = 2000  # to redact and split, which takes 50 ms for the worst text known


@dataclass(frozen=True, slots=True)
class _PlanInputs:
    """All that stays the same while a plan is made."""

    view: ChatView
    turn: Turn
    shown: ShownItems
    verbosity: Verbosity
    now: float
    timings: Timings
    stop: StopOffer


def window_start(view: ChatView, mirror: Mirror) -> int:
    """Return the position from which a view must reach for the thread to miss nothing."""
    position = mirror.position
    if position.recovered_post_hashes is not None:
        return backfill_start(view)
    reached = (start for start, prompt_id in reversed(view.prompts) if prompt_id == position.prompt_id)
    unsaved = (start for start, prompt_id in view.prompts if prompt_id in position.early_answers)
    return min([next(reached, position.floor), *unsaved])


def is_quick_to_plan(view: ChatView, turn: Turn, shown: ShownItems, verbosity: Verbosity) -> bool:
    """Return whether a view has so little that its thread lacks that planning it cannot hold up the event loop."""
    if verbosity == "full" or len(view.entries) > QUICK_PLAN_ENTRIES:
        return False
    bubbles = written_bubbles(view.entries)
    tools = [tool for bubble in bubbles for tool in bubble.tools]
    # Each line of the progress post is redacted before it is cut, and few are shown.
    lines = [tool.subject for tool in [*tools, turn.waits_on] if tool] + [todo.text for todo in view.todos]
    unshown = len(turn.early_answer) + max(map(len, lines), default=0)
    unshown += sum(len(tool.subject) + len(tool.result or tool.error or "") for tool in tools if tool.status == "error")
    for bubble in bubbles:
        if not bubble.text:
            continue
        if len(bubble.text) > 10 * QUICK_PLAN_CHARACTERS:
            return False  # even its hash takes a while
        if bubble.role == "user":
            is_shown = prompt_key(bubble) in shown.known
        else:
            known = shown.known.get(prose_key(bubble.id))
            is_shown = known is not None and known.digest == digest(bubble.text)
        if not is_shown:
            unshown += len(bubble.text)
    return unshown <= QUICK_PLAN_CHARACTERS


def plan_thread(
    view: ChatView,
    turn: Turn,
    mirror: Mirror,
    shown: ShownItems,
    verbosity: Verbosity,
    now: float,
    timings: Timings,
    is_trusted: bool = True,
    stop: StopOffer = "button",
) -> Plan:
    """Work out the posts and edits that a thread needs in order to show `view`. Only the plan's mirror moves on.

    `is_trusted` is False when the database was swapped for a copy, whose missing bubbles are no rewind.
    """
    plan, inputs = Plan(mirror), _PlanInputs(view, turn, shown, verbosity, now, timings, stop)
    live_progress, is_new_turn = mirror.progress.key, mirror.position.prompt_id in turn.earlier_prompts
    resume_adopted(plan, view)
    _change_verbosity(plan, inputs)
    follow_rewind(plan, view, shown, is_trusted)
    _move_failures_start(plan, inputs)
    _record_gaps(plan, inputs)
    _forget_early_answers(plan, inputs)
    for start, entries in _split_turns(view):
        _plan_turn(plan, inputs, entries, start, is_new_turn)
    _retire_orphaned_progress(plan, live_progress, turn)
    add_usage_notes(plan, view, turn, now, timings)
    return plan


def _change_verbosity(plan: Plan, inputs: _PlanInputs) -> None:
    if plan.position.verbosity == inputs.verbosity:
        return
    floor = plan.position.floor
    if plan.position.verbosity is not None:
        # What the old verbosity left out would now be posted out of order.
        ends = [(known.position or 0) + 1 for known in inputs.shown.known.values() if not known.is_gone]
        floor = max([floor, *ends])
    plan.position = replace(plan.position, floor=floor, verbosity=inputs.verbosity)


def _move_failures_start(plan: Plan, inputs: _PlanInputs) -> None:
    """Set the position from which failed commands are posted: after an upgrade, the end of the turn last reached."""
    view, start = inputs.view, plan.position.failures_from
    if start is None:
        later_turns = (at for (_, before), (at, _) in pairwise(view.prompts) if before == plan.position.prompt_id)
        start = next(later_turns, view.end) if plan.position.prompt_id else 0
    start = min([start, *(inputs.shown.known[key].position or 0 for key in plan.gone)])
    if start != plan.position.failures_from:
        plan.position = replace(plan.position, failures_from=start)


def _record_gaps(plan: Plan, inputs: _PlanInputs) -> None:
    """Record which bubbles are listed but unwritten, and since when."""
    unwritten = (entry.id for entry in inputs.view.entries if entry.bubble is None or entry.bubble.is_blank)
    gaps = {entry_id: plan.position.gaps.get(entry_id, inputs.now) for entry_id in unwritten}
    plan.position = replace(plan.position, gaps=gaps, updated_at=inputs.view.head.updated_at or 0)


def _split_turns(view: ChatView) -> Iterator[tuple[int, tuple[Entry, ...]]]:
    """Yield the position and the entries of each turn in the view."""
    starts = [index for index, entry in enumerate(view.entries) if index == 0 or entry.role == "user"]
    for start, end in zip(starts, [*starts[1:], len(view.entries)], strict=False):
        yield view.start + start, view.entries[start:end]


def _plan_turn(plan: Plan, inputs: _PlanInputs, entries: tuple[Entry, ...], start: int, is_new_turn: bool) -> None:
    turn = (
        inputs.turn if start + len(entries) == inputs.view.end else None
    )  # None for one that a later prompt has ended
    is_over = turn is None or turn.phase in ENDED
    awaited = {at for at, entry in enumerate(entries, start) if _is_awaited(plan, inputs, entry, at, is_over)}
    stand_in = _plan_early_answer(plan, inputs, dict(enumerate(entries, start)), awaited, turn)
    answer = _find_answer_ids(inputs, entries, start, turn) if stand_in.answer is None else stand_in.answer
    for position, (entry, follower) in enumerate(zip(entries, [*entries[1:], None], strict=True), start):
        if position in stand_in.withheld:
            pass
        elif entry.bubble is None or entry.bubble.is_blank:
            plan.is_blocked |= position in awaited
        else:
            is_answer = entry.id in answer or prose_key(entry.id) in inputs.shown.known
            _plan_bubble(plan, inputs, entry.bubble, position, turn, follower, is_answer)
        if position == start and entry.role == "user" and not plan.is_blocked:
            _reach_turn(plan, inputs, entries, turn, start)
            plan.has_desk_prompt |= turn is not None and is_new_turn and _is_wordless_prompt(entry.bubble)
        if position == min(stand_in.start, start + len(entries)) - 1:
            plan.items += stand_in.items


def _plan_bubble(
    plan: Plan,
    inputs: _PlanInputs,
    bubble: Bubble,
    position: int,
    turn: Turn | None,
    follower: Entry | None,
    is_answer: bool,
) -> None:
    followed_at = _find_follower_time(follower)
    is_whole = bubble.role == "user" or _is_saved_whole(inputs, turn, followed_at)
    hides_failures = inputs.verbosity == "normal" and position < (plan.position.failures_from or 0)
    for passage in list_passages(bubble, inputs.verbosity, is_answer):
        if hides_failures and passage.key.startswith("tool:"):
            continue
        known = inputs.shown.known.get(passage.key)
        if bubble.role != "user" and known and known.digest == passage.source_hash:
            continue
        if bubble.role == "user" and inputs.view.head.kind == "terminal":
            passage = replace(passage, heading="🧑 You, in the terminal")
        elif bubble.role == "user" and inputs.view.head.kind == "headless":
            passage = replace(passage, heading="🧑 You")
        shorter = None if is_whole else _without_unsafe_ending(passage)
        plan.is_holding |= shorter is not None and (followed_at is not None or inputs.now < inputs.turn.unsure_until)
        _post_or_edit(plan, inputs.shown, shorter or passage, bubble, position)


def _is_awaited(plan: Plan, inputs: _PlanInputs, entry: Entry, position: int, is_over: bool) -> bool:
    """Return whether this is an unwritten bubble that the prose after it still waits for."""
    timeout = inputs.timings.blank_wait if entry.bubble and is_over else inputs.timings.gap_wait
    since = plan.position.gaps.get(entry.id)
    return since is not None and position >= plan.position.floor and inputs.now - since < timeout


def _forget_early_answers(plan: Plan, inputs: _PlanInputs) -> None:
    """Stop waiting for the bubble of an early answer whose turn was rewound, or is long past."""
    if inputs.view.is_partial or not plan.position.early_answers:
        return
    cut = min((inputs.shown.known[key].position or 0 for key in plan.gone), default=inputs.view.end + 1)
    prompts = [prompt_id for _, prompt_id in inputs.view.prompts]
    kept = {}
    for prompt_id, answer in plan.position.early_answers.items():
        awaited_turns = prompts[-2:] if _is_overdue(inputs, answer) else prompts
        if answer.start < cut and prompt_id in awaited_turns:
            kept[prompt_id] = answer
    plan.position = replace(plan.position, early_answers=kept)


def _is_overdue(inputs: _PlanInputs, answer: PostedEarlyAnswer) -> bool:
    return inputs.now - answer.at >= inputs.timings.gap_wait


def _plan_early_answer(
    plan: Plan, inputs: _PlanInputs, entries: dict[int, Entry], awaited: set[int], turn: Turn | None
) -> StandIn:
    """Post a turn's early answer, or follow up on the one that is posted."""
    prompt, position = entries[min(entries)], plan.position
    is_over = turn is not None and inputs.view.status == "completed"
    stored = StoredTurn(entries, awaited, is_over, inputs.shown, inputs.verbosity, turn is not None)
    can_post = prompt.role == "user" and prompt.bubble is not None and not plan.is_blocked
    words = turn.early_answer if turn and can_post else ""
    key = f"{EARLY_ANSWER_ITEM}{digest(position.rewinds, prompt.id, words)}"
    early_answers = dict(position.early_answers)
    if posted := early_answers.pop(prompt.id, None):
        stand_in = take_over_when_saved(stored, posted, _is_overdue(inputs, posted))
    elif not words or key in inputs.shown.known:
        return update_taken_over(stored)
    elif inputs.turn.is_answer_saved_differently:
        return StandIn()
    else:
        stand_in = post_early_answer(stored, words, key, position.floor, inputs.now)
    if stand_in.unsaved:
        early_answers[prompt.id] = stand_in.unsaved
        plan.is_holding |= not _is_overdue(inputs, stand_in.unsaved)
    plan.position = replace(position, early_answers=early_answers)
    return stand_in


def _is_saved_whole(inputs: _PlanInputs, turn: Turn | None, followed_at: float | None) -> bool:
    """Return whether a bubble is known to have all its text.

    It has once its turn has finished, or the next bubble has been there for as long as a save takes. The last one of a
    turn that was cut off never has, and of an earlier turn it is not known whether it was.
    """
    if turn is None:
        return followed_at is not None
    is_sure = turn.is_settled and inputs.now >= turn.unsure_until
    is_finished = turn.phase == "finished" and is_sure and inputs.view.status != "running"
    timeout = 0 if turn.runs_process else inputs.timings.gap_wait
    return is_finished or (followed_at is not None and inputs.now - followed_at >= timeout)


def _find_follower_time(follower: Entry | None) -> float | None:
    """Return when the agent went on to its next bubble, or None if it has not. An error does not count."""
    bubble = follower.bubble if follower else None
    if bubble is None or bubble.error:
        return None
    return bubble.created_at or 0


def _find_answer_ids(inputs: _PlanInputs, entries: tuple[Entry, ...], start: int, turn: Turn | None) -> set[str]:
    """Return the ids of the bubbles that `final` shows. None goes below a later one that the thread has already."""
    if inputs.verbosity != "final" or (turn and turn.phase == "running"):
        return set()
    posted = (known.position or 0 for known in inputs.shown.known.values() if known.post_count and not known.is_gone)
    last_posted = max(posted, default=0)
    unpassed = {entry.id for entry in entries[max(last_posted - start, 0) :]}
    return {bubble.id for bubble in list_answer_bubbles(written_bubbles(entries))} & unpassed


def _is_wordless_prompt(bubble: Bubble | None) -> bool:
    return bubble is not None and not bubble.is_injected and not bubble.text.strip()


def _without_unsafe_ending(passage: Passage) -> Passage | None:
    """Return the passage without an ending that could be half a secret, or None if its ending is safe.

    A bubble is saved while it streams, and half a secret cannot be recognised.
    """
    if passage.key.startswith("tool:"):
        return None
    safe = hold_back_ending(passage.text)
    return None if safe == passage.text else replace(passage, text=safe)


def _post_or_edit(plan: Plan, shown: ShownItems, passage: Passage, bubble: Bubble, position: int) -> None:
    """Post a passage that is new, or edit one that has changed. A prompt's post is never edited."""
    is_prompt = bubble.role == "user"
    key = _find_prompt_key(passage.key, bubble, shown, plan.position.rewinds) if is_prompt else passage.key
    known = shown.known.get(key)
    if known is None:
        if plan.is_blocked or position < plan.position.floor:
            return
        if is_prompt:
            passage = _plan_new_prompt(plan, shown, passage, bubble)
            writer = shown.launcher if bubble.id == shown.launch else shown.desk_user
            passage = replace(passage, heading=passage.heading.replace("You", writer, 1))
        plan.items.append(Item(key, passage.render(), passage.source_hash, bubble.id, position))
    elif not is_prompt and known.digest != passage.source_hash and not known.digest.startswith(EARLY_ANSWER_ITEM):
        is_last = key == shown.newest and all(item.key in shown.known for item in plan.items if item.bubble_id)
        posts = passage.render(known.post_count, is_last)
        plan.items.append(Item(key, posts, passage.source_hash, bubble.id, position, is_last))


def _find_prompt_key(key: str, bubble: Bubble, shown: ShownItems, rewinds: int) -> str:
    """Return the key for a prompt's item. One that is edited back to its earlier words needs a key of its own."""
    live = next((name for name, known in shown.known.items() if known.bubble_id == bubble.id and not known.is_gone), "")
    if live.startswith(key):
        return live
    return f"{key}:{rewinds}" if live and key in shown.known else key


def _plan_new_prompt(plan: Plan, shown: ShownItems, passage: Passage, bubble: Bubble) -> Passage:
    """Return a new prompt as it is shown, and record one from the desk. One from the thread is there already."""
    was_edited = any(other.bubble_id == bubble.id for other in shown.known.values())
    if bubble.id in shown.receipts and not was_edited:
        return replace(passage, text="")
    if words := find_own_words(passage.text):  # the rest quotes earlier prompts, which may have been taken back
        passage = replace(passage, text=words, heading="🧑 You, with a summary of the earlier chat")
    if bubble.id == shown.launch and not was_edited:
        return passage if words else replace(passage, heading="🧑 You, with /new")
    plan.has_desk_prompt = True
    plan.position = replace(plan.position, prompted_at=bubble.created_at or 0)
    return passage


def _reach_turn(plan: Plan, inputs: _PlanInputs, entries: tuple[Entry, ...], turn: Turn | None, position: int) -> None:
    """Record that the thread has come to this turn, and keep its progress message current."""
    plan.position = replace(plan.position, prompt_id=entries[0].id)
    key = _progress_key(plan.position, entries[0].id)
    known = inputs.shown.known.get(key)
    if turn is None:
        if known is None or key != plan.progress.key:
            return
    elif turn.is_ahead or (known is None and not _earns_progress(plan, inputs, entries[0], position)):
        return
    else:
        plan.progress = follow_turn(plan.progress, inputs.view, turn, is_new=known is None)
        plan.progress = replace(plan.progress, usage=describe_usage(inputs.view.usage))
    details = " · ".join(filter(None, [plan.progress.model_and_mode, plan.progress.usage]))
    todos = list_own_todos(inputs.view.todos, plan.progress)
    post = progress_post(entries, turn, todos, details, inputs.stop)
    post_hash = hash_post(post)
    if not known or known.digest != post_hash:
        plan.items.append(Item(key, (post,), post_hash, None, position))
    is_live = turn is not None and turn.phase not in ENDED
    plan.progress = replace(plan.progress, key=key if is_live else "")


def _earns_progress(plan: Plan, inputs: _PlanInputs, prompt: Entry, position: int) -> bool:
    """Return whether a turn that has no progress message should get one."""
    is_shown = prompt.bubble is not None and prompt_key(prompt.bubble) in inputs.shown.known
    is_earlier_turn = is_shown and inputs.turn.phase in ENDED  # that a rewind has made the last
    return inputs.verbosity != "final" and position >= plan.position.floor and not is_earlier_turn


def _retire_orphaned_progress(plan: Plan, key: str, turn: Turn) -> None:
    """Take the buttons off a live progress message whose turn has left the chat."""
    is_current = key == _progress_key(plan.position, turn.prompt_id)
    if key and not (is_current or plan.is_blocked or any(item.key == key for item in plan.items)):
        plan.retired.append(key)
        if plan.progress.key == key:
            plan.progress = replace(plan.progress, key="")


def _progress_key(position: MirrorPosition, prompt_id: str) -> str:
    return f"{PROGRESS_ITEM}{position.rewinds}:{prompt_id}"
