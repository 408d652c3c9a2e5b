"""A reply, and the rules that take it from ⏳ to ✅. `TRANSITIONS` lists its changes of state.

Each rule returns the changed reply, or the same reply if the rule does not apply to it.
Replies that are queued together go as one prompt, and are then a batch, which shares its first reply's receipt.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Literal, Self

from bridge.base.model import ChatView
from bridge.daemon.mirror.binding import Asked
from bridge.daemon.mirror.notices import SUBAGENT_ITEM
from bridge.daemon.protocols import Asking, Turn, last_turn, written_bubbles
from bridge.daemon.wording import is_slash_command, same_words

ReplyState = Literal[
    "queued", "sending", "delivered", "unconfirmed", "failed", "skipped", "withdrawn", "continuing", "continued"
]
HoldKind = Literal[
    "turn", "steering", "approval", "obstacle", "unreachable", "old", "interrupted", "question", "settled"
]

MAX_QUEUED_REPLIES = 50  # in one chat
MAX_BATCH_CHARACTERS = 60_000  # so that every route can carry it
LATE_RECEIPT_SECONDS = 3600  # after this, a prompt with a skipped reply's words is more likely a new one
STRAY_PASTE_SECONDS = 120
DELETION_MATTERS_SECONDS = 24 * 3600  # after this, deleting a delivered reply is only tidying up

# Each event, the states in which it applies, and the state that it leads to.
TRANSITIONS: dict[str, tuple[tuple[ReplyState, ...], ReplyState]] = {
    "send": (("queued",), "sending"),
    "not_sent": (("sending",), "queued"),  # the route certainly sent nothing
    "no_receipt": (("sending", "continuing"), "unconfirmed"),
    "retry_refused": (("queued",), "unconfirmed"),  # an earlier try may still have arrived
    "retry": (("unconfirmed",), "queued"),
    "receipt": (("queued", "sending", "unconfirmed", "skipped", "delivered"), "delivered"),  # it may come late
    "withdraw": (("queued",), "withdrawn"),
    "fail": (("queued", "sending", "unconfirmed"), "failed"),
    "skip": (("queued", "sending", "unconfirmed"), "skipped"),  # in place of those two, if it may have arrived
    # No route of its own chat gets it after Continue, unless `cancel_continue` puts it back in the state it had.
    "continue": (("queued", "unconfirmed", "failed"), "continuing"),
    "new_chat_started": (("continuing",), "continued"),
}


@dataclass(frozen=True, slots=True)
class ReplyContent:
    """What the user wrote, and what they have done to the message since."""

    text: str
    voice: Literal["unheard", "shown", "approved"] | None = None  # a voice note's step towards Send
    edited_at: float = 0  # of the last edit that has been taken in
    late_edit: str | None = None  # the text of an edit that came once a route had it
    is_withdrawn: bool = False  # likewise a deletion
    is_command: bool = False  # it was given to `/command`, so its message is the bot's and it is for this agent alone


@dataclass(frozen=True, slots=True)
class ReplyHold:
    """What a queued reply waits for, and how the user has released it."""

    kind: HoldKind | None = None  # what the thread has been told that it waits for
    turn_id: str | None = None  # the prompt of the turn that was running
    is_interrupted: bool = False  # that turn was stopped, failed or taken back
    steered_turn_id: str = ""  # the prompt of the turn that was asked to make way for it
    question_seen: str | None = None  # the key of the one that its writer saw open; None until that is looked up
    question_offered: str = ""  # the key of the one that its note's button would make it the answer to
    question_count: int = 0  # how often a question has held it
    rejects_request: bool = False  # its note's button was pressed, so whatever its words are, they are no answer
    confirmed_at: float | None = None  # by Send anyway, Send now or Retry
    is_urgent: bool = False  # it goes ahead of a running turn


@dataclass(frozen=True, slots=True)
class ReplyAttempt:
    """The last try at delivering a reply, and the proof that it arrived."""

    at: float = 0  # 0 if there has been none
    route: str | None = None
    may_misaim: bool = False  # as that route said of itself
    unconfirmed_count: int = 0  # of the tries that ended with no receipt
    prompts_before: tuple[str, ...] | None = None  # the chat's at the first try; set while a receipt could still come
    receipt: str | None = None  # the id of the prompt that it became
    sent_with: int = 0  # the first reply of its batch, if that is another
    joined_text: str = ""  # on the first of a batch: all their words, as last sent
    continued_from: ReplyState | None = None  # its state when Continue took it


@dataclass(frozen=True, slots=True)
class ReplyNote:
    """What the note under a reply says and offers."""

    reason: str = ""
    details: tuple[str, ...] = ()  # each route's obstacle, for `/status`
    can_continue: bool = False
    cannot_hurry: bool = False  # no route could get it past the running turn, so there is no Send now
    is_quiet: bool = False  # it does not ping, as when it failed together with an earlier reply, which pings for both
    is_shared: bool = False  # the note of its batch's first reply speaks for it


@dataclass(frozen=True, slots=True)
class Reply:
    """A message that the user wrote in a chat's thread, on its way to the agent. Stored by field name."""

    id: int  # the Discord message's
    chat_id: str
    content: ReplyContent
    written_at: float
    state: ReplyState = "queued"
    author_id: int = 0
    hold: ReplyHold = ReplyHold()
    attempt: ReplyAttempt = ReplyAttempt()
    note: ReplyNote = ReplyNote()
    reaction: str = ""  # as last confirmed on the message
    settled_at: float | None = None

    @property
    def text(self) -> str:
        """The reply's own words."""
        return self.content.text

    @property
    def prompt(self) -> str:
        """The words that were last handed to a route: its whole batch's, if it is the first of one."""
        return self.attempt.joined_text or self.text

    @property
    def batch(self) -> tuple[int, float]:
        """A key that is equal for replies that last went together."""
        return self.attempt.sent_with or self.id, self.attempt.at

    @property
    def is_open(self) -> bool:
        """Whether its delivery is still undecided."""
        return self.state in ("queued", "sending", "unconfirmed", "continuing")

    @property
    def awaits_send(self) -> bool:
        """Whether it is a voice note whose transcript the user has not approved yet."""
        return self.content.voice in ("unheard", "shown")

    @property
    def is_held(self) -> bool:
        """Whether it stays queued until the user presses a button."""
        needs_choice = self.hold.kind in ("old", "interrupted", "question", "settled")
        return self.state == "queued" and (needs_choice or self.awaits_send)

    @property
    def is_ready(self) -> bool:
        """Whether it is queued, and will go with no help from the user."""
        return self.state == "queued" and not self.is_held

    def with_content(self, **changes: Any) -> Self:
        """Return a copy with these fields of its content changed."""
        return replace(self, content=replace(self.content, **changes))

    def with_hold(self, **changes: Any) -> Self:
        """Return a copy with these fields of its hold changed."""
        return replace(self, hold=replace(self.hold, **changes))

    def with_attempt(self, **changes: Any) -> Self:
        """Return a copy with these fields of its attempt changed."""
        return replace(self, attempt=replace(self.attempt, **changes))

    def with_note(self, **changes: Any) -> Self:
        """Return a copy with these fields of its note changed."""
        return replace(self, note=replace(self.note, **changes))


