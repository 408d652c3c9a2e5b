"""A reply's life, from ⏳ to ✅. Every transition is here; one that does not apply returns the reply unchanged.

queued -> sending -> delivered      only `received` leads to delivered
             |-> queued, failed     the route certainly sent nothing
             |-> unconfirmed -> queued (Retry), skipped (Skip), delivered (a late receipt)
queued, unconfirmed, failed -> continuing -> continued      Continue; no route of its own chat has it after that
                                   |-> as before, unconfirmed

Replies that are queued together go as one prompt, and are then a batch, which shares its first reply's receipt.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal

from bridge.live import ChatView
from bridge.sync.binding import Asked
from bridge.sync.notices import SUBAGENT_ITEM
from bridge.sync.turn import Asking, Turn, last_turn, written
from bridge.sync.wording import is_slash_command, same_words

State = Literal[
    "queued", "sending", "delivered", "unconfirmed", "failed", "skipped", "withdrawn", "continuing", "continued"
]
Wait = Literal["turn", "steering", "approval", "obstacle", "unreachable", "old", "interrupted", "question", "settled"]

MOST_QUEUED = 50  # in one chat
LONGEST_BATCH = 60_000  # characters, so that every route can carry it
LATE_RECEIPT = 3600  # after this, a prompt with a skipped reply's words is more likely a new one
STRAY_WINDOW = 120
DELETION_MATTERS_SECONDS = 24 * 3600  # after this, deleting a delivered reply is only tidying up


@dataclass(frozen=True, slots=True)
class Reply:
    """Stored by field name."""

    id: int  # the Discord message's
    chat_id: str
    text: str
    written_at: float
    state: State = "queued"
    wait: Wait | None = None  # what the thread has been told that it waits for
    reason: str = ""
    waited_for: str | None = None  # the prompt of the turn that was running
    is_interrupted: bool = False  # that turn was stopped, failed or taken back
    next_text: str | None = None  # an edit that came once a route had it
    is_withdrawn: bool = False  # likewise a deletion
    edited_at: float = 0  # of the last edit that has been taken in
    author_id: int = 0
    written_at_question: str | None = None  # the key of the one that its writer saw open; None until that is looked up
    held_at_question: str = ""  # the key of the one that its note's button would make it the answer to
    holds: int = 0  # how often a question has held it
    confirmed_at: float | None = None  # by Send anyway, Send now or Retry
    is_urgent: bool = False
    route: str | None = None
    may_misaim: bool = False  # as that route said of itself
    attempted_at: float = 0
    doubts: int = 0  # attempts that ended unconfirmed
    prompts_before: tuple[str, ...] | None = None  # set while a receipt could still come
    receipt: str | None = None
    settled_at: float | None = None
    is_quiet: bool = False  # it failed together with an earlier one, which pings for both
    reaction: str = ""  # as last confirmed on the message
    can_continue: bool = False  # its note offers that
    continued_from: State | None = None  # its state when Continue took it
    voice: Literal["unheard", "shown", "approved"] | None = None  # of a voice note; `sync/voice.py` has its steps
    cannot_hurry: bool = False  # no route could get it past the running turn
    steered_turn: str = ""  # the prompt of the one that was asked to make way for it
    details: tuple[str, ...] = ()  # each route's obstacle, for `/status`
    sent_with: int = 0  # the first reply of its batch, if that is another
    joined_text: str = ""  # on the first of a batch: all their words, as last sent
    rejects_request: bool = False  # its note's button was pressed, so whatever its words are, they are no answer
    shares_note: bool = False  # the first one's note speaks for it

    @property
    def prompt(self) -> str:
        """What was last handed to a route."""
        return self.joined_text or self.text

    @property
    def batch(self) -> tuple[int, float]:
        """The same for replies that last went together."""
        return self.sent_with or self.id, self.attempted_at

    @property
    def is_open(self) -> bool:
        return self.state in ("queued", "sending", "unconfirmed", "continuing")

    @property
    def awaits_send(self) -> bool:
        return self.voice in ("unheard", "shown")

    @property
    def is_held(self) -> bool:
        is_told = self.wait in ("old", "interrupted", "question", "settled")
        return self.state == "queued" and (is_told or self.awaits_send)


def must_wait(reply: Reply, turn: Turn, now: float) -> Literal["turn", "approval", "settling", "interrupted"] | None:
    """What, in the chat itself, keeps the first queued reply from going now."""
    if turn.needs_approval and not is_at_held_request(reply, turn):
        return "approval"
    if now < turn.unsure_until or (turn.waits_on and not turn.is_settled):  # what it asks has not been saved yet
        return "settling"
    if reply.is_urgent:
        return None
    if reply.is_interrupted:
        return "settling" if reply.waited_for == turn.prompt_id and not turn.is_settled else "interrupted"
    if turn.is_under_way:
        return "turn"
    # What was queued at the desk goes first, and the turn that it waited for may yet end by asking.
    return "settling" if (turn.has_queue or reply.waited_for) and not turn.is_settled else None


def is_at_held_request(reply: Reply, turn: Turn) -> bool:
    """Whether the reply was written at the request that the bridge now holds open, which its words then settle."""
    ask = turn.waits_on.ask if turn.waits_on else None
    if not (ask and ask.is_held and turn.asking and reply.written_at_question == turn.asking.key):
        return False
    return ask.takes_writing or reply.rejects_request


def choose_next(replies: Sequence[Reply], turn: Turn | None) -> Reply:
    """Return the oldest open reply, unless a later one is written at a held request, for which the older ones wait."""
    for reply in takewhile(lambda each: each.state == "queued" and not each.awaits_send, replies):
        if turn and not reply.is_held and is_at_held_request(reply, turn):
            return reply
    return replies[0]


def interrupts(reply: Reply, turn: Turn) -> bool:
    """Cursor would queue an answer behind the very turn that waits for it."""
    is_asking = bool(turn.waits_on and turn.waits_on.ask and turn.waits_on.ask.kind == "question")
    return is_asking or (reply.is_urgent and turn.is_under_way)


def is_too_old(reply: Reply, max_age_minutes: float, now: float) -> bool:
    return now - (reply.confirmed_at or reply.written_at) > max_age_minutes * 60


def can_join(reply: Reply, batch: Sequence[Reply], max_age_minutes: float, now: float) -> bool:
    """Whether the next reply in the queue may go with `batch`, questions aside."""
    if is_slash_command(reply.text) or is_slash_command(batch[0].text):
        return False
    is_ready = reply.state == "queued" and not (reply.is_held or reply.is_interrupted)
    fits = sum(len(each.text) for each in (*batch, reply)) <= LONGEST_BATCH
    return is_ready and fits and reply.written_at_question is not None and not is_too_old(reply, max_age_minutes, now)


def waiting(
    reply: Reply, wait: Wait | None, reason: str = "", can_continue: bool = False, details: tuple[str, ...] = ()
) -> Reply:
    is_free = reply.state == "queued" and not reply.is_held
    return replace(reply, wait=wait, reason=reason, can_continue=can_continue, details=details) if is_free else reply


def waiting_for_turn(reply: Reply, can_hurry: bool) -> Reply:
    return replace(after, cannot_hurry=not can_hurry) if (after := waiting(reply, "turn")).wait == "turn" else reply


def waiting_for_approval(reply: Reply, asking: Asking) -> Reply:
    """Offer to reject that request and send the reply. Each request gets a button of its own."""
    if reply.state != "queued" or reply.is_held or (reply.wait, reply.held_at_question) == ("approval", asking.key):
        return reply
    return replace(waiting(reply, "approval", asking.gist), held_at_question=asking.key, holds=reply.holds + 1)


def redirected(replies: Sequence[Reply], question: str, now: float, is_urgent: bool) -> list[Reply]:
    """Release the replies that are queued at a rejected request. `question` is the one that they then settle."""
    ready = takewhile(lambda reply: reply.state == "queued" and not reply.is_held, replies)
    released = (confirmed(reply, now, is_urgent) for reply in ready)
    return [replace(reply, written_at_question=question, rejects_request=True) for reply in released]


def steering(reply: Reply, turn: Turn) -> Reply:
    """The turn has been asked to make way for it. If another runs by now, it waits for that one as usual."""
    if reply.wait == "steering" and reply.steered_turn != turn.prompt_id:
        return replace(waiting(reply, None), is_urgent=False)
    return (
        replace(after, steered_turn=turn.prompt_id)
        if (after := waiting(reply, "steering")).wait == "steering"
        else reply
    )


def behind_turn(reply: Reply, turn: Turn) -> Reply:
    """Note which turn it waits for, and how that went. A stop is remembered, since the next prompt erases it."""
    if reply.state != "queued" or turn.is_ahead:
        return reply
    was_cut_short = turn.phase in ("stopped", "failed")
    is_older = was_cut_short and (reply.confirmed_at or reply.written_at) < turn.ended_at  # and was taken in late
    if reply.waited_for == turn.prompt_id or is_older:
        return replace(reply, waited_for=turn.prompt_id, is_interrupted=was_cut_short)
    if reply.is_interrupted or (reply.waited_for and reply.waited_for not in turn.earlier_prompts):
        return replace(reply, is_interrupted=True)
    return replace(reply, waited_for=turn.prompt_id) if turn.phase in ("running", "waiting") else reply


def against_questions(reply: Reply, turn: Turn, asked: Iterable[Asked], answered: Collection[str]) -> Reply:
    """Hold a reply that would answer a question which its writer had not seen, or whose own question is gone.

    `answered` are the questions that replies have settled: what is written after an answer only adds to it.
    """
    if reply.state != "queued" or reply.wait in ("old", "interrupted") or reply.awaits_send or turn.is_ahead:
        return reply
    asking, own = turn.asking, reply.written_at_question
    if asking and asking.key == own:
        return reply
    if asking and turn.would_take_answer:
        is_told = reply.wait == "question" and reply.held_at_question == asking.key
        return reply if is_told else _held(reply, "question", asking.key, asking.gist)
    if reply.wait == "question":
        return replace(reply, held_at_question="")
    if own and own.startswith(SUBAGENT_ITEM) and turn.phase != "running" and not reply.is_held:
        return _held(reply, "settled", "", "A subagent's request for approval")
    settled = next((each for each in asked if each.key == own and each.settled_at), None)
    return _held(reply, "settled", "", settled.gist) if settled and own not in answered and not reply.is_held else reply


def _held(reply: Reply, wait: Wait, question: str, gist: str) -> Reply:
    is_quiet = reply.wait == "question"  # the user has been told, and each later question pings for itself
    return replace(reply, wait=wait, reason=gist, held_at_question=question, holds=reply.holds + 1, is_quiet=is_quiet)


def edited(reply: Reply, text: str, at: float = 0) -> Reply:
    if reply.state == "queued":
        return replace(reply, text=text, edited_at=at)
    if reply.state in ("failed", "withdrawn"):
        return reply
    return replace(reply, next_text=None if same_words(text, reply.text) else text, edited_at=at)


def deleted(reply: Reply, now: float) -> Reply:
    """Its message was deleted. If it may have gone already, the thread must say so."""
    if reply.state in ("unconfirmed", "delivered", "continued") and now - reply.attempted_at < DELETION_MATTERS_SECONDS:
        reply = replace(reply, is_withdrawn=True)
    return withdrawn(reply, now)


def withdrawn(reply: Reply, now: float) -> Reply:
    """Its message was deleted, or the user pressed Discard or Skip."""
    if reply.state in ("sending", "continuing"):
        return replace(reply, is_withdrawn=True)
    if reply.state == "unconfirmed" or (reply.state == "queued" and reply.doubts):
        return replace(reply, state="skipped", wait=None, settled_at=now)
    return replace(reply, state="withdrawn", wait=None, settled_at=now) if reply.state == "queued" else reply


def confirmed(reply: Reply, now: float, is_urgent: bool = False) -> Reply:
    if reply.state != "queued":
        return reply
    if reply.wait in ("question", "settled"):
        reply = replace(reply, written_at_question=reply.held_at_question, rejects_request=False)
    reply = replace(reply, waited_for=None, is_interrupted=False, is_quiet=False)
    return replace(reply, wait=None, reason="", confirmed_at=now, is_urgent=is_urgent)


def confirmed_together(replies: Sequence[Reply], now: float, is_urgent: bool) -> list[Reply]:
    """The first reply and those queued behind it, which may well qualify it, so that one tap sends them all."""
    before, *behind = replies
    first = confirmed(before, now, is_urgent)

    def go_along(reply: Reply) -> Reply:
        saw_the_same = reply.written_at_question == before.written_at_question
        seen = first.written_at_question if saw_the_same else reply.written_at_question
        return replace(confirmed(reply, now), written_at_question=seen)

    return [first, *map(go_along, takewhile(lambda reply: reply.state == "queued" and not reply.is_held, behind))]


def retried(reply: Reply, now: float) -> Reply:
    return confirmed(_queued_again(reply), now) if reply.state == "unconfirmed" else reply


def _queued_again(reply: Reply) -> Reply:
    return replace(reply, state="queued", text=reply.next_text or reply.text, next_text=None)


def sending(reply: Reply, route: str, view: ChatView, now: float, may_misaim: bool = False) -> Reply:
    if reply.state != "queued" or reply.is_held:
        return reply
    before = tuple(prompt_id for _, prompt_id in view.prompts) if reply.prompts_before is None else reply.prompts_before
    reply = replace(reply, sent_with=0, joined_text="", shares_note=False)
    return replace(reply, state="sending", route=route, may_misaim=may_misaim, attempted_at=now, prompts_before=before)


def sending_together(replies: Sequence[Reply], route: str, view: ChatView, now: float, may_misaim: bool) -> list[Reply]:
    """Nothing goes unless the first one can."""
    first, *others = (sending(reply, route, view, now, may_misaim) for reply in replies)
    if first == replies[0]:
        return []
    others = [
        replace(each, sent_with=first.id, shares_note=True, wait=None) for each in others if each.state == "sending"
    ]
    joined = "\n\n".join(each.text for each in (first, *others))
    return [replace(first, joined_text=joined) if others else first, *others]


def unsent(reply: Reply) -> Reply:
    if reply.state != "sending":
        return reply
    reply = _queued_again(replace(reply, prompts_before=reply.prompts_before if reply.doubts else None))
    return withdrawn(reply, reply.attempted_at) if reply.is_withdrawn else reply


def continuing(reply: Reply) -> Reply:
    if reply.state not in ("queued", "unconfirmed", "failed") or reply.awaits_send:
        return reply
    return replace(
        reply, state="continuing", continued_from=reply.state, text=reply.next_text or reply.text, next_text=None
    )


def continued(reply: Reply, now: float) -> Reply:
    if reply.state != "continuing":
        return reply
    return replace(reply, state="continued", wait=None, prompts_before=None, attempted_at=now, settled_at=now)


def not_continued(reply: Reply) -> Reply:
    """No new chat has it."""
    if reply.state != "continuing" or reply.continued_from is None:
        return reply
    reply = _queued_again(reply) if reply.continued_from == "queued" else replace(reply, state=reply.continued_from)
    reply = replace(reply, is_quiet=True)
    return withdrawn(reply, reply.attempted_at) if reply.is_withdrawn else reply


def unconfirmed(reply: Reply, reason: str, can_continue: bool = False) -> Reply:
    if reply.state not in ("sending", "continuing"):
        return reply
    reply = replace(
        reply, state="unconfirmed", wait=None, reason=reason, doubts=reply.doubts + 1, can_continue=can_continue
    )
    return withdrawn(reply, reply.attempted_at) if reply.is_withdrawn else reply


def failed(reply: Reply, reason: str, now: float, can_continue: bool = False) -> Reply:
    """It will not be sent. ❌ also claims that it never was, so one that is in doubt keeps its ❓."""
    if not reply.is_open or reply.state == "continuing":
        return reply
    state: State = "failed" if reply.prompts_before is None else "skipped"
    return replace(reply, state=state, wait=None, reason=reason, settled_at=now, can_continue=can_continue)


def all_failed(replies: Iterable[Reply], reason: str, now: float) -> list[Reply]:
    return [replace(failed(reply, reason, now), is_quiet=bool(place)) for place, reply in enumerate(replies)]


def strayed(reply: Reply, reason: str, now: float) -> Reply:
    """Fail a reply that a route has sent, but that its chat has certainly not acted on."""
    return failed(replace(reply, prompts_before=None), reason, now) if reply.is_open else reply


def received(reply: Reply, bubble_id: str | None, now: float) -> Reply:
    """With no `bubble_id`, Cursor's hooks vouch for it; its bubble is still claimed when it lands."""
    if reply.prompts_before is None or reply.state == "continuing":
        return reply
    before, receipt = None if bubble_id else reply.prompts_before, None if reply.sent_with else bubble_id
    return replace(
        reply, state="delivered", wait=None, reason="", receipt=receipt, prompts_before=before, settled_at=now
    )


