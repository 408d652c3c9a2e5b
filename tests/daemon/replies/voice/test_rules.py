import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.base.redact import redact
from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, length
from bridge.daemon.mirror.posts import CONSENTS
from bridge.daemon.replies import states
from bridge.daemon.replies.states import Reply, ReplyContent
from bridge.daemon.replies.voice import rules
from bridge.errors import BridgeError
from tests.tiers import scale_examples

UNHEARD = Reply(1, "chat", ReplyContent("", voice="unheard"), 0)
PIECES = [
    "rm",
    "-rf",
    "*.py",
    "my_file_name",
    "`x`",
    "```",
    "||",
    "<@1>",
    "password=hunter2hunter2",
    "😀",
    "# ",
    "\n",
    " ",
]


def send_button(reply):
    return rules.transcript_for(reply).posts[-1].buttons[0]


@settings(max_examples=scale_examples(40))
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8), st.sampled_from([1, 60, 4000]))
def test_the_posts_show_every_character_that_send_sends_but_for_secrets(pieces, times):
    words = f"a{(''.join(pieces) * times)[:1990]}z" if "😀" in pieces else f"a{(''.join(pieces) * times)[:3998]}z"
    reply = rules.add_transcript(UNHEARD, words, 0)
    posts = rules.transcript_for(reply).posts
    shown = "".join(re.fullmatch(r"(?:🎙️.*?\n)?```\n(.*)\n```", post.text, re.DOTALL)[1] for post in posts)
    assert "".join(shown.replace("\u200b", "").split()) == "".join(redact(words).split())
    assert max(length(post.text) for post in posts) <= MESSAGE_LIMIT
    assert posts[-1].file == (redact(words) if len(posts) > 1 else None)
    assert rules.apply_transcript_button(reply, send_button(reply), 0).text == words


def test_send_under_earlier_words_does_not_send_the_corrected_ones():
    misheard = rules.add_transcript(UNHEARD, "Do push", 0)
    corrected = rules.correct_transcript(misheard, "Do not push")
    assert rules.apply_transcript_button(corrected, send_button(misheard), 0).is_held
    assert not rules.apply_transcript_button(corrected, send_button(corrected), 0).is_held
    assert send_button(corrected).action in CONSENTS


def test_nothing_but_send_lets_a_note_go():
    for reply in (UNHEARD, rules.add_transcript(UNHEARD, "Words", 0)):
        assert states.confirm(reply, 0, is_urgent=True).is_held
        assert states.mark_sending(reply, "desktop", None, 0) == states.mark_continuing(reply) == reply
        assert states.mark_continuing(states.fail(reply, "Why", 0)).state == "failed"


def test_send_counts_as_writing_it_now():
    reply = rules.add_transcript(UNHEARD, "Words", 0).with_hold(turn_id="a turn", is_interrupted=True)
    sent = rules.apply_transcript_button(reply, send_button(reply), 9000)
    assert not (states.is_too_old(sent, 1, 9001) or sent.hold.is_interrupted)


def test_marks_that_are_moved_or_deleted_in_an_edit_keep_their_own_secrets():
    spoken = "The password is hunter22 and the old password is maple77 now"
    shown, _ = rules.hide_secrets(spoken)
    assert shown == "The password is [REDACTED 1] and the old password is [REDACTED 2] now"
    assert rules.restore_secrets(spoken, shown) == spoken
    assert rules.restore_secrets(spoken, "The password is [REDACTED 2] now") == "The password is maple77 now"
    assert rules.restore_secrets("Say hello", "Say [REDACTED]") == "Say [REDACTED]"


@pytest.mark.parametrize(
    "edited",
    ["Use [REDACTED] now", "The password is [REDACTED", "The password is [redacted]", "The password is [REDACTED 2]"],
)
def test_an_edit_that_would_expose_a_secret_or_send_its_mark_is_refused(edited):
    with pytest.raises(BridgeError, match="stays as it was"):
        rules.restore_secrets("The password is hunter22", edited)