# Changes of state


def _applies(event: str, reply: Reply) -> bool:
    return reply.state in TRANSITIONS[event][0]


def _move(event: str, reply: Reply) -> Reply:
    sources, target = TRANSITIONS[event]
    assert reply.state in sources, f"{event} does not apply to a reply that is {reply.state}"
    return replace(reply, state=target)


def _settle(event: str, reply: Reply, now: float) -> Reply:
    """Move a reply to a state in which it waits for nothing more."""
    return replace(_move(event, reply), settled_at=now).with_hold(kind=None)


def _leave_to_user(event: str, reply: Reply, reason: str, can_continue: bool) -> Reply:
    """Make a reply unconfirmed. The try is counted, which gives its note buttons that no earlier one had."""
    reply = _move(event, reply).with_hold(kind=None).with_note(reason=reason, can_continue=can_continue)
    return reply.with_attempt(unconfirmed_count=reply.attempt.unconfirmed_count + 1)


def _take_late_edit(reply: Reply) -> Reply:
    return reply.with_content(text=reply.content.late_edit or reply.text, late_edit=None)


def _take_late_deletion(reply: Reply) -> Reply:
    return withdraw(reply, reply.attempt.at) if reply.content.is_withdrawn else reply


def mark_sending(reply: Reply, route: str, view: ChatView, now: float, may_misaim: bool = False) -> Reply:
    """Record that a route is about to get the reply, and which prompts the chat had before its first try."""
    if not reply.is_ready:
        return reply
    before = reply.attempt.prompts_before
    if before is None:
        before = tuple(prompt_id for _, prompt_id in view.prompts)
    reply = _move("send", reply).with_note(is_shared=False)
    return reply.with_attempt(
        at=now, route=route, may_misaim=may_misaim, prompts_before=before, sent_with=0, joined_text=""
    )