def expects_receipt(reply: Reply, now: float) -> bool:
    return reply.prompts_before is not None and (reply.is_open or now - (reply.settled_at or 0) < LATE_RECEIPT)


def receipts(
    replies: Iterable[Reply], view: ChatView, claimed: Collection[str], now: float
) -> Iterator[tuple[Reply, str]]:
    """Pair replies with the prompts that prove them: in this chat, new, with the same words, and claimed once.

    One that Cursor marks as its own counts too, since a hook's follow-up may be stored that way.
    """
    own = (reply for reply in replies if reply.chat_id == view.head.id and not reply.sent_with)
    expecting = [reply for reply in own if expects_receipt(reply, now)]
    expecting.sort(key=lambda reply: (reply.state != "delivered", -reply.attempted_at))
    for bubble in written(view.entries) if expecting else ():
        if bubble.role != "user" or bubble.id in claimed:
            continue
        for reply in expecting:
            if bubble.id not in (reply.prompts_before or ()) and same_words(bubble.text, reply.prompt):
                expecting.remove(reply)
                yield reply, bubble.id
                break


def stray(replies: Iterable[Reply], view: ChatView, turn: Turn, claimed: Collection[str]) -> Reply | None:
    """A reply pasted for another chat, whose words have just turned up as this chat's prompt."""
    prompts = [bubble for bubble in written(last_turn(view)[:1]) if bubble.role == "user" and bubble.id not in claimed]
    for reply in replies:
        is_suspect = reply.may_misaim and reply.state in ("sending", "unconfirmed")
        is_since = -1 <= turn.started_at - reply.attempted_at < STRAY_WINDOW
        is_here = reply.chat_id != view.head.id and any(same_words(prompt.text, reply.prompt) for prompt in prompts)
        if is_suspect and is_since and is_here:
            return reply
    return None
