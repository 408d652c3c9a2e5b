"""Any order of events, against small models of Discord and Cursor."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from bridge.base.head import ChatHead
from bridge.base.model import Bubble, ChatView, Entry
from bridge.daemon.mirror import binding
from bridge.daemon.mirror.binding import ThreadState
from bridge.daemon.replies import states
from bridge.daemon.replies.notes import reaction_for
from bridge.daemon.replies.states import Reply, ReplyContent
from tests.tiers import scale_examples


class Thread(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.state, self.work = ThreadState(), 0
        self.is_archived = self.is_locked = self.is_chat_archived = False
        self.was_automatic = False
        self.must_stay_closed = False
        self.flips = 0

    def tell(self, event):
        self.state = binding.state_after(self.state, event)

    def look(self):
        self.state = binding.state_as_reported(self.state, self.is_archived, self.is_locked)

    def flip(self, is_archived):
        assert not self.is_locked
        assert is_archived or not self.must_stay_closed
        self.flips += is_archived != self.is_archived
        self.is_archived, self.was_automatic = is_archived, False

    @rule()
    def agent_talks(self):
        self.work += 1

    @rule()
    def chat_is_archived_or_unarchived(self):
        self.is_chat_archived, self.must_stay_closed = not self.is_chat_archived, False
        self.tell("chat_archived" if self.is_chat_archived else "chat_unarchived")

    @rule(event=st.sampled_from(["new_turn", "user_opens", "user_closes"]))
    def user_acts(self, event):
        self.must_stay_closed = False
        self.tell(event)

    @rule(event=st.sampled_from(["kept_active", "evicted"]))
    def daemon_tidies(self, event):
        self.tell(event)

    @precondition(lambda self: not self.is_archived)
    @rule(is_automatic=st.booleans())
    def thread_is_archived(self, is_automatic):
        self.look()
        self.is_archived, self.was_automatic = True, is_automatic
        self.must_stay_closed = not is_automatic and self.state.intent is None
        self.look()

    @rule()
    def user_reopens(self):
        self.is_archived = self.must_stay_closed = False
        self.look()

    @rule()
    def lock_changes(self):
        self.is_locked = not self.is_locked
        self.look()

    @rule(crash=st.sampled_from([None, "before the call", "after the call"]))
    def worker_steps(self, crash):
        self.step(crash)

    def step(self, crash=None):
        step = binding.next_step(self.state, self.work > 0)
        if step == "post":
            assert not (self.is_archived or self.is_locked)
            self.work -= 1
        elif step == "explain":
            self.state = binding.state_with_closer(self.state, "discord" if self.was_automatic else "user")
        elif step != "idle":
            assert step == "reopen" or self.is_archived or not self.work
            if step == "reopen":
                self.tell("reopening")
            if crash != "before the call":
                self.flip(step == "archive")
            if step == "archive" and not crash:
                self.tell("we_archived")
        self.look()
        return step

    def settle(self):
        for _ in range(self.work + 6):
            if self.step() == "idle":
                return
        raise AssertionError(f"{self.state} does not settle")

    @rule()
    def settles_and_stays_settled(self):
        intent, self.flips = self.state.intent, 0
        self.settle()
        assert self.flips <= 2
        if not self.is_locked:
            assert self.is_archived or not self.work
            assert intent not in ("cursor", "user") or self.is_archived
            assert intent != "open" or not self.is_archived
        self.tell("kept_active")
        self.settle()
        self.flips = 0
        for _ in range(3):
            self.tell("kept_active")
            self.settle()
        assert self.flips == 0


class Inbox(RuleBasedStateMachine):
    """Two wordings only, so that replies and the user's own prompts keep colliding."""

    def __init__(self):
        super().__init__()
        self.replies, self.prompts, self.in_transit = {}, [], []
        self.sends, self.retries = {}, {}

    def view(self):
        entries = tuple(Entry(str(n), "user", Bubble(str(n), "user", text)) for n, text in enumerate(self.prompts))
        return ChatView(ChatHead("chat"), "", entries, prompts=tuple(enumerate(entry.id for entry in entries)))

    def change(self, reply, transition, *arguments):
        self.replies[reply.id] = transition(self.replies[reply.id], *arguments)

    def any_reply(self, data):
        return data.draw(st.sampled_from(list(self.replies.values())))

    @rule(text=st.sampled_from(["yes", "no"]))
    def user_writes(self, text):
        self.replies[len(self.replies)] = Reply(len(self.replies), "chat", ReplyContent(text), 0)

    @rule(text=st.sampled_from(["yes", "no"]))
    def user_types_at_the_desk(self, text):
        self.prompts.append(text)

    @rule(outcome=st.sampled_from(["arrives", "lost", "unsent", "refused"]))
    def worker_sends(self, outcome):
        first = next((reply for reply in self.replies.values() if reply.is_open), None)
        if first and first.state == "queued":
            assert not first.content.is_withdrawn
            self.change(first, states.mark_sending, "desktop", self.view(), len(self.sends))
            if outcome in ("arrives", "lost"):
                self.sends[first.id] = self.sends.get(first.id, 0) + 1
                self.in_transit += [first.text] * (outcome == "arrives")
            else:
                self.change(first, states.mark_unsent)
            if outcome == "refused":
                self.change(first, states.fail, "Refused.", 0)

    @precondition(lambda self: self.in_transit)
    @rule()
    def cursor_stores_it(self):
        self.prompts.append(self.in_transit.pop(0))

    @rule()
    def poller_reads(self):
        claimed = {reply.attempt.receipt for reply in self.replies.values()}
        for reply, bubble_id in states.match_receipts(list(self.replies.values()), self.view(), claimed, 0):
            assert bubble_id not in reply.attempt.prompts_before
            self.change(reply, states.mark_delivered, bubble_id, 0)

    @precondition(lambda self: self.replies)
    @rule(data=st.data(), event=st.sampled_from(["timeout", "retry", "withdraw", "confirm", "edit", "chat deleted"]))
    def anything_else(self, data, event):
        reply = self.any_reply(data)
        if event == "retry" and reply.state == "unconfirmed":
            self.retries[reply.id] = self.retries.get(reply.id, 0) + 1
        transition, *arguments = {
            "timeout": (states.mark_unconfirmed, "No receipt."),
            "retry": (states.retry, 0),
            "withdraw": (states.withdraw, 0),
            "confirm": (states.confirm, 0),
            "edit": (states.apply_edit, "no"),
            "chat deleted": (states.fail, "Deleted.", 0),
        }[event]
        self.change(reply, transition, *arguments)

    @invariant()
    def every_reaction_is_true(self):
        for reply in self.replies.values():
            assert self.sends.get(reply.id, 0) <= 1 + self.retries.get(reply.id, 0)
            if reaction_for(reply) == "✅":
                assert self.prompts[int(reply.attempt.receipt)] == reply.text and reply.id in self.sends
            if reaction_for(reply) == "❌":
                assert reply.id not in self.sends
        receipts = [reply.attempt.receipt for reply in self.replies.values() if reply.attempt.receipt]
        assert len(receipts) == len(set(receipts))


TestThread, TestInbox = Thread.TestCase, Inbox.TestCase
TestThread.settings = TestInbox.settings = settings(max_examples=scale_examples(150), stateful_step_count=40)