def mark_batch_sending(
    replies: Sequence[Reply], route: str, view: ChatView, now: float, may_misaim: bool
) -> list[Reply]:
    """Mark replies as being sent in one prompt, and return those. Nothing goes unless the first one can."""
    if not replies[0].is_ready:
        return []
    first, *others = (mark_sending(reply, route, view, now, may_misaim) for reply in replies)
    others = [
        each.with_attempt(sent_with=first.id).with_hold(kind=None).with_note(is_shared=True)
        for each in others
        if each.state == "sending"
    ]
    if others:
        first = first.with_attempt(joined_text="\n\n".join(each.text for each in (first, *others)))
    return [first, *others]


def join_batch(replies: Sequence[Reply]) -> list[Reply]:
    """Put replies in the first one's batch, so that they share its note. One that awaits a receipt stays in its own."""
    joined = list(replies[:1])
    for reply in replies[1:]:
        if reply.attempt.prompts_before is None:
            first_id, at = replies[0].batch
            reply = reply.with_attempt(sent_with=first_id, at=at).with_note(is_shared=True)
        joined.append(reply)
    return joined


def mark_unsent(reply: Reply) -> Reply:
    """Put a reply back in the queue, because its route certainly sent nothing."""
    if not _applies("not_sent", reply):
        return reply
    if not reply.attempt.unconfirmed_count:
        reply = reply.with_attempt(prompts_before=None)
    return _take_late_deletion(_take_late_edit(_move("not_sent", reply)))


def mark_unconfirmed(reply: Reply, reason: str, can_continue: bool = False) -> Reply:
    """Record that a reply was handed on and no receipt came, so that the user must choose Retry or Skip."""
    if not _applies("no_receipt", reply):
        return reply
    return _take_late_deletion(_leave_to_user("no_receipt", reply, reason, can_continue))


def retry(reply: Reply, now: float) -> Reply:
    """Queue an unconfirmed reply again, as the user has last edited it."""
    if not _applies("retry", reply):
        return reply
    return confirm(_take_late_edit(_move("retry", reply)), now)


def refuse_retry(reply: Reply, reason: str, can_continue: bool) -> Reply:
    """Give the choice of Retry or Skip back to the user, after a route has refused a reply that may have arrived."""
    if not _applies("retry_refused", reply):
        return reply
    return _leave_to_user("retry_refused", reply, reason, can_continue)


def mark_delivered(reply: Reply, bubble_id: str | None, now: float) -> Reply:
    """Record a reply's receipt, which is the only way to ✅.

    With no `bubble_id`, Cursor's hooks vouch for it; its bubble is still claimed when it lands.
    """
    if reply.attempt.prompts_before is None or not _applies("receipt", reply):
        return reply
    if bubble_id:
        reply = reply.with_attempt(prompts_before=None)
    receipt = None if reply.attempt.sent_with else bubble_id
    return _settle("receipt", reply, now).with_attempt(receipt=receipt).with_note(reason="")


def withdraw(reply: Reply, now: float) -> Reply:
    """Take a reply out of the queue, after a deletion, Discard or Skip. One on its way is only marked for that."""
    if reply.state in ("sending", "continuing"):
        return reply.with_content(is_withdrawn=True)
    may_have_arrived = reply.state == "unconfirmed" or reply.attempt.unconfirmed_count > 0
    event = "skip" if may_have_arrived else "withdraw"
    return _settle(event, reply, now) if _applies(event, reply) else reply


def fail(reply: Reply, reason: str, now: float, can_continue: bool = False) -> Reply:
    """Give up on a reply. ❌ also claims that it was never sent, so one that may have arrived keeps its ❓."""
    event = "fail" if reply.attempt.prompts_before is None else "skip"
    if not _applies(event, reply):
        return reply
    return _settle(event, reply, now).with_note(reason=reason, can_continue=can_continue)


def fail_together(replies: Iterable[Reply], reason: str, now: float) -> list[Reply]:
    """Fail several replies for one reason. Only the first one's note pings."""
    return [fail(reply, reason, now).with_note(is_quiet=place > 0) for place, reply in enumerate(replies)]


def fail_sent(reply: Reply, reason: str, now: float) -> Reply:
    """Fail a reply that a route has sent, but that its chat has certainly not acted on."""
    return fail(reply.with_attempt(prompts_before=None), reason, now) if reply.is_open else reply


def mark_continuing(reply: Reply) -> Reply:
    """Reserve a reply for the new chat that Continue is starting."""
    if not _applies("continue", reply) or reply.awaits_send or reply.content.is_command:
        return reply
    if reply.content.is_withdrawn or not reply.text:  # a failed reply stays failed when its message is deleted
        return reply
    return _take_late_edit(_move("continue", reply)).with_attempt(continued_from=reply.state)


def mark_continued(reply: Reply, now: float) -> Reply:
    """Record that the new chat has the reply."""
    if not _applies("new_chat_started", reply):
        return reply
    return _settle("new_chat_started", reply, now).with_attempt(at=now, prompts_before=None)


def cancel_continue(reply: Reply) -> Reply:
    """Put a reply back in the state that it had before Continue, since no new chat has it."""
    if reply.state != "continuing" or reply.attempt.continued_from is None:
        return reply
    reply = replace(reply, state=reply.attempt.continued_from).with_note(is_quiet=True)
    if reply.state in ("queued", "failed"):
        reply = _take_late_edit(reply)
    return _take_late_deletion(reply)


# Edits and deletions


def apply_edit(reply: Reply, text: str, at: float = 0) -> Reply:
    """Give a queued reply its edited text. Once a route has had it, keep the edit aside as a late one."""
    if reply.state == "queued":
        return reply.with_content(text=text, edited_at=at)
    if reply.state in ("failed", "withdrawn"):
        return reply
    return reply.with_content(late_edit=None if same_words(text, reply.text) else text, edited_at=at)


def apply_deletion(reply: Reply, now: float) -> Reply:
    """Withdraw a reply whose message was deleted. If it may have gone already, mark it so that the thread says so."""
    may_have_gone = reply.state in ("unconfirmed", "delivered", "continued")
    if may_have_gone and now - reply.attempt.at < DELETION_MATTERS_SECONDS:
        reply = reply.with_content(is_withdrawn=True)
    return withdraw(reply, now)


# Which reply goes next


def find_blocker(reply: Reply, turn: Turn, now: float) -> Literal["turn", "approval", "settling", "interrupted"] | None:
    """Return what, in the chat itself, keeps the first queued reply from going now."""
    hold = reply.hold
    if turn.needs_approval and not is_at_held_request(reply, turn):
        return "approval"
    if now < turn.unsure_until or (turn.waits_on and not turn.is_settled):  # what it asks has not been saved yet
        return "settling"
    if hold.is_urgent:
        return None
    if hold.is_interrupted:
        return "settling" if hold.turn_id == turn.prompt_id and not turn.is_settled else "interrupted"
    if turn.is_under_way:
        return "turn"
    # What was queued at the desk goes first, and the turn that it waited for may yet end by asking.
    return "settling" if (turn.has_queue or hold.turn_id) and not turn.is_settled else None


def is_at_held_request(reply: Reply, turn: Turn) -> bool:
    """Return whether the reply was written at the request that the bridge holds open, which its words then settle."""
    ask = turn.waits_on.ask if turn.waits_on else None
    if not (ask and ask.id and turn.asking and reply.hold.question_seen == turn.asking.key):
        return False
    return ask.takes_writing or reply.hold.rejects_request


def choose_next(replies: Sequence[Reply], turn: Turn | None) -> Reply:
    """Return the oldest open reply, unless a later one is written at a held request, for which the older ones wait."""
    for reply in takewhile(lambda each: each.state == "queued" and not each.awaits_send, replies):
        if turn and not reply.is_held and is_at_held_request(reply, turn):
            return reply
    return replies[0]


def should_interrupt(reply: Reply, turn: Turn) -> bool:
    """Return whether the reply must go ahead of the running turn, because it is urgent or answers its question.

    Cursor would queue an answer behind the very turn that waits for it.
    """
    is_asking = bool(turn.waits_on and turn.waits_on.ask and turn.waits_on.ask.kind == "question")
    return is_asking or (reply.hold.is_urgent and turn.is_under_way)


def is_too_old(reply: Reply, max_age_minutes: float, now: float) -> bool:
    """Return whether the reply was written, or last confirmed, too long ago to be sent without asking."""
    return now - (reply.hold.confirmed_at or reply.written_at) > max_age_minutes * 60


def can_join_batch(reply: Reply, batch: Sequence[Reply], max_age_minutes: float, now: float) -> bool:
    """Return whether the next reply in the queue may go with `batch`, questions aside."""
    if any(each.content.is_command or is_slash_command(each.text) for each in (reply, batch[0])):
        return False
    if not reply.is_ready or reply.hold.is_interrupted or reply.hold.question_seen is None:
        return False
    fits = sum(len(each.text) for each in (*batch, reply)) <= MAX_BATCH_CHARACTERS
    return fits and not is_too_old(reply, max_age_minutes, now)


# Holding a queued reply, and releasing it


def set_hold(
    reply: Reply, kind: HoldKind | None, reason: str = "", can_continue: bool = False, details: tuple[str, ...] = ()
) -> Reply:
    """Set what a queued reply waits for, and what its note says, unless it waits for the user's choice already."""
    if not reply.is_ready:
        return reply
    return reply.with_hold(kind=kind).with_note(reason=reason, can_continue=can_continue, details=details)


def hold_after_refusal(replies: Sequence[Reply]) -> list[Reply]:
    """Hold the replies behind a refused one, as after a stopped turn: the first has the note that frees them all."""
    ready = [reply for reply in replies if reply.is_ready]
    held = [reply.with_hold(is_interrupted=True, turn_id=None, is_urgent=False) for reply in ready]
    return [set_hold(held[0], "interrupted"), *held[1:]] if held else []


def hold_for_turn(reply: Reply, can_hurry: bool) -> Reply:
    """Make a reply wait for the running turn to end. Its note offers Send now if `can_hurry`."""
    held = set_hold(reply, "turn")
    return held.with_note(cannot_hurry=not can_hurry) if held.hold.kind == "turn" else reply


def hold_for_approval(reply: Reply, asking: Asking) -> Reply:
    """Make a reply wait behind a request for approval. Each request gets a button of its own, to reject it and send."""
    hold = reply.hold
    if not reply.is_ready or (hold.kind == "approval" and hold.question_offered == asking.key):
        return reply
    reply = set_hold(reply, "approval", asking.gist)
    return reply.with_hold(question_offered=asking.key, question_count=hold.question_count + 1)


def hold_for_steering(reply: Reply, turn: Turn) -> Reply:
    """Make a reply wait for the turn that was asked to make way for it. If another runs by now, it waits as usual."""
    if reply.hold.kind == "steering" and reply.hold.steered_turn_id != turn.prompt_id:
        return set_hold(reply, None).with_hold(is_urgent=False)
    held = set_hold(reply, "steering")
    return held.with_hold(steered_turn_id=turn.prompt_id) if held.hold.kind == "steering" else reply


def track_turn(reply: Reply, turn: Turn) -> Reply:
    """Record which turn a reply waits for, and how that went. A stop is remembered, since the next prompt erases it."""
    hold = reply.hold
    if reply.state != "queued" or turn.is_ahead:
        return reply
    was_cut_short = turn.phase in ("stopped", "failed")
    is_older = was_cut_short and (hold.confirmed_at or reply.written_at) < turn.ended_at  # and was taken in late
    if hold.turn_id == turn.prompt_id or is_older:
        return reply.with_hold(turn_id=turn.prompt_id, is_interrupted=was_cut_short)
    if hold.is_interrupted or (hold.turn_id and hold.turn_id not in turn.earlier_prompts):
        return reply.with_hold(is_interrupted=True)
    return reply.with_hold(turn_id=turn.prompt_id) if turn.phase in ("running", "waiting") else reply


def check_questions(reply: Reply, turn: Turn, asked: Iterable[Asked], answered: Collection[str]) -> Reply:
    """Hold a reply that would answer a question which its writer had not seen, or whose own question is gone.

    `answered` are the questions that replies have settled: what is written after an answer only adds to it.
    """
    hold, asking, seen = reply.hold, turn.asking, reply.hold.question_seen
    if reply.state != "queued" or hold.kind in ("old", "interrupted") or reply.awaits_send or turn.is_ahead:
        return reply
    if asking and asking.key == seen:
        return reply
    if asking and turn.would_take_answer:
        if hold.kind == "question" and hold.question_offered == asking.key:
            return reply
        return _hold_for_question(reply, "question", asking.key, asking.gist)
    if hold.kind == "question":
        return reply.with_hold(question_offered="")
    if reply.is_held:
        return reply
    if seen and seen.startswith(SUBAGENT_ITEM) and turn.phase != "running":
        return _hold_for_question(reply, "settled", "", "A subagent's request for approval")
    settled = next((each for each in asked if each.key == seen and each.settled_at), None)
    if settled and seen not in answered:
        return _hold_for_question(reply, "settled", "", settled.gist)
    return reply


def _hold_for_question(reply: Reply, kind: HoldKind, question: str, gist: str) -> Reply:
    is_quiet = reply.hold.kind == "question"  # the user has been told, and each later question pings for itself
    reply = reply.with_hold(kind=kind, question_offered=question, question_count=reply.hold.question_count + 1)
    return reply.with_note(reason=gist, is_quiet=is_quiet)


def confirm(reply: Reply, now: float, is_urgent: bool = False) -> Reply:
    """Release a queued reply at the user's word, as if written now, and at the question that its note showed."""
    if reply.state != "queued":
        return reply
    if reply.hold.kind in ("question", "settled"):
        reply = reply.with_hold(question_seen=reply.hold.question_offered, rejects_request=False)
    reply = reply.with_hold(kind=None, turn_id=None, is_interrupted=False, confirmed_at=now, is_urgent=is_urgent)
    return reply.with_note(reason="", is_quiet=False)


def confirm_together(replies: Sequence[Reply], now: float, is_urgent: bool) -> list[Reply]:
    """Release the first reply and those queued behind it, which may well qualify it, so that one tap sends them all."""
    first = confirm(replies[0], now, is_urgent)
    released = [first]
    for reply in takewhile(lambda each: each.is_ready, replies[1:]):
        if reply.hold.question_seen == replies[0].hold.question_seen:
            reply = reply.with_hold(question_seen=first.hold.question_seen)
        released.append(confirm(reply, now))
    return released


def release_after_rejection(replies: Sequence[Reply], question: str, now: float, is_urgent: bool) -> list[Reply]:
    """Release the replies that are queued at a rejected request. `question` is the one that they then settle."""
    ready = takewhile(lambda reply: reply.is_ready, replies)
    return [confirm(reply, now, is_urgent).with_hold(question_seen=question, rejects_request=True) for reply in ready]


# Receipts


def expects_receipt(reply: Reply, now: float) -> bool:
    """Return whether a new prompt with the reply's words would still count as its receipt."""
    if reply.attempt.prompts_before is None:
        return False
    return reply.is_open or now - (reply.settled_at or 0) < LATE_RECEIPT_SECONDS


def match_receipts(
    replies: Iterable[Reply], view: ChatView, claimed: Collection[str], now: float
) -> Iterator[tuple[Reply, str]]:
    """Pair replies with the ids of the prompts that prove them: in this chat, new, with the same words, claimed once.

    One that Cursor marks as its own counts too, since a hook's follow-up may be stored that way.
    """
    own = (reply for reply in replies if reply.chat_id == view.head.id and not reply.attempt.sent_with)
    expecting = [reply for reply in own if expects_receipt(reply, now)]
    if not expecting:
        return
    expecting.sort(key=lambda reply: (reply.state != "delivered", -reply.attempt.at))
    for bubble in written_bubbles(view.entries):
        if bubble.role != "user" or bubble.id in claimed:
            continue
        for reply in expecting:
            if bubble.id not in (reply.attempt.prompts_before or ()) and same_words(bubble.text, reply.prompt):
                expecting.remove(reply)
                yield reply, bubble.id
                break


def find_stray_paste(replies: Iterable[Reply], view: ChatView, turn: Turn, claimed: Collection[str]) -> Reply | None:
    """Return a reply that was pasted for another chat, and whose words have just turned up as this chat's prompt."""
    prompts = [
        bubble for bubble in written_bubbles(last_turn(view)[:1]) if bubble.role == "user" and bubble.id not in claimed
    ]
    for reply in replies:
        is_suspect = reply.attempt.may_misaim and reply.state in ("sending", "unconfirmed")
        is_since = -1 <= turn.started_at - reply.attempt.at < STRAY_PASTE_SECONDS
        is_here = reply.chat_id != view.head.id and any(same_words(prompt.text, reply.prompt) for prompt in prompts)
        if is_suspect and is_since and is_here:
            return reply
    return None
